//! Living in someone else's process: its seccomp filter, its signals, its forks and its one core.

use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::time::ClockId;
use nix::unistd::Pid;
use tagwire::{Endpoint, ErrorKind, Match, Path};
use tagwire_tests::{Case, Rank, assert_same, cases, in_forked_child, pattern, sandbox};

use crate::common::{LARGE, apart, assert_next, greet, magnitude};

const READ: i64 = libc::SYS_process_vm_readv;
const WRITE: i64 = libc::SYS_process_vm_writev;

pub(crate) fn cases() -> Vec<Case> {
    let mut all = apart(cases![
        signal_dispositions_stay_as_they_were,
        a_waiting_worker_sleeps,
        no_wake_up_is_missed_on_one_core,
        a_child_that_drops_what_it_inherited_does_no_harm,
    ]);
    let denials: [(_, &[_]); 3] =
        [("reads", &[READ]), ("writes", &[WRITE]), ("both", &[READ, WRITE])];
    for (what, calls) in denials {
        for (when, is_early) in [("before", true), ("after", false)] {
            let name = format!("guest::seccomp_denies::{what}_{when}_connecting");
            all.push(Case::new(name, move |rank| with_denied(rank, calls, is_early)));
        }
    }
    all
}

/// Rank 0 may not make `calls`. Messages still pass both ways, and the statistics say how.
fn with_denied(rank: &Rank, calls: &[i64], is_early: bool) {
    let deny_if = |is_time: bool| {
        if is_time && rank.index() == 0 {
            calls.iter().for_each(|&call| sandbox::refuse(call, &[], Errno::EPERM));
        }
    };
    deny_if(is_early);
    // A filter does not bind a helper thread that is running already.
    let (worker, peer) = if is_early { rank.pair() } else { rank.manual_pair() };
    exchange(&peer, 1, 8 * LARGE);
    deny_if(!is_early);
    for (tag, length) in [8 * LARGE, 200_000, 8 * LARGE].into_iter().enumerate() {
        exchange(&peer, tag, length);
    }
    let statistics = worker.statistics();
    let is_streamed = rank.index() == 0 && calls.contains(&READ);
    assert_eq!(statistics.received(Path::Stream) > 0, is_streamed);
    assert_eq!(statistics.last_refusal().is_some_and(|why| why.contains("seccomp")), is_streamed);
}

fn signal_dispositions_stay_as_they_were(rank: &Rank) {
    // Rust ignores it, which would hide a write to a closed socket.
    // SAFETY: the default action needs no handler.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    let before = dispositions();
    let (_worker, peer) = rank.pair();
    for length in [8, LARGE] {
        exchange(&peer, 1, length);
    }
    if rank.index() == 0 {
        assert!(rank.join(1).success());
        while peer.send(1, &[0u8; 1000]).is_ok() {}
    }
    assert_eq!(dispositions(), before);
}

fn dispositions() -> Vec<(usize, i32)> {
    let of = |signal| {
        // SAFETY: with no new action, it only fills in the old one, of which zero is a value.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &raw mut action);
            (action.sa_sigaction, action.sa_flags)
        }
    };
    (1..=libc::SIGRTMAX()).map(of).collect()
}

fn a_waiting_worker_sleeps(rank: &Rank) {
    let (worker, peer) = rank.pair();
    exchange(&peer, 1, LARGE);
    let used = || Duration::from(ClockId::CLOCK_PROCESS_CPUTIME_ID.now().unwrap());
    let (before, started) = (used(), Instant::now());
    assert!(!worker.irecv(2, vec![0u8]).wait_timeout(Duration::from_secs(1)));
    let (used, waited) = (used() - before, started.elapsed());
    assert!(used < waited / 100, "{used:?} of the processor in {waited:?}");
    rank.barrier();
}

/// The pauses lie around the moments at which a waiter stops spinning, sleeps and looks again.
fn no_wake_up_is_missed_on_one_core(rank: &Rank) {
    let mut core = CpuSet::new();
    let chosen = rank.gather(&sched_getcpu().unwrap().to_ne_bytes());
    core.set(bytemuck::pod_read_unaligned(&chosen[0])).unwrap();
    sched_setaffinity(Pid::from_raw(0), &core).unwrap();
    let (worker, peer) = rank.pair();
    let mut random = fastrand::Rng::with_seed(rank.index() as u64);
    for tag in 0..1500 {
        let length = if tag % 50 < 2 { LARGE } else { 8 };
        if tag % 2 == rank.index() {
            std::thread::sleep(Duration::from_micros(magnitude(&mut random, 11) as u64));
            peer.send(tag as u64, &pattern(tag, length)).unwrap();
        } else {
            assert_next(&worker, Match::ANY, tag, length);
        }
    }
}

fn a_child_that_drops_what_it_inherited_does_no_harm(rank: &Rank) {
    let (worker, peer) = rank.pair();
    greet(&peer);
    let mut inherited = Some((worker, peer, Vec::new()));
    for tag in 0..20 {
        let length = [8, 4000, 4 * LARGE][tag % 3];
        let (worker, peer, requests) = inherited.as_mut().unwrap();
        requests.push(peer.isend(tag as u64, pattern(tag, length)));
        requests.push(worker.irecv(tag as u64, vec![0; length]));
        (0..tag).for_each(|_| _ = worker.progress());
        let status = in_forked_child(|| {
            let (_, peer, _) = inherited.as_ref().unwrap();
            assert_eq!(peer.send(1, "").unwrap_err().kind(), ErrorKind::Forked);
            inherited = None;
        });
        assert_eq!(status, 0);
        for request in inherited.as_mut().unwrap().2.drain(..) {
            assert_same(&request.wait().unwrap().buffer, &pattern(tag, length), tag);
        }
    }
}

/// Sends a message to `peer`, and receives the same from it.
pub(crate) fn exchange(peer: &Endpoint, tag: usize, length: usize) {
    let send = peer.isend(tag as u64, pattern(tag, length));
    assert_next(peer.worker(), Match::ANY.from(peer), tag, length);
    send.wait().unwrap();
}
