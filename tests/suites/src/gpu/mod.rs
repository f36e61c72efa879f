//! The part of the user's program: it starts a GPU runtime, allocates, and queues work of its own.

mod cuda;
mod hip;

use std::any::Any;
use std::sync::LazyLock;

pub use cuda::Cuda;
use tagwire::memory::{Region, availability};
use tagwire::{Fence, MemoryType};

/// A GPU runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    /// NVIDIA's driver, with a card.
    Cuda,
    /// AMD's runtime, with a card.
    Rocm,
    /// The test double of this ROCm release.
    Simulated(u8),
}

/// A way to get memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allocator {
    /// The heap.
    Pageable,
    /// Page-locked host memory.
    Pinned,
    /// `cuMemAlloc` or `hipMalloc`, the only kind that can be exported.
    Device,
    /// Managed memory.
    Managed,
    /// A stream-ordered pool.
    Pool,
    /// A virtual range over chunks of 2 MiB.
    Chunks,
}

/// A native stream. Zero is the default one.
pub type Stream = usize;

/// A program that uses a GPU. Its memory is never freed unless a case says so.
pub trait Program: Sync {
    /// The kinds of memory that it has.
    fn allocators(&self) -> &'static [Allocator];
    /// The device type, then the managed type.
    fn types(&self) -> [MemoryType; 2];
    /// Allocates from the runtime, with no call to Tagwire.
    fn allocate_raw(&self, allocator: Allocator, bytes: usize) -> *mut u8;
    /// Frees what came from [`Allocator::Device`].
    fn free(&self, device_memory: Region);
    /// The thread's current context or device.
    fn current(&self) -> usize;
    /// A stream that does not wait for the default one.
    fn new_stream(&self) -> Stream;
    /// Queues work that runs until the value is dropped.
    fn hold(&self, stream: Stream) -> Box<dyn Any>;
    /// Queues a fill.
    fn fill(&self, stream: Stream, region: Region, value: u8);
    /// The point after the work queued so far, by naming the stream.
    fn fence_of_stream(&self, stream: Stream) -> Fence;
    /// The same point, by recording an event.
    fn fence_of_event(&self, stream: Stream) -> Fence;

    /// Allocates, and lets Tagwire detect the type.
    fn allocate(&self, allocator: Allocator, bytes: usize) -> Region {
        let start = match allocator {
            Allocator::Pageable => vec![0; bytes].leak().as_mut_ptr(),
            _ => self.allocate_raw(allocator, bytes),
        };
        // SAFETY: the memory stays, and each case orders its own accesses.
        unsafe { Region::detect(start, bytes) }
    }

    /// Allocates a copy of `bytes`.
    fn allocate_with(&self, allocator: Allocator, bytes: &[u8]) -> Region {
        let region = self.allocate(allocator, bytes.len());
        crate::write(region, bytes);
        region
    }

    /// What detection should say.
    fn type_of(&self, allocator: Allocator) -> MemoryType {
        match allocator {
            Allocator::Pageable | Allocator::Pinned => MemoryType::Host,
            Allocator::Managed => self.types()[1],
            _ => self.types()[0],
        }
    }
}

impl Vendor {
    /// The test double of the newest ROCm release.
    pub const SIMULATED: Self = Self::Simulated(7);

    /// Starts the runtime, and makes its first device current in this thread.
    pub fn start(self) -> &'static dyn Program {
        match self {
            Self::Cuda => Cuda::start(),
            Self::Rocm => tagwire_hip_double::installed(),
            Self::Simulated(_) => tagwire_hip_double::load(),
        }
    }

    /// The device type, then the managed type.
    pub fn types(self) -> [MemoryType; 2] {
        match self {
            Self::Cuda => [MemoryType::Cuda, MemoryType::CudaManaged],
            Self::Rocm | Self::Simulated(_) => [MemoryType::Rocm, MemoryType::RocmManaged],
        }
    }

    pub(crate) fn need(self) -> Option<crate::case::Need> {
        static HAS_CUDA: LazyLock<bool> = LazyLock::new(|| availability(MemoryType::Cuda).is_ok());
        static HAS_ROCM: LazyLock<bool> = LazyLock::new(|| availability(MemoryType::Rocm).is_ok());
        match self {
            Self::Cuda => Some(("cuda", || *HAS_CUDA)),
            Self::Rocm => Some(("rocm", || *HAS_ROCM)),
            Self::Simulated(_) => None,
        }
    }
}
