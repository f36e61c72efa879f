//! The staged paths that take over when a direct one is forbidden or fails.

use nix::sys::resource::{Resource, setrlimit};
use tagwire::{Allocation, ErrorKind, Path};
use tagwire_tests::gpu::Allocator::*;
use tagwire_tests::gpu::Vendor;
use tagwire_tests::{Case, Memory, Rank, cases};

use crate::common::*;

pub(crate) fn cases() -> Vec<Case> {
    let [blind, forbidden, unmappable, vendors] = cases![
        a_peer_that_sees_no_gpu_is_reached_through_the_host,
        one_side_forbids_gpu_ipc,
        memory_that_cannot_be_mapped_goes_through_the_host,
        two_vendors_meet_on_the_host,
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
        vendors.on(&[Memory::Device(Vendor::Cuda)]),
    ]
    .concat()
}

const LENGTHS: [usize; 2] = [9 * KIB, 9 * MIB + 1];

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
