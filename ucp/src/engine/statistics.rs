//! Counts of what a worker has carried, by path.

use crate::Path;

/// How many messages a worker has sent and received by each [`Path`], so that no fallback is silent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    pub(super) sent: [u64; Path::ALL.len()],
    pub(super) received: [u64; Path::ALL.len()],
    pub(super) last_refusal: Option<&'static str>,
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
}
