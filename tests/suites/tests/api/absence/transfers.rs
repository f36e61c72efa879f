//! Messages and accesses reach their end with no further call of one side, or of either.

use std::sync::Arc;

use nix::errno::Errno;
use tagwire::{AtomicOp, Local, Match, MemoryType, Mode, RemoteKey, Shared, Window, Worker};
use tagwire_tests::{Case, Link, Memory, Rank, assert_same, cases, pattern, sandbox};

use super::{HUGE, peer_of};
use crate::LENGTHS;

pub(super) fn cases() -> Vec<Case> {
    let [prompt] = cases![eight_small_sends_leave_at_once_without_the_helper];
    let on_any_memory = cases![
        a_message_moves_while_its_sender_or_receiver_is_away,
        a_target_that_never_calls_is_written_and_read,
    ];
    let mut all = prompt.over(&[Link::Tcp]);
    all.extend(on_any_memory.into_iter().flat_map(|case| case.across(&Link::ALL, &Memory::ALL)));
    all.extend(crate::over_all_links(cases![
        a_burst_arrives_without_another_call,
        a_put_lands_while_both_sides_are_away,
        a_target_that_never_calls_applies_atomics,
        an_owner_whose_calls_make_no_progress_is_served,
        messages_move_without_membarrier,
        a_flood_at_an_absent_owner_stays_in_budget,
    ]));
    all
}

fn eight_small_sends_leave_at_once_without_the_helper(rank: &Rank) {
    let (worker, peer) = rank.manual_pair();
    if rank.index() == 1 {
        (0..9).for_each(|tag| assert_eq!(worker.recv_vec::<u64>(Match::ANY).unwrap().0, [tag]));
        return rank.barrier();
    }
    peer.send_sync(0, &[0u64]).unwrap();
    let _sends: Vec<_> = (1..9).map(|tag| peer.isend(tag, vec![tag])).collect();
    rank.barrier();
}

/// The link is not even open when the sender leaves, and the burst is more than its first credit.
fn a_burst_arrives_without_another_call(rank: &Rank) {
    fn check<M: Mode>(rank: &Rank) {
        let peer = peer_of::<M>(rank);
        for tag in 0..5000 {
            match rank.index() {
                0 => drop(peer.isend(tag, vec![tag])),
                _ => assert_eq!(peer.worker().recv_vec::<u64>(Match::ANY).unwrap().0, [tag]),
            }
        }
        rank.barrier();
    }
    check::<Local>(rank);
    check::<Shared>(rank);
}

fn a_message_moves_while_its_sender_or_receiver_is_away(rank: &Rank) {
    pass_in_absence::<Local>(rank);
    pass_in_absence::<Shared>(rank);
}

fn messages_move_without_membarrier(rank: &Rank) {
    // If the ranks are threads, either may be the one that starts the helper.
    sandbox::refuse(libc::SYS_membarrier, &[], Errno::EPERM);
    pass_in_absence::<Local>(rank);
}

fn pass_in_absence<M: Mode>(rank: &Rank) {
    let peer = peer_of::<M>(rank);
    for (absent, length) in [0, 1].into_iter().flat_map(|it| [(it, LENGTHS[0]), (it, HUGE)]) {
        let bytes = pattern(absent, length);
        let request = match rank.index() {
            0 => peer.isend_sync(1, rank.allocate(&bytes)),
            _ => peer.worker().irecv(1, rank.allocate(&vec![0; length])),
        };
        if rank.index() == absent {
            rank.barrier();
        }
        assert_same(&request.wait().unwrap().buffer.to_vec().unwrap(), &bytes, (absent, length));
        if rank.index() != absent {
            rank.barrier();
        }
    }
    rank.barrier();
}

/// Rank 0's window, and a worker at each rank. Rank 0 does not call its own again.
fn window_of(rank: &Rank, memory: MemoryType) -> (Window, RemoteKey, tagwire::Endpoint) {
    let context = rank.context();
    let (window, worker) =
        (Window::new(&context, memory, HUGE).unwrap(), context.worker().unwrap());
    let key = RemoteKey::from_bytes(&rank.gather(&window.key().to_bytes())[0]).unwrap();
    (window, key, rank.connect(&worker))
}

fn a_target_that_never_calls_is_written_and_read(rank: &Rank) {
    let (window, key, target) = window_of(rank, rank.memory().memory_type());
    for length in LENGTHS {
        let (bytes, mut found) = (pattern(length, length), vec![0u8; length]);
        if rank.index() == 1 {
            drop(target.iput(key, 0, rank.allocate(&bytes)));
            target.flush().unwrap();
            target.get(key, 0, &mut found).unwrap();
        }
        rank.barrier();
        if rank.index() == 0 {
            window.read(0, &mut found).unwrap();
        }
        assert_same(&found, &bytes, length);
        rank.barrier();
    }
}

fn a_target_that_never_calls_applies_atomics(rank: &Rank) {
    let (window, key, target) = window_of(rank, MemoryType::Host);
    for _ in 0..1000 {
        match rank.index() {
            0 => window.atomic(0, AtomicOp::Add(1u64)).unwrap(),
            _ => target.atomic(key, 0, AtomicOp::Add(1u64 << 32)).unwrap(),
        };
    }
    rank.barrier();
    if rank.index() == 0 {
        assert_eq!(window.atomic(0, AtomicOp::Add(0u64)).unwrap(), 1000 << 32 | 1000);
    }
}

fn a_put_lands_while_both_sides_are_away(rank: &Rank) {
    let (window, key, target) = window_of(rank, MemoryType::Host);
    let bytes = pattern(1, HUGE - 8);
    if rank.index() == 1 {
        drop(target.iput(key, 8, bytes));
        target.fence();
        drop(target.iatomic(key, 0, AtomicOp::Add(1u64)));
    } else {
        while window.atomic(0, AtomicOp::Add(0u64)).unwrap() == 0 {
            std::thread::yield_now();
        }
        let mut found = vec![0u8; bytes.len()];
        window.read(8, &mut found).unwrap();
        assert_same(&found, &bytes, "the window");
    }
    rank.barrier();
}

/// Each call enters the worker, so its owner is never away for long.
fn an_owner_whose_calls_make_no_progress_is_served(rank: &Rank) {
    let ((worker, peer), bytes) = (rank.pair(), pattern(1, LENGTHS[2]));
    let mut request = match rank.index() {
        0 => peer.isend(1, bytes.clone()),
        _ => worker.irecv(1, vec![0; bytes.len()]),
    };
    while !request.is_complete() {}
    assert_same(&request.wait().unwrap().buffer, &bytes, "the message");
    rank.barrier();
}

/// Tagged and active messages in turn, of four times the budget, which would all fit in a frame.
fn a_flood_at_an_absent_owner_stays_in_budget(rank: &Rank) {
    const BUDGET: usize = 16 << 20;
    const LENGTH: usize = 8000;
    const COUNT: usize = 4 * BUDGET / LENGTH;
    let mut config = tagwire::Config::from_env().unwrap();
    config.unmatched_budget = BUDGET;
    let worker: Worker = tagwire::Context::with_config(config).unwrap().worker().unwrap();
    let (peer, payload) = (rank.connect(&worker), Arc::new(pattern(1, LENGTH)));
    if rank.index() == 1 {
        rank.barrier();
        for _ in 0..COUNT / 2 {
            drop((peer.isend(1, payload.clone()), peer.isend_active(1, &[7; 64], payload.clone())));
        }
        peer.send_sync(2, "").unwrap();
        rank.barrier();
        return peer.close().unwrap();
    }
    let (last, before) = (worker.irecv(2, Vec::<u8>::new()), tagwire_tests::resident_bytes());
    rank.barrier();
    rank.barrier();
    // The rest is the headers and the link's buffers. A sender in this process adds its queue, and a
    // second mapping of the 2 MiB ring.
    let grown = tagwire_tests::resident_bytes().saturating_sub(before);
    assert!(grown < BUDGET + (12 << 20), "it grew by {grown} bytes");
    last.wait().unwrap();
    let (report, reported) = std::sync::mpsc::channel();
    worker.on_message(1, move |message| report.send(message.payload).unwrap());
    worker.progress();
    let payloads: Vec<_> = reported.try_iter().collect();
    assert_eq!(payloads.len(), COUNT / 2);
    let receives: Vec<_> = (payloads.into_iter())
        .flat_map(|it| [it.irecv(vec![0u8; LENGTH]), worker.irecv(1, vec![0; LENGTH])])
        .collect();
    for receive in receives {
        assert_same(&receive.wait().unwrap().buffer, &payload, "a message");
    }
}
