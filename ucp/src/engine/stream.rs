//! Moving a matched message in pieces over the link itself. It works for every buffer and link.

use tagwire_ucs::memory::{Region, Span};
use tagwire_ucs::{Error, Result};
use tagwire_uct::{Frame, Interface, LinkId, Sent};

use super::Core;
use super::transfer::{BYTES_PER_CALL, Stage, Transfer};
use crate::wire::Control;

/// How much passes between the GPU and the host in one copy. The link moves the piece before it meanwhile.
const GPU_PIECE: usize = 1 << 20;
/// Parts of a list that are smaller than this are gathered into one frame.
const SMALL_PART: usize = 4 << 10;

/// A host copy of part of a buffer that the link cannot use directly.
#[derive(Default)]
pub(super) struct Staging {
    bytes: Vec<u8>,
    /// Where the bytes are in the message.
    position: usize,
}

impl Transfer {
    /// The rest of the current part, if it is host memory that is worth a frame of its own.
    fn direct_piece(&self) -> Option<Region> {
        let rest = self.length - self.moved;
        let piece = self.buffer.direct(self.moved)?.take(rest);
        (piece.memory_type().is_host() && piece.len() >= SMALL_PART.min(rest)).then_some(piece)
    }

    fn next_piece(&mut self, most: usize) -> Result<Span<'_>> {
        if self.moved >= self.staging.position + self.staging.bytes.len() {
            if let Some(piece) = self.direct_piece().and_then(Span::of) {
                return Ok(piece.take(most));
            }
            let is_on_gpu = self
                .buffer
                .direct(self.moved)
                .map_or(!self.buffer.memory_type().is_host(), |part| !part.memory_type().is_host());
            let length = (self.length - self.moved).min(if is_on_gpu { GPU_PIECE } else { most });
            self.staging.position = self.moved;
            self.staging.bytes.clear();
            self.buffer.read(self.moved, length, &mut self.staging.bytes)?;
        }
        Ok(Span::new(&self.staging.bytes[self.moved - self.staging.position..]).take(most))
    }

    /// Writes `piece`, or for GPU memory gathers it until a copy is worth making.
    fn take_piece(&mut self, piece: Span<'_>) -> Result<()> {
        let Staging { bytes, position } = &mut self.staging;
        if bytes.is_empty() {
            if self.buffer.direct(self.moved).is_none_or(|part| part.memory_type().is_host()) {
                return self.buffer.write(self.moved, piece);
            }
            *position = self.moved;
        }
        piece.append_to(bytes);
        if bytes.len() >= GPU_PIECE || *position + bytes.len() == self.length {
            self.buffer.write(*position, Span::new(bytes))?;
            bytes.clear();
        }
        Ok(())
    }
}

impl Core {
    /// Returns whether anything moved.
    pub(super) fn pump_streams(&mut self, io: &mut Interface, link: LinkId) -> bool {
        let mut bytes = 0;
        while bytes < BYTES_PER_CALL
            && let Some(&id) = self.peers[link].streams.front()
        {
            let Some(key) = self
                .key_of(id)
                .filter(|&key| matches!(self.transfers[key].stage, Stage::Streaming))
            else {
                self.peers[link].streams.pop_front();
                continue;
            };
            let transfer = &mut self.transfers[key];
            let peer = &self.peers[link];
            let most = crate::path::piece_bytes(peer.transport, transfer.length).min(peer.max_bulk);
            let sent = transfer.next_piece(most).map(|body| {
                (body.len(), io.send(link, &[], Frame { kind: Frame::BULK, word: id, body }))
            });
            match self.or_give_up(key, sent) {
                Some((_, Sent::Full)) => break,
                Some((length, sent)) => {
                    bytes += length;
                    let transfer = &mut self.transfers[key];
                    if let Sent::Gathered(mark) = sent
                        && transfer.moved + length == transfer.length
                        && !transfer.traits.awaits_receipt
                    {
                        transfer.mark = mark;
                    }
                    self.streamed_out(key, length, io.mark(link));
                }
                None => bytes += 1,
            }
        }
        bytes > 0
    }

    pub(super) fn on_bulk(&mut self, link: LinkId, id: u64, piece: Span<'_>) -> Result<()> {
        let Some(key) = self.streaming_receive(link, id) else {
            return self.store_piece(link, id, piece);
        };
        let transfer = &mut self.transfers[key];
        if piece.len() > transfer.length - transfer.moved {
            return Err(Error::protocol("more bytes than were accepted"));
        }
        let taken = transfer.take_piece(piece);
        if self.or_give_up(key, taken).is_some() {
            self.streamed_in(key, piece.len());
        }
        Ok(())
    }

    pub(super) fn stream_window(&self, link: LinkId, id: u64) -> Option<Region> {
        let transfer = &self.transfers[self.streaming_receive(link, id)?];
        transfer.direct_piece().filter(|_| transfer.staging.bytes.is_empty())
    }

    pub(super) fn streamed_in(&mut self, key: usize, length: usize) {
        let transfer = &mut self.transfers[key];
        transfer.moved += length;
        if transfer.moved == transfer.length {
            let receipt =
                transfer.traits.awaits_receipt.then_some(Control::Received(transfer.offer));
            self.succeed(key, receipt);
        }
    }

    /// Books `length` more bytes as given to the link, before `mark`.
    pub(super) fn streamed_out(&mut self, key: usize, length: usize, mark: u64) {
        let transfer = &mut self.transfers[key];
        transfer.moved += length;
        if transfer.moved < transfer.length {
            return;
        }
        if transfer.traits.awaits_receipt {
            (transfer.stage, transfer.traits.is_unmatched) = (Stage::Sent, transfer.traits.is_sync);
            self.peers[transfer.link].counts.unmatched += usize::from(transfer.traits.is_sync);
            return;
        }
        self.sent_until(key, mark);
    }

    fn streaming_receive(&self, link: LinkId, id: u64) -> Option<usize> {
        self.receive_of(link, id)
            .filter(|&key| matches!(self.transfers[key].stage, Stage::Streaming))
    }
}
