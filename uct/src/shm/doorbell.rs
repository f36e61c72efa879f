//! Deciding when to wake a sleeping peer.
//!
//! A side that is about to sleep posts a new ticket, and the other side rings once for each ticket
//! that it sees. The writer makes no fence between its record and its look at the ticket: a fence
//! would wait for the record's cache miss, and so cap the message rate. The two can therefore miss
//! each other, within the moment that a store takes to leave its core. The sleeper covers that by
//! reading its rings once more, [`SECOND_LOOK`](crate::transport::SECOND_LOOK) after it posted.

use std::sync::atomic::Ordering::Relaxed;

use super::ring::Word;

const AWAKE: u64 = 0;
/// Set in a ticket whose holder also waits for room to write.
const WANTS_ROOM: u64 = 1;

/// One side's memory of the tickets that it has posted and answered.
#[derive(Default)]
pub struct Doorbell {
    issued: u64,
    posted: u64,
    answered: u64,
}

impl Doorbell {
    /// Asks to be woken. Returns whether that took a new ticket, which needs a second look.
    pub fn arm(&mut self, ours: &impl Word, wants_room: bool) -> bool {
        if self.posted != AWAKE && (self.posted & WANTS_ROOM != 0 || !wants_room) {
            return false;
        }
        self.issued += 2;
        self.posted = self.issued | u64::from(wants_room);
        ours.set(self.posted, Relaxed);
        true
    }

    /// Withdraws the request.
    pub fn disarm(&mut self, ours: &impl Word) {
        if std::mem::replace(&mut self.posted, AWAKE) != AWAKE {
            ours.set(AWAKE, Relaxed);
        }
    }

    /// Whether to ring, having written a record.
    #[inline(always)]
    pub fn after_write(&mut self, theirs: &impl Word) -> bool {
        let ticket = theirs.get(Relaxed);
        ticket != AWAKE && self.answer(ticket)
    }

    /// Whether to ring, having made room.
    #[inline(always)]
    pub fn after_read(&mut self, theirs: &impl Word) -> bool {
        let ticket = theirs.get(Relaxed);
        ticket & WANTS_ROOM != 0 && self.answer(ticket)
    }

    fn answer(&mut self, ticket: u64) -> bool {
        std::mem::replace(&mut self.answered, ticket) != ticket
    }
}
