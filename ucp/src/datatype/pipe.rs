//! A message that its owner packs or unpacks in pieces, while the pieces travel.
//!
//! The engine runs no code of its user's. So it only takes pieces out of a pipe or puts them in, and
//! says by an [`Event::Stalled`](crate::engine::Event::Stalled) when the owner has to act.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use tagwire_ucs::memory::Span;
use tagwire_ucs::{Error, ErrorKind, Result, lock};
use tagwire_uct::LinkId;

/// How much a sender packs ahead of the link.
const PACKED_AHEAD: usize = 128 << 10;
/// A receiver that has this much to unpack has its sender pause.
const MOST_UNPACKED: usize = 4 << 20;
/// About how much is unpacked at a time, if the sender made no pieces. Many elements' sizes divide it.
const USUAL_PIECE: usize = 512 * 3 * 5 * 7;
/// A piece with no more room than this is not topped up.
const LEAST_ROOM: usize = 512;
const MOST_SPARES: usize = 8;

/// The two ends of a pipe are clones of it: the owner's, and a [`Buffer`](super::Buffer) made from it.
///
/// It serves tagged and active messages. What one pipe's owner has packed in one call is never cut
/// in two for another's.
#[derive(Clone)]
pub struct Pipe(Arc<Shared>);

/// Where the bytes that arrive are cut into pieces.
#[derive(Clone, Copy)]
pub(crate) enum Cut {
    /// After them: they end a piece of the sender's, or a whole message.
    After,
    /// At each multiple of the pipe's own piece.
    Evenly,
    /// They are part of a piece.
    Nowhere,
}

struct Shared {
    length: usize,
    piece_bytes: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    pieces: VecDeque<Vec<u8>>,
    /// What follows those, and is not a whole piece yet.
    open: Vec<u8>,
    spares: Vec<Vec<u8>>,
    /// The bytes that have been put in, and those that have been taken out.
    put: usize,
    taken: usize,
    /// Why the owner will do no more.
    failure: Option<Error>,
    /// Whether the owner has been told to act, and has not begun to.
    is_due: bool,
    /// The transfer that stands still until the owner has acted.
    parked: Option<(LinkId, u64)>,
}

/// The owner's end. No lock is held while its code runs.
impl Pipe {
    /// A message of up to this length is not worth a pipe, and arrives in one as a single piece.
    pub const WHOLE_BYTES: usize = 128 << 10;

    /// For sending `length` bytes, over [`Self::WHOLE_BYTES`], in pieces of about `piece_bytes`.
    pub fn for_sending(length: usize, piece_bytes: usize) -> Self {
        Self::new(length, piece_bytes)
    }

    /// For receiving up to `capacity` bytes. If the sender makes no pieces, they hold whole elements of
    /// `element_bytes`, unless those are larger than a piece.
    pub fn for_receiving(capacity: usize, element_bytes: usize) -> Self {
        let spare = USUAL_PIECE.checked_rem(element_bytes).filter(|&it| it < USUAL_PIECE);
        Self::new(capacity, USUAL_PIECE - spare.unwrap_or(0))
    }

    /// Packs as many pieces as there is room for. `pack` is given an offset and the room for the bytes
    /// from there, and says how many it wrote. If that is none, it gets more room. If it fails, so does
    /// the send.
    pub fn fill(&self, pack: impl FnMut(usize, &mut [u8]) -> Result<usize>) {
        self.fill_ahead(PACKED_AHEAD, pack);
    }

    /// The same for all the rest of the message.
    pub fn fill_to_end(&self, pack: impl FnMut(usize, &mut [u8]) -> Result<usize>) {
        self.fill_ahead(usize::MAX, pack);
    }

    /// Gives `unpack` each piece that has arrived, after its offset. If the receive `is_over`, that
    /// includes the last.
    pub fn drain(&self, is_over: bool, mut unpack: impl FnMut(usize, &[u8])) {
        let mut spent = Vec::new();
        while let Some((offset, piece)) = self.next_arrived(is_over, spent) {
            unpack(offset, &piece);
            spent = piece;
        }
    }

    /// Whether the owner has to [`fill`](Self::fill) or [`drain`](Self::drain) it, and then
    /// [resume](crate::engine::Engine::resume) it.
    pub fn is_due(&self) -> bool {
        lock(&self.0.state).is_due
    }

    /// Gives up. Once it is resumed, a send fails with `cause`, and a receive drops what else comes.
    pub fn close(&self, cause: Error) {
        let mut state = lock(&self.0.state);
        state.pieces.clear();
        state.open.clear();
        state.taken = state.put;
        state.failure.get_or_insert(cause);
    }

    fn new(length: usize, piece_bytes: usize) -> Self {
        Self(Arc::new(Shared { length, piece_bytes, state: Mutex::default() }))
    }

    fn fill_ahead(&self, ahead: usize, mut pack: impl FnMut(usize, &mut [u8]) -> Result<usize>) {
        while let Some((offset, mut piece)) = self.next_room(ahead) {
            let rest = self.0.length - offset;
            piece.resize(self.0.piece_bytes.min(rest), 0);
            let least_room = if piece.len() == rest { 0 } else { LEAST_ROOM };
            let mut packed = 0;
            while piece.len() - packed > least_room {
                match pack(offset + packed, &mut piece[packed..]) {
                    Ok(0) if packed > 0 => break,
                    Ok(0) if piece.len() < rest => piece.resize(rest.min(2 * piece.len()), 0),
                    Ok(length @ 1..) if length <= piece.len() - packed => packed += length,
                    Ok(length) => {
                        return self.close(misfit(length, offset + packed, self.0.length));
                    }
                    Err(error) => return self.close(error),
                }
            }
            piece.truncate(packed);
            lock(&self.0.state).push(piece);
        }
    }

    fn next_room(&self, ahead: usize) -> Option<(usize, Vec<u8>)> {
        let mut state = lock(&self.0.state);
        state.is_due = false;
        let has_room = state.put < self.0.length && state.put - state.taken < ahead;
        (has_room && state.failure.is_none())
            .then(|| (state.put, state.spares.pop().unwrap_or_default()))
    }

    fn next_arrived(&self, is_over: bool, spent: Vec<u8>) -> Option<(usize, Vec<u8>)> {
        let mut state = lock(&self.0.state);
        state.is_due = false;
        state.recycle(spent);
        if is_over {
            state.end_piece();
        }
        Some((state.taken, state.pop()?))
    }
}

/// The engine's end.
impl Pipe {
    /// The length of a message to be sent, or the most that a receive takes.
    pub(crate) fn length(&self) -> usize {
        self.0.length
    }

    /// Replaces `spent` with the next piece to send. If there is none yet it returns false, and
    /// `transfer` is parked.
    pub(crate) fn take(&self, spent: &mut Vec<u8>, transfer: (LinkId, u64)) -> Result<bool> {
        let mut state = lock(&self.0.state);
        state.failure.clone().map_or(Ok(()), Err)?;
        let Some(next) = state.pop() else {
            state.parked = Some(transfer);
            return Ok(false);
        };
        state.recycle(std::mem::replace(spent, next));
        Ok(true)
    }

    /// Adds as much of `bytes` as fits.
    pub(crate) fn put(&self, bytes: Span<'_>, cut: Cut) {
        let mut state = lock(&self.0.state);
        let mut bytes = bytes.take(self.0.length - state.put - state.open.len());
        while !bytes.is_empty() && state.failure.is_none() {
            if state.open.capacity() == 0 {
                state.open = state.spares.pop().unwrap_or_default();
                state.open.clear();
            }
            let room = match cut {
                Cut::After => bytes.len(),
                Cut::Evenly => self.0.piece_bytes - state.open.len(),
                Cut::Nowhere => usize::MAX,
            };
            bytes.take(room).append_to(&mut state.open);
            if bytes.len() >= room {
                state.end_piece();
            }
            bytes = bytes.skip(room);
        }
    }

    /// Parks `transfer`, a receive, if the owner has fallen too far behind. Returns whether it has only
    /// now done so.
    pub(crate) fn park_if_full(&self, transfer: (LinkId, u64)) -> bool {
        let mut state = lock(&self.0.state);
        state.put - state.taken > MOST_UNPACKED && state.parked.replace(transfer).is_none()
    }

    pub(crate) fn unpark(&self) -> Option<(LinkId, u64)> {
        lock(&self.0.state).parked.take()
    }

    /// Whether the owner of a sending pipe now has to be told to act.
    pub(crate) fn falls_due_for_packing(&self) -> bool {
        let mut state = lock(&self.0.state);
        state.put < self.0.length && !std::mem::replace(&mut state.is_due, true)
    }

    /// The same for a receiving pipe.
    pub(crate) fn falls_due_for_unpacking(&self) -> bool {
        let mut state = lock(&self.0.state);
        !state.pieces.is_empty() && !std::mem::replace(&mut state.is_due, true)
    }
}

impl State {
    fn push(&mut self, piece: Vec<u8>) {
        self.put += piece.len();
        self.pieces.push_back(piece);
    }

    fn pop(&mut self) -> Option<Vec<u8>> {
        self.pieces.pop_front().inspect(|piece| self.taken += piece.len())
    }

    fn end_piece(&mut self) {
        if !self.open.is_empty() {
            let piece = std::mem::take(&mut self.open);
            self.push(piece);
        }
    }

    fn recycle(&mut self, spent: Vec<u8>) {
        if spent.capacity() > 0 && self.spares.len() < MOST_SPARES {
            self.spares.push(spent);
        }
    }
}

fn misfit(packed: usize, offset: usize, length: usize) -> Error {
    let message = format!("a pack function gave {packed} bytes at offset {offset} of {length}");
    Error::new(ErrorKind::InvalidInput, message)
}
