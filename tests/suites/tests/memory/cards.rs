//! One card for each process, on the test double: its cards 0 and 1 have peer access, and 2 has none.

use std::process::Command;

use tagwire::Path;
use tagwire_tests::gpu::Allocator::*;
use tagwire_tests::gpu::Vendor;
use tagwire_tests::{Case, Memory, Rank, assert_holds, cases, pattern, write};

use crate::common::*;

pub(crate) fn cases() -> Vec<Case> {
    let [linked, unlinked, refusal, halos] = cases![
        every_kind_crosses_between_cards_with_peer_access,
        every_kind_crosses_between_cards_without,
        a_refusal_is_remembered_and_its_relay_freed,
        mappings_stay_until_their_memory_is_freed,
    ];
    let all = [
        linked.prepare(|rank, command| show(command, rank)),
        unlinked.prepare(|rank, command| show(command, 2 * rank)),
        refusal.ranks(3).prepare(|rank, command| show(command, rank)),
        halos.ranks(3).prepare(|rank, command| show(command, rank.min(1))),
    ];
    all.into_iter().flat_map(|case| case.on(&[Memory::Device(Vendor::SIMULATED)])).collect()
}

fn show(command: &mut Command, card: usize) {
    command.env("HIP_VISIBLE_DEVICES", card.to_string());
}

fn every_kind_crosses_between_cards_with_peer_access(rank: &Rank) {
    let (hip, (worker, peer)) = (tagwire_hip_double::load(), rank.pair());
    let regions = one_of_each(hip);
    pass_between_all((rank, &peer), &regions);
    let (tally, mut buffer) = (Tally::start(rank, &worker), raw(regions[2]));
    let before = hip.counts();
    for _ in 0..10 {
        match rank.index() {
            0 => peer.send(TAG, &buffer).unwrap(),
            _ => drop(worker.recv(TAG, &mut buffer).unwrap()),
        }
    }
    tally.assert(Path::GpuIpc, 10, "all");
    let after = hip.counts();
    // Between two cards, the receiver makes each copy.
    assert_eq!(after.copies - before.copies, 10 * rank.index());
    assert_eq!([after.maps, after.unmaps, after.failed_maps], [before.maps, 0, 0]);
    rank.barrier();
}

fn every_kind_crosses_between_cards_without(rank: &Rank) {
    let (hip, (_worker, peer)) = (tagwire_hip_double::load(), rank.pair());
    pass_between_all((rank, &peer), &one_of_each(hip));
    assert_eq!([hip.counts().maps, hip.counts().failed_maps], [0, 1]);
}

/// Rank 0 receives in turn from a peer whose card it can map, and from one whose card it cannot.
fn a_refusal_is_remembered_and_its_relay_freed(rank: &Rank) {
    let (hip, worker) = (tagwire_hip_double::load(), rank.context().worker().unwrap());
    let first = worker.connect(&rank.addresses(&worker)[0]).unwrap();
    let region = allocate(rank, [Pool, Device, Pool][rank.index()], 9 * MIB);
    for (seed, sender) in [1, 2].repeat(4).into_iter().enumerate() {
        if rank.index() == 0 {
            worker.recv(sender as u64, &mut raw(region)).unwrap();
            assert_holds(region, &pattern(seed, region.len()), seed);
        } else if rank.index() == sender {
            write(region, &pattern(seed, region.len()));
            first.send(sender as u64, &raw(region)).unwrap();
        }
    }
    if rank.index() == 0 {
        let (counts, statistics) = (hip.counts(), worker.statistics());
        assert_eq!([counts.maps, counts.failed_maps, counts.unmaps], [1, 1, 0]);
        assert_eq!([Path::GpuIpc, Path::HostRelay].map(|it| statistics.received(it)), [4, 4]);
    }
    wait_until(|| hip.counts().allocated_bytes == region.len());
    rank.barrier();
}

/// Halos from two arrays that together exceed `TAGWIRE_GPU_IMPORT_LIMIT`, with pauses between.
fn mappings_stay_until_their_memory_is_freed(rank: &Rank) {
    let (hip, worker) = (tagwire_hip_double::load(), rank.context().worker().unwrap());
    let first = worker.connect(&rank.addresses(&worker)[0]).unwrap();
    let array = allocate(rank, Device, 3 << 30);
    let mut halo = raw(array.take(64 * KIB));
    for round in 0..4 {
        match rank.index() {
            0 => (0..2).for_each(|_| _ = worker.recv(TAG, &mut halo).unwrap()),
            _ => first.send(TAG, &halo).unwrap(),
        }
        if round == 1 {
            // Long enough for the mappings to count as idle.
            std::thread::sleep(std::time::Duration::from_secs(1));
        }
    }
    assert_eq!([hip.counts().maps, hip.counts().unmaps], [[2, 0], [0, 0], [0, 0]][rank.index()]);
    rank.barrier();
    rank.program().free(array);
    wait_until(|| hip.imported_bytes() == 0);
    rank.barrier();
}
