//! Counting one connection's unfinished operations.
//!
//! Each operation carries a [`Booking`] that remembers every count that it has raised, and
//! [`Ledger::close`] lowers exactly those.

use super::credit::{HEADER_LIMIT, weight};

/// One operation's entries in a [`Ledger`].
#[must_use]
pub(crate) struct Booking {
    /// The bytes of an operation that our user started toward the peer.
    outgoing: Option<usize>,
    /// The endpoint on which our user started it.
    endpoint: Option<u32>,
    /// What it counts toward the header limit, once the peer has heard of it.
    weight: u8,
    /// The flush that waits for it, if it is an access.
    flush: Option<u32>,
    is_delivered: bool,
}

#[derive(Default)]
pub(super) struct Ledger {
    operations: usize,
    /// The outgoing operations whose bytes are not all with the peer.
    undelivered: usize,
    outgoing_bytes: usize,
    announced: usize,
    accesses: usize,
}

impl Ledger {
    /// Books an operation. `outgoing` has its length if our user started it toward the peer.
    #[inline]
    pub(super) fn open(&mut self, outgoing: Option<usize>) -> Booking {
        self.operations += 1;
        self.undelivered += usize::from(outgoing.is_some());
        self.outgoing_bytes += outgoing.unwrap_or(0);
        Booking {
            outgoing,
            endpoint: None,
            weight: 0,
            flush: None,
            is_delivered: outgoing.is_none(),
        }
    }

    /// Books that the peer has heard of it, and keeps `header_bytes` of the user's for it.
    #[inline]
    pub(super) fn announce(&mut self, booking: &mut Booking, header_bytes: usize) {
        if booking.outgoing.is_some() {
            booking.weight = weight(header_bytes);
            self.announced += usize::from(booking.weight);
        }
    }

    /// Books it as an access, for which fences wait, and the flush with this number.
    pub(super) fn begin_access(&mut self, booking: &mut Booking, flush: u32) {
        booking.flush = Some(flush);
        self.accesses += 1;
    }

    /// Books that all its bytes are with the peer, so that a close need not wait for it.
    #[inline]
    pub(super) fn deliver(&mut self, booking: &mut Booking) {
        self.undelivered -= usize::from(!std::mem::replace(&mut booking.is_delivered, true));
    }

    /// Ends an operation. Returns the flush that was waiting for it.
    #[inline]
    pub(super) fn close(&mut self, mut booking: Booking) -> Option<u32> {
        self.deliver(&mut booking);
        self.operations -= 1;
        self.outgoing_bytes -= booking.outgoing.unwrap_or(0);
        self.announced -= usize::from(booking.weight);
        self.accesses -= usize::from(booking.flush.is_some());
        booking.flush
    }

    pub(super) fn is_empty(&self) -> bool {
        self.operations == 0
    }

    pub(super) fn has_undelivered(&self) -> bool {
        self.undelivered > 0
    }

    #[inline]
    pub(super) fn accesses(&self) -> usize {
        self.accesses
    }

    pub(super) fn has_accesses(&self) -> bool {
        self.accesses > 0
    }

    /// Whether the peer holds as many of our headers as it has to.
    pub(super) fn is_at_limit(&self) -> bool {
        self.announced >= HEADER_LIMIT
    }

    pub(super) fn outgoing_bytes(&self) -> usize {
        self.outgoing_bytes
    }
}

impl Booking {
    #[inline]
    pub(crate) fn endpoint(&self) -> Option<u32> {
        self.endpoint
    }

    #[inline]
    pub(super) fn of(self, endpoint: u32) -> Self {
        Self { endpoint: Some(endpoint), ..self }
    }

    pub(super) fn disown(&mut self) {
        self.endpoint = None;
    }

    #[inline]
    pub(super) fn is_delivered(&self) -> bool {
        self.is_delivered
    }

    pub(super) fn flush(&self) -> Option<u32> {
        self.flush
    }
}
