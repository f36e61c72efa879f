//! Telling a lost link from a peer that only computes, whose kernel still trades keep-alive probes.

use std::time::{Duration, Instant};

use mio::net::TcpStream;
use tagwire_ucs::sys::socket;

/// How many times in each time-out a connection is checked.
pub(crate) const CHECKS: u32 = 16;

/// The count of a connection's arrived segments, and when it last changed.
pub(super) struct Silence {
    segments: Option<u32>,
    since: Instant,
}

impl Silence {
    pub(super) fn new() -> Self {
        Self { segments: None, since: Instant::now() }
    }

    /// Whether nothing at all will have come for `timeout` by the next check.
    pub(super) fn outlasts(&mut self, stream: &TcpStream, timeout: Duration) -> bool {
        let segments = socket::segments_received(stream);
        if segments.is_some() && segments != self.segments {
            *self = Self { segments, since: Instant::now() };
        }
        // Silence is seen up to one check late, and judged up to one check later.
        segments.is_some() && self.is_long(timeout)
    }

    /// The same, for a connection on which nothing has come yet.
    pub(super) fn is_long(&self, timeout: Duration) -> bool {
        self.since.elapsed() >= timeout - 2 * timeout / CHECKS
    }
}

/// Why a silent peer counts as lost.
pub(crate) fn explain(timeout: Duration) -> String {
    format!("its host was silent for {timeout:?} (TAGWIRE_LINK_TIMEOUT)")
}
