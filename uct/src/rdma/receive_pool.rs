//! The slots in which frames arrive: one pool for all of a worker's links, or a small one for each if
//! the adapter has no shared receive queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tagwire_ucs::memory::Span;

use super::slots::Slots;
use super::verbs::{Device, Failure, QueuePair, Receives, SharedQueue};
use super::wire::{Header, Posting, Work};

/// The slots of a pool that serves one link.
const OWN_SLOTS: usize = 32;

/// Each slot is posted, or belongs to the link whose completion named it.
pub(super) struct ReceivePool {
    shared: Option<Arc<SharedQueue>>,
    slots: Slots,
    /// How often each slot has been recycled.
    rounds: Box<[AtomicU32]>,
}

/// A slot that has been taken from its queue, and the length of what it holds.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub(super) posting: Posting,
    pub(super) length: usize,
}

impl ReceivePool {
    /// One for any number of links.
    pub(super) fn shared(device: &Arc<Device>, count: usize) -> Result<Arc<Self>, Failure> {
        let slots = Slots::new(device, count)?;
        let receive_pool = Self::new(Some(SharedQueue::new(device, count)?), slots);
        (0..count).try_for_each(|slot| receive_pool.post(slot, None))?;
        Ok(Arc::new(receive_pool))
    }

    /// One for a single link.
    pub(super) fn own(device: &Arc<Device>) -> Result<Arc<Self>, Failure> {
        Ok(Arc::new(Self::new(None, Slots::new(device, OWN_SLOTS)?)))
    }

    pub(super) fn count(&self) -> usize {
        self.slots.count()
    }

    /// How to make a queue pair that receives here. It must then be [attached](Self::attach).
    pub(super) fn receives(&self) -> Receives {
        self.shared.clone().map_or(Receives::Own(self.count()), Receives::Shared)
    }

    pub(super) fn attach(&self, pair: &QueuePair) -> Result<(), Failure> {
        let unposted = if self.shared.is_some() { 0 } else { self.count() };
        (0..unposted).try_for_each(|slot| self.post(slot, Some(pair)))
    }

    #[inline]
    pub(super) fn read(&self, Arrival { posting, length }: Arrival) -> Span<'_> {
        Span::of(self.slots.slot(posting.slot.into()).take(length)).unwrap_or(Span::EMPTY)
    }

    /// Posts a slot again, for the link whose queue pair is `pair`, unless that has gone.
    #[inline]
    pub(super) fn recycle(
        &self,
        posting: Posting,
        pair: Option<&QueuePair>,
    ) -> Result<(), Failure> {
        let slot = usize::from(posting.slot);
        // A peer that wrote another link's stamp may have had it recovered already.
        if posting != self.posting(slot) {
            return Ok(());
        }
        self.rounds[slot].store(posting.round.wrapping_add(1), Relaxed);
        Span::new(&[0; Header::BYTES]).copy_to_host(self.slots.slot(slot));
        self.post(slot, pair)
    }

    /// Recycles what the link with `stamp` was filling when its queue pair went. Not every adapter
    /// reports that slot, but the first packet has left the stamp in it.
    pub(super) fn recover(&self, stamp: u64) -> Result<(), Failure> {
        let is_its = |&posting: &Posting| {
            let header = self.read(Arrival { posting, length: Header::BYTES }).read::<Header>();
            header.is_some_and(|header| header.stamp() == stamp)
        };
        let postings = (0..self.count()).map(|slot| self.posting(slot));
        postings.filter(is_its).try_for_each(|posting| self.recycle(posting, None))
    }

    fn new(shared: Option<Arc<SharedQueue>>, slots: Slots) -> Self {
        Self { shared, rounds: (0..slots.count()).map(|_| AtomicU32::new(0)).collect(), slots }
    }

    #[inline]
    fn posting(&self, slot: usize) -> Posting {
        Posting { slot: slot as u16, round: self.rounds[slot].load(Relaxed) }
    }

    #[inline]
    fn post(&self, slot: usize, pair: Option<&QueuePair>) -> Result<(), Failure> {
        let id = Work::FrameIn(self.posting(slot)).id();
        let target = self.slots.entry(slot, usize::MAX);
        match (&self.shared, pair) {
            (Some(queue), _) => queue.receive(id, target),
            (None, Some(pair)) => pair.receive(id, target),
            (None, None) => Ok(()),
        }
    }
}
