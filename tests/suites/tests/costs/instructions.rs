//! System calls, locks and instructions.

use std::time::{Duration, Instant};

use nix::time::ClockId;
use tagwire::{Local, Match, Shared};
use tagwire_tests::{Case, Rank, cases};

use crate::Traffic;
use crate::tracer::{counted, steps, system_calls};

pub(crate) fn cases() -> Vec<Case> {
    Vec::from(cases![
        small_messages_make_no_system_call_of_their_own,
        small_messages_take_no_lock,
        a_masked_receive_costs_the_same_behind_100_000_messages,
        probes_cost_the_same_with_forty_masks_as_with_four,
        a_message_costs_the_same_with_5000_masks_posted_as_with_50,
    ])
}

/// Progress asks epoll for news once in each tick of the kernel's clock, and once in 2,048 idle calls,
/// however many messages pass. No call is idle here, so the ticks must account for every system call.
fn small_messages_make_no_system_call_of_their_own(rank: &Rank) {
    const ROUNDS: usize = 100_000;
    if rank.index() == 1 {
        let mut traffic = Traffic::<Local>::warm(8);
        counted(rank, || ());
        let start = Instant::now();
        counted(rank, || traffic.run(ROUNDS));
        let tick = Duration::from(ClockId::CLOCK_MONOTONIC_COARSE.res().unwrap());
        let ticks = start.elapsed().as_nanos() / tick.as_nanos() + 2;
        return rank.tell(0, ticks.to_string().as_bytes());
    }
    let (of_marks, mut calls) = (system_calls(rank), system_calls(rank));
    assert!(of_marks.contains_key(&libc::SYS_tgkill), "the counter works");
    let ticks: usize = String::from_utf8(rank.hear(1)).unwrap().parse().unwrap();
    let polls = calls.remove(&libc::SYS_epoll_wait).unwrap_or(0);
    assert_eq!(calls, of_marks);
    assert!(polls <= 2 * ticks, "two workers polled {polls} times in {ticks} ticks");
    assert!(polls < ROUNDS / 10, "{ticks} ticks are too many to prove anything");
}

/// A shared worker shows that the counter works.
fn small_messages_take_no_lock(rank: &Rank) {
    const ROUNDS: usize = 10;
    if rank.index() == 1 {
        let (mut local, mut shared) = (Traffic::<Local>::warm(8), Traffic::<Shared>::warm(8));
        counted(rank, || ());
        local.run(1000);
        counted(rank, || local.run(ROUNDS));
        return counted(rank, || shared.run(1));
    }
    let [marks, local, shared] = [(); 3].map(|()| steps(rank));
    // A tick of the clock brings a call of epoll, around which glibc may make two of its own.
    let allowed = marks.atomics + 2 * (local.calls - marks.calls);
    assert!(local.atomics <= allowed, "{} atomic instructions, against {allowed}", local.atomics);
    assert!(shared.atomics >= marks.atomics + Traffic::<Shared>::MESSAGES_PER_ROUND);
}

fn a_masked_receive_costs_the_same_behind_100_000_messages(rank: &Rank) {
    const HIGH: u64 = 0xFF << 56;
    if rank.index() == 0 {
        let [alone, behind] = [(); 2].map(|()| steps(rank).instructions);
        return assert!(behind < 2 * alone, "{behind} instructions, against {alone}");
    }
    let Traffic { ends: [peer, back], .. } = Traffic::<Local>::warm(8);
    let exchange = |rounds| {
        for low in 0..rounds {
            peer.send(HIGH | low, &[low]).unwrap();
            back.worker().progress();
            back.worker().recv(Match::masked(HIGH, HIGH), &mut [0_u64]).unwrap();
        }
    };
    for depth in [0, 100_000] {
        for tag in 0..depth {
            peer.send(tag, "").unwrap();
            back.worker().progress();
        }
        // The first receive with a new mask indexes the queue.
        exchange(100);
        counted(rank, || exchange(10));
    }
}

fn probes_cost_the_same_with_forty_masks_as_with_four(rank: &Rank) {
    if rank.index() == 0 {
        let [few, many] = [(); 2].map(|()| steps(rank).instructions);
        return assert!(many < 3 * few, "{many} instructions, against {few}");
    }
    let Traffic { ends: [peer, back], .. } = Traffic::<Local>::warm(8);
    for tag in 0..2000 {
        peer.send(tag, "").unwrap();
        back.worker().progress();
    }
    for masks in [4, 40] {
        let probe = |count| {
            for bit in (0..masks).cycle().take(count) {
                let absent = Match::masked(1 << 63, !(1 << bit));
                assert_eq!(back.worker().try_probe(absent).unwrap(), None);
            }
        };
        probe(1000);
        counted(rank, || probe(40));
    }
}

/// Its receive is behind many others, but older than all that have masks.
fn a_message_costs_the_same_with_5000_masks_posted_as_with_50(rank: &Rank) {
    if rank.index() == 0 {
        let [few, many] = [(); 2].map(|()| steps(rank).instructions);
        return assert!(many < 3 * few, "{many} instructions, against {few}");
    }
    for masks in [50, 5000] {
        let Traffic { ends: [peer, back], .. } = Traffic::<Local>::warm(8);
        let post = |pattern| back.worker().irecv(pattern, Vec::<u8>::new());
        let mut exact: Vec<_> = (0..1000).map(|tag| post(Match::tag(tag))).collect();
        let _masked: Vec<_> =
            (0..masks).map(|low| post(Match::masked(1 << 63, !low << 1))).collect();
        let mut exchange = |count| {
            for _ in 0..count {
                peer.send(exact.len() as u64 - 1, "").unwrap();
                exact.pop().unwrap().wait().unwrap();
            }
        };
        exchange(10);
        counted(rank, || exchange(20));
    }
}
