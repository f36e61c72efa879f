//! One checked message between any two kinds of memory, and the path that it should take.

use std::fmt::Debug;

use tagwire::buffer::RawBuffer;
use tagwire::memory::Region;
use tagwire::{Endpoint, MemoryType, Mode, Path, Statistics, Worker};
use tagwire_tests::gpu::Allocator::{self, *};
use tagwire_tests::{Link, Memory, Rank, assert_holds, pattern, write};

pub(crate) const KIB: usize = 1 << 10;
pub(crate) const MIB: usize = 1 << 20;
pub(crate) const TAG: u64 = 7;
/// The links on which GPU memory takes different paths.
pub(crate) const GPU_LINKS: [Link; 3] = [Link::SameProcess, Link::ShmCma, Link::Tcp];

/// The table of `docs/memory-types.md`.
pub(crate) fn expected_path(link: Link, from: Allocator, to: Allocator, length: usize) -> Path {
    let eager_limit = if link == Link::Tcp { 64 * KIB } else { 8 * KIB };
    match (link, is_host(from), is_host(to)) {
        (_, is_from_host, _) if length == 0 || is_from_host && length <= eager_limit => Path::Eager,
        (Link::ShmCma | Link::ShmOnly, true, _) if length <= 20 * KIB => Path::Eager,
        (Link::ShmCma | Link::ShmOnly, true, _) if length <= 128 * KIB => Path::Stream,
        (Link::Tcp, ..) | (Link::ShmOnly, true, true) => Path::Stream,
        (Link::SameProcess, ..) => Path::LocalCopy,
        (_, true, true) => Path::Cma,
        _ if matches!(from, Pool | Chunks) && length <= eager_limit => Path::Stream,
        (_, true, false) | (_, false, true) => Path::HostRelay,
        _ if from == Device || to == Device => Path::GpuIpc,
        _ if from == Managed || to == Managed => Path::DeviceRelay,
        _ if length >= 8 * MIB => Path::DeviceRelay,
        _ => Path::HostRelay,
    }
}

pub(crate) fn is_host(allocator: Allocator) -> bool {
    matches!(allocator, Pageable | Pinned)
}

/// The pairs of a variant. Each pair of a runtime's allocators is in one of its two variants.
pub(crate) fn pairs(rank: &Rank) -> Vec<(Allocator, Allocator)> {
    if rank.memory() == Memory::Host {
        return vec![(Pageable, Pageable)];
    }
    let is_managed = matches!(rank.memory(), Memory::Managed(_));
    all_pairs(rank).filter(|&(from, to)| (from == Managed || to == Managed) == is_managed).collect()
}

pub(crate) fn all_pairs(rank: &Rank) -> impl Iterator<Item = (Allocator, Allocator)> + use<> {
    let all = rank.program().allocators();
    all.iter().flat_map(move |&from| all.iter().map(move |&to| (from, to)))
}

pub(crate) fn allocate(rank: &Rank, allocator: Allocator, length: usize) -> Region {
    if allocator != Pageable {
        return rank.program().allocate(allocator, length);
    }
    // SAFETY: the memory stays, and each case orders its own accesses.
    unsafe { Region::new(vec![0_u8; length].leak().as_mut_ptr(), length, MemoryType::Host) }
}

/// Passes only the address, so that Tagwire has to find the memory type.
pub(crate) fn raw(region: Region) -> RawBuffer {
    // SAFETY: the promise made for the region.
    unsafe { RawBuffer::new(region.as_ptr(), region.len()) }
}

/// Sends a pattern from `region` if this rank is `sender`, and otherwise checks that it arrives there.
pub(crate) fn pass<M: Mode>(
    (rank, peer): (&Rank, &Endpoint<M>),
    sender: usize,
    region: Region,
    seed: usize,
) {
    let bytes = pattern(seed, region.len());
    if rank.index() == sender {
        write(region, &bytes);
        peer.send(TAG, &raw(region)).unwrap();
    } else {
        assert_eq!(peer.worker().recv(TAG, &mut raw(region)).unwrap().length, region.len());
        assert_holds(region, &bytes, (region, seed));
    }
}

/// Passes a message each way between every pair of allocators, at a length for each GPU path.
pub(crate) fn pass_between_all<M: Mode>(ends: (&Rank, &Endpoint<M>), regions: &[Region]) {
    let pairs = regions.iter().flat_map(|first| regions.iter().map(move |second| [first, second]));
    for (seed, pair) in pairs.enumerate() {
        for (sender, length) in [(0, 1001), (1, 1001), (seed % 2, 300 * KIB)] {
            pass(ends, sender, pair[ends.0.index()].skip(3).take(length), 2 * seed + sender);
        }
    }
}

pub(crate) fn one_of_each(program: &dyn tagwire_tests::gpu::Program) -> Vec<Region> {
    program.allocators().iter().map(|&allocator| program.allocate(allocator, MIB)).collect()
}

/// Waits for another thread or process, making no call to Tagwire.
pub(crate) fn wait_until(mut is_done: impl FnMut() -> bool) {
    while !is_done() {
        std::thread::park_timeout(std::time::Duration::from_millis(1));
    }
}

/// Counts the messages that a worker sends and receives from now on.
pub(crate) struct Tally<'w, M: Mode>(&'w Worker<M>, Statistics);

impl<'w, M: Mode> Tally<'w, M> {
    /// Both ranks must call it, so that no message is counted early.
    pub(crate) fn start(rank: &Rank, worker: &'w Worker<M>) -> Self {
        let tally = Self(worker, worker.statistics());
        rank.barrier();
        tally
    }

    pub(crate) fn paths(&self) -> Vec<(Path, u64)> {
        let (now, total) =
            (self.0.statistics(), |of: &Statistics, by| of.sent(by) + of.received(by));
        let counts = Path::ALL.map(|path| (path, total(&now, path) - total(&self.1, path)));
        counts.into_iter().filter(|&(_, count)| count > 0).collect()
    }

    #[track_caller]
    pub(crate) fn assert(&self, path: Path, count: usize, what: impl Debug) {
        let refusal = self.0.statistics().last_refusal();
        assert_eq!(self.paths(), [(path, count as u64)], "{what:?}, refused: {refusal:?}");
    }
}
