//! When the helper thread exists and wakes, and what the program may do while it works.

use std::fs;
use std::time::Duration;

use tagwire::{Endpoint, ErrorKind, Request};
use tagwire_tests::{Case, Link, Memory, Rank, assert_same, cases, in_forked_child, pattern};

use super::HUGE;
use crate::Refusal;

pub(super) fn cases() -> Vec<Case> {
    let apart = cases![
        manual_progress_starts_no_thread,
        the_last_worker_leaves_no_thread_or_descriptor,
        an_idle_worker_causes_no_wake_up,
        a_fork_during_a_served_transfer_harms_neither_process,
    ];
    let on_any_memory = cases![
        a_worker_is_dropped_during_a_served_transfer,
        a_process_exits_during_a_served_transfer
    ];
    let apart = apart.into_iter().flat_map(|case| case.over(&Link::APART));
    apart
        .chain(on_any_memory.into_iter().flat_map(|it| it.across(&Link::APART, &Memory::ALL)))
        .collect()
}

fn count(folder: &str) -> usize {
    fs::read_dir(format!("/proc/self/{folder}")).unwrap().count()
}

fn exchange(peer: &Endpoint) {
    let send = peer.isend(1, pattern(1, HUGE));
    assert_same(&peer.worker().recv_vec(1).unwrap().0, &pattern(1, HUGE), "the message");
    send.wait().unwrap();
}

fn manual_progress_starts_no_thread(rank: &Rank) {
    let (_worker, peer) = rank.manual_pair();
    exchange(&peer);
    assert_eq!(count("task"), 1);
}

fn the_last_worker_leaves_no_thread_or_descriptor(rank: &Rank) {
    let before = count("fd");
    for _ in 0..3 {
        let (first, second) = (rank.pair(), rank.context().shared_worker().unwrap());
        exchange(&first.1);
        assert_eq!(count("task"), 2);
        drop((first, second));
        assert_eq!(count("fd"), before);
        // The kernel lists a thread for a moment after it has been joined.
        while count("task") > 1 {}
    }
}

/// First the owner is away, and then it is asleep in a wait.
fn an_idle_worker_causes_no_wake_up(rank: &Rank) {
    const QUIET: Duration = Duration::from_secs(1);
    let (worker, peer) = rank.pair();
    exchange(&peer);
    let _receive = worker.irecv(2, vec![0u8]);
    let wake_ups_during = |pause: &dyn Fn()| {
        let before = helper_switches();
        pause();
        helper_switches() - before
    };
    while wake_ups_during(&|| std::thread::sleep(QUIET)) > 0 {}
    // The timer goes on for 50 ticks after the owner has gone to sleep. A whole second would be 500.
    while wake_ups_during(&|| _ = worker.wait_until(Some(QUIET), || false)) > 80 {}
    rank.barrier();
}

/// How often the only other thread has gone to sleep.
fn helper_switches() -> u64 {
    let mut threads = fs::read_dir("/proc/self/task").unwrap().map(|it| it.unwrap().path());
    let helper = threads.find(|it| !it.ends_with(std::process::id().to_string())).unwrap();
    let status = fs::read_to_string(helper.join("status")).unwrap();
    let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
    count.unwrap().trim().parse().unwrap()
}

/// Starts a message each way, and stays away for a time that grows with `round`.
fn leave_in_flight(rank: &Rank, peer: &Endpoint, round: u64) -> [Request<tagwire::Allocation>; 2] {
    let buffers = [pattern(1, HUGE), vec![0; HUGE]].map(|bytes| rank.allocate(&bytes));
    let [outgoing, incoming] = buffers;
    rank.barrier();
    let requests = [peer.isend(1, outgoing), peer.worker().irecv(1, incoming)];
    std::thread::sleep(Duration::from_millis(2 * round));
    requests
}

/// Waits for requests whose peer may have gone. Each has all its bytes, or fails.
fn assert_whole_or_lost(requests: [Request<tagwire::Allocation>; 2], peer: &Endpoint) {
    let [send, mut receive] = requests;
    let sent = send.wait();
    // The receive takes any sender, so only a message that was announced can fail it.
    peer.worker().wait_until(None, || receive.is_complete() || peer.status().is_err());
    receive.cancel();
    for outcome in [sent, receive.wait()] {
        match outcome {
            Ok(done) => assert_same(&done.buffer.to_vec().unwrap(), &pattern(1, HUGE), "a message"),
            Err(failed) => {
                let kind = failed.error.kind();
                let is_loss = matches!(kind, ErrorKind::PeerLost | ErrorKind::Unreachable);
                assert!(is_loss || kind == ErrorKind::Cancelled, "{}", failed.error);
            }
        }
    }
}

fn a_fork_during_a_served_transfer_harms_neither_process(rank: &Rank) {
    let (_, peer) = rank.pair();
    let requests = leave_in_flight(rank, &peer, 1);
    let mut inherited = Some((peer, requests));
    for _ in 0..10 {
        let child = || {
            assert_eq!(inherited.as_ref().unwrap().0.send(1, "").refusal(), ErrorKind::Forked);
            inherited = None;
            // Its own worker gets a helper of its own.
            let worker = rank.context().worker().unwrap();
            let _own = worker.connect(&worker.address()).unwrap();
            assert_eq!(count("task"), 2);
        };
        assert_eq!(in_forked_child(child), 0);
    }
    for request in inherited.unwrap().1 {
        assert_same(
            &request.wait().unwrap().buffer.to_vec().unwrap(),
            &pattern(1, HUGE),
            "a message",
        );
    }
}

fn a_worker_is_dropped_during_a_served_transfer(rank: &Rank) {
    for round in 0..4 {
        let (_, peer) = rank.pair();
        let requests = leave_in_flight(rank, &peer, round);
        if rank.index() == 0 {
            assert_whole_or_lost(requests, &peer);
        }
    }
}

fn a_process_exits_during_a_served_transfer(rank: &Rank) {
    let (_, peer) = rank.pair();
    let requests = leave_in_flight(rank, &peer, 3);
    if rank.index() == 1 {
        std::process::exit(0);
    }
    assert_whole_or_lost(requests, &peer);
}
