//! Tagwire's transports. They move bytes and know nothing of tags.
//!
//! An [`Interface`] carries [`Frame`]s over links: to itself, over [`shm`], [`tcp`] or [`rdma`]. A link may
//! also copy straight between two buffers ([`zcopy`]), and stage GPU memory ([`gpu_copy`]).
//!
//! Each row imports only from those below it:
//!
//! | Modules | Job |
//! |---|---|
//! | `iface` | One worker's link table, polling and sleep. It names no transport |
//! | `registry` | The list of transports |
//! | [`cm`] | Listeners, and links that are made by host and port |
//! | [`shm`], [`tcp`], [`rdma`] | One transport each |
//! | [`transport`], [`events`] | The contract that a transport keeps |
//! | [`direct`] | One-sided access with no call by its target |
//! | [`zcopy`], then [`gpu_copy`] | Moving bytes outside frames |
//! | `same_host` | The memory that two processes share, and the process at the other end |

mod address;
mod burst;
pub mod cm;
pub mod direct;
pub mod events;
mod frame;
pub mod gpu_copy;
mod iface;
mod listening;
mod path;
pub mod rdma;
mod registry;
mod same_host;
pub mod shm;
pub mod tcp;
pub mod transport;
pub mod zcopy;

pub use address::{Address, WIRE_VERSION, WorkerId, random};
pub use frame::{Frame, LinkId, Sent};
pub use iface::{Heartbeat, Interface};
pub use path::Path;
pub use same_host::{Segment, Side};
pub use transport::{Caps, LinkInfo, Sink};
