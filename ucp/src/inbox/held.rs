//! A message that has arrived before its receive, and the storage of its bytes.

use slab::Slab;
use tagwire_ucs::memory::{Region, Span};
use tagwire_uct::LinkId;

const TINY: usize = 16;

/// It is `Copy` and made of whole words, so that the fast path keeps it in registers.
#[derive(Clone, Copy)]
pub(crate) struct Held {
    link: LinkId,
    /// The credit that it holds, which is zero unless its bytes came with its header.
    cost: u32,
    length: usize,
    /// The sender's id for it, or zero if the sender has finished with it.
    id: u64,
    /// A tiny payload, or else the key of a larger one in [`Payloads`].
    words: [u64; TINY / 8],
}

impl Held {
    /// A message whose payload is yet to be [kept](Payloads::keep).
    #[inline(always)]
    pub(crate) fn new(link: LinkId, id: u64, length: usize, cost: usize) -> Self {
        Self { link, cost: cost as u32, length, id, words: [0; TINY / 8] }
    }

    #[inline(always)]
    pub(crate) fn link(&self) -> LinkId {
        self.link
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.length
    }

    /// Whether its bytes are here, and its sender waits for nothing.
    #[inline(always)]
    pub(crate) fn is_settled(&self) -> bool {
        self.id == 0
    }

    /// Whether one plain copy to `region` is all that it needs.
    #[inline(always)]
    pub(crate) fn is_copy_to(&self, region: Region) -> bool {
        self.is_settled() && region.holds_on_host(self.length)
    }

    pub(super) fn id(&self) -> u64 {
        self.id
    }

    #[inline(always)]
    pub(super) fn cost(&self) -> usize {
        self.cost as usize
    }

    /// The key of its payload, if that is stored apart.
    #[inline(always)]
    fn kept(&self) -> Option<usize> {
        (self.length > TINY && self.cost != 0).then_some(self.words[0] as usize)
    }
}

/// The header of an active message, which is stored as a payload is.
#[derive(Clone, Copy)]
pub(crate) struct Header(pub(super) Held);

impl Header {
    /// One whose bytes are yet to be [kept](super::Inbox::keep_header).
    #[inline(always)]
    pub(crate) fn new(link: LinkId, length: usize) -> Self {
        Self(Held::new(link, 0, length, length))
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
    /// No frame is longer.
    const LARGEST_SPARE: usize = 64 << 10;
    const MOST_SPARE_BYTES: usize = 2 << 20;

    #[inline(always)]
    pub(super) fn keep(&mut self, payload: Span<'_>, message: &mut Held) {
        if payload.len() <= TINY {
            payload.copy_to_slice(bytemuck::cast_slice_mut(&mut message.words));
        } else {
            message.words[0] = self.keep_apart(payload) as u64;
        }
    }

    #[inline(always)]
    pub(super) fn bytes_of<'a>(&'a self, message: &'a Held) -> Span<'a> {
        match message.kept() {
            Some(key) => Span::new(&self.kept[key]),
            None => Span::new(bytemuck::cast_slice(&message.words)).take(message.length),
        }
    }

    #[inline(always)]
    pub(super) fn free(&mut self, message: &Held) {
        if let Some(key) = message.kept() {
            self.free_apart(key);
        }
    }

    /// Takes out the payload of a message whose bytes came with its header.
    pub(super) fn take(&mut self, message: &Held) -> Vec<u8> {
        match message.kept() {
            Some(key) => self.kept.remove(key),
            None => {
                self.copy_of(Span::new(bytemuck::cast_slice(&message.words)).take(message.length))
            }
        }
    }

    /// Makes `storage` hold the payload of a message whose bytes came with its header, and frees that.
    #[inline(always)]
    pub(super) fn move_to(&mut self, message: &Held, storage: &mut Vec<u8>) {
        match message.kept() {
            Some(key) => self.swap_apart(key, storage),
            None => {
                storage.clear();
                storage.extend_from_slice(bytemuck::cast_slice(&message.words));
                storage.truncate(message.length);
            }
        }
    }

    #[inline(never)]
    fn swap_apart(&mut self, key: usize, storage: &mut Vec<u8>) {
        let spare = std::mem::replace(storage, self.kept.remove(key));
        self.recycle(spare);
    }

    fn copy_of(&mut self, payload: Span<'_>) -> Vec<u8> {
        let shelf = payload.len().div_ceil(Self::STEP);
        let spare = self.shelves.get_mut(shelf).and_then(Vec::pop);
        self.spare_bytes -= spare.as_ref().map_or(0, Vec::capacity);
        let mut bytes = spare.unwrap_or_else(|| Vec::with_capacity(shelf * Self::STEP));
        payload.append_to(&mut bytes);
        bytes
    }

    fn recycle(&mut self, mut bytes: Vec<u8>) {
        if bytes.capacity() > Self::LARGEST_SPARE {
            return;
        }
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
