//! The path of last resort: fragments over the link itself. It works for every buffer and link.

use tagwire_ucs::memory::{Region, Span};
use tagwire_ucs::{Error, Result};
use tagwire_uct::{Caps, Frame, Interface, LinkId, Sent};

use super::select;
use super::transfer::Step;
use crate::datatype::Buffer;

/// How much passes between the GPU and the host in one copy. The link moves the one before meanwhile.
const GPU_COPY_BYTES: usize = 1 << 20;
/// Parts of a list that are smaller than this are gathered into one fragment.
const SMALL_PART: usize = 4 << 10;

/// The sender's side.
pub(super) struct Fragmenter {
    cursor: Cursor,
    /// The mark after the last fragment, if the link had to gather that.
    gathered: Option<u64>,
}

/// The receiver's side.
pub(super) struct Reassembler(Cursor);

struct Cursor {
    length: usize,
    moved: usize,
    /// A host copy of part of a buffer that the link cannot use directly.
    bounce: Vec<u8>,
    /// Where that copy lies in the message.
    bounce_at: usize,
}

impl Fragmenter {
    pub(super) fn new(length: usize) -> Self {
        Self { cursor: Cursor::new(length), gathered: None }
    }

    /// Sends the next fragment of the message `id`.
    pub(super) fn send(
        &mut self,
        io: &mut Interface,
        (link, caps): (LinkId, &Caps),
        id: u64,
        buffer: &Buffer,
    ) -> Step {
        let cursor = &mut self.cursor;
        if cursor.moved == cursor.length {
            return Step::Done;
        }
        let body = match cursor.next_fragment(buffer, select::fragment_bytes(caps, cursor.length)) {
            Ok(body) => body,
            Err(error) => return Step::Failed(error),
        };
        let length = body.len();
        self.gathered = match io.send(link, &[], Frame { kind: Frame::BULK, word: id, body }) {
            Sent::Full => return Step::Wait,
            Sent::Gathered(mark) => Some(mark),
            Sent::Done => None,
        };
        cursor.moved += length;
        if cursor.moved == cursor.length { Step::Done } else { Step::Again(length) }
    }

    /// The mark that the link must reach for the last fragment to have left, unless it has.
    pub(super) fn gathered(&self) -> Option<u64> {
        self.gathered
    }
}

impl Reassembler {
    pub(super) fn new(length: usize) -> Self {
        Self(Cursor::new(length))
    }

    /// Takes a fragment. An error is the peer's fault, and ends the link.
    pub(super) fn take(&mut self, buffer: &Buffer, fragment: Span<'_>) -> Result<Step> {
        if fragment.len() > self.0.length - self.0.moved {
            return Err(Error::protocol("more bytes than were asked for"));
        }
        let written = self.0.write(buffer, fragment);
        Ok(written.map_or_else(Step::Failed, |()| self.filled(fragment.len())))
    }

    /// The host memory in which the link may put the next bytes itself.
    pub(super) fn window(&self, buffer: &Buffer) -> Option<Region> {
        self.0.direct(buffer).filter(|_| self.0.bounce.is_empty())
    }

    /// Notes that `length` more bytes are in place.
    pub(super) fn filled(&mut self, length: usize) -> Step {
        self.0.moved += length;
        if self.0.moved == self.0.length { Step::Done } else { Step::Wait }
    }
}

impl Cursor {
    fn new(length: usize) -> Self {
        Self { length, moved: 0, bounce: Vec::new(), bounce_at: 0 }
    }

    /// The rest of the current part, if it is host memory that is worth a fragment of its own.
    fn direct(&self, buffer: &Buffer) -> Option<Region> {
        let rest = self.length - self.moved;
        let part = buffer.direct(self.moved)?.take(rest);
        (part.memory_type().is_host() && part.len() >= SMALL_PART.min(rest)).then_some(part)
    }

    fn next_fragment(&mut self, buffer: &Buffer, most: usize) -> Result<Span<'_>> {
        if self.moved >= self.bounce_at + self.bounce.len() {
            if let Some(part) = self.direct(buffer).and_then(Span::of) {
                return Ok(part.take(most));
            }
            let memory =
                buffer.direct(self.moved).map_or(buffer.memory_type(), Region::memory_type);
            let wanted = if memory.is_host() { most } else { GPU_COPY_BYTES };
            self.bounce_at = self.moved;
            self.bounce.clear();
            buffer.read(self.moved, wanted.min(self.length - self.moved), &mut self.bounce)?;
        }
        Ok(Span::new(&self.bounce[self.moved - self.bounce_at..]).take(most))
    }

    /// Writes `fragment`, or for GPU memory gathers it until a copy is worth making.
    fn write(&mut self, buffer: &Buffer, fragment: Span<'_>) -> Result<()> {
        if self.bounce.is_empty() {
            if buffer.direct(self.moved).is_none_or(|part| part.memory_type().is_host()) {
                return buffer.write(self.moved, fragment);
            }
            self.bounce_at = self.moved;
        }
        fragment.append_to(&mut self.bounce);
        let is_last = self.bounce_at + self.bounce.len() == self.length;
        if is_last || self.bounce.len() >= GPU_COPY_BYTES {
            buffer.write(self.bounce_at, Span::new(&self.bounce))?;
            self.bounce.clear();
        }
        Ok(())
    }
}
