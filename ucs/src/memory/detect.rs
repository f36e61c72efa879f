//! Which type a pointer has, and which types this machine has.

use super::MemoryType;
use crate::Result;
use crate::gpu::{self, Vendor};

/// The type of the memory that `pointer` points into, which is host unless a GPU runtime claims it.
///
/// It asks the runtimes each time, so it is right for memory allocated before our start and for a
/// runtime started after it. It never starts CUDA, nor loads HIP. With neither it costs one load,
/// and while CUDA has not been started, one trivial call.
#[inline]
pub fn detect(pointer: *const u8) -> MemoryType {
    gpu::detect(pointer)
}

/// Succeeds if memory of this type can be allocated here, and otherwise says why not.
///
/// For a GPU type it starts the runtime.
pub fn availability(memory_type: MemoryType) -> Result<()> {
    devices(memory_type).map(drop)
}

/// The names of the devices that have this type of memory, by ordinal. Host memory needs none.
///
/// For a GPU type it starts the runtime.
pub fn devices(memory_type: MemoryType) -> Result<Vec<String>> {
    if memory_type.is_host() { Ok(Vec::new()) } else { Vendor::of(memory_type)?.start() }
}
