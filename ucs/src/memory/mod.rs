//! Where bytes live: memory types, their detection, and regions and allocations of any of them.

mod allocation;
mod copy;
mod detect;
mod kind;
mod prefetch;
mod region;
mod span;

pub use allocation::Allocation;
pub use copy::{append, copy};
pub use detect::{availability, detect, devices};
pub use kind::MemoryType;
pub use prefetch::prefetch_to_write;
pub use region::Region;
pub use span::Span;
