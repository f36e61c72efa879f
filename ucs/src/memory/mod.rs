//! Where bytes live: memory types, their detection, and regions of any of them.

mod kind;
mod region;

pub use kind::MemoryType;
pub use region::Region;

/// The type of the memory that `pointer` points into.
#[inline]
pub fn detect(_pointer: *const u8) -> MemoryType {
    MemoryType::Host
}
