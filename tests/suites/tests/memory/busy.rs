//! Messages that need no turn on the card, and the change to them when kernels keep it busy.

use tagwire::Path;
use tagwire::buffer::{List, Strided};
use tagwire_tests::gpu::Allocator::*;
use tagwire_tests::gpu::{Cuda, Program, Vendor};
use tagwire_tests::{Case, Link, Memory, Rank, assert_holds, cases, pattern, write};

use crate::common::*;

pub(crate) fn cases() -> Vec<Case> {
    let [unreceived, burst, column, told, seen, full] = cases![
        a_small_send_from_a_pool_does_not_wait_for_its_receive,
        a_burst_from_the_host_lands_whole,
        a_column_is_gathered_and_scattered,
        a_card_that_is_said_to_be_busy_is_avoided,
        a_card_that_is_seen_to_be_busy_is_avoided_for_a_while,
        small_messages_pass_a_kernel_that_fills_the_card,
    ];
    let cuda = [Memory::Device(Vendor::Cuda)];
    [
        unreceived.across(&[Link::ShmCma, Link::Tcp], &Memory::DEVICES),
        burst.across(&GPU_LINKS, &Memory::DEVICES),
        column.across(&GPU_LINKS, &Memory::DEVICES),
        told.prepare(|_, command| _ = command.env("TAGWIRE_GPU_BUSY", "yes")).on(&Memory::DEVICES),
        seen.prepare(|_, command| _ = command.env("TAGWIRE_GPU_BUSY", "auto")).alone().on(&cuda),
        full.prepare(|_, command| _ = command.env("TAGWIRE_GPU_BUSY", "auto")).alone().on(&cuda),
    ]
    .concat()
}

fn a_small_send_from_a_pool_does_not_wait_for_its_receive(rank: &Rank) {
    let (worker, peer) = rank.pair();
    let [ours, theirs] = [(); 2].map(|()| allocate(rank, Pool, 4 * KIB));
    let lengths = [1, 2, 3, 8, 4 * KIB - 1];
    for (seed, length) in lengths.into_iter().enumerate() {
        write(ours.take(length), &pattern(seed, length));
        peer.send(TAG, &raw(ours.take(length))).unwrap();
    }
    for (seed, length) in lengths.into_iter().enumerate() {
        write(theirs, &[0xEE; 4 * KIB]);
        worker.recv(TAG, &mut raw(theirs.skip(1))).unwrap();
        let rest = vec![0xEE; 4 * KIB - 1 - length];
        assert_holds(theirs, &[vec![0xEE], pattern(seed, length), rest].concat(), length);
    }
}

/// The last receive is too short.
fn a_burst_from_the_host_lands_whole(rank: &Rank) {
    const LENGTH: usize = 1001;
    let (worker, peer) = rank.pair();
    let bytes = pattern(1, 300 * LENGTH);
    if rank.index() == 0 {
        return bytes.chunks(LENGTH).for_each(|message| peer.send(TAG, message).unwrap());
    }
    let region = allocate(rank, Device, bytes.len() - 1);
    let receive = |index| worker.irecv(TAG, raw(region.skip(index * LENGTH).take(LENGTH)));
    let receives: Vec<_> = (0..300).map(receive).collect();
    let is_whole: Vec<_> = receives.into_iter().map(|it| it.wait().is_ok()).collect();
    assert_eq!(is_whole, [vec![true; 299], vec![false]].concat());
    assert_holds(region, &bytes[..region.len()], "all");
}

fn a_column_is_gathered_and_scattered(rank: &Rank) {
    const ROW: usize = 100;
    let (worker, peer) = rank.pair();
    for (kind, rows, width) in [(Device, 1024, 4), (Pool, 70_000, 12), (Managed, 3000, 5)] {
        let matrix = rank.program().allocate_with(kind, &pattern(rank.index(), rows * ROW));
        if rank.index() == 0 {
            let cells = (0..rows).map(|row| raw(matrix.part(row * ROW + 8, width).unwrap()));
            peer.send(TAG, &List(cells.collect())).unwrap();
            continue;
        }
        let mut column =
            Strided { buffer: raw(matrix), start: 50, length: width, stride: ROW, count: rows };
        assert_eq!(worker.recv(TAG, &mut column).unwrap().length, rows * width);
        let (sent, mut expected) = (pattern(0, rows * ROW), pattern(1, rows * ROW));
        for (to, from) in expected.chunks_mut(ROW).zip(sent.chunks(ROW)) {
            to[50..][..width].copy_from_slice(&from[8..][..width]);
        }
        assert_holds(matrix, &expected, kind);
    }
}

fn a_card_that_is_said_to_be_busy_is_avoided(rank: &Rank) {
    let ((worker, peer), region) = (rank.pair(), allocate(rank, Device, 9 * MIB));
    for (length, path) in
        [(8, Path::Stream), (9 * KIB, Path::HostRelay), (9 * MIB, Path::HostRelay)]
    {
        let route = peer.route(&raw(region.take(length)), region.memory_type()).unwrap();
        assert!(route.path == path && route.refusal.unwrap().contains("busy"), "{route}");
        let tally = Tally::start(rank, &worker);
        pass((rank, &peer), 0, region.take(length), length);
        tally.assert(path, 1, length);
    }
}

fn a_card_that_is_seen_to_be_busy_is_avoided_for_a_while(rank: &Rank) {
    let (program, (worker, peer)) = (rank.program(), rank.pair());
    let region = allocate(rank, Device, 64 * KIB);
    let pass_until = |path| {
        for seed in 0.. {
            let tally = Tally::start(rank, &worker);
            (0..2).for_each(|sender| pass((rank, &peer), sender, region, 2 * seed + sender));
            let is_taken = [u8::from(tally.paths() == [(path, 2)])];
            if rank.gather(&is_taken) == [[1], [1]] {
                return;
            }
        }
    };
    pass_until(Path::GpuIpc);
    let gate = program.hold(program.new_stream());
    pass_until(Path::HostRelay);
    drop(gate);
    pass_until(Path::GpuIpc);
}

/// No block of the kernel ends before the messages have arrived, so no other kernel can run.
fn small_messages_pass_a_kernel_that_fills_the_card(rank: &Rank) {
    Cuda::start();
    let (worker, peer) = rank.pair();
    let bytes = pattern(1, 32 * KIB);
    let region = Cuda.allocate_with(Pool, &[bytes.clone(), vec![0; 32 * KIB]][rank.index()]);
    let _gate = Cuda.hold_with(Cuda.new_stream(), 1000, 1024);
    rank.barrier();
    let start = |index: usize| match raw(region.part(index * 4 * KIB, 4 * KIB).unwrap()) {
        part if rank.index() == 0 => peer.isend(TAG, part),
        part => worker.irecv(TAG, part),
    };
    let requests: Vec<_> = (0..8).map(start).collect();
    requests.into_iter().for_each(|request| _ = request.wait().unwrap());
    assert_holds(region, &bytes, "all");
    rank.barrier();
}
