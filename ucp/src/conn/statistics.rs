//! Counts of what a worker has carried, by path.

use tagwire_uct::Path;
use tagwire_uct::direct::Direction;

/// How many messages a worker has sent and received by each [`Path`], so that no fallback is silent.
///
/// A put counts as sent, and a get as received. The target of a direct one counts nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    sent: [u64; Path::ALL.len()],
    received: [u64; Path::ALL.len()],
    last_refusal: Option<&'static str>,
}

impl Statistics {
    /// The messages that left by `path`.
    pub fn sent(&self, path: Path) -> u64 {
        self.sent[path as usize]
    }

    /// The messages that arrived by `path`, whether or not eager ones have been matched yet.
    pub fn received(&self, path: Path) -> u64 {
        self.received[path as usize]
    }

    /// Why the latest receive that was not eager had no direct copy, or `None` if it had.
    pub fn last_refusal(&self) -> Option<&'static str> {
        self.last_refusal
    }

    #[inline(always)]
    pub(crate) fn count_sent(&mut self, path: Path) {
        self.sent[path as usize] += 1;
    }

    #[inline(always)]
    pub(crate) fn count_received(&mut self, path: Path) {
        self.received[path as usize] += 1;
    }

    #[inline(always)]
    pub(crate) fn count_accesses(&mut self, direction: Direction, path: Path, count: u64) {
        let counts = if direction == Direction::Put { &mut self.sent } else { &mut self.received };
        counts[path as usize] += count;
    }

    pub(crate) fn note_refusal(&mut self, refusal: Option<&'static str>) {
        self.last_refusal = refusal;
    }
}
