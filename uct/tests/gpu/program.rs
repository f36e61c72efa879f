//! The part of the user's program: it starts a runtime, allocates, and queues work of its own.

use std::any::Any;

use tagwire_ucs::gpu::Fence;
use tagwire_ucs::memory::{self, MemoryType, Region};
use tagwire_uct::gpu::{Copied, Copier};

#[derive(Clone, Copy)]
pub(crate) enum Vendor {
    Cuda,
    /// The test double of this ROCm release.
    Simulated(u8),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Allocator {
    Pageable,
    Pinned,
    Device,
    Managed,
    Pool,
    /// A virtual range over chunks of 2 MiB.
    Chunks,
}

pub(crate) type Stream = usize;

/// Its memory is never freed unless a case says so.
pub(crate) trait Program: Sync {
    fn allocators(&self) -> &'static [Allocator];
    /// The device type, then the managed type.
    fn types(&self) -> [MemoryType; 2];
    fn allocate_raw(&self, allocator: Allocator, bytes: usize) -> *mut u8;
    fn free(&self, device_memory: Region);
    /// The thread's current context or device.
    fn current(&self) -> usize;
    fn new_stream(&self) -> Stream;
    /// Queues work that runs until the value is dropped.
    fn hold(&self, stream: Stream) -> Box<dyn Any>;
    fn fill(&self, stream: Stream, region: Region, value: u8);
    fn fence_of_stream(&self, stream: Stream) -> Fence;
    fn fence_of_event(&self, stream: Stream) -> Fence;

    fn allocate(&self, allocator: Allocator, bytes: usize) -> Region {
        let start = match allocator {
            Allocator::Pageable => vec![0; bytes].leak().as_mut_ptr(),
            _ => self.allocate_raw(allocator, bytes),
        };
        // SAFETY: the memory stays, and each case orders its own accesses.
        unsafe { Region::detect(start, bytes) }
    }

    fn allocate_with(&self, allocator: Allocator, bytes: &[u8]) -> Region {
        let region = self.allocate(allocator, bytes.len());
        write(region, bytes);
        region
    }

    fn type_of(&self, allocator: Allocator) -> MemoryType {
        match allocator {
            Allocator::Pageable | Allocator::Pinned => MemoryType::Host,
            Allocator::Managed => self.types()[1],
            _ => self.types()[0],
        }
    }
}

impl Vendor {
    pub(crate) fn start(self) -> &'static dyn Program {
        match self {
            Self::Cuda => crate::cuda::Cuda::start(),
            Self::Simulated(_) => tagwire_hip_double::load(),
        }
    }
}

/// Bytes that differ with their place and with `seed`.
pub(crate) fn pattern(seed: usize, length: usize) -> Vec<u8> {
    let byte =
        |index: usize| ((index + (seed << 32)).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as u8;
    (0..length).map(byte).collect()
}

pub(crate) fn write(region: Region, bytes: &[u8]) {
    // SAFETY: the slice outlives the copy.
    memory::copy(unsafe { Region::detect(bytes.as_ptr(), bytes.len()) }, region).unwrap();
}

pub(crate) fn read(region: Region) -> Vec<u8> {
    let mut bytes = vec![0; region.len()];
    // SAFETY: the vector outlives the copy.
    memory::copy(region, unsafe { Region::detect(bytes.as_mut_ptr(), bytes.len()) }).unwrap();
    bytes
}

#[track_caller]
pub(crate) fn assert_holds(region: Region, expected: &[u8], what: impl std::fmt::Debug) {
    let found = read(region);
    assert_eq!(found.len(), expected.len());
    let first_wrong =
        (found != expected).then(|| found.iter().zip(expected).position(|(a, b)| a != b));
    assert_eq!(first_wrong, None, "{what:?}");
}

/// Launches, and polls until all is reported.
pub(crate) fn finish(copier: &mut Copier) -> Vec<Copied> {
    let mut done = Vec::new();
    copier.launch();
    while !copier.is_idle() {
        copier.poll(&mut done);
    }
    done
}

#[track_caller]
pub(crate) fn copy(copier: &mut Copier, from: Region, to: Region) {
    copier.submit(from, to, 7);
    let [Copied { ticket: 7, result, .. }] = &finish(copier)[..] else { panic!("not one report") };
    result.clone().unwrap();
}

/// Copies a pattern between every pair of `regions`, which have 4 KiB each.
pub(crate) fn copy_between_all(copier: &mut Copier, regions: &[Region]) {
    for (seed, (&from, &to)) in
        regions.iter().flat_map(|from| regions.iter().map(move |to| (from, to))).enumerate()
    {
        let (from, to) = (from.part(1, 1000).unwrap(), to.part(2050, 1000).unwrap());
        write(from, &pattern(seed, 1000));
        copy(copier, from, to);
        assert_holds(to, &pattern(seed, 1000), (from, to));
    }
}

pub(crate) fn one_of_each(program: &dyn Program) -> Vec<Region> {
    program.allocators().iter().map(|&allocator| program.allocate(allocator, 4096)).collect()
}

/// Runs `child` in a forked child, and gives the status that `waitpid` reports.
pub(crate) fn in_forked_child(child: impl FnOnce()) -> i32 {
    let mut status = 0;
    // SAFETY: the child runs the closure and leaves without returning.
    unsafe {
        match libc::fork() {
            0 => {
                libc::alarm(crate::WATCHDOG_SECONDS);
                let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child));
                libc::_exit(outcome.is_err().into())
            }
            child => assert_eq!(libc::waitpid(child, &raw mut status, 0), child),
        }
    }
    status
}
