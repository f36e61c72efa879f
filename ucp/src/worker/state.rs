//! What lies behind a worker's lock: the engine, and the fate of each operation.

use std::collections::VecDeque;
use std::task::Waker;

use rustc_hash::FxHashMap;
use slab::Slab;

use super::Mode;
use super::sleepers::Sleepers;
use crate::engine::{Arrival, Engine, Envelope, Event, Handle, Outcome, Started, Token};
use crate::{Context, Error, Result};

/// A worker's state.
pub struct State<M: Mode> {
    pub(crate) engine: Engine,
    slots: Slab<Slot>,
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

/// An operation as its owner holds it.
#[derive(Debug)]
pub(crate) enum Launch {
    Flying(Token, Handle),
    Landed(Outcome),
}

struct Slot {
    fate: Fate,
    is_awaited: bool,
    is_driven: bool,
}

enum Fate {
    Open,
    Known(Outcome),
    /// Its request was dropped. The buffer stays here until the operation is over.
    Orphaned(Box<dyn Send>),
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
            slots: Slab::new(),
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

    #[inline(always)]
    pub(crate) fn launch(&mut self, start: impl FnOnce(&mut Engine, Token) -> Started) -> Launch {
        match start(&mut self.engine, self.slots.vacant_key()) {
            Started::Done(outcome) => Launch::Landed(outcome),
            Started::Pending(handle) => Launch::Flying(
                self.slots.insert(Slot { fate: Fate::Open, is_awaited: false, is_driven: false }),
                handle,
            ),
        }
    }

    /// An operation that failed before it could start.
    #[cold]
    pub(crate) fn failed(&self, error: Error) -> Launch {
        let envelope = Envelope { tag: 0, length: 0, sender: self.engine.address().id() };
        Launch::Landed(Outcome { envelope, error: Some(error) })
    }

    /// Moves the outcome into `launch` if there is one. Returns whether the operation is over.
    #[inline(always)]
    pub(crate) fn refresh(&mut self, launch: &mut Launch) -> bool {
        let Launch::Flying(token, _) = *launch else { return true };
        if !matches!(self.slots[token].fate, Fate::Known(_)) {
            return self.engine.check().map_err(|forked| *launch = self.failed(forked)).is_err();
        }
        if let Fate::Known(outcome) = self.slots.remove(token).fate {
            *launch = Launch::Landed(outcome);
        }
        true
    }

    /// Takes over an operation whose owner is going, and the buffer that it may still be using.
    pub(crate) fn adopt(&mut self, token: Token, buffer: Box<dyn Send>) {
        self.stop_awaiting(token);
        match std::mem::replace(&mut self.slots[token].fate, Fate::Open) {
            Fate::Open => self.slots[token].fate = Fate::Orphaned(buffer),
            _ => {
                self.slots.remove(token);
                self.errands().garbage.push(buffer);
            }
        }
    }

    /// Has `waker` woken when the operation is over, or when the worker needs progress.
    pub(super) fn await_with(&mut self, token: Token, waker: Waker) {
        self.slots[token].is_awaited = true;
        if let Some(replaced) = self.sleepers.set_waker(token, waker) {
            self.errands().garbage.push(Box::new(replaced));
        }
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
        self.errands.take()
    }

    /// Makes every sleeping thread look again, and one task.
    #[cold]
    pub(crate) fn rouse(&mut self) {
        if let Some(waker) = self.sleepers.rouse() {
            self.errands().wakers.push(waker);
        }
    }

    #[inline]
    pub(crate) fn take_events(&mut self) {
        while let Some(event) = self.engine.next_event() {
            match event {
                Event::Done(token, outcome) => self.finish(token, outcome),
                Event::Arrived(arrival) => self.arrivals.push_back(arrival),
                Event::PeerLost(..) => {}
            }
        }
    }

    #[inline(always)]
    fn finish(&mut self, token: Token, outcome: Outcome) {
        self.failures += u64::from(outcome.error.is_some());
        let slot = &mut self.slots[token];
        self.driven -= usize::from(slot.is_driven);
        let fate = std::mem::replace(&mut slot.fate, Fate::Known(outcome));
        if slot.is_awaited {
            self.stop_awaiting(token);
        }
        if let Fate::Orphaned(buffer) = fate {
            self.slots.remove(token);
            self.errands().garbage.push(buffer);
        }
    }

    /// The task that goes may be the one that was to make progress for the others.
    #[inline(never)]
    fn stop_awaiting(&mut self, token: Token) {
        if std::mem::take(&mut self.slots[token].is_awaited) {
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
