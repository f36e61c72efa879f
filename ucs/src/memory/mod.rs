//! Where bytes live: memory types, their detection, and regions and allocations of any of them.

mod allocation;
mod copy;
mod detect;
mod kind;
mod region;

pub use allocation::Allocation;
pub use copy::copy;
pub use detect::{availability, detect, devices};
pub use kind::MemoryType;
pub use region::Region;
