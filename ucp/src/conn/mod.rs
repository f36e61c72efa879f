//! Connections: the order, flow control, flushing and closing of what crosses each link.
//!
//! Nothing here knows what an operation is. The protocols above queue their operations by id, and
//! [book](Booking) them so that a flush, a fence and a close know what to wait for.

mod close;
mod connection;
mod connections;
mod credit;
mod delivery;
mod endpoints;
mod flush;
mod gate;
mod ledger;
mod send_queue;
mod statistics;
mod tables;

pub(crate) use self::connection::{Connection, Wait};
pub(crate) use self::connections::{Connections, Winding};
pub(crate) use self::credit::{HEADER_LIMIT, cost};
pub use self::flush::Flush;
pub(crate) use self::gate::Gate;
pub(crate) use self::ledger::Booking;
pub(crate) use self::send_queue::Lane;
pub use self::statistics::Statistics;
pub(crate) use self::tables::{ByLink, Kind, Operations};
