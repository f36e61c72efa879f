//! Every sender's memory against every receiver's, around each threshold, by the expected path.

use tagwire::buffer::{List, Part};
use tagwire::memory::Region;
use tagwire::{Endpoint, Path};
use tagwire_tests::gpu::Allocator::*;
use tagwire_tests::{Case, Link, Memory, Rank, assert_holds, cases, pattern, write};

use crate::common::*;

pub(crate) fn cases() -> Vec<Case> {
    let [pairs, itself, empty, lists] = cases![
        every_pair,
        a_worker_copies_to_itself,
        an_empty_part_may_lie_at_the_very_end,
        lists_mix_every_kind_of_memory
    ];
    [
        pairs.across(&Link::ALL, &Memory::ALL),
        itself.ranks(1).on(&Memory::ALL),
        empty.across(&Link::ALL, &Memory::ALL),
        lists.across(&GPU_LINKS, &Memory::DEVICES),
    ]
    .concat()
}

/// The lengths after which the path changes, or the size of its pieces.
const THRESHOLDS: [usize; 9] =
    [8 * KIB, 16 * KIB, 20 * KIB, 32 * KIB, 64 * KIB, 128 * KIB, 512 * KIB, MIB, 2 * MIB];
/// The same for the relay on the GPU, which only shared memory has.
const RELAY_THRESHOLDS: [usize; 3] = [8 * MIB - 1, 8 * MIB, 16 * MIB + 1];
const REGION: usize = 19 * MIB;
const GUARD: usize = 32;

fn every_pair(rank: &Rank) {
    let (worker, peer) = rank.pair();
    raise_credit(rank, &peer);
    let pairs = pairs(rank);
    let bytes = pattern(1, REGION);
    let mut regions: Vec<(_, [Region; 2])> = Vec::new();
    for allocator in pairs.iter().flat_map(|&(from, to)| [from, to]) {
        if regions.iter().all(|&(known, _)| known != allocator) {
            regions.push((allocator, [(); 2].map(|()| allocate(rank, allocator, REGION))));
            write(regions.last().unwrap().1[0], &bytes);
        }
    }
    let of = |wanted| regions.iter().find(|&&(allocator, _)| allocator == wanted).unwrap().1;

    let mut serial = 0;
    for (from, to) in pairs {
        let around = THRESHOLDS.into_iter().flat_map(|at| [at - 1, at, at + 1]);
        let is_relayed = expected_path(rank.link(), from, to, 8 * MIB) == Path::DeviceRelay;
        let longest = if is_relayed { &RELAY_THRESHOLDS[..] } else { &[] };
        for length in [0, 1, 17].into_iter().chain(around).chain(longest.iter().copied()) {
            // Which rank sends decides which issues a GPU copy. Each of the three lengths around a
            // threshold gets another mix of that and of who comes first.
            serial += 1;
            let (sender, is_posted_first) = (serial % 2, serial / 2 % 2 == 0);
            // The message lies across a boundary of the 2 MiB chunks of a virtual range.
            let start = 2 * MIB - (length / 2).min(MIB);
            let (source, target) = (start - serial % 61, start - serial % 7);
            let what = (from, to, length, sender, is_posted_first);
            let path = expected_path(rank.link(), from, to, length);

            let tally = Tally::start(rank, &worker);
            if rank.index() == sender {
                let buffer = raw(of(from)[0].part(source, length).unwrap());
                if !matches!(to, Pool | Chunks) {
                    let route = peer.route(&buffer, of(to)[1].memory_type()).unwrap();
                    assert_eq!((route.transport, route.path), (rank.link().transport(), path));
                }
                if is_posted_first {
                    rank.barrier();
                }
                peer.send(TAG, &buffer).unwrap();
            } else {
                let guarded = of(to)[1].part(target - GUARD, length + 2 * GUARD).unwrap();
                let mut expected = vec![0xEE; guarded.len()];
                write(guarded, &expected);
                if !is_posted_first {
                    worker.probe(TAG).unwrap();
                }
                let receive = worker.irecv(TAG, raw(guarded.skip(GUARD).take(length)));
                if is_posted_first {
                    rank.barrier();
                }
                assert_eq!(receive.wait().unwrap().envelope.length, length);
                expected[GUARD..][..length].copy_from_slice(&bytes[source..][..length]);
                assert_holds(guarded, &expected, what);
            }
            tally.assert(path, 1, what);
        }
    }
}

/// A new link has credit for one middle-sized message, and a sender that has yet to read the next grant
/// takes a rendezvous. Traffic raises the credit until that cannot happen.
fn raise_credit(rank: &Rank, peer: &Endpoint) {
    let mut bytes = vec![0_u8; 8 * KIB];
    for sender in [0, 1].repeat(1000) {
        if rank.index() == sender {
            peer.send(TAG, &bytes).unwrap();
        } else {
            peer.worker().recv(TAG, &mut bytes).unwrap();
        }
    }
}

fn a_worker_copies_to_itself(rank: &Rank) {
    let worker = rank.context().worker().unwrap();
    let peer = worker.connect(&worker.address()).unwrap();
    for (seed, (from, to)) in pairs(rank).into_iter().enumerate() {
        for length in [5, MIB + 1] {
            let [source, target] = [from, to].map(|it| allocate(rank, it, length + 3).skip(3));
            write(source, &pattern(seed, length));
            let (tally, send) = (Tally::start(rank, &worker), peer.isend(TAG, raw(source)));
            worker.recv(TAG, &mut raw(target)).unwrap();
            send.wait().unwrap();
            assert_holds(target, &pattern(seed, length), (from, to));
            tally.assert(expected_path(Link::SameProcess, from, to, length), 2, (from, to));
        }
    }
}

fn an_empty_part_may_lie_at_the_very_end(rank: &Rank) {
    const LENGTH: usize = 2 * MIB;
    let (worker, peer) = rank.pair();
    let mut empty = Part(rank.allocate(&pattern(0, LENGTH)), LENGTH..LENGTH);
    if rank.index() == 0 {
        peer.send_sync(TAG, &empty).unwrap();
    } else {
        assert_eq!(worker.recv(TAG, &mut empty).unwrap().length, 0);
    }
}

/// The two ranks cut the message in different places.
fn lists_mix_every_kind_of_memory(rank: &Rank) {
    let (worker, peer) = rank.pair();
    let mut regions: Vec<_> =
        rank.program().allocators().iter().map(|&it| allocate(rank, it, 3 * MIB)).collect();
    regions.rotate_left(3 * rank.index());
    for (seed, total) in [40, 70_001, 3 * MIB - 1].into_iter().enumerate() {
        let bytes = pattern(seed, total);
        let cut = |index| total * [index * index, index * regions.len()][rank.index()];
        let cut = |index| cut(index) / regions.len().pow(2);
        let parts = regions.iter().enumerate().map(|(index, region)| {
            let range = cut(index)..cut(index + 1);
            (region.skip(1).take(range.len()), &bytes[range])
        });
        let mut list = List(parts.clone().map(|(region, _)| raw(region)).collect());
        let tally = Tally::start(rank, &worker);
        if rank.index() == seed % 2 {
            parts.for_each(|(region, bytes)| write(region, bytes));
            peer.send(TAG, &list).unwrap();
        } else {
            assert_eq!(worker.recv(TAG, &mut list).unwrap().length, total);
            parts.for_each(|(region, bytes)| assert_holds(region, bytes, (total, region)));
        }
        let is_staged = rank.link() != Link::Tcp && total > 8 * KIB;
        tally.assert(if is_staged { Path::HostRelay } else { Path::Stream }, 1, total);
    }
}
