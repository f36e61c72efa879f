//! What goes on while a worker's owner is away.
//!
//! A rank is away while it waits on the side channel. So if nothing moves, the watchdog ends the case.

mod lifetime;
mod returning;
mod transfers;

use tagwire::{Endpoint, Mode, Worker};
use tagwire_tests::{Case, Rank};

/// Far more than a link holds.
const HUGE: usize = 16 << 20;

pub(crate) fn cases() -> Vec<Case> {
    [transfers::cases(), returning::cases(), lifetime::cases()].concat()
}

/// An endpoint to the other rank, from a new worker of either mode.
fn peer_of<M: Mode>(rank: &Rank) -> Endpoint<M> {
    rank.connect(&Worker::new(&rank.context()).unwrap())
}
