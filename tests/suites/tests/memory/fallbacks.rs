//! The staged paths that take over when a direct one is forbidden or fails.

use nix::errno::Errno;
use nix::sys::resource::{Resource, setrlimit};
use tagwire::{Allocation, ErrorKind, Path};
use tagwire_tests::gpu::Allocator::*;
use tagwire_tests::gpu::Vendor;
use tagwire_tests::{Case, Memory, Rank, cases, sandbox};

use crate::common::*;

pub(crate) fn cases() -> Vec<Case> {
    let [blind, forbidden, unmappable, vendors] = cases![
        a_peer_that_sees_no_gpu_is_reached_through_the_host,
        one_side_forbids_gpu_ipc,
        memory_that_cannot_be_mapped_goes_through_the_host,
        two_vendors_meet_on_the_host,
    ];
    let unrelayed = cases![
        a_relay_that_cannot_be_mapped_leaves_the_stream,
        a_file_size_limit_costs_only_the_host_relay,
        gpu_paths_need_no_pidfd,
        the_device_relay_needs_no_view_of_the_peer,
    ];
    let blind = blind.prepare(|rank, command| {
        if rank == 1 {
            command.env("CUDA_VISIBLE_DEVICES", "-1").env("HIP_VISIBLE_DEVICES", "-1");
        }
    });
    let forbidden = forbidden.prepare(|rank, command| {
        if rank == 1 {
            command.env("TAGWIRE_TLS", "^tcp,gpu-ipc");
        }
    });
    [
        blind.on(&Memory::DEVICES),
        forbidden.on(&Memory::DEVICES),
        unmappable.on(&[Memory::Device(Vendor::SIMULATED)]),
        unrelayed
            .into_iter()
            .flat_map(|case| case.on(&[Memory::Device(Vendor::SIMULATED)]))
            .collect(),
        vendors.on(&[Memory::Device(Vendor::Cuda)]),
    ]
    .concat()
}

const LENGTHS: [usize; 2] = [129 * KIB, 9 * MIB + 1];

fn a_peer_that_sees_no_gpu_is_reached_through_the_host(rank: &Rank) {
    let context = rank.context();
    let kinds = if rank.index() == 0 {
        [Device, Managed, Pool]
    } else {
        let absence = Allocation::<u8>::zeroed(rank.memory().memory_type(), 1).unwrap_err();
        assert_eq!(absence.kind(), ErrorKind::Unsupported);
        [Pageable; 3]
    };
    let peer = rank.connect(&context.worker().unwrap());
    through_the_host(rank, &peer, kinds.map(|kind| allocate(rank, kind, LENGTHS[1])));
}

fn one_side_forbids_gpu_ipc(rank: &Rank) {
    let regions = [Device, Managed, Pool].map(|kind| allocate(rank, kind, LENGTHS[1]));
    through_the_host(rank, &rank.pair().1, regions);
}

/// The double opens a file to map a peer's memory, and here no file can be opened.
fn memory_that_cannot_be_mapped_goes_through_the_host(rank: &Rank) {
    for kinds in [[Device, Device], [Device, Pool], [Pool, Pool]] {
        let (_worker, peer) = rank.pair();
        let region = allocate(rank, kinds[rank.index()], LENGTHS[1]);
        (0..2).for_each(|sender| pass((rank, &peer), sender, allocate(rank, Pageable, MIB), 0));
        let (soft, hard) = nix::sys::resource::getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, 3, hard).unwrap();
        through_the_host(rank, &peer, [region]);
        setrlimit(Resource::RLIMIT_NOFILE, soft, hard).unwrap();
    }
}

fn a_relay_that_cannot_be_mapped_leaves_the_stream(rank: &Rank) {
    if rank.index() == 0 {
        sandbox::refuse(libc::SYS_mremap, &[(1, 0)], Errno::ENOMEM);
    }
    // The side that cannot map it finds out as the sender, and then as the receiver.
    for first in 0..2 {
        without_the_host_relay(rank, first);
    }
}

fn a_file_size_limit_costs_only_the_host_relay(rank: &Rank) {
    sandbox::limit(Resource::RLIMIT_FSIZE, MIB as u64);
    without_the_host_relay(rank, 0);
}

fn without_the_host_relay(rank: &Rank, first: usize) {
    let (worker, peer) = rank.pair();
    // The double keeps its memory in files, so a limit may last only until the link is made.
    sandbox::limit(Resource::RLIMIT_FSIZE, u64::MAX);
    let region = allocate(rank, [Device, Pageable][rank.index()], LENGTHS[1]);
    for (seed, sender) in [first, 1 - first, first].into_iter().enumerate() {
        let tally = Tally::start(rank, &worker);
        pass((rank, &peer), sender, region, seed);
        tally.assert(Path::Stream, 1, sender);
    }
    assert!(worker.statistics().last_refusal().is_some());
}

fn gpu_paths_need_no_pidfd(rank: &Rank) {
    sandbox::refuse_pidfds();
    between_devices(rank, Path::GpuIpc);
}

fn the_device_relay_needs_no_view_of_the_peer(rank: &Rank) {
    sandbox::refuse_pidfds();
    // What Linux before 6.5 says of a peer in another PID namespace.
    sandbox::refuse(libc::SYS_pidfd_open, &[], Errno::EINVAL);
    between_devices(rank, Path::DeviceRelay);
}

fn between_devices(rank: &Rank, path: Path) {
    let ((worker, peer), region) = (rank.pair(), allocate(rank, Device, LENGTHS[1]));
    let tally = Tally::start(rank, &worker);
    (0..2).for_each(|sender| pass((rank, &peer), sender, region, sender));
    tally.assert(path, 2, region);
}

fn two_vendors_meet_on_the_host(rank: &Rank) {
    let program = [Vendor::Cuda, Vendor::SIMULATED][rank.index()].start();
    let regions = [Device, Managed, Pool].map(|kind| program.allocate(kind, LENGTHS[1]));
    through_the_host(rank, &rank.pair().1, regions);
}

fn through_the_host(
    rank: &Rank,
    peer: &tagwire::Endpoint,
    regions: impl IntoIterator<Item = tagwire::memory::Region>,
) {
    for (seed, region) in regions.into_iter().enumerate() {
        for (sender, length) in [0, 1].into_iter().flat_map(|it| LENGTHS.map(|length| (it, length)))
        {
            let tally = Tally::start(rank, peer.worker());
            pass((rank, peer), sender, region.take(length), 2 * seed + sender);
            tally.assert(Path::HostRelay, 1, (region, sender, length));
            assert!(rank.index() == sender || peer.worker().statistics().last_refusal().is_some());
        }
    }
}
