//! Every engine of this process that the helper thread can reach.

use std::time::{Duration, Instant};

use slab::Slab;
use tagwire_ucs::biased::Guest;
use tagwire_ucs::sys::fork::{self, Origin, PerProcess};

use super::attendant::Served;
use crate::engine::Engine;

static ROSTER: PerProcess<Slab<Guest<Served>>> = PerProcess::new();

/// How long a visit waits for an owner to leave its engine. One that is shutting down stays longer.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

/// Keeps an engine on the roster until it is dropped.
pub(super) struct Listing(usize, Origin);

impl Listing {
    pub(super) fn new(guest: Guest<Served>) -> Self {
        Self(ROSTER.lock().insert(guest), Origin::here())
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        if self.1.is_here() {
            ROSTER.lock().remove(self.0);
        }
    }
}

/// Takes each engine from its owner for a moment. `visit` must not make progress. Returns how many
/// engines could not be had.
pub(crate) fn visit_engines(mut visit: impl FnMut(&mut Engine)) -> usize {
    let guests: Vec<_> = ROSTER.lock().iter().map(|(_, guest)| guest.clone()).collect();
    let is_missed = |guest: &Guest<Served>| {
        let began = Instant::now();
        fork::without_fork(|| {
            let turn = guest.take(|| began.elapsed() < LONGEST_WAIT);
            turn.map(|mut turn| visit(turn.engine_mut())).is_none()
        })
    };
    guests.iter().map(is_missed).map(usize::from).sum()
}
