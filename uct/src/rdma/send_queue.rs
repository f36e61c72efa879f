//! One link's frames, from their copy into a slot until the peer's adapter acknowledges them.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use tagwire_ucs::lock;
use tagwire_ucs::memory::{Region, Span};

use super::slots::Slots;
use super::verbs::sys::ibv_sge;
use super::verbs::{Device, Failure, QueuePair};
use super::wire::{Header, Work};

/// The slots that are a link's alone, so that stalled links cannot starve it.
const OWN_SLOTS: usize = 2;
/// The most that one link borrows.
const BORROWED_SLOTS: usize = 64;

/// The slots that a worker's links borrow from.
pub(super) struct SendPool {
    slots: Slots,
    free: Mutex<Vec<usize>>,
}

/// Frames are numbered from 1. Those up to `acknowledged` have left, those up to `posted` are with the
/// adapter, and the rest wait for a doorbell.
pub(super) struct SendQueue {
    own: Slots,
    own_free: Vec<usize>,
    pool: Arc<SendPool>,
    /// The slot and length of each frame after `acknowledged`.
    frames: VecDeque<(Slot, usize)>,
    acknowledged: u64,
    posted: u64,
}

#[derive(Clone, Copy)]
enum Slot {
    Own(usize),
    Borrowed(usize),
}

impl SendPool {
    pub(super) fn new(device: &Arc<Device>, count: usize) -> Result<Arc<Self>, Failure> {
        let free = Mutex::new((0..count).collect());
        Ok(Arc::new(Self { slots: Slots::new(device, count)?, free }))
    }
}

impl SendQueue {
    /// The most frames that it holds.
    pub(super) const DEPTH: usize = OWN_SLOTS + BORROWED_SLOTS;

    pub(super) fn new(device: &Arc<Device>, pool: Arc<SendPool>) -> Result<Self, Failure> {
        Ok(Self {
            own: Slots::new(device, OWN_SLOTS)?,
            own_free: (0..OWN_SLOTS).collect(),
            pool,
            frames: VecDeque::with_capacity(Self::DEPTH),
            acknowledged: 0,
            posted: 0,
        })
    }

    /// The source and the target of the test message, which comes before any frame.
    pub(super) fn probe_entries(&self) -> [ibv_sge; 2] {
        [0, 1].map(|index| self.own.entry(index, usize::MAX))
    }

    /// Copies a frame in, and gives its number. If there is no room, a completion will make some.
    #[inline]
    pub(super) fn push(&mut self, header: Header, head: &[u8], body: Span<'_>) -> Option<u64> {
        let slot = self.own_free.pop().map(Slot::Own).or_else(|| self.borrow())?;
        let (target, start) = (self.bytes_of(slot), Header::BYTES + head.len());
        assert!(start + body.len() <= target.len(), "a frame is longer than its link allows");
        Span::new(bytemuck::bytes_of(&header)).copy_to_host(target);
        Span::new(head).copy_to_host(target.skip(Header::BYTES));
        body.copy_to_host(target.skip(start));
        self.frames.push_back((slot, start + body.len()));
        Some(self.last())
    }

    /// The number of the last frame.
    #[inline]
    pub(super) fn last(&self) -> u64 {
        self.acknowledged + self.frames.len() as u64
    }

    #[inline]
    pub(super) fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    /// How many frames wait for a doorbell.
    #[inline]
    pub(super) fn gathered(&self) -> usize {
        (self.last() - self.posted) as usize
    }

    /// Gives those to the adapter.
    #[inline]
    pub(super) fn post(&mut self, pair: &QueuePair) -> Result<(), Failure> {
        while self.gathered() > 0 {
            let mut chain = [ibv_sge::default(); QueuePair::LONGEST_CHAIN];
            let count = self.gathered().min(chain.len());
            let frames = self.frames.range((self.posted - self.acknowledged) as usize..);
            for (entry, &(slot, length)) in chain.iter_mut().zip(frames) {
                let (slots, index) = self.place_of(slot);
                *entry = slots.entry(index, length);
            }
            self.posted += count as u64;
            pair.send(Work::FramesOut(self.posted).id(), &mut chain[..count], None)?;
        }
        Ok(())
    }

    /// Notes that the peer has the frames up to `number`, which the adapter reads no more.
    #[inline]
    pub(super) fn acknowledge(&mut self, number: u64) {
        while self.acknowledged < number.min(self.posted) {
            self.free_oldest();
            self.acknowledged += 1;
        }
    }

    /// The number and the bytes of each frame after `number` that has not been acknowledged.
    pub(super) fn unacknowledged_after(
        &self,
        number: u64,
    ) -> impl Iterator<Item = (u64, Span<'_>)> {
        let all = (self.acknowledged + 1..).zip(&self.frames);
        all.filter(move |&(own, _)| own > number).filter_map(|(own, &(slot, length))| {
            Some((own, Span::of(self.bytes_of(slot).take(length))?))
        })
    }

    /// Drops the frames that have not left, once the queue pair has gone.
    pub(super) fn abandon(&mut self) {
        while !self.frames.is_empty() {
            self.free_oldest();
        }
        self.posted = self.acknowledged;
    }

    fn borrow(&self) -> Option<Slot> {
        let share = OWN_SLOTS + BORROWED_SLOTS.min(self.pool.slots.count() / 2);
        (self.frames.len() < share).then(|| lock(&self.pool.free).pop())?.map(Slot::Borrowed)
    }

    #[inline]
    fn free_oldest(&mut self) {
        match self.frames.pop_front() {
            Some((Slot::Own(index), _)) => self.own_free.push(index),
            Some((Slot::Borrowed(index), _)) => lock(&self.pool.free).push(index),
            None => {}
        }
    }

    #[inline]
    fn place_of(&self, slot: Slot) -> (&Slots, usize) {
        match slot {
            Slot::Own(index) => (&self.own, index),
            Slot::Borrowed(index) => (&self.pool.slots, index),
        }
    }

    #[inline]
    fn bytes_of(&self, slot: Slot) -> Region {
        let (slots, index) = self.place_of(slot);
        slots.slot(index)
    }
}
