//! Moving bytes to, from and between GPUs, for any vendor: asynchronous copies, and mappings of
//! another process's device memory.

mod allocation_cache;
mod arena;
mod blocks;
mod bounces;
mod contention;
mod copier;
mod copies;
mod descriptors;
mod export;
mod free_log;
mod import;
mod lane;
mod peers;
mod scratch;
mod staging;
mod sweep;

pub use bounces::{BounceCopy, Bounced, Bounces};
pub use copier::{Copied, Copier};
pub(crate) use copies::CopyId;
pub use copies::GpuCopies;
pub use export::{Export, export, is_exportable};
pub use import::{Imported, import};
pub use staging::{Area, Message, Moved, Obstacle, Piece, PieceCopy, Staging};
use tagwire_ucs::Result;
pub use tagwire_ucs::gpu::Pinned;
use tagwire_ucs::memory::{Allocation, Region};

/// Zeroed device memory in the context of `near` that can be exported, to relay memory that cannot.
///
/// Before reusing it for another buffer, ask [`Allocation::is_near`].
pub fn allocate_near(near: Region, bytes: usize) -> Result<Allocation> {
    Allocation::near(near, bytes)
}
