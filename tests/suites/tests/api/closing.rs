//! Closing, flushing and dropping while the peer has not received, or is stalled.

use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use tagwire::buffer::List;
use tagwire::{Config, Context, Endpoint, ErrorKind, Match, Worker};
use tagwire_tests::{Case, Link, Memory, Rank, assert_same, cases, pattern};

use crate::LENGTHS;

pub(crate) fn cases() -> Vec<Case> {
    let [handing_over] = cases![a_close_hands_over_what_was_not_received];
    let mut all = handing_over.across(&Link::APART, &Memory::ALL);
    all.extend(crate::over_all_links(cases![
        a_synchronous_send_that_is_handed_over_completes_when_matched,
        a_close_hands_over_no_more_than_the_budget,
        a_receive_may_match_at_any_moment_of_a_handover,
    ]));
    let stalled = cases![
        a_dropped_worker_does_not_wait_to_deliver_an_unfinished_send,
        a_flush_sleeps_while_its_peer_is_stalled,
    ];
    all.extend(stalled.into_iter().flat_map(|case| case.over(&[Link::Tcp])));
    all
}

const LARGE: usize = 1 << 20;

fn a_close_hands_over_what_was_not_received(rank: &Rank) {
    let (worker, peer) = rank.pair();
    let lengths = [0].into_iter().chain(LENGTHS);
    if rank.index() == 1 {
        let start = |length| peer.isend(1, rank.allocate(&pattern(length, length)));
        let sends: Vec<_> = lengths.map(start).collect();
        let list = peer.isend(1, List(vec![vec![7u8; LARGE]; 2]));
        let active = peer.isend_active(5, b"header", pattern(5, LARGE));
        peer.close().unwrap();
        sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
        list.wait().unwrap();
        active.wait().unwrap();
        return rank.tell(0, &[]);
    }
    rank.progress_until(&worker, || rank.can_hear(1));
    assert!(rank.join(1).success());
    for length in lengths {
        let mut buffer = rank.allocate(&vec![0; length]);
        assert_eq!(worker.recv(1, &mut buffer).unwrap().length, length);
        assert_same(&buffer.to_vec().unwrap(), &pattern(length, length), length);
    }
    let mut short = [0u8; 3];
    let truncated = worker.recv(1, &mut short).unwrap_err().kind();
    assert_eq!((truncated, short), (ErrorKind::Truncated { tag: 1, length: 2 * LARGE }, [7; 3]));
    let (report, reported) = std::sync::mpsc::channel();
    worker.on_message(5, move |message| report.send(message.payload.recv_vec()).unwrap());
    worker.progress();
    assert_same(&reported.try_recv().unwrap().unwrap(), &pattern(5, LARGE), "the payload");
}

fn a_synchronous_send_that_is_handed_over_completes_when_matched(rank: &Rank) {
    let (worker, peer) = rank.pair();
    if rank.index() == 1 {
        rank.barrier_with(&worker);
        for length in LENGTHS {
            assert_same(&worker.recv_vec(1).unwrap().0, &pattern(1, length), length);
        }
        return rank.barrier_with(&worker);
    }
    let mut sends = LENGTHS.map(|length| peer.isend_sync(1, pattern(1, length)));
    peer.close().unwrap();
    assert!(sends.iter_mut().all(|send| !send.test()));
    rank.barrier_with(&worker);
    sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
    rank.barrier_with(&worker);
}

fn a_close_hands_over_no_more_than_the_budget(rank: &Rank) {
    let mut config = Config::from_env().unwrap();
    config.set("TAGWIRE_UNMATCHED_BUDGET", "4 MiB").unwrap();
    let worker = Context::with_config(config).unwrap().worker().unwrap();
    let peer = rank.connect(&worker);
    if rank.index() == 1 {
        greet(&worker, &peer);
        rank.barrier_with(&worker);
        for tag in 0..8 {
            assert_same(&worker.recv_vec(tag).unwrap().0, &pattern(tag as usize, LARGE), tag);
        }
        return rank.barrier_with(&worker);
    }
    let mut sends: Vec<_> =
        (0..8).map(|tag| peer.isend(tag, pattern(tag as usize, LARGE))).collect();
    let mut close = peer.clone().iclose();
    worker.wait_until(None, || sends[2].is_complete());
    greet(&worker, &peer);
    assert!(!close.test() && !sends[3..].iter_mut().any(|send| send.test()));
    rank.barrier_with(&worker);
    close.wait().unwrap();
    sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
    rank.barrier_with(&worker);
}

fn a_receive_may_match_at_any_moment_of_a_handover(rank: &Rank) {
    let (worker, peer) = rank.pair();
    for round in 0..40 {
        let bytes = pattern(round, LARGE + round);
        if rank.index() == 0 {
            let send = [Endpoint::isend, Endpoint::isend_sync][round % 2](&peer, 1, bytes);
            peer.clone().close().unwrap();
            send.wait().unwrap();
        } else {
            worker.probe(1).unwrap();
            (0..round / 2).for_each(|_| _ = worker.progress());
            assert_same(&worker.recv_vec(1).unwrap().0, &bytes, round);
        }
    }
    rank.barrier_with(&worker);
}

fn a_dropped_worker_does_not_wait_to_deliver_an_unfinished_send(rank: &Rank) {
    let (worker, peer) = rank.manual_pair();
    greet(&worker, &peer);
    if rank.index() == 1 {
        worker.probe(2).unwrap();
        let receive = worker.irecv(2, vec![0u8; 64 * LARGE]);
        peer.send(3, "accepted").unwrap();
        rank.hear(0);
        assert_eq!(receive.wait().unwrap_err().error.kind(), ErrorKind::PeerLost);
        return assert_eq!(worker.recv_vec::<u8>(1).unwrap().0, b"completed");
    }
    peer.send(1, "completed").unwrap();
    let mut send = peer.isend(2, vec![1u8; 64 * LARGE]);
    rank.progress_until(&worker, || worker.try_probe(3).unwrap().is_some());
    rank.stop(1);
    while worker.progress() {}
    assert!(!send.is_complete());
    drop((send, peer, worker));
    rank.resume(1);
    rank.tell(1, &[]);
}

fn a_flush_sleeps_while_its_peer_is_stalled(rank: &Rank) {
    let (worker, peer) = rank.pair();
    greet(&worker, &peer);
    if rank.index() == 1 {
        return rank.barrier_with(&worker);
    }
    rank.stop(1);
    // More than its window takes, and less than its credit.
    let sends: Vec<_> = (0..4).map(|_| peer.isend(1, vec![0u8; 60 << 10])).collect();
    let mut flush = peer.iflush();
    let switches = || getrusage(UsageWho::RUSAGE_THREAD).unwrap().voluntary_context_switches();
    let before = switches();
    assert!(!flush.wait_timeout(Duration::from_millis(500)));
    let wake_ups = switches() - before;
    assert!(wake_ups < 50, "it woke {wake_ups} times");
    rank.resume(1);
    flush.wait().unwrap();
    drop(sends);
    rank.barrier_with(&worker);
}

/// Each side hears of the other, which has then read all that was sent before.
fn greet(worker: &Worker, peer: &Endpoint) {
    let send = peer.isend_sync(u64::MAX, "");
    worker.recv_vec::<u8>(Match::tag(u64::MAX)).unwrap();
    send.wait().unwrap();
}
