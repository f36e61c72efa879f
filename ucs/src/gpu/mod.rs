//! GPU runtimes, loaded at run time, behind vendor-neutral types.
//!
//! A vendor is one folder that implements the `Runtime` trait, and one entry in `VENDORS`. Nothing
//! here changes the thread's current context for longer than a call, or reaches a runtime from a
//! child that was forked after its parent used that runtime.

pub mod blocking;
pub mod cuda;
mod device;
mod fence;
pub mod hip;
mod owned;
mod runtime;
mod stream;
mod table;
mod vendor;

pub use device::Device;
pub use fence::Fence;
pub use owned::{Mapping, Pinned};
pub use runtime::{Block, Card, IpcHandle, Move};
pub use stream::{Mark, Sequel, Stream};
pub use vendor::{detect_settled, is_absent, is_plainly_host};

pub(crate) use owned::Memory;
pub(crate) use vendor::{Vendor, detect};

static VENDORS: [&Vendor; 2] = [&cuda::VENDOR, &hip::VENDOR];
