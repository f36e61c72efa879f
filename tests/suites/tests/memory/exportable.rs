//! Pool and mapped memory that was made exportable, and so takes one copy.

use nix::errno::Errno;
use tagwire::Path;
use tagwire::buffer::use_exportable_pool;
use tagwire::cudarc::driver::CudaContext;
use tagwire::cudarc::driver::result::mem_get_info;
use tagwire::cudarc::driver::sys::*;
use tagwire_tests::gpu::Allocator::*;
use tagwire_tests::gpu::{Cuda, Vendor};
use tagwire_tests::{Case, Memory, Rank, cases, driver, pattern, sandbox};

use crate::common::*;

pub(crate) fn cases() -> Vec<Case> {
    let [slices, chunks, refused, freed] = cases![
        fresh_slices_from_the_exportable_pool_take_one_copy,
        a_message_may_span_chunks,
        without_the_descriptor_a_relay_serves,
        freed_chunks_go_back_to_the_card,
    ];
    let all = [slices, chunks, refused, freed.alone()];
    all.into_iter().flat_map(|case| case.on(&[Memory::Device(Vendor::Cuda)])).collect()
}

/// Each slice is likely to get the address of the last.
fn fresh_slices_from_the_exportable_pool_take_one_copy(rank: &Rank) {
    let context = CudaContext::new(0).unwrap();
    use_exportable_pool(&context).unwrap();
    let (stream, (worker, peer)) = (context.default_stream(), rank.pair());
    for (seed, length) in
        [MIB, MIB, 300 * KIB + 1, 70 * MIB, 100 * KIB].repeat(2).into_iter().enumerate()
    {
        let path = if length > 256 * KIB { Path::GpuIpc } else { Path::HostRelay };
        let (bytes, tally) = (pattern(seed, length), Tally::start(rank, &worker));
        if rank.index() == seed % 2 {
            let slice = stream.clone_htod(&bytes).unwrap();
            let route = peer.route(&slice, tagwire::MemoryType::CudaManaged).unwrap();
            assert_eq!(route.path == Path::GpuIpc, path == Path::GpuIpc, "{route}");
            peer.send(TAG, &slice.slice(3..)).unwrap();
        } else {
            let mut slice = stream.alloc_zeros::<u8>(length).unwrap();
            worker.recv(TAG, &mut slice.slice_mut(1..)).unwrap();
            assert!(stream.clone_dtoh(&slice).unwrap() == [&[0], &bytes[3..], &[0, 0]].concat());
        }
        tally.assert(path, 1, length);
    }
}

fn a_message_may_span_chunks(rank: &Rank) {
    let (_, (worker, peer)) = (rank.program(), rank.pair());
    let whole = Cuda::exportable_chunks(40 * MIB);
    let spans = [(5, MIB), (2 * MIB - 7, MIB), (3 * MIB, 20 * MIB + 1), (5, MIB), (0, 40 * MIB)];
    for (seed, (start, length)) in spans.into_iter().enumerate() {
        let tally = Tally::start(rank, &worker);
        let region = whole.part(start, length).unwrap();
        (0..2).for_each(|sender| pass((rank, &peer), sender, region, 2 * seed + sender));
        // The last has too many chunks.
        tally.assert(if length < 40 * MIB { Path::GpuIpc } else { Path::DeviceRelay }, 2, seed);
    }
}

fn without_the_descriptor_a_relay_serves(rank: &Rank) {
    let (_, (worker, peer)) = (rank.program(), rank.pair());
    sandbox::refuse(libc::SYS_pidfd_getfd, &[], Errno::EPERM);
    let (region, tally) = (Cuda::exportable_chunks(MIB), Tally::start(rank, &worker));
    (0..4).for_each(|seed| pass((rank, &peer), seed % 2, region, seed));
    tally.assert(Path::HostRelay, 4, "all");
}

fn freed_chunks_go_back_to_the_card(rank: &Rank) {
    const LENGTH: usize = 28 * MIB;
    let (program, (worker, peer)) = (rank.program(), rank.pair());
    let held = || mem_get_info().map(|(free, total)| total - free).unwrap();
    pass((rank, &peer), 0, program.allocate(Device, 1), 0);
    let (tally, before) = (Tally::start(rank, &worker), held());
    rank.barrier();
    let region = Cuda::exportable_chunks(LENGTH);
    (0..2).for_each(|sender| pass((rank, &peer), sender, region, sender));
    tally.assert(Path::GpuIpc, 2, "all");
    driver!(cuMemUnmap(region.as_ptr() as _, LENGTH));
    rank.barrier();
    wait_until(|| held() < before + LENGTH / 2);
    rank.barrier();
}
