//! The memory of an operation, however it is laid out.

mod buffer;
mod map_lock;
mod pipe;

pub use self::buffer::Buffer;
pub(crate) use self::map_lock::{MapLock, Pin};
pub(crate) use self::pipe::Cut;
pub use self::pipe::Pipe;
