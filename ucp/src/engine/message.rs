//! A message that has arrived before its receive, and the storage of its bytes.

use slab::Slab;
use tagwire_ucs::memory::Span;
use tagwire_uct::LinkId;

use super::peer::Peer;

const TINY: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct Message {
    pub(super) link: LinkId,
    /// The credit that it holds, which is zero if its bytes are still with the sender.
    pub(super) cost: u32,
    pub(super) length: usize,
    /// The sender's number for it, or zero if the sender has finished with it.
    pub(super) offer: u64,
    /// A tiny payload, or else the key of a larger one in [`Payloads`].
    words: [u64; TINY / 8],
}

impl Message {
    /// The key of its payload, if that is stored apart.
    #[inline(always)]
    pub(super) fn kept(&self) -> Option<usize> {
        (self.length > TINY && self.cost != 0).then_some(self.words[0] as usize)
    }
}

impl Peer {
    /// Books a message that is kept. Its payload is yet to be [stored](Payloads::keep).
    #[inline(always)]
    pub(super) fn hold(&mut self, link: LinkId, offer: u64, length: usize, cost: usize) -> Message {
        self.account.hold(cost);
        self.counts.messages += 1;
        Message { link, cost: cost as u32, length, offer, words: [0; TINY / 8] }
    }
}

/// The payloads of waiting messages. Their storage is used again, so the next need no allocation.
#[derive(Default)]
pub(super) struct Payloads {
    kept: Slab<Vec<u8>>,
    /// Spare storage by capacity, in steps of [`Payloads::STEP`].
    shelves: Vec<Vec<Vec<u8>>>,
    spare_bytes: usize,
}

impl Payloads {
    const STEP: usize = 64;
    const MOST_SPARE_BYTES: usize = 2 << 20;

    #[inline(always)]
    pub(super) fn keep(&mut self, payload: Span<'_>, message: &mut Message) {
        if payload.len() <= TINY {
            payload.copy_to_slice(bytemuck::cast_slice_mut(&mut message.words));
        } else {
            message.words[0] = self.keep_apart(payload) as u64;
        }
    }

    #[inline(always)]
    pub(super) fn bytes_of<'a>(&'a self, message: &'a Message) -> Span<'a> {
        match message.kept() {
            Some(key) => Span::new(&self.kept[key]),
            None => Span::new(bytemuck::cast_slice(&message.words)).take(message.length),
        }
    }

    #[inline(always)]
    pub(super) fn free(&mut self, kept: Option<usize>) {
        if let Some(key) = kept {
            self.free_apart(key);
        }
    }

    /// Takes a message's payload out. It is empty if the bytes are still with the sender.
    pub(super) fn take(&mut self, message: &Message) -> Vec<u8> {
        match message.kept() {
            Some(key) => self.kept.remove(key),
            None if message.cost == 0 => Vec::new(),
            None => {
                self.copy_of(Span::new(bytemuck::cast_slice(&message.words)).take(message.length))
            }
        }
    }

    pub(super) fn copy_of(&mut self, payload: Span<'_>) -> Vec<u8> {
        let shelf = payload.len().div_ceil(Self::STEP);
        let spare = self.shelves.get_mut(shelf).and_then(Vec::pop);
        self.spare_bytes -= spare.as_ref().map_or(0, Vec::capacity);
        let mut bytes = spare.unwrap_or_else(|| Vec::with_capacity(shelf * Self::STEP));
        payload.append_to(&mut bytes);
        bytes
    }

    pub(super) fn recycle(&mut self, mut bytes: Vec<u8>) {
        if self.spare_bytes + bytes.capacity() > Self::MOST_SPARE_BYTES {
            // Start again, or sizes that are no longer sent would hold the room for ever.
            self.shelves.iter_mut().for_each(Vec::clear);
            self.spare_bytes = 0;
        }
        let shelf = bytes.capacity() / Self::STEP;
        if shelf > 0 {
            self.shelves.resize_with(self.shelves.len().max(shelf + 1), Vec::new);
            self.spare_bytes += bytes.capacity();
            bytes.clear();
            self.shelves[shelf].push(bytes);
        }
    }

    #[inline(never)]
    fn keep_apart(&mut self, payload: Span<'_>) -> usize {
        let bytes = self.copy_of(payload);
        self.kept.insert(bytes)
    }

    #[inline(never)]
    fn free_apart(&mut self, key: usize) {
        let bytes = self.kept.remove(key);
        self.recycle(bytes);
    }
}
