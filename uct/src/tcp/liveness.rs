//! Telling a lost link from a peer that is only busy.
//!
//! A link is lost when no segment at all arrives. The peer's kernel sends keep-alive probes while its
//! process computes or is stopped, even with its window full.

use std::io;
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use tagwire_ucs::sys::socket;

use crate::transport::CHECKS_PER_TIMEOUT;

/// The count of a connection's arrived segments, and when it last changed.
pub(crate) struct Liveness {
    segments: Option<u32>,
    since: Instant,
}

impl Liveness {
    pub(crate) fn new() -> Self {
        Self { segments: None, since: Instant::now() }
    }

    /// Whether nothing at all will have come for `timeout` by the next check.
    pub(crate) fn is_silent(&mut self, stream: &TcpStream, timeout: Duration) -> bool {
        let segments = socket::segments_received(stream);
        if segments.is_some() && segments != self.segments {
            *self = Self { segments, since: Instant::now() };
        }
        // Silence is seen up to one check late, and judged up to one check later.
        segments.is_some() && self.is_overdue(timeout)
    }

    /// The same, for a connection on which nothing has come yet.
    pub(crate) fn is_overdue(&self, timeout: Duration) -> bool {
        self.since.elapsed() >= timeout - 2 * timeout / CHECKS_PER_TIMEOUT
    }
}

/// Why a silent peer counts as lost.
pub(crate) fn timed_out(timeout: Duration) -> io::Error {
    io::Error::other(format!("its host was silent for {timeout:?} (TAGWIRE_LINK_TIMEOUT)"))
}
