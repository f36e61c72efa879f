//! What lies behind a worker's lock: the engine, and the fate of each operation.

use std::collections::VecDeque;
use std::task::Waker;

use rustc_hash::FxHashMap;

use super::Mode;
use super::sleepers::Sleepers;
use super::slots::{Fate, Slots};
use crate::engine::{Arrival, Engine, Envelope, Event, Handle, Outcome, Token};
use crate::{Context, Error, ErrorKind, Result};

/// A worker's state.
pub struct State<M: Mode> {
    pub(crate) engine: Engine,
    pub(super) slots: Slots,
    /// The list of the last scope, kept for the next.
    pub(crate) spare_list: Vec<Launch>,
    pub(super) sleepers: Sleepers,
    errands: Option<Box<Errands>>,
    /// How many operations have failed, so that a scope knows when to look at its own.
    pub(crate) failures: u64,
    /// Operations that the helper thread sees through, because they wait for a GPU stream.
    pub(super) driven: usize,
    pub(super) is_driving: bool,
    /// Active messages that are ready for their handlers, and those that have none yet.
    pub(crate) arrivals: VecDeque<Box<Arrival>>,
    pub(crate) unhandled: FxHashMap<u16, VecDeque<Box<Arrival>>>,
    /// A handler's place is empty while it runs.
    pub(crate) handlers: FxHashMap<u16, Option<Box<M::Handler>>>,
    pub(crate) is_dispatching: bool,
}

/// An operation as its owner holds it. It is small and plain so that it can stay in registers.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Launch {
    /// It has a slot, until it is [concluded](State::conclude) or [adopted](State::adopt).
    Flying(Token),
    Landed(Envelope),
}

/// What runs the user's code, and so waits until the lock is released.
#[derive(Default)]
pub(super) struct Errands {
    wakers: Vec<Waker>,
    garbage: Vec<Box<dyn Send>>,
}

impl Errands {
    #[cold]
    pub(super) fn run(self) {
        self.wakers.into_iter().for_each(Waker::wake);
    }
}

impl<M: Mode> State<M> {
    pub(super) fn new(context: &Context) -> Result<Self> {
        Ok(Self {
            engine: Engine::new(context)?,
            slots: Slots::default(),
            spare_list: Vec::new(),
            sleepers: Sleepers::default(),
            errands: None,
            failures: 0,
            driven: 0,
            is_driving: false,
            arrivals: VecDeque::new(),
            unhandled: FxHashMap::default(),
            handlers: FxHashMap::default(),
            is_dispatching: false,
        })
    }

    /// The engine's name for an operation that is not over.
    pub(crate) fn handle(&self, launch: Launch) -> Option<Handle> {
        let Launch::Flying(token) = launch else { return None };
        if let Fate::Open(handle) = self.slots[token].fate { Some(handle) } else { None }
    }

    /// In a forked child every operation is over, and has failed unless it was over before.
    #[inline(always)]
    pub(crate) fn is_over(&self, token: Token) -> bool {
        matches!(self.slots[token].fate, Fate::Known(_)) || self.engine.check().is_err()
    }

    pub(super) fn was_cancelled(&self, token: Token) -> bool {
        self.slots[token].error.as_ref().is_some_and(|error| error.kind() == ErrorKind::Cancelled)
    }

    /// The result of an operation that is over, which then needs its slot no more. A failure is
    /// given only once.
    #[inline(always)]
    pub(crate) fn conclude(&mut self, launch: &mut Launch) -> Option<Result<Envelope>> {
        let token = match *launch {
            Launch::Flying(token) => token,
            Launch::Landed(envelope) => return Some(Ok(envelope)),
        };
        let slot = &mut self.slots[token];
        let Fate::Known(envelope) = slot.fate else {
            let forked = self.engine.check().err()?;
            *launch = Launch::Landed(self.no_message());
            return Some(Err(forked));
        };
        let error = slot.error.take();
        self.slots.vacate(token);
        *launch = Launch::Landed(envelope);
        Some(error.map_or(Ok(envelope), Err))
    }

    /// Takes over an operation whose owner is going, and the buffer that it may still be using.
    /// Returns the buffer if the operation is over.
    pub(crate) fn adopt<B: Send + 'static>(&mut self, token: Token, buffer: B) -> Option<B> {
        self.stop_awaiting(token);
        if let Fate::Known(_) = self.slots[token].fate {
            self.conclude(&mut Launch::Flying(token));
            return Some(buffer);
        }
        self.slots[token].orphan = Some(Box::new(buffer));
        None
    }

    /// Has `waker` woken when the operation is over, or when the worker needs progress.
    pub(super) fn await_with(&mut self, token: Token, waker: Waker) {
        self.slots[token].is_awaited = true;
        if let Some(replaced) = self.sleepers.set_waker(token, waker) {
            self.errands().garbage.push(Box::new(replaced));
        }
    }

    /// Whether a waiter has no handler to run, and no GPU copy that is about to end.
    pub(super) fn may_sleep(&self) -> bool {
        let has_calls =
            !self.arrivals.is_empty() && !self.is_dispatching && !std::thread::panicking();
        !has_calls && !self.engine.is_copying()
    }

    /// Returns whether the helper thread has yet to be asked to drive.
    pub(crate) fn mark_driven(&mut self, token: Token) -> bool {
        let slot = &mut self.slots[token];
        slot.is_driven = !matches!(slot.fate, Fate::Known(_));
        self.driven += usize::from(slot.is_driven);
        !std::mem::replace(&mut self.is_driving, true)
    }

    /// Acts on the engine's events, and wakes whoever would otherwise sleep through them.
    #[inline(always)]
    pub(super) fn settle(&mut self) -> Option<Box<Errands>> {
        let had_events = self.engine.has_events();
        if had_events {
            self.take_events();
        }
        if self.sleepers.exist() && (had_events || !self.engine.is_armed()) {
            self.rouse();
        }
        if self.errands.is_some() { self.errands.take() } else { None }
    }

    /// Makes every sleeping thread look again, and one task.
    #[cold]
    pub(crate) fn rouse(&mut self) {
        // In a forked child the sleepers are the parent's, and so may be their lock.
        if self.engine.check().is_ok()
            && let Some(waker) = self.sleepers.rouse()
        {
            self.errands().wakers.push(waker);
        }
    }

    #[inline(never)]
    pub(crate) fn take_events(&mut self) {
        loop {
            match self.engine.next_success() {
                Some((token, envelope)) => self.finish(token, envelope, None),
                None if self.engine.has_events() => self.take_other_event(),
                None => return,
            }
        }
    }

    #[inline(never)]
    fn take_other_event(&mut self) {
        match self.engine.next_event() {
            Some(Event::Done(token, Outcome { envelope, error })) => {
                self.finish(token, envelope, error)
            }
            Some(Event::Arrived(arrival)) => self.arrivals.push_back(arrival),
            Some(Event::PeerLost(..)) | None => {}
        }
    }

    #[inline(always)]
    pub(super) fn finish(&mut self, token: Token, envelope: Envelope, error: Option<Error>) {
        let slot = &mut self.slots[token];
        slot.fate = Fate::Known(envelope);
        if error.is_some() || slot.is_driven || slot.is_awaited || slot.orphan.is_some() {
            self.finish_unusual(token, error);
        }
    }

    #[inline(never)]
    fn finish_unusual(&mut self, token: Token, error: Option<Error>) {
        self.failures += u64::from(error.is_some());
        self.driven -= usize::from(std::mem::take(&mut self.slots[token].is_driven));
        self.stop_awaiting(token);
        match self.slots[token].orphan.take() {
            None => self.slots[token].error = error,
            Some(buffer) => {
                self.slots.vacate(token);
                self.errands().garbage.push(buffer);
            }
        }
    }

    #[cold]
    pub(super) fn no_message(&self) -> Envelope {
        Envelope { tag: 0, length: 0, sender: self.engine.address().id() }
    }

    /// The task that goes may be the one that was to make progress for the others.
    #[inline(never)]
    fn stop_awaiting(&mut self, token: Token) {
        if std::mem::take(&mut self.slots[token].is_awaited) && self.engine.check().is_ok() {
            let wakers = self.sleepers.remove_waker(token);
            self.errands().wakers.extend(wakers);
        }
    }

    fn errands(&mut self) -> &mut Errands {
        self.errands.get_or_insert_default()
    }
}

impl<M: Mode> Drop for State<M> {
    fn drop(&mut self) {
        if !self.engine.shut_down() {
            // A peer that has stopped in the middle of a copy may yet finish it.
            std::mem::forget(std::mem::take(&mut self.slots));
        }
    }
}
