//! Asking another process for its report: who answers, who may ask, and what asking costs.

use std::io::Read;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use nix::errno::Errno;
use nix::unistd::{Uid, geteuid, setuid};
use tagwire::ErrorKind;
use tagwire::internals::ask_process;
use tagwire_tests::{Case, Rank, cases, in_forked_child, sandbox};

use crate::common::{apart, assert_carries, context_with, open_descriptors, workers};

pub(crate) fn cases() -> Vec<Case> {
    let mut all =
        apart(cases![a_process_answers_while_blocked_or_away, a_stopped_process_is_an_error]);
    let [as_root] = cases![another_user_gets_nothing];
    let single = cases![
        callers_that_never_read_hold_nothing_up,
        many_workers_give_a_bounded_answer,
        the_socket_goes_with_the_last_worker,
        a_forked_child_answers_only_for_itself,
        manual_progress_is_explained,
        a_refused_call_costs_only_the_answer,
    ];
    let single = single.into_iter().chain([as_root.needs("root", || geteuid().is_root())]);
    all.extend(single.map(|case| case.ranks(1)));
    all
}

fn ask_self() -> tagwire::Result<String> {
    ask_process(std::process::id())
}

#[track_caller]
fn assert_error(outcome: tagwire::Result<String>, text: &str) {
    assert!(outcome.as_ref().is_err_and(|error| error.to_string().contains(text)), "{outcome:?}");
}

/// The address on which this process answers.
fn own_socket() -> SocketAddr {
    let table = std::fs::read_to_string("/proc/net/unix").unwrap();
    let prefix = format!("@tagwire-report-{}-", std::process::id());
    let name = table.split_whitespace().find(|word| word.starts_with(&prefix)).unwrap();
    SocketAddr::from_abstract_name(&name[1..]).unwrap()
}

fn a_process_answers_while_blocked_or_away(rank: &Rank) {
    let (worker, peer) = rank.pair();
    if rank.index() == 1 {
        worker.recv(2, &mut [0u8; 4]).unwrap();
        return rank.barrier();
    }
    let await_answer = |texts: &[&str]| loop {
        let answer = ask_process(rank.pid(1).as_raw() as u32).unwrap();
        if texts.iter().all(|text| answer.contains(text)) {
            return;
        }
    };
    peer.send(1, "x").unwrap();
    await_answer(&["tag 2 from anyone, 4 B", &format!("tag 1 from worker {}, 1 B", worker.id())]);
    peer.send(2, "x").unwrap();
    peer.send(3, "x").unwrap();
    peer.send(4, "x").unwrap();
    await_answer(&["unmatched messages: 3"]);
    rank.barrier();
}

fn a_stopped_process_is_an_error(rank: &Rank) {
    let _pair = rank.pair();
    if rank.index() == 0 {
        rank.stop(1);
        assert_error(ask_process(rank.pid(1).as_raw() as u32), "is stopped");
        rank.resume(1);
    }
    rank.barrier();
}

fn another_user_gets_nothing(_: &Rank) {
    let ([_worker], parent, socket) = (workers(), std::process::id(), own_socket());
    let status = in_forked_child(|| {
        setuid(Uid::from_raw(65533)).unwrap();
        assert_eq!(ask_process(parent).unwrap_err().kind(), ErrorKind::AccessDenied);
        let mut answer = Vec::new();
        UnixStream::connect_addr(&socket).unwrap().read_to_end(&mut answer).unwrap();
        assert_eq!(answer, []);
    });
    assert_eq!(status, 0);
    assert!(ask_self().is_ok());
}

fn callers_that_never_read_hold_nothing_up(_: &Rank) {
    let [worker] = workers();
    let _idle: Vec<_> = (0..10).map(|_| UnixStream::connect_addr(&own_socket()).unwrap()).collect();
    drop(UnixStream::connect_addr(&own_socket()).unwrap());
    assert_eq!(ask_self().unwrap(), format!("worker {} has nothing pending", worker.id()));
}

fn many_workers_give_a_bounded_answer(_: &Rank) {
    let all: [_; 40] = workers();
    let post = |tag| all[20 + tag as usize % 20].irecv(tag, vec![0u8]);
    let _receives: Vec<_> = (0..20_000).map(post).collect();
    let answer = ask_self().unwrap();
    assert_eq!(answer.matches("posted receives: 1000").count(), 16, "{answer}");
    assert!(answer.len() < 10_000 && answer.ends_with("and 24 more workers"), "{answer}");
}

fn the_socket_goes_with_the_last_worker(_: &Rank) {
    assert_error(ask_self(), "has no Tagwire worker");
    for _ in 0..2 {
        let [first, second] = workers();
        drop(first);
        assert!(ask_self().unwrap().contains(&second.id().to_string()));
        drop(second);
        // The helper may still be holding it for the last answer.
        while !ask_self().is_err_and(|error| error.to_string().contains("has no Tagwire worker")) {}
    }
}

fn a_forked_child_answers_only_for_itself(_: &Rank) {
    let mut inherited = Some(workers::<1>());
    let (before, descriptors) = (ask_self().unwrap(), open_descriptors());
    let status = in_forked_child(|| {
        assert!(open_descriptors() < descriptors);
        assert_error(ask_self(), "has no thread");
        let [own] = workers();
        inherited = None;
        assert_eq!(ask_self().unwrap(), format!("worker {} has nothing pending", own.id()));
    });
    assert_eq!((status, ask_self().unwrap()), (0, before));
}

fn manual_progress_is_explained(_: &Rank) {
    let _worker = context_with(&[("TAGWIRE_PROGRESS", "manual")]).worker().unwrap();
    assert_error(ask_self(), "manual progress");
}

fn a_refused_call_costs_only_the_answer(_: &Rank) {
    sandbox::refuse(libc::SYS_socket, &[(0, libc::AF_UNIX)], Errno::EPERM);
    let context = context_with(&[("TAGWIRE_TLS", "tcp")]);
    let [sender, receiver] = [(); 2].map(|()| context.worker().unwrap());
    assert_carries(&sender.connect(&receiver.address()).unwrap(), &receiver);
    assert!(ask_self().is_err());
}
