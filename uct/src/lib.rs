//! Tagwire's transports. They move bytes and know nothing of tags.
//!
//! An [`Interface`] carries [`Frame`]s over links: to itself, over [`shm`] or over [`tcp`]. A link may
//! also copy straight between two buffers ([`zcopy`]), and stage GPU memory ([`gpu_copy`]).

mod address;
mod frame;
pub mod gpu_copy;
mod interface;
mod link;
mod local_peer;
mod path;
pub mod shm;
pub mod tcp;
pub mod zcopy;

pub use address::{Address, WIRE_VERSION, WorkerId, random};
pub use frame::{Frame, Sent, Sink};
pub use interface::Interface;
pub use link::{Caps, LinkId, LinkInfo};
pub use path::Path;
pub use shm::Side;
