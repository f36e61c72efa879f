//! Puts and gets that do not enter the engine, for a caller that can keep something with each key.
//!
//! Finding the link, its queue and the mapping takes several times as long as a small copy.

use std::sync::Arc;

use tagwire_ucs::memory::Region;
use tagwire_ucs::sys::fork::Origin;
use tagwire_uct::direct::{Direction, Unpinned};

use crate::conn::Gate;

/// How many small direct accesses are made for each progress in passing.
pub(crate) const DIRECT_BUDGET: isize = 256;
/// The bytes that count as one of those.
const BYTES_PER_ACCESS: usize = 1024;

/// One link's way to one mapped region. Only whoever may call its engine just now may use it.
pub struct Shortcut {
    memory: Unpinned,
    gate: Arc<Gate>,
    origin: Origin,
}

impl Shortcut {
    /// Copies between the host memory `ours` and `offset` of the region. Returns whether it could. If not,
    /// use the engine, and then [`reopen`](crate::engine::Engine::reopen) this.
    #[inline(always)]
    pub fn try_copy(&self, direction: Direction, offset: u64, ours: Region) -> bool {
        self.origin.is_here()
            && self.gate.pass(
                direction,
                cost(1, ours.len()),
                #[inline(always)]
                || self.memory.copy(direction, offset, ours),
            )
    }

    pub(crate) fn new(memory: Unpinned, gate: Arc<Gate>) -> Self {
        Self { memory, gate, origin: Origin::here() }
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.gate.is_spent()
    }
}

/// What an access of `length` bytes, which takes as long as `weight` small ones, costs of that budget.
#[inline(always)]
pub(crate) fn cost(weight: usize, length: usize) -> isize {
    (weight + length / BYTES_PER_ACCESS) as isize
}
