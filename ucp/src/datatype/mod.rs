//! The memory of an operation, however it is laid out.

mod buffer;
mod map_lock;

pub use self::buffer::Buffer;
pub(crate) use self::map_lock::{MapLock, Pin};
