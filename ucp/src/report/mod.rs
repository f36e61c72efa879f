//! What a worker is waiting for: see [`Worker::report`](crate::Worker::report).

// This folder is plain data. Each protocol adds its own entries to a `Survey`, and the `Timeline`
// turns their sequence numbers into ages.
mod dialect;
mod entry;
mod survey;
mod text;
mod timeline;
mod wait;
mod watch;

use tagwire_ucs::config::Transport;

#[doc(hidden)]
pub use self::dialect::Dialect;
pub use self::entry::{Direction, Entry, Peer, Stage, Subject};
pub(crate) use self::survey::{Finding, List, Survey};
pub(crate) use self::text::Age;
pub(crate) use self::timeline::{Counters, Sequence, Timeline};
#[doc(hidden)]
pub use self::wait::Call;
pub(crate) use self::wait::Wait;
pub(crate) use self::watch::{HangWatch, Verdict};

/// A worker's unfinished operations and unmatched messages. Printing it gives a table. See
/// [`Worker::report`](crate::Worker::report) for an example.
///
/// Its length is bounded: each list has a total, and only its oldest entries.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The worker itself.
    pub worker: Peer,
    /// Receives that have no message yet.
    pub posted: Section<Entry>,
    /// Messages that have no receive yet.
    pub unmatched: Section<Entry>,
    /// Sends that cannot complete until the peer receives them, or receives earlier ones.
    pub unreceived: Section<Entry>,
    /// Everything else in flight, none of which needs a further call by the peer's program.
    pub transfers: Section<Entry>,
    /// Links whose send queues have not drained.
    pub backlogs: Section<Backlog>,
}

/// One list of a [`Report`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Section<T> {
    /// How many there are.
    pub count: usize,
    /// Up to [`Report::MOST_LISTED`] of them, the oldest first.
    pub listed: Vec<T>,
}

/// What waits for one link to drain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    /// The other end.
    pub peer: Peer,
    /// What carries the link.
    pub transport: Transport,
    /// Operations that end once their last frame has been written.
    pub unwritten: usize,
    /// Flushes and closes.
    pub flushes: usize,
}

impl Report {
    /// The most entries that one [`Section`] lists.
    pub const MOST_LISTED: usize = 8;

    /// Whether the worker holds nothing that is unfinished.
    pub fn is_empty(&self) -> bool {
        self.posted.count + self.unmatched.count + self.unreceived.count == 0 && self.is_still()
    }

    /// Whether nothing here can end unless some program makes another call.
    pub(crate) fn is_still(&self) -> bool {
        self.transfers.count + self.backlogs.count == 0
    }
}

impl<T> Default for Section<T> {
    fn default() -> Self {
        Self { count: 0, listed: Vec::new() }
    }
}
