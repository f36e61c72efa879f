//! The slots in which frames arrive: one pool for all of a worker's links, or a small one for each if
//! the adapter has no shared receive queue.

use std::sync::Arc;

use tagwire_ucs::memory::Span;

use super::slots::Slots;
use super::verbs::{Device, Failure, QueuePair, Receives, SharedQueue};
use super::wire::{Header, Work};

/// The slots of a pool that serves one link.
const OWN_SLOTS: usize = 32;

/// Each slot is posted, or belongs to the link whose completion named it.
pub(super) struct Inbox {
    shared: Option<Arc<SharedQueue>>,
    slots: Slots,
}

/// A slot that has been taken from its queue, and the length of what it holds.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub(super) slot: usize,
    pub(super) length: usize,
}

impl Inbox {
    /// One for any number of links.
    pub(super) fn shared(device: &Arc<Device>, count: usize) -> Result<Arc<Self>, Failure> {
        let slots = Slots::new(device, count)?;
        let inbox = Self { shared: Some(SharedQueue::new(device, count)?), slots };
        (0..count).try_for_each(|slot| inbox.post(slot, None))?;
        Ok(Arc::new(inbox))
    }

    /// One for a single link.
    pub(super) fn own(device: &Arc<Device>) -> Result<Arc<Self>, Failure> {
        Ok(Arc::new(Self { shared: None, slots: Slots::new(device, OWN_SLOTS)? }))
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
    pub(super) fn read(&self, Arrival { slot, length }: Arrival) -> Span<'_> {
        Span::of(self.slots.slot(slot).take(length)).unwrap_or(Span::EMPTY)
    }

    /// Posts a slot again, for the link whose queue pair is `pair`, unless that has gone.
    #[inline]
    pub(super) fn recycle(&self, slot: usize, pair: Option<&QueuePair>) -> Result<(), Failure> {
        Span::new(&[0; Header::BYTES]).copy_to_host(self.slots.slot(slot));
        self.post(slot, pair)
    }

    /// Recycles what the link with `stamp` was filling when its queue pair went. Not every adapter
    /// reports that slot, but the first packet has left the stamp in it.
    pub(super) fn recover(&self, stamp: u64) -> Result<(), Failure> {
        let is_its = |&slot: &usize| {
            let header = self.read(Arrival { slot, length: Header::BYTES }).read::<Header>();
            header.is_some_and(|header| header.stamp() == stamp)
        };
        (0..self.count()).filter(is_its).try_for_each(|slot| self.recycle(slot, None))
    }

    #[inline]
    fn post(&self, slot: usize, pair: Option<&QueuePair>) -> Result<(), Failure> {
        let (id, target) = (Work::FrameIn(slot).id(), self.slots.entry(slot, usize::MAX));
        match (&self.shared, pair) {
            (Some(queue), _) => queue.receive(id, target),
            (None, Some(pair)) => pair.receive(id, target),
            (None, None) => Ok(()),
        }
    }
}
