//! The types and constants of the C interface, under their C names.
//!
//! A structure that starts with a mask may come from an older header and end early, so it is read
//! and written one field at a time, and only where the mask says so.

#![allow(non_camel_case_types)]

mod active;
mod context;
mod endpoint;
mod handles;
mod listener;
mod memory;
mod operation;
mod status;
mod stream;
mod worker;

pub use self::active::*;
pub use self::context::*;
pub use self::endpoint::*;
pub use self::handles::*;
pub use self::listener::*;
pub use self::memory::*;
pub use self::operation::*;
pub use self::status::*;
pub use self::stream::*;
pub use self::worker::*;
