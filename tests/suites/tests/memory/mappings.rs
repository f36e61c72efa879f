//! The life of a peer's GPU memory once it has been mapped here.

use tagwire::cudarc::driver::result::mem_get_info;
use tagwire::memory::Region;
use tagwire::{Endpoint, Path};
use tagwire_tests::gpu::Allocator::*;
use tagwire_tests::gpu::Vendor;
use tagwire_tests::{Case, Link, Memory, Rank, cases};

use crate::common::*;

pub(crate) fn cases() -> Vec<Case> {
    let [reused, workers, freed] = cases![
        a_reused_address_gives_the_new_bytes,
        a_mapping_from_an_earlier_worker_is_not_in_the_way,
        freed_memory_goes_back_to_the_card
    ];
    let vendors = [Vendor::Cuda, Vendor::SIMULATED].map(Memory::Device);
    [
        reused.across(&GPU_LINKS, &Memory::DEVICES),
        workers.on(&Memory::DEVICES),
        freed.alone().on(&vendors),
    ]
    .concat()
}

fn a_reused_address_gives_the_new_bytes(rank: &Rank) {
    let (program, (_worker, peer)) = (rank.program(), rank.pair());
    let lengths = [[1000; 4], [4 * MIB; 4], [8 * MIB, 4 * MIB, 1000, 8 * MIB]].concat();
    let mut addresses = Vec::new();
    for (seed, &length) in lengths.iter().enumerate() {
        // Two threads would race for the freed address.
        (0..rank.index()).for_each(|_| rank.barrier());
        let region = program.allocate(Device, length);
        (rank.index()..1).for_each(|_| rank.barrier());
        pass((rank, &peer), seed / 2 % 2, region, seed);
        if seed == 5 && rank.link() == Link::ShmCma {
            pass_until_direct(rank, &peer, region);
        }
        addresses.push(region.as_ptr());
        program.free(region);
        rank.barrier();
    }
    assert!((1..addresses.len()).any(|at| addresses[..at].contains(&addresses[at])));
}

/// A relay serves while an old mapping is in the way.
fn pass_until_direct(rank: &Rank, peer: &Endpoint, region: Region) {
    for seed in 0.. {
        let tally = Tally::start(rank, peer.worker());
        pass((rank, peer), 0, region, seed);
        if tally.paths() == [(Path::GpuIpc, 1)] {
            return;
        }
    }
}

/// Only rank 0's memory can be exported, so rank 1 maps it each time.
fn a_mapping_from_an_earlier_worker_is_not_in_the_way(rank: &Rank) {
    let program = rank.program();
    for length in [4 * MIB, 4 * MIB, 8 * MIB, 4 * MIB, 1000, 1000] {
        let (_worker, peer) = rank.pair();
        let region = program.allocate([Device, Pool][rank.index()], length);
        pass_until_direct(rank, &peer, region);
        if rank.index() == 0 {
            program.free(region);
        }
    }
}

/// The endpoints stay open, and neither worker makes progress once the buffers are freed.
fn freed_memory_goes_back_to_the_card(rank: &Rank) {
    const GIB: usize = 1 << 30;
    let (program, (worker, peer)) = (rank.program(), rank.pair());
    let is_real = rank.memory().vendor() == Some(Vendor::Cuda);
    let held = || match is_real {
        true => mem_get_info().map(|(free, total)| total - free).unwrap(),
        false => tagwire_hip_double::load().imported_bytes(),
    };
    pass((rank, &peer), 0, program.allocate(Device, 1), 0);
    let tally = Tally::start(rank, &worker);
    let before = held();
    rank.barrier();

    let regions = [(); 10].map(|()| program.allocate(Device, GIB));
    for (seed, region) in regions.into_iter().enumerate() {
        // The double's memory is the host's, but it maps the whole for the sake of any part.
        let mut buffer = raw(region.take(if is_real { GIB } else { MIB }));
        match rank.index() == seed % 2 {
            true => peer.send(TAG, &buffer).unwrap(),
            false => drop(worker.recv(TAG, &mut buffer).unwrap()),
        }
    }
    tally.assert(Path::GpuIpc, 10, "all");
    regions.into_iter().for_each(|region| program.free(region));
    rank.barrier();
    wait_until(|| held() <= before + 32 * MIB);
    rank.barrier();
}
