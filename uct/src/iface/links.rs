//! The link table, and which links need polling, flushing or ending.

use std::time::Instant;

use rustc_hash::FxHashMap;
use slab::Slab;

use super::awake::{Alertness, Awake};
use super::placeholder::Placeholder;
use super::poller::Poller;
use super::sharers::Sharers;
use crate::events::Event;
use crate::registry::{AnyLink, InlineLink};
use crate::transport::{Fault, Link};
use crate::{Frame, LinkId, Sent, Sink, WorkerId};

/// Every link of a worker. Each goes from opening to open to ended, and only an open one is in
/// `awake`, `active`, `unflushed` or `hot`.
///
/// The [inline link](InlineLink) shows by itself that it has input. All others are *dynamic*, and are
/// read only when an event, their last read or being `hot` says so.
#[derive(Default)]
pub(super) struct Links {
    entries: Slab<Entry>,
    awake: Awake,
    /// Whether a link has begun to doze since we last prepared to sleep.
    has_new_dozer: bool,
    /// The links that were lately busy, which every progress call polls.
    active: Vec<LinkId>,
    /// Dynamic links that were sent to since the last flush, or still hold bytes.
    unflushed: Vec<LinkId>,
    /// The dynamic link that last had input. It is read without asking epoll, to save a system call.
    hot: Option<LinkId>,
    /// Links that are to end, once their peers' other links have been read.
    faults: Vec<(LinkId, Fault)>,
    by_remote: FxHashMap<WorkerId, Vec<LinkId>>,
    sharers: Sharers,
    /// How many links are dynamic or still opening, and so depend on epoll.
    dynamic: usize,
    /// How many need [checks](Link::needs_checks).
    checked: usize,
    scratch: Vec<u8>,
}

struct Entry {
    /// A [`Placeholder`] unless it is open.
    link: AnyLink,
    remote: WorkerId,
    /// Its transport's place in the list.
    transport: u8,
    phase: Phase,
    alertness: Alertness,
    is_active: bool,
    /// Whether it has brought anything since the last clock tick.
    was_busy: bool,
    /// Whether it is dynamic and may have input.
    may_read: bool,
    is_unflushed: bool,
    needs_checks: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Opening,
    Open,
    Ended,
}

/// Whether a link is worth reading, and how.
pub(super) enum Input {
    Nothing,
    Inline,
    Dynamic,
}

/// The table.
impl Links {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// Every number that may name a link.
    fn ids(&self) -> impl Iterator<Item = LinkId> + use<> {
        (0..self.entries.capacity() as u32).map(LinkId::from_index)
    }

    /// The number that the next link will get.
    pub(super) fn next_id(&self) -> LinkId {
        LinkId::from_index(self.entries.vacant_key() as u32)
    }

    /// Every link to `remote`, oldest first, including those that have ended.
    pub(super) fn to(&self, remote: WorkerId) -> &[LinkId] {
        self.by_remote.get(&remote).map_or(&[], Vec::as_slice)
    }

    pub(super) fn remote(&self, id: LinkId) -> WorkerId {
        self.entries[id.index()].remote
    }

    #[inline]
    pub(super) fn link(&self, id: LinkId) -> &AnyLink {
        &self.entries[id.index()].link
    }

    #[inline(always)]
    pub(super) fn inline(&self, id: LinkId) -> Option<&InlineLink> {
        self.entries.get(id.index())?.link.inline()
    }

    #[inline(always)]
    pub(super) fn inline_mut(&mut self, id: LinkId) -> Option<&mut InlineLink> {
        self.entries.get_mut(id.index())?.link.inline_mut()
    }

    /// The transport that has the link's handshake, if it is still opening.
    pub(super) fn opening_on(&self, id: LinkId) -> Option<u8> {
        let entry = &self.entries[id.index()];
        (entry.phase == Phase::Opening).then_some(entry.transport)
    }

    /// Adds a link that is opening.
    pub(super) fn insert(&mut self, transport: u8, remote: WorkerId) -> LinkId {
        let id = self.next_id();
        self.entries.insert(Entry {
            link: Placeholder::opening(),
            remote,
            transport,
            phase: Phase::Opening,
            alertness: Alertness::Awake,
            is_active: false,
            was_busy: false,
            may_read: false,
            is_unflushed: false,
            needs_checks: false,
        });
        self.by_remote.entry(remote).or_default().push(id);
        self.dynamic += 1;
        id
    }

    /// Opens it, even if its handshake had been reported as failed.
    pub(super) fn open(&mut self, id: LinkId, mut link: Box<dyn Link>, poller: &Poller) {
        link.watch(poller.link_watcher(id));
        let entry = &mut self.entries[id.index()];
        assert!(entry.phase == Phase::Opening, "a transport opened a link twice");
        (entry.phase, entry.needs_checks) = (Phase::Open, link.needs_checks());
        self.sharers.insert(id, entry.transport, link.shared_keys());
        entry.link = AnyLink::new(link);
        entry.may_read = entry.is_dynamic();
        entry.note_busy(id, &mut self.active, &mut self.awake);
        self.dynamic -= usize::from(!entry.is_dynamic());
        self.checked += usize::from(entry.needs_checks);
        self.awake.insert(id);
        self.faults.retain(|&(other, _)| other != id);
    }

    /// Closes a link, and keeps only how far its sends had got.
    pub(super) fn end(&mut self, id: LinkId, poller: &Poller) {
        let entry = &mut self.entries[id.index()];
        self.dynamic -= usize::from(entry.phase == Phase::Opening || entry.is_dynamic());
        if entry.phase == Phase::Open {
            self.sharers.remove(id, entry.transport, entry.link.shared_keys());
            entry.link = Placeholder::closing(&mut *entry.link, poller.link_watcher(id));
            self.checked -= usize::from(entry.needs_checks);
            self.awake.remove(id, std::mem::replace(&mut entry.alertness, Alertness::Awake));
            (entry.is_active, entry.may_read, entry.needs_checks) = (false, false, false);
            self.active.retain(|&other| other != id);
            self.unflushed.retain(|&other| other != id);
            self.hot.take_if(|hot| *hot == id);
        }
        entry.phase = Phase::Ended;
        self.faults.retain(|&(other, _)| other != id);
    }

    /// Frees the number of a link that has ended.
    pub(super) fn remove(&mut self, id: LinkId) {
        let remote = self.entries.remove(id.index()).remote;
        let others = self.by_remote.entry(remote).or_default();
        others.retain(|&other| other != id);
        if others.is_empty() {
            self.by_remote.remove(&remote);
        }
    }
}

/// Sending on dynamic links.
impl Links {
    #[inline]
    pub(super) fn send(&mut self, id: LinkId, head: &[u8], frame: Frame<'_>) -> Sent {
        let Some(entry) = self.entries.get_mut(id.index()).filter(|it| it.phase == Phase::Open)
        else {
            return Sent::Full;
        };
        if !std::mem::replace(&mut entry.is_unflushed, true) {
            self.unflushed.push(id);
        }
        entry.link.send(head, frame)
    }

    /// Returns whether any bytes left.
    #[inline]
    pub(super) fn flush(&mut self) -> bool {
        !self.unflushed.is_empty() && self.flush_each()
    }

    fn flush_each(&mut self) -> bool {
        let mut wrote = false;
        self.unflushed.retain(|id| {
            let Entry { link, is_unflushed, .. } = &mut self.entries[id.index()];
            let before = link.written();
            *is_unflushed = !link.flush();
            wrote |= link.written() != before;
            *is_unflushed
        });
        wrote
    }
}

/// Receiving.
impl Links {
    /// The link at `index` among those that every progress call polls.
    #[inline(always)]
    pub(super) fn active(&self, index: usize) -> Option<LinkId> {
        self.active.get(index).copied()
    }

    /// The link at `index` among those that are not dormant.
    pub(super) fn awake(&self, index: usize) -> Option<LinkId> {
        self.awake.links().get(index).copied()
    }

    /// How many of those are not busy.
    #[inline]
    pub(super) fn quiet_count(&self) -> usize {
        self.awake.links().len().saturating_sub(self.active.len())
    }

    /// The next in a round of them.
    #[inline]
    pub(super) fn next_in_turn(&mut self) -> Option<LinkId> {
        self.awake.next_in_turn()
    }

    #[inline]
    pub(super) fn has_dormant(&self) -> bool {
        self.awake.has_dormant()
    }

    #[inline(always)]
    pub(super) fn has_dynamic(&self) -> bool {
        self.dynamic > 0
    }

    #[inline]
    pub(super) fn has_hot(&self) -> bool {
        self.hot.is_some()
    }

    #[inline(always)]
    pub(super) fn input(&self, id: LinkId) -> Input {
        let Some(entry) = self.entries.get(id.index()) else { return Input::Nothing };
        match entry.link.inline() {
            Some(link) if link.is_ready() => Input::Inline,
            None if entry.may_read || self.hot == Some(id) => Input::Dynamic,
            _ => Input::Nothing,
        }
    }

    /// Has a dynamic link read although no event has said so.
    pub(super) fn expect_input(&mut self, id: LinkId) {
        let entry = &mut self.entries[id.index()];
        entry.may_read = entry.is_dynamic();
    }

    /// Hands over the first frame of the inline link `id` if it `IS_ALONE`, and otherwise a batch.
    /// Returns whether a batch has left frames behind.
    #[inline(always)]
    pub(super) fn read_inline<const IS_ALONE: bool>(
        &mut self,
        id: LinkId,
        sink: &mut impl Sink,
        poller: &Poller,
    ) -> bool {
        let entry = &mut self.entries[id.index()];
        entry.note_busy(id, &mut self.active, &mut self.awake);
        let Some(link) = entry.link.inline_mut() else { return false };
        link.read::<IS_ALONE>(id, sink).unwrap_or_else(|error| {
            self.stop_reading(id, Fault::Refused(error), poller);
            false
        })
    }

    /// Reads a dynamic link once. Returns whether anything happened.
    #[inline(never)]
    pub(super) fn receive(&mut self, id: LinkId, sink: &mut dyn Sink, poller: &Poller) -> bool {
        let entry = &mut self.entries[id.index()];
        match entry.link.receive(id, &mut self.scratch, sink) {
            Ok(received) => {
                entry.may_read = received.may_have_more;
                if received.is_any {
                    self.hot = Some(id);
                    entry.note_busy(id, &mut self.active, &mut self.awake);
                }
                received.is_any
            }
            Err(fault) => {
                self.stop_reading(id, fault, poller);
                true
            }
        }
    }

    /// Stops polling, on every call, the links that have brought nothing since this was last done,
    /// and stops polling at all those that are then too many.
    pub(super) fn park_quiet(&mut self, now: Instant) {
        self.active.retain(|id| {
            let entry = &mut self.entries[id.index()];
            entry.is_active = std::mem::take(&mut entry.was_busy) || entry.may_read;
            entry.is_active
        });
        self.hot.take_if(|id| !self.entries[id.index()].is_active);
        self.awake.thin_out(self.active.len(), |id| {
            let entry = &mut self.entries[id.index()];
            if entry.is_active || entry.link.inline().is_some_and(InlineLink::is_ready) {
                return None;
            }
            let is_newly_armed = entry.link.arm();
            if is_newly_armed {
                // Its second look is yet to come, even if it has dozed before.
                (entry.alertness, self.has_new_dozer) = (Alertness::Awake, true);
            }
            entry.alertness = entry.alertness.next(now);
            Some(entry.alertness)
        });
    }

    /// Nothing after a bad frame may be delivered, nor anything before it twice.
    #[cold]
    fn stop_reading(&mut self, id: LinkId, fault: Fault, poller: &Poller) {
        self.end(id, poller);
        self.fail(id, fault);
    }
}

/// Events, and sleeping.
impl Links {
    /// Returns whether the event alone is progress. The link should be polled next.
    pub(super) fn on_event(&mut self, id: LinkId, event: Event) -> bool {
        let Some(entry) = self.entries.get_mut(id.index()) else { return false };
        // Rousing disarms it, which only counting as progress makes good.
        let was_resting = entry.rouse(id, &mut self.awake);
        entry.may_read = entry.is_dynamic();
        let worked = entry.link.on_event(event).unwrap_or_else(|fault| {
            self.faults.push((id, fault));
            true
        });
        worked || was_resting
    }

    /// The links that hear of the descriptor that `transport` shares under `key`.
    pub(super) fn sharers(&self, transport: u8, key: u64) -> Vec<LinkId> {
        self.sharers.of(transport, key)
    }

    /// Passes such an event on. That counts as progress, and the link should be polled next.
    pub(super) fn on_shared_event(&mut self, id: LinkId, key: u64) {
        let entry = &mut self.entries[id.index()];
        entry.rouse(id, &mut self.awake);
        entry.may_read = entry.is_dynamic();
        if let Err(fault) = entry.link.on_shared_event(key) {
            self.faults.push((id, fault));
        }
    }

    /// Makes a link awake. Returns whether it was not.
    pub(super) fn rouse(&mut self, id: LinkId) -> bool {
        self.entries.get_mut(id.index()).is_some_and(|entry| entry.rouse(id, &mut self.awake))
    }

    /// Returns whether any link made a new request. A dormant one is armed already.
    pub(super) fn arm(&mut self) -> bool {
        let mut is_any = std::mem::take(&mut self.has_new_dozer);
        for id in self.awake.links() {
            is_any |= self.entries[id.index()].link.arm();
        }
        is_any
    }

    pub(super) fn disarm(&mut self) {
        for id in self.awake.links() {
            let entry = &mut self.entries[id.index()];
            if entry.alertness == Alertness::Awake {
                entry.link.disarm();
            }
        }
    }
}

/// Faults.
impl Links {
    pub(super) fn needs_checks(&self) -> bool {
        self.checked > 0
    }

    /// Checks the peers of the links that need it.
    pub(super) fn check_peers(&mut self) {
        for id in self.ids() {
            if self.entries.get(id.index()).is_some_and(|entry| entry.needs_checks) {
                self.check_peer(id);
            }
        }
    }

    /// A link that has input is not silent, and is left to be read.
    pub(super) fn check_peer(&mut self, id: LinkId) {
        let entry = &mut self.entries[id.index()];
        if (!entry.may_read || entry.link.is_polled())
            && let Err(fault) = entry.link.check_peer()
        {
            self.fail(id, fault);
        }
    }

    /// Notes that a link is to end. It can be read until it does.
    pub(super) fn fail(&mut self, id: LinkId, fault: Fault) {
        self.faults.push((id, fault));
    }

    #[inline(always)]
    pub(super) fn has_faults(&self) -> bool {
        !self.faults.is_empty()
    }

    pub(super) fn next_fault(&mut self) -> Option<(LinkId, Fault)> {
        self.faults.pop()
    }

    /// The latest refusal that is noted for `id`.
    pub(super) fn take_refusal(&mut self, id: LinkId) -> Option<Fault> {
        let is_it =
            |(other, fault): &mut _| *other == id && matches!(fault, &mut Fault::Refused(_));
        self.faults.extract_if(.., is_it).last().map(|(_, fault)| fault)
    }
}

impl Entry {
    fn is_dynamic(&self) -> bool {
        self.phase == Phase::Open && self.link.inline().is_none()
    }

    #[inline(always)]
    fn note_busy(&mut self, id: LinkId, active: &mut Vec<LinkId>, awake: &mut Awake) {
        self.was_busy = true;
        if !self.is_active {
            self.activate(id, active, awake);
        }
    }

    #[cold]
    fn activate(&mut self, id: LinkId, active: &mut Vec<LinkId>, awake: &mut Awake) {
        self.is_active = true;
        active.push(id);
        self.rouse(id, awake);
    }

    fn rouse(&mut self, id: LinkId, awake: &mut Awake) -> bool {
        let was_resting = self.alertness != Alertness::Awake;
        if was_resting {
            self.link.disarm();
            awake.rouse(id, &mut self.alertness);
        }
        was_resting
    }
}
