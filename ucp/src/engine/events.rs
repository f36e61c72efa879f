//! The queue of events. A success is four plain words; anything else waits in a second queue.

use std::collections::VecDeque;

use tagwire_uct::WorkerId;

use super::peer::Parked;
use super::{Engine, Envelope, Event, Outcome, Token};

#[derive(Default)]
pub(super) struct Events {
    /// Emptied once all are taken, which is cheaper than going round a ring.
    order: Vec<Entry>,
    taken: usize,
    others: VecDeque<Event>,
}

#[derive(Clone, Copy)]
struct Entry {
    token: Token,
    tag: u64,
    length: usize,
    /// Absent if this only marks the turn of one of the others.
    sender: Option<WorkerId>,
}

impl Entry {
    #[inline(always)]
    fn success(self) -> Option<(Token, Envelope)> {
        Some((self.token, Envelope { tag: self.tag, length: self.length, sender: self.sender? }))
    }

    fn or_else(self, other: impl FnOnce() -> Option<Event>) -> Option<Event> {
        self.success()
            .map(|(token, envelope)| Event::Done(token, Outcome { envelope, error: None }))
            .or_else(other)
    }
}

impl Events {
    #[inline(always)]
    pub(super) fn push_success(
        &mut self,
        token: Token,
        Envelope { tag, length, sender }: Envelope,
    ) {
        self.append(Entry { token, tag, length, sender: Some(sender) });
    }

    /// Reports a completion that was held back, if there is one. A success is not made an [`Event`]:
    /// reading that back would wait for the frame that has just been written.
    #[inline(always)]
    pub(super) fn release(&mut self, parked: Option<Parked>) {
        match parked {
            Some(Parked { token, outcome: Outcome { envelope, error: None }, .. }) => {
                self.push_success(token, envelope)
            }
            Some(Parked { token, outcome, .. }) => self.push(Event::Done(token, outcome)),
            None => {}
        }
    }

    pub(super) fn push(&mut self, event: Event) {
        if let Event::Done(token, Outcome { envelope, error: None }) = event {
            return self.push_success(token, envelope);
        }
        self.append(Entry { token: 0, tag: 0, length: 0, sender: None });
        self.others.push_back(event);
    }

    #[inline(always)]
    fn append(&mut self, entry: Entry) {
        if self.order.len() == self.order.capacity() {
            self.make_room();
        }
        self.order.push(entry);
    }

    /// A caller whose callbacks keep making events may never take them all.
    #[cold]
    fn make_room(&mut self) {
        self.order.drain(..std::mem::take(&mut self.taken));
        self.order.reserve(self.order.len() + 1);
    }

    #[inline(always)]
    fn oldest(&self) -> Option<Entry> {
        self.order.get(self.taken).copied()
    }

    #[inline(always)]
    fn drop_oldest(&mut self) {
        self.taken += 1;
        self.clear_if_taken();
    }

    #[inline(always)]
    fn clear_if_taken(&mut self) {
        if self.taken == self.order.len() {
            self.taken = 0;
            self.order.clear();
        }
    }
}

impl Engine {
    /// Whether an event is waiting.
    #[inline(always)]
    pub fn has_events(&self) -> bool {
        !self.core.events.order.is_empty()
    }

    /// The oldest event that has not been taken.
    pub fn next_event(&mut self) -> Option<Event> {
        let events = &mut self.core.events;
        let entry = events.oldest()?;
        events.drop_oldest();
        entry.or_else(|| events.others.pop_front())
    }

    /// The same, in registers, if it is the success of an operation. Otherwise it stays.
    #[inline(always)]
    pub fn next_success(&mut self) -> Option<(Token, Envelope)> {
        let success = self.core.events.oldest()?.success()?;
        self.core.events.drop_oldest();
        Some(success)
    }

    /// Takes the newest event out of turn, if it is the end of the operation `token`: for a caller
    /// that must know whether the call it has just made has finished that operation.
    #[inline]
    pub fn take_outcome(&mut self, token: Token) -> Option<Outcome> {
        let events = &mut self.core.events;
        let is_its_end = |entry: &mut Entry| match entry.sender {
            Some(_) => entry.token == token,
            None => matches!(events.others.back(), Some(Event::Done(it, _)) if *it == token),
        };
        let entry = events.order.pop_if(is_its_end)?;
        events.clear_if_taken();
        match entry.or_else(|| events.others.pop_back())? {
            Event::Done(_, outcome) => Some(outcome),
            _ => None,
        }
    }
}
