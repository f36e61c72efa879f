//! Tagwire's transports. They move bytes and know nothing of tags.
//!
//! An [`Interface`] carries [`Frame`]s over links: to itself, over [`shm`] or over [`tcp`]. A peer on
//! the same host is also a [`Neighbour`], whose buffers can be borrowed under a [`Loan`] and copied
//! directly: by cross-memory attach, within one process ([`local`]) or on a [`gpu`].

mod address;
mod cma;
mod frame;
pub mod gpu;
mod interface;
mod link;
mod loan;
pub mod local;
mod neighbour;
pub mod shm;
pub mod tcp;

pub use address::{Address, WIRE_VERSION, WorkerId, random};
pub use frame::{Frame, Sent, Sink};
pub use interface::Interface;
pub use link::{LinkId, LinkInfo};
pub use loan::{Loan, Loans};
pub use neighbour::{Closeness, Neighbour};
pub use shm::Side;
