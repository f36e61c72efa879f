//! One read of a stream, and how far it has been filled.

use tagwire_ucs::Error;
use tagwire_ucs::memory::Span;
use tagwire_uct::WorkerId;

use crate::completion::{Completion, Envelope, Outcome, Token};
use crate::conn::Connections;
use crate::datatype::Buffer;
use crate::report::{Direction, Finding, Stage, Subject};

/// When a read of a stream completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    /// Once its buffer is full.
    Full,
    /// Once it has taken what there is, and that is one or more elements of this many bytes.
    Elements(usize),
    /// Once bytes are here, or none will come. It takes none.
    Readable,
}

pub(super) struct Read {
    id: u64,
    token: Token,
    buffer: Buffer,
    until: Until,
    /// The bytes that are in the buffer, or on their way there.
    taken: usize,
    /// How many pieces are on their way.
    landings: usize,
    /// Whether it takes no more, whatever comes.
    is_stopped: bool,
    error: Option<Error>,
}

impl Read {
    #[inline]
    pub(super) fn new(id: u64, token: Token, buffer: Buffer, until: Until) -> Self {
        Self { id, token, buffer, until, taken: 0, landings: 0, is_stopped: false, error: None }
    }

    pub(super) fn id(&self) -> u64 {
        self.id
    }

    #[inline]
    pub(super) fn is_peek(&self) -> bool {
        self.until == Until::Readable
    }

    #[inline]
    pub(super) fn room(&self) -> usize {
        self.buffer.len() - self.taken
    }

    pub(super) fn is_untouched(&self) -> bool {
        self.taken == 0
    }

    /// Whether the CPU can fill it at once.
    #[inline]
    pub(super) fn is_immediate(&self) -> bool {
        self.buffer.is_immediate()
    }

    /// Whether it has what it needs, so that it should neither wait for more nor risk a failure.
    #[inline]
    pub(super) fn has_enough(&self) -> bool {
        self.is_stopped
            || match self.until {
                Until::Readable => false,
                Until::Elements(size) if self.taken > 0 && self.taken.is_multiple_of(size) => true,
                _ => self.room() == 0,
            }
    }

    /// Whether it takes more bytes, if they are here.
    #[inline]
    pub(super) fn wants_more(&self) -> bool {
        let is_full = self.room() == 0 && !self.is_peek();
        !(self.is_stopped || is_full || (self.landings > 0 && self.has_enough()))
    }

    #[inline]
    pub(super) fn is_over(&self) -> bool {
        self.landings == 0 && self.has_enough()
    }

    /// Copies in as much of `bytes` as fits, and returns how much.
    #[inline]
    pub(super) fn copy(&mut self, bytes: Span<'_>) -> usize {
        let bytes = bytes.take(self.room());
        if let Err(error) = self.buffer.write(self.taken, bytes) {
            self.stop(Some(error));
        }
        self.taken += bytes.len();
        bytes.len()
    }

    /// The next `length` bytes of its room, for a transfer to fill.
    pub(super) fn begin_landing(&mut self, length: usize) -> Buffer {
        let part = self.buffer.clone().part(self.taken, length).unwrap_or(Buffer::EMPTY);
        (self.taken, self.landings) = (self.taken + length, self.landings + 1);
        part
    }

    pub(super) fn end_landing(&mut self) {
        self.landings -= 1;
    }

    /// Has it take no more, and fail with its first `error`.
    pub(super) fn stop(&mut self, error: Option<Error>) {
        self.is_stopped = true;
        self.error = self.error.take().or(error);
    }

    #[inline]
    pub(super) fn finish(self, sender: WorkerId) -> Completion {
        let length = if self.error.is_some() { 0 } else { self.taken };
        let envelope = Envelope { tag: 0, length, sender };
        Completion { token: self.token, outcome: Outcome { envelope, error: self.error } }
    }

    pub(super) fn finding(&self, conns: &Connections, sender: WorkerId) -> Finding {
        Finding {
            sequence: conns.sequence_of(self.id),
            token: Some(self.token),
            direction: Direction::In,
            peer: Some(sender),
            subject: Subject::Stream,
            length: self.buffer.len(),
            stage: Stage::Unmatched,
        }
    }
}
