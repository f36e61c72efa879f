//! Moving bytes to, from and between GPUs, for any vendor: asynchronous copies, and mappings of
//! another process's device memory.

mod blocks;
mod copier;
mod export;
mod import;
mod lane;
mod scratch;

pub use copier::{Copied, Copier};
pub use export::{Export, Home, export};
pub use import::{Imported, import};
use tagwire_ucs::Result;
pub use tagwire_ucs::gpu::Pinned;
use tagwire_ucs::memory::{Allocation, Region};

/// Zeroed device memory in the context of `near` that can be exported, to relay memory that cannot.
///
/// Before reusing it for another buffer, ask [`Allocation::is_near`].
pub fn allocate_near(near: Region, bytes: usize) -> Result<Allocation> {
    Allocation::near(near, bytes)
}
