//! More messages at once than the loans and the relay areas have room for.

use tagwire::Path;
use tagwire_tests::gpu::Allocator::{self, *};
use tagwire_tests::{Case, Link, Memory, Rank, assert_holds, cases, pattern, write};

use crate::common::*;

pub(crate) fn cases() -> Vec<Case> {
    let [loans, host, device] = cases![
        more_messages_than_loans,
        the_host_relay_wraps_in_both_directions,
        the_device_relay_wraps_in_both_directions
    ];
    let devices = |case: Case| case.on(&Memory::DEVICES);
    [loans.across(&Link::ALL, &Memory::ALL), devices(host), devices(device)].concat()
}

/// How many buffers a link can lend at once.
const LOANS: usize = 4096;

fn more_messages_than_loans(rank: &Rank) {
    const COUNT: usize = LOANS + 500;
    let (allocator, length, staged) = match (rank.memory(), rank.link()) {
        (Memory::Host, _) => (Pageable, 20 * KIB + 1, Path::Stream),
        (Memory::Device(_), _) => (Device, 33, Path::HostRelay),
        (Memory::Managed(_), Link::SameProcess) => (Managed, 33, Path::HostRelay),
        (Memory::Managed(_), _) => (Managed, 33, Path::DeviceRelay),
    };
    let (worker, peer) = rank.pair();
    let (bytes, region) = (pattern(1, COUNT * length), allocate(rank, allocator, COUNT * length));
    let part = |index: usize| raw(region.part(index * length, length).unwrap());
    let tally = Tally::start(rank, &worker);
    let requests: Vec<_> = if rank.index() == 0 {
        write(region, &bytes);
        let sends = (0..COUNT).map(|index| peer.isend_sync(index as u64, part(index))).collect();
        peer.send(COUNT as u64, "").unwrap();
        sends
    } else {
        // Every message has been offered by now. The newest is received first.
        worker.recv(COUNT as u64, &mut [0_u8; 0]).unwrap();
        (0..COUNT).rev().map(|index| worker.irecv(index as u64, part(index))).collect()
    };
    requests.into_iter().for_each(|request| _ = request.wait().unwrap());
    assert_holds(region, &bytes, allocator);

    let count = |wanted| tally.paths().iter().find(|it| it.0 == wanted).map_or(0, |it| it.1);
    // A synchronous send of this length has a rendezvous, as any longer send does.
    let is_on_ring = rank.memory() == Memory::Host && rank.link() != Link::Tcp;
    match expected_path(rank.link(), allocator, allocator, if is_on_ring { MIB } else { length }) {
        direct @ (Path::LocalCopy | Path::Cma | Path::GpuIpc) => {
            assert_eq!([count(direct), count(staged)], [LOANS as u64, (COUNT - LOANS) as u64]);
        }
        // These never had a loan. Small ones over TCP are eager while there is credit.
        Path::Eager => assert_eq!(count(Path::Eager) + count(Path::Stream), COUNT as u64 + 1),
        path => assert_eq!(count(path), COUNT as u64),
    }
}

/// The area has 4 MiB.
fn the_host_relay_wraps_in_both_directions(rank: &Rank) {
    let lengths = [129 * KIB, 300 * KIB + 1, 5 * MIB + 3, 170_001, MIB - 1].repeat(4);
    for (from, to) in [(Device, Pageable), (Pageable, Pool), (Managed, Pinned)] {
        exchange(rank, (from, to), &lengths, Path::HostRelay);
    }
}

/// The area has 64 MiB.
fn the_device_relay_wraps_in_both_directions(rank: &Rank) {
    let mut lengths = [1, 3 * MIB + 1, 33, 16 * KIB, 17 * MIB + 5, 70_001].repeat(3);
    // It keeps the backlog long enough for the device relay, and is itself longer than the area.
    lengths.push(65 * MIB + 1);
    exchange(rank, (Managed, Pool), &lengths, Path::DeviceRelay);
    exchange(rank, (Managed, Pool), &[[1, 255, 257, 16 * KIB]; 1000].concat(), Path::DeviceRelay);
    exchange(rank, (Pool, Pool), &[[1, 255, 257, 4 * KIB]; 20].concat(), Path::Stream);
}

/// Each rank sends the other all of `lengths` at once.
fn exchange(rank: &Rank, (from, to): (Allocator, Allocator), lengths: &[usize], path: Path) {
    let (worker, peer) = rank.pair();
    let total = lengths.iter().sum();
    let (source, target) = (allocate(rank, from, total), allocate(rank, to, total));
    write(source, &pattern(rank.index(), total));
    let (tally, mut start, mut requests) = (Tally::start(rank, &worker), 0, Vec::new());
    for &length in lengths {
        requests.push(peer.isend(TAG, raw(source.part(start, length).unwrap())));
        requests.push(worker.irecv(TAG, raw(target.part(start, length).unwrap())));
        start += length;
    }
    requests.into_iter().for_each(|request| _ = request.wait().unwrap());
    assert_holds(target, &pattern(1 - rank.index(), total), (from, to));
    tally.assert(path, 2 * lengths.len(), (from, to));
}
