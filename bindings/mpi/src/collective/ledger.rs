//! How far each communicator's collectives have come, here and at the ranks that we have asked.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use rustc_hash::FxHashMap;
use tagwire::{Error, Result};

/// A rank's place in the sequence of one communicator's collectives.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position {
    /// How many it has finished, which is also the number of the next.
    pub(crate) finished: u64,
    /// The tag of that next one if it has begun, or zero.
    pub(crate) tag: u64,
}

/// The record of one communicator.
#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) context: u32,
    pub(super) position: Cell<Position>,
    /// The earliest collective that has failed at any rank.
    failure: RefCell<Option<(u64, Error)>>,
    /// By rank in the world.
    answers: RefCell<FxHashMap<usize, Position>>,
}

/// The records of all communicators, for the notices that name them.
#[derive(Default)]
pub(crate) struct Ledgers {
    open: RefCell<FxHashMap<u32, Weak<Ledger>>>,
    /// Those that failed elsewhere while we were still making them.
    early: RefCell<FxHashMap<u32, Rc<Ledger>>>,
    unused_context: Cell<u32>,
}

impl Ledger {
    /// Fails if the current collective has failed at any rank. The failure of a later collective
    /// does not stop this one.
    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        match &*self.failure.borrow() {
            Some((from, error)) if *from <= self.position.get().finished => Err(error.clone()),
            _ => Ok(()),
        }
    }

    pub(super) fn fail(&self, sequence: u64, error: Error) {
        let mut failure = self.failure.borrow_mut();
        if failure.as_ref().is_none_or(|(earliest, _)| sequence < *earliest) {
            *failure = Some((sequence, error));
        }
    }

    pub(crate) fn note(&self, member: usize, position: Position) {
        self.answers.borrow_mut().insert(member, position);
    }

    pub(super) fn last_answer(&self, member: usize) -> Position {
        self.answers.borrow().get(&member).copied().unwrap_or_default()
    }
}

impl Ledgers {
    /// No communicator of this rank has had this context, or a higher one.
    pub(crate) fn unused_context(&self) -> u32 {
        self.unused_context.get()
    }

    pub(crate) fn open(&self, context: u32) -> Rc<Ledger> {
        let ledger = self.early.borrow_mut().remove(&context).unwrap_or_else(|| blank(context));
        let mut open = self.open.borrow_mut();
        if open.len() == open.capacity() {
            open.retain(|_, ledger| ledger.strong_count() > 0);
        }
        open.insert(context, Rc::downgrade(&ledger));
        self.unused_context.set(context + 1);
        ledger
    }

    pub(crate) fn get(&self, context: u32) -> Option<Rc<Ledger>> {
        self.open.borrow().get(&context)?.upgrade()
    }

    /// Our position in a communicator, unless we have yet to make it. A dropped communicator counts
    /// as having finished every collective.
    pub(crate) fn position(&self, context: u32) -> Option<Position> {
        let dropped = Position { finished: u64::MAX, tag: 0 };
        (context < self.unused_context())
            .then(|| self.get(context).map_or(dropped, |ledger| ledger.position.get()))
    }

    pub(crate) fn fail(&self, context: u32, sequence: u64, error: Error) {
        if context >= self.unused_context() {
            let mut early = self.early.borrow_mut();
            early.entry(context).or_insert_with(|| blank(context)).fail(sequence, error);
        } else if let Some(ledger) = self.get(context) {
            ledger.fail(sequence, error);
        }
    }
}

fn blank(context: u32) -> Rc<Ledger> {
    Rc::new(Ledger { context, ..Ledger::default() })
}
