//! What a worker lacks or loses in mid-life: address space, a system call, a way to watch its peer.
//!
//! A filter binds only the thread that sets it, so a worker that gets one late has manual progress.

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::resource::{Resource, UsageWho, getrusage};
use tagwire::{ErrorKind, Match, MemoryType, Path, Transport, Worker};
use tagwire_tests::{Case, Link, Rank, cases, pattern, sandbox};

use crate::common::{
    LARGE, MANUAL, assert_carries, assert_next, context_with, drive, greet, warnings_of, workers,
};
use crate::guest::exchange;

pub(crate) fn cases() -> Vec<Case> {
    let alone = cases![
        two_hundred_links_fit_in_a_gibibyte,
        a_worker_reaches_itself_without_memfds,
        workers_of_one_process_copy_directly_without_pidfds,
        a_task_without_the_helper_thread_does_not_take_a_core,
    ];
    let apart = cases![
        a_listener_without_address_space_says_so_and_loses_nothing,
        a_listener_that_may_no_longer_map_sends_callers_to_tcp,
        without_pidfds_a_death_is_noticed_though_a_child_keeps_the_socket,
    ];
    let [accepting, probing, closing] = cases![
        a_listener_that_may_no_longer_accept_turns_callers_away,
        a_quiet_link_lasts_without_keep_alive_probes,
        a_peer_that_has_left_confirms_what_it_read,
    ];
    let shm = alone.into_iter().map(|case| case.ranks(1)).chain(apart);
    shm.chain(accepting.over(&[Link::ShmCma, Link::Tcp]))
        .chain(probing.over(&[Link::Tcp]))
        .chain(closing.over(&[Link::Tcp]))
        .collect()
}

fn two_hundred_links_fit_in_a_gibibyte(rank: &Rank) {
    sandbox::limit(Resource::RLIMIT_NOFILE, u64::MAX);
    let ([hub], context) = (workers(), rank.context());
    let others: Vec<Worker> = (0..200).map(|_| context.worker().unwrap()).collect();
    sandbox::leave_address_space(1 << 30);
    let peers: Vec<_> = others.iter().map(|other| hub.connect(&other.address()).unwrap()).collect();
    for (peer, other) in peers.iter().zip(&others) {
        assert_carries(peer, other);
    }
}

fn a_worker_reaches_itself_without_memfds(_: &Rank) {
    sandbox::refuse(libc::SYS_memfd_create, &[], Errno::EPERM);
    for (transports, expected) in [("all", Transport::Loopback), ("^self", Transport::Tcp)] {
        let worker = context_with(&[("TAGWIRE_TLS", transports)]).worker().unwrap();
        let own = worker.connect(&worker.address()).unwrap();
        assert_carries(&own, &worker);
        assert_eq!(own.route("", MemoryType::Host).unwrap().transport, expected);
    }
}

fn workers_of_one_process_copy_directly_without_pidfds(_: &Rank) {
    sandbox::refuse_pidfds();
    let [sender, receiver] = &workers();
    assert_carries(&sender.connect(&receiver.address()).unwrap(), receiver);
    assert_eq!(receiver.statistics().received(Path::LocalCopy), 1);
}

fn a_task_without_the_helper_thread_does_not_take_a_core(_: &Rank) {
    for call in [libc::SYS_clone, libc::SYS_clone3] {
        sandbox::refuse(call, &[], Errno::EAGAIN);
    }
    let mut made = None;
    let warnings = warnings_of(|_| made = Some(workers()));
    assert!(warnings.contains("cannot start the helper thread"), "{warnings}");
    let [worker] = made.unwrap();
    let mut receive = pin!(worker.irecv(1, vec![0u8]).into_future());
    let sleeps = || getrusage(UsageWho::RUSAGE_THREAD).unwrap().voluntary_context_switches();
    let before = sleeps();
    for _ in 0..3000 {
        assert!(receive.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    }
    // It sleeps once in every few dozen polls.
    assert!(sleeps() - before >= 30, "{} sleeps", sleeps() - before);
}

/// Both sides are told, and what was sent arrives once there is room.
fn a_listener_without_address_space_says_so_and_loses_nothing(rank: &Rank) {
    let worker = context_with(&[("TAGWIRE_LINK_TIMEOUT", "2s")]).worker().unwrap();
    let addresses = rank.addresses(&worker);
    if rank.index() == 1 {
        rank.barrier();
        let peer = worker.connect(&addresses[0]).unwrap();
        peer.send(1, &pattern(1, 8)).unwrap();
        let error = peer.send_sync(2, "").unwrap_err();
        assert!(error.to_string().contains("cannot map"), "{error}");
        return rank.tell(0, &[]);
    }
    let warnings = warnings_of(|_| {
        sandbox::leave_address_space(400 << 10);
        rank.barrier();
        drive(&[&worker], || rank.can_hear(1));
        sandbox::limit(Resource::RLIMIT_AS, u64::MAX);
    });
    assert!(warnings.contains("ulimit -v"), "{warnings}");
    assert_next(&worker, Match::ANY, 1, 8);
}

fn a_listener_that_may_no_longer_map_sends_callers_to_tcp(rank: &Rank) {
    let worker = context_with(&[("TAGWIRE_TLS", "all"), MANUAL]).worker().unwrap();
    let addresses = rank.addresses(&worker);
    if rank.index() == 1 {
        let error = worker.connect(&addresses[0]).unwrap().send_sync(1, "").unwrap_err();
        assert!(error.to_string().contains("cannot map"), "{error}");
        return worker.connect(&addresses[0]).unwrap().send_sync(2, "").unwrap();
    }
    sandbox::refuse(libc::SYS_mmap, &[(3, libc::MAP_SHARED)], Errno::EPERM);
    let warnings = warnings_of(|_| assert_next(&worker, Match::ANY, 2, 0));
    assert!(warnings.contains("shared memory"), "{warnings}");
}

fn a_listener_that_may_no_longer_accept_turns_callers_away(rank: &Rank) {
    let worker = rank.manual_worker();
    if rank.index() == 0 {
        sandbox::refuse(libc::SYS_accept4, &[], Errno::EPERM);
    }
    let addresses = rank.addresses(&worker);
    if rank.index() == 1 {
        let error =
            worker.connect(&addresses[0]).and_then(|peer| peer.send_sync(1, "")).unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::Unreachable | ErrorKind::PeerLost), "{error}");
        return rank.tell(0, &[]);
    }
    let warnings = warnings_of(|_| drive(&[&worker], || rank.can_hear(1)));
    assert!(warnings.contains("accept"), "{warnings}");
}

fn a_quiet_link_lasts_without_keep_alive_probes(rank: &Rank) {
    let keep_alive = [(1, libc::SOL_SOCKET), (2, libc::SO_KEEPALIVE)];
    sandbox::refuse(libc::SYS_setsockopt, &keep_alive, Errno::ENOPROTOOPT);
    let worker = context_with(&[("TAGWIRE_LINK_TIMEOUT", "2s")]).worker().unwrap();
    let peer = rank.connect(&worker);
    greet(&peer);
    worker.wait_until(Some(Duration::from_secs(3)), || false);
    exchange(&peer, 1, 8);
}

/// Our kernel does not say what has arrived, and the peer is gone before we ask it.
fn a_peer_that_has_left_confirms_what_it_read(rank: &Rank) {
    sandbox::refuse(libc::SYS_ioctl, &[], Errno::ENOTTY);
    let (worker, peer) = rank.manual_pair();
    if rank.index() == 1 {
        return assert_next(&worker, Match::ANY, 1, 8);
    }
    peer.send(1, &pattern(1, 8)).unwrap();
    assert!(rank.join(1).success());
    peer.close().unwrap();
}

/// The peer is not reaped meanwhile, as its parent is the one that waits.
fn without_pidfds_a_death_is_noticed_though_a_child_keeps_the_socket(rank: &Rank) {
    sandbox::refuse_pidfds();
    let worker = context_with(&[("TAGWIRE_LINK_TIMEOUT", "2s")]).worker().unwrap();
    let peer = rank.connect(&worker);
    exchange(&peer, 1, LARGE);
    assert_eq!(worker.statistics().received(Path::Cma), 1);
    if rank.index() == 1 {
        rank.barrier();
        // SAFETY: the child only sleeps, until the harness ends the case's process group.
        unsafe {
            if libc::fork() == 0 {
                libc::pause();
            }
            libc::_exit(0);
        }
    }
    let send = peer.isend(2, pattern(2, LARGE));
    rank.barrier();
    assert_eq!(tagwire::Error::from(send.wait().unwrap_err()).kind(), ErrorKind::PeerLost);
}
