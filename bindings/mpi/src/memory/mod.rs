//! The memory that collectives work on: the user's buffers as bytes, and scratch space beside them.

mod parts;
mod scratch;
mod view;

pub use self::parts::Parts;
pub(crate) use self::scratch::{Scratch, ScratchPool};
pub(crate) use self::view::{View, ViewMut};
