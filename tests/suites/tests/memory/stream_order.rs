//! Transfers that start only after the work queued on a stream, without blocking their caller.

use tagwire::buffer::After;
use tagwire::{ErrorKind, Match};
use tagwire_tests::gpu::Allocator::*;
use tagwire_tests::{Case, Memory, Rank, assert_holds, cases, pattern, write};

use crate::common::*;

pub(crate) fn cases() -> Vec<Case> {
    let all = cases![
        a_send_waits_for_its_stream,
        a_receive_waits_for_its_stream,
        later_sends_stay_behind_a_fenced_one,
        a_fenced_send_can_be_cancelled,
        a_shared_worker_needs_no_progress_for_them,
    ];
    all.into_iter().flat_map(|case| case.across(&GPU_LINKS, &Memory::DEVICES)).collect()
}

/// Progress enough for a transfer that ignored its fence to have finished.
fn give_it_every_chance<M: tagwire::Mode>(rank: &Rank, worker: &tagwire::Worker<M>) {
    (0..20).for_each(|_| rank.barrier_with(worker));
}

/// Two workers whose first GPU transfer, which may wait for kernels, is behind them.
fn warm_pair(rank: &Rank) -> (tagwire::Worker, tagwire::Endpoint) {
    let (worker, peer) = rank.pair();
    pass((rank, &peer), 0, allocate(rank, Device, 1), 0);
    rank.barrier();
    (worker, peer)
}

fn a_send_waits_for_its_stream(rank: &Rank) {
    let (program, (worker, peer)) = (rank.program(), warm_pair(rank));
    let rounds = [(Device, 100), (Device, MIB), (Pool, 100), (Pool, MIB), (Managed, 70_000)];
    for (value, (kind, length)) in (1..).zip(rounds) {
        let region = program.allocate_with(kind, &vec![0; length]);
        rank.barrier();
        if rank.index() == 0 {
            let stream = program.new_stream();
            let gate = program.hold(stream);
            program.fill(stream, region, value);
            let fence = match value % 2 {
                0 => program.fence_of_stream(stream),
                _ => program.fence_of_event(stream),
            };
            let mut send = peer.isend(TAG, After::new(raw(region), fence));
            give_it_every_chance(rank, &worker);
            assert!(!send.is_complete());
            drop(gate);
            send.wait().unwrap();
        } else {
            let receive = worker.irecv(TAG, raw(region));
            give_it_every_chance(rank, &worker);
            receive.wait().unwrap();
            assert_holds(region, &vec![value; length], (kind, length));
        }
    }
}

/// Otherwise the fill would overwrite the message.
fn a_receive_waits_for_its_stream(rank: &Rank) {
    let (program, (worker, peer)) = (rank.program(), warm_pair(rank));
    let rounds = [[Pageable, Device], [Device, Device], [Pool, Pool], [Pageable, Managed]];
    for (kinds, length) in rounds.into_iter().flat_map(|kinds| [(kinds, 100), (kinds, MIB)]) {
        let (region, bytes) = (allocate(rank, kinds[rank.index()], length), pattern(1, length));
        rank.barrier();
        if rank.index() == 0 {
            write(region, &bytes);
            let send = peer.isend(TAG, raw(region));
            give_it_every_chance(rank, &worker);
            send.wait().unwrap();
        } else {
            let stream = program.new_stream();
            let gate = program.hold(stream);
            program.fill(stream, region, 0xEE);
            let fence = program.fence_of_stream(stream);
            let mut receive = worker.irecv(TAG, After::new(raw(region), fence));
            give_it_every_chance(rank, &worker);
            assert!(!receive.is_complete());
            drop(gate);
            receive.wait().unwrap();
            program.fence_of_stream(stream).wait().unwrap();
            assert_holds(region, &bytes, (kinds, length));
        }
    }
}

fn later_sends_stay_behind_a_fenced_one(rank: &Rank) {
    let (program, (worker, peer)) = (rank.program(), warm_pair(rank));
    if rank.index() == 0 {
        let (stream, region) = (program.new_stream(), program.allocate(Device, 8));
        let gate = program.hold(stream);
        program.fill(stream, region, 1);
        let first = peer.isend(1, After::new(raw(region), program.fence_of_stream(stream)));
        let second = peer.isend(2, vec![2_u8; 8]);
        give_it_every_chance(rank, &worker);
        rank.barrier();
        drop(gate);
        first.wait().unwrap();
        second.wait().unwrap();
    } else {
        give_it_every_chance(rank, &worker);
        assert_eq!(worker.try_probe(Match::ANY).unwrap(), None);
        rank.barrier();
        for tag in [1, 2] {
            let (bytes, envelope) = worker.recv_vec::<u8>(Match::ANY).unwrap();
            assert_eq!((envelope.tag, bytes), (tag, vec![tag as u8; 8]));
        }
    }
}

fn a_fenced_send_can_be_cancelled(rank: &Rank) {
    let (program, (worker, peer)) = (rank.program(), warm_pair(rank));
    if rank.index() == 0 {
        let (stream, region) = (program.new_stream(), program.allocate(Device, 8));
        let _gate = program.hold(stream);
        let mut send = peer.isend(1, After::new(raw(region), program.fence_of_stream(stream)));
        let next = peer.isend(2, "next");
        assert!(send.cancel());
        assert_eq!(send.wait().err().unwrap().error.kind(), ErrorKind::Cancelled);
        next.wait().unwrap();
    } else {
        assert_eq!(worker.recv_vec::<u8>(Match::ANY).unwrap().0, b"next");
    }
}

/// The rank whose operation has the fence makes no progress at all.
fn a_shared_worker_needs_no_progress_for_them(rank: &Rank) {
    let (program, worker) = (rank.program(), rank.context().shared_worker().unwrap());
    let peer = rank.connect(&worker);
    for (kind, is_send) in [(Device, true), (Pool, true), (Device, false), (Pool, false)] {
        let region = program.allocate_with(kind, &vec![5; MIB]);
        pass((rank, &peer), 0, program.allocate(kind, 1), 0);
        rank.barrier();
        if rank.index() == 0 {
            let stream = program.new_stream();
            let gate = program.hold(stream);
            program.fill(stream, region, 9);
            let buffer = After::new(raw(region), program.fence_of_stream(stream));
            let mut request =
                if is_send { peer.isend(TAG, buffer) } else { worker.irecv(TAG, buffer) };
            drop(gate);
            while !request.is_complete() {
                std::thread::yield_now();
            }
            request.wait().unwrap();
        } else if is_send {
            worker.recv(TAG, &mut raw(region)).unwrap();
        } else {
            peer.send(TAG, &raw(region)).unwrap();
        }
        assert_holds(region, &vec![if is_send { 9 } else { 5 }; MIB], (kind, is_send));
    }
}
