//! The memory that collectives work on: the user's buffers as bytes, and scratch space beside them.

mod scratch;
mod view;

pub(crate) use self::scratch::ScratchPool;
pub(crate) use self::view::{View, ViewMut};
