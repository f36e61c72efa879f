//! Where bytes live: memory types, their detection, and regions and allocations of any of them.

mod allocation;
mod atomic;
#[doc(hidden)]
pub mod cache;
mod copy;
mod detect;
#[doc(hidden)]
pub mod heap;
mod kind;
mod racing;
mod region;
mod runs;
mod span;
#[doc(hidden)]
pub mod stable;
mod streaming;

pub use allocation::Allocation;
pub use atomic::{Word, with_word};
pub use copy::{append, copy};
pub use detect::{availability, detect, devices};
pub use kind::MemoryType;
#[doc(hidden)]
pub use racing::copy_racing;
pub use region::Region;
#[doc(hidden)]
pub use runs::Runs;
pub use span::Span;
pub use streaming::copy_streaming;
