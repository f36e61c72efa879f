//! The path of last resort: fragments over the link itself. It works for every buffer and link.

use tagwire_ucs::memory::{Region, Span};
use tagwire_ucs::{Error, Result};
use tagwire_uct::{Frame, Interface, Sent};

use super::select;
use super::transfer::{Context, Step, Transfer};
use crate::datatype::{Buffer, Cut, Pin, Pipe};
use crate::wire;

/// How much passes between the GPU and the host in one copy. The link moves the one before meanwhile.
const GPU_COPY_BYTES: usize = 1 << 20;
/// The same for a list, whose parts must fit the copier's pinned space to share a launch.
const GPU_LIST_BYTES: usize = 256 << 10;
/// Parts of a list that are smaller than this are gathered into one fragment.
const SMALL_PART: usize = 16 << 10;

/// Some of a message's bytes, as they arrive.
#[derive(Clone, Copy)]
pub(crate) struct Fragment<'a> {
    pub(super) bytes: Span<'a>,
    /// Where a pipe that receives them ends its pieces.
    cut: Cut,
}

/// The sender's side.
pub(super) struct Fragmenter {
    cursor: Cursor,
    /// The mark after the last fragment, if the link had to gather that.
    gathered: Option<u64>,
    is_downloading: bool,
    /// Whether the receiver has asked us to stop for now.
    is_paused: bool,
    /// Whether it has left the queue of those that send, for that reason or for want of a piece.
    is_parked: bool,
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

impl<'a> Fragment<'a> {
    /// The body of a frame, if its `kind` is that of a fragment.
    #[inline]
    pub(crate) fn of(kind: u8, bytes: Span<'a>) -> Option<Self> {
        let cut = match kind {
            Frame::BULK => Cut::Evenly,
            wire::PIECE => Cut::After,
            wire::PART_OF_PIECE => Cut::Nowhere,
            _ => return None,
        };
        Some(Self { bytes, cut })
    }

    pub(super) fn bulk(bytes: Span<'a>) -> Self {
        Self { bytes, cut: Cut::Evenly }
    }
}

impl Fragmenter {
    pub(super) fn new(length: usize) -> Self {
        Self {
            cursor: Cursor::new(length),
            gathered: None,
            is_downloading: false,
            is_paused: false,
            is_parked: false,
        }
    }

    /// Starts copying the next bytes from the GPU, if that is where they are and none are at hand.
    pub(super) fn prefetch(&mut self, cx: &mut Context<'_>, transfer: &mut Transfer) {
        let (cursor, buffer) = (&self.cursor, transfer.buffer());
        if buffer.needs_copier()
            && !self.is_downloading
            && cursor.is_bounce_spent()
            && cursor.direct(buffer).is_none()
        {
            let length = gpu_copy_bytes(buffer).min(cursor.length - cursor.moved);
            transfer.download(cx, cursor.moved, length);
            self.is_downloading = true;
        }
    }

    /// Takes the `bytes` that [`prefetch`](Self::prefetch) asked for.
    pub(super) fn on_downloaded(&mut self, bytes: Vec<u8>) {
        (self.cursor.bounce_at, self.cursor.bounce) = (self.cursor.moved, bytes);
        self.is_downloading = false;
    }

    pub(super) fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    /// Whether its last [`Step::Wait`] was not for the link, which may then serve others.
    pub(super) fn is_parked(&self) -> bool {
        self.is_parked
    }

    /// Returns whether it was parked, and so has to join the queue again.
    pub(super) fn unpark(&mut self) -> bool {
        std::mem::take(&mut self.is_parked)
    }

    /// Sends the next fragment.
    pub(super) fn send(
        &mut self,
        io: &mut Interface,
        cx: &mut Context<'_>,
        transfer: &mut Transfer,
    ) -> Step {
        if self.cursor.moved == self.cursor.length {
            return Step::Done;
        }
        match self.is_ready(cx, transfer) {
            Ok(true) => self.prefetch(cx, transfer),
            Ok(false) => {
                self.is_parked = true;
                return Step::Wait;
            }
            Err(error) => return Step::Failed(error),
        }
        if self.is_downloading {
            return Step::Wait;
        }
        let (cursor, id, buffer) = (&mut self.cursor, transfer.id(), transfer.buffer());
        let (link, caps) = (cx.link, cx.conns[cx.link].caps());
        let rest = cursor.length - cursor.moved;
        let (kind, most) = match buffer.pipe() {
            Some(_) if cursor.bounce_left() > caps.max_body => {
                (wire::PART_OF_PIECE, caps.max_body.min(rest))
            }
            Some(_) => (wire::PIECE, rest),
            None => (Frame::BULK, select::fragment_bytes(caps, cursor.length)),
        };
        let pinned = buffer.pin_briefly();
        let in_place =
            pinned.as_ref().and_then(|(whole, _)| Span::of(cursor.rest_of(*whole).take(most)));
        let body = match in_place.map_or_else(|| cursor.next_fragment(buffer, most), Ok) {
            Ok(body) => body,
            Err(error) => return Step::Failed(error),
        };
        let length = body.len();
        self.gathered = match io.send(link, &[], Frame { kind, word: id, body }) {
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

    /// Whether the receiver wants more, and a pipe has a piece at hand.
    fn is_ready(&mut self, cx: &mut Context<'_>, transfer: &Transfer) -> Result<bool> {
        let cursor = &mut self.cursor;
        let needs_piece = !self.is_paused && cursor.is_bounce_spent();
        let Some(pipe) = transfer.buffer().pipe().filter(|_| needs_piece) else {
            return Ok(!self.is_paused);
        };
        let is_taken = pipe.take(&mut cursor.bounce, (cx.link, transfer.id()))?;
        if is_taken {
            cursor.bounce_at = cursor.moved;
        }
        if pipe.falls_due_for_packing() {
            transfer.stall(cx);
        }
        Ok(is_taken)
    }
}

impl Reassembler {
    pub(super) fn new(length: usize) -> Self {
        Self(Cursor::new(length))
    }

    /// Takes a fragment. An error is the peer's fault, and ends the link.
    pub(super) fn take(
        &mut self,
        cx: &mut Context<'_>,
        transfer: &mut Transfer,
        Fragment { bytes: fragment, cut }: Fragment<'_>,
    ) -> Result<Step> {
        if fragment.len() > self.0.length - self.0.moved {
            return Err(Error::protocol("more bytes than were asked for"));
        }
        if let Some(pipe) = transfer.buffer().pipe() {
            // The sender of a short one may have packed it whole.
            pipe.put(fragment, if self.0.length > Pipe::WHOLE_BYTES { cut } else { Cut::Nowhere });
            if pipe.falls_due_for_unpacking() {
                transfer.stall(cx);
            }
            return Ok(self.filled(fragment.len()));
        }
        let written = self.0.write(cx, transfer, fragment);
        Ok(written.map_or_else(Step::Failed, |()| self.filled(fragment.len())))
    }

    /// The host memory in which the link may put the next bytes itself, and any pin that it needs.
    pub(super) fn window(&self, buffer: &Buffer) -> Option<(Region, Option<Pin>)> {
        if let Some((whole, pin)) = buffer.pin_briefly() {
            return Some((self.0.rest_of(whole), Some(pin)));
        }
        self.0.direct(buffer).filter(|_| self.0.bounce.is_empty()).map(|part| (part, None))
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

    fn rest_of(&self, whole: Region) -> Region {
        whole.take(self.length).skip(self.moved)
    }

    /// The rest of the current part, if it is host memory that is worth a fragment of its own.
    fn direct(&self, buffer: &Buffer) -> Option<Region> {
        let rest = self.length - self.moved;
        let part = buffer.direct(self.moved)?.take(rest);
        (part.memory_type().is_host() && part.len() >= SMALL_PART.min(rest)).then_some(part)
    }

    fn is_bounce_spent(&self) -> bool {
        self.bounce_left() == 0
    }

    fn bounce_left(&self) -> usize {
        (self.bounce_at + self.bounce.len()).saturating_sub(self.moved)
    }

    fn next_fragment(&mut self, buffer: &Buffer, most: usize) -> Result<Span<'_>> {
        if self.is_bounce_spent() {
            if let Some(part) = self.direct(buffer).and_then(Span::of) {
                return Ok(part.take(most));
            }
            let wanted = if buffer.memory_type().is_host() { most } else { GPU_COPY_BYTES };
            self.bounce_at = self.moved;
            self.bounce.clear();
            buffer.read(self.moved, wanted.min(self.length - self.moved), &mut self.bounce)?;
        }
        Ok(Span::new(&self.bounce[self.moved - self.bounce_at..]).take(most))
    }

    /// Writes `fragment`, or for GPU memory gathers it until a copy is worth making.
    fn write(
        &mut self,
        cx: &mut Context<'_>,
        transfer: &mut Transfer,
        fragment: Span<'_>,
    ) -> Result<()> {
        let buffer = transfer.buffer();
        if self.bounce.is_empty() {
            if !buffer.needs_copier() {
                return buffer.write(self.moved, fragment);
            }
            self.bounce_at = self.moved;
            self.bounce.reserve(gpu_copy_bytes(buffer).min(self.length - self.moved));
        }
        fragment.append_to(&mut self.bounce);
        let is_last = self.bounce_at + self.bounce.len() == self.length;
        if is_last || self.bounce.len() >= gpu_copy_bytes(buffer) {
            transfer.upload(cx, self.bounce_at, std::mem::take(&mut self.bounce))?;
        }
        Ok(())
    }
}

fn gpu_copy_bytes(buffer: &Buffer) -> usize {
    if buffer.contiguous().is_some() { GPU_COPY_BYTES } else { GPU_LIST_BYTES }
}
