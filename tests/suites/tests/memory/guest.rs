//! Living beside the program's own kernels, forks and exit.

use std::time::Duration;

use tagwire::Context;
use tagwire_tests::gpu::Allocator::*;
use tagwire_tests::{Case, Link, Memory, Rank, cases, in_forked_child};

use crate::common::*;

pub(crate) fn cases() -> Vec<Case> {
    let [kernels, warm, fork, exit] = cases![
        later_transfers_do_not_wait_for_the_programs_kernels,
        after_a_warm_up_the_first_transfer_does_not_either,
        a_child_of_a_host_only_program_can_start_the_runtime,
        exiting_without_cleaning_up_is_silent,
    ];
    [
        kernels.across(&GPU_LINKS, &Memory::DEVICES),
        warm.on(&Memory::DEVICES),
        fork.across(&[Link::ShmCma, Link::Tcp], &Memory::DEVICES),
        exit.across(&[Link::ShmCma, Link::Tcp], &Memory::DEVICES),
    ]
    .concat()
}

/// The program's kernel runs until the end, so any wait for it is a hang.
fn later_transfers_do_not_wait_for_the_programs_kernels(rank: &Rank) {
    let (program, (_worker, peer)) = (rank.program(), rank.pair());
    let regions = one_of_each(program);
    pass((rank, &peer), 0, regions[2], 0);
    let _gate = hold_a_stream(rank);
    // Long enough for the first transfer's mapping to count as idle.
    std::thread::sleep(Duration::from_secs(1));
    transfers_beside_a_kernel(rank, &peer, &regions);
}

fn after_a_warm_up_the_first_transfer_does_not_either(rank: &Rank) {
    let (program, (worker, peer)) = (rank.program(), rank.pair());
    let regions = one_of_each(program);
    worker.warm_up(&raw(regions[2])).unwrap();
    let _gate = hold_a_stream(rank);
    transfers_beside_a_kernel(rank, &peer, &regions);
}

/// One kernel in each process. Loading it would wait for one that another thread had started.
fn hold_a_stream(rank: &Rank) -> Option<Box<dyn std::any::Any>> {
    let program = rank.program();
    rank.barrier();
    let is_ours = rank.index() == 0 || rank.link() != Link::SameProcess;
    let gate = is_ours.then(|| program.hold(program.new_stream()));
    rank.barrier();
    gate
}

fn transfers_beside_a_kernel(
    rank: &Rank,
    peer: &tagwire::Endpoint,
    regions: &[tagwire::memory::Region],
) {
    pass_between_all((rank, peer), &[regions[0], regions[2], regions[3], regions[4]]);
    rank.barrier();
}

fn a_child_of_a_host_only_program_can_start_the_runtime(rank: &Rank) {
    tagwire_ucs::gpu::hip::expect_runtime();
    let peer = rank.connect(&Context::new().unwrap().worker().unwrap());
    for (sender, length) in [(0, 8), (1, 8), (0, MIB), (1, MIB)] {
        pass((rank, &peer), sender, allocate(rank, Pageable, length), length);
    }
    rank.barrier();
    // The two children take over the side channel.
    let child = || pass_between_all((rank, &rank.pair().1), &one_of_each(rank.program())[2..4]);
    assert_eq!(in_forked_child(child), 0);
}

fn exiting_without_cleaning_up_is_silent(rank: &Rank) {
    let (program, (worker, peer)) = (rank.program(), rank.pair());
    pass_between_all((rank, &peer), &one_of_each(program));
    for kind in [Device, Pool, Managed] {
        let [from, to] = [(); 2].map(|()| raw(program.allocate(kind, 16 * MIB)));
        std::mem::forget((peer.isend(TAG, from), worker.irecv(TAG, to)));
    }
    rank.barrier_with(&worker);
    if rank.index() == 0 {
        assert_eq!(rank.join(1).code(), Some(0));
    }
    std::process::exit(0);
}
