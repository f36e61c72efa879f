//! How far each communicator's collectives have come, here and at the ranks that we have asked.
//!
//! The handler of notices reads and writes this, on any thread. Collectives are numbered from zero.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, Weak};

use rustc_hash::FxHashMap;
use tagwire::{Error, Result};
use tagwire_ucs::lock;

use super::signature::{Signature, Words};

/// How many of its latest collectives a rank can describe to one that asks.
const REMEMBERED: u64 = 16;

/// How far a rank has come in one collective.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Position {
    pub(crate) sequence: u64,
    /// Absent if it has not begun, or was long ago.
    pub(crate) signature: Option<Signature>,
    pub(crate) has_finished: bool,
}

/// The record of one communicator.
#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) context: u32,
    /// How many have been called, have begun, and have succeeded.
    called: AtomicU64,
    begun: AtomicU64,
    finished: AtomicU64,
    signatures: [[AtomicU64; 4]; REMEMBERED as usize],
    /// The earliest that has failed at any rank.
    failure: Mutex<Option<(u64, Error)>>,
    /// One more than its number, or zero, so that a check takes no lock.
    failure_mark: AtomicU64,
    /// By rank in the world.
    answers: Mutex<FxHashMap<usize, Position>>,
}

/// The records of all communicators, for the notices that name them.
#[derive(Default)]
pub(crate) struct Ledgers(Mutex<Table>);

#[derive(Default)]
struct Table {
    open: FxHashMap<u32, Weak<Ledger>>,
    unused_context: u32,
}

impl Ledger {
    /// One that no notice reaches, for a communicator that runs no collective.
    pub(crate) fn unlisted(context: u32) -> Arc<Self> {
        Arc::new(Self { context, ..Self::default() })
    }

    /// Numbers a new call. Two threads that call at once have no order, which is the program's fault.
    #[inline]
    pub(super) fn next_sequence(&self) -> u64 {
        let sequence = self.called.load(Relaxed);
        self.called.store(sequence + 1, Relaxed);
        sequence
    }

    #[inline]
    pub(super) fn begin(&self, sequence: u64, signature: Signature) {
        let words: Words = bytemuck::cast(signature);
        for (place, word) in self.signatures[(sequence % REMEMBERED) as usize].iter().zip(words) {
            place.store(word, Release);
        }
        self.begun.store(sequence + 1, Release);
    }

    #[inline]
    pub(super) fn finish(&self, sequence: u64) {
        self.finished.store(sequence + 1, Release);
    }

    /// Fails if this collective or an earlier one has failed at any rank.
    #[inline]
    pub(super) fn check(&self, sequence: u64) -> Result<()> {
        if self.failure_mark.load(Relaxed).wrapping_sub(1) > sequence {
            return Ok(());
        }
        lock(&self.failure).as_ref().map_or(Ok(()), |(_, error)| Err(error.clone()))
    }

    pub(crate) fn fail(&self, sequence: u64, error: Error) {
        let mut failure = lock(&self.failure);
        if failure.as_ref().is_none_or(|(earliest, _)| sequence < *earliest) {
            *failure = Some((sequence, error));
            self.failure_mark.store(sequence.saturating_add(1), Relaxed);
        }
    }

    pub(crate) fn note(&self, member: usize, position: Position) {
        lock(&self.answers).insert(member, position);
    }

    pub(super) fn answer(&self, member: usize, sequence: u64) -> Option<Position> {
        lock(&self.answers).get(&member).copied().filter(|answer| answer.sequence == sequence)
    }

    fn position(&self, sequence: u64) -> Position {
        let has_finished = self.finished.load(Acquire) > sequence;
        // Pairs with `begin`. Asked again after the reads, it shows that none was of a later call.
        let is_remembered = || {
            let later = self.begun.load(Acquire).checked_sub(sequence);
            later.is_some_and(|later| (1..REMEMBERED).contains(&later))
        };
        let place = &self.signatures[(sequence % REMEMBERED) as usize];
        let words = is_remembered().then(|| place.each_ref().map(|word| word.load(Acquire)));
        let signature = words.filter(|_| is_remembered()).map(bytemuck::cast);
        Position { sequence, signature, has_finished }
    }
}

impl Ledgers {
    /// No communicator of this rank has had this context, or a higher one.
    pub(crate) fn unused_context(&self) -> u32 {
        lock(&self.0).unused_context
    }

    /// Gives nothing if `context` is no longer unused.
    pub(crate) fn open(&self, context: u32) -> Option<Arc<Ledger>> {
        let Table { open, unused_context } = &mut *lock(&self.0);
        let ledger = (context >= *unused_context).then(|| Ledger::unlisted(context))?;
        if open.len() == open.capacity() {
            open.retain(|_, ledger| ledger.strong_count() > 0);
        }
        open.insert(context, Arc::downgrade(&ledger));
        *unused_context = context + 1;
        Some(ledger)
    }

    pub(crate) fn get(&self, context: u32) -> Option<Arc<Ledger>> {
        lock(&self.0).open.get(&context)?.upgrade()
    }

    /// No rank uses a communicator before all have opened it. So one that is absent here was dropped,
    /// and counts as having finished every collective.
    pub(crate) fn position(&self, context: u32, sequence: u64) -> Position {
        match self.get(context) {
            Some(ledger) => ledger.position(sequence),
            None => Position { sequence, signature: None, has_finished: context != 0 },
        }
    }
}
