//! The queue of events. A success is four plain words; anything else waits in a second queue.

use std::collections::VecDeque;

use tagwire_ucs::Error;
use tagwire_uct::WorkerId;
use tagwire_uct::cm::ListenerId;

use super::parts::{Parts, is_part};
use super::{Completion, Envelope, Event, Outcome, Token};

#[derive(Default)]
pub(crate) struct Events {
    /// Emptied once all are taken, which is cheaper than going round a ring.
    order: Vec<Entry>,
    taken: usize,
    others: VecDeque<Event>,
    parts: Parts,
    /// The listeners that have an [`Event::Called`] waiting.
    called: Vec<ListenerId>,
}

#[derive(Clone, Copy)]
struct Entry {
    token: Token,
    tag: u64,
    length: usize,
    /// Absent if this only marks a turn. The token then says whose: [`OTHER`] or [`ACTIVE`].
    sender: Option<WorkerId>,
}

const OTHER: Token = 0;
/// The turn of an active message. Those wait in a queue of their own, above this layer.
const ACTIVE: Token = 1;

impl Entry {
    #[inline(always)]
    fn turn(token: Token) -> Self {
        Self { token, tag: 0, length: 0, sender: None }
    }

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
    pub(crate) fn push_success(
        &mut self,
        token: Token,
        Envelope { tag, length, sender }: Envelope,
    ) {
        self.append(Entry { token, tag, length, sender: Some(sender) });
    }

    /// A success is not made an [`Event`]: reading that back from the stack would wait for the
    /// store of the frame that has just been written.
    #[inline(always)]
    pub(crate) fn complete(&mut self, Completion { token, outcome }: Completion) {
        match outcome {
            outcome if is_part(token) => self.complete_part(Completion { token, outcome }),
            Outcome { envelope, error: None } => self.push_success(token, envelope),
            outcome => self.push(Event::Done(token, outcome)),
        }
    }

    /// The token for each of the `count` parts of the operation `token`, which is reported, with
    /// `envelope`, when all have been [completed](Self::complete).
    pub(crate) fn split(&mut self, token: Token, envelope: Envelope, count: usize) -> Token {
        self.parts.split(token, envelope, count)
    }

    /// Whether a [landing](super::landing) has ended.
    #[inline]
    pub(crate) fn has_landed(&self) -> bool {
        self.parts.has_landed()
    }

    /// Takes one: its stream's key, and why it failed.
    #[inline]
    pub(crate) fn pop_landed(&mut self) -> Option<(usize, Option<Error>)> {
        self.parts.pop_landed()
    }

    #[inline(never)]
    fn complete_part(&mut self, part: Completion) {
        if let Some(Completion { token, outcome }) = self.parts.end(part) {
            self.push(Event::Done(token, outcome));
        }
    }

    /// Queues an [`Event::Called`], unless one is waiting: callers may come and go without end.
    pub(crate) fn push_call(&mut self, listener: ListenerId) {
        if !self.called.contains(&listener) {
            self.called.push(listener);
            self.push(Event::Called(listener));
        }
    }

    pub(crate) fn push(&mut self, event: Event) {
        if let Event::Done(token, Outcome { envelope, error: None }) = event {
            return self.push_success(token, envelope);
        }
        self.append(Entry::turn(OTHER));
        self.others.push_back(event);
    }

    /// Marks the turn of an active message.
    #[inline(always)]
    pub(crate) fn push_active(&mut self) {
        self.append(Entry::turn(ACTIVE));
    }

    /// Whether an active message comes next. The caller must then [`drop_oldest`](Self::drop_oldest)
    /// in place of a [`pop`](Self::pop).
    #[inline(always)]
    pub(crate) fn is_active_next(&self) -> bool {
        matches!(self.oldest(), Some(Entry { token: ACTIVE, sender: None, .. }))
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    pub(crate) fn pop(&mut self) -> Option<Event> {
        let entry = self.oldest()?;
        self.drop_oldest();
        let event = entry.or_else(|| self.others.pop_front())?;
        if let Event::Called(listener) = event {
            self.called.retain(|&other| other != listener);
        }
        Some(event)
    }

    /// Takes the oldest event, in registers, if it is the success of an operation.
    #[inline(always)]
    pub(crate) fn pop_success(&mut self) -> Option<(Token, Envelope)> {
        let success = self.oldest()?.success()?;
        self.drop_oldest();
        Some(success)
    }

    /// Takes the newest event out of turn, if it is the end of the operation `token`.
    #[inline]
    pub(crate) fn pop_newest(&mut self, token: Token) -> Option<Outcome> {
        let is_its_end = |entry: &mut Entry| match entry.sender {
            Some(_) => entry.token == token,
            None if entry.token == ACTIVE => false,
            None => matches!(self.others.back(), Some(Event::Done(it, _)) if *it == token),
        };
        let entry = self.order.pop_if(is_its_end)?;
        self.clear_if_taken();
        match entry.or_else(|| self.others.pop_back())? {
            Event::Done(_, outcome) => Some(outcome),
            _ => None,
        }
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
    pub(crate) fn drop_oldest(&mut self) {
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
