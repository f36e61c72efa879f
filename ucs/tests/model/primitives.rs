//! Test doubles for what the lock is built from, made of loom's types.
//!
//! Loom has no `membarrier`. Its effect is that of a fence on each side, which is what stands in.

use std::ops::Deref;
use std::sync::atomic::Ordering::{self, SeqCst};

pub(crate) use loom::sync::atomic::fence;
pub(crate) use loom::sync::{Mutex, MutexGuard};
pub(crate) use loom::thread::yield_now;
pub(crate) use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Barrier {
    Heavy,
    /// The system has none, and says so.
    Missing,
    /// The call succeeds, and does nothing to the owner's thread.
    Broken,
}

thread_local! {
    /// All of a model's threads run on the test's own.
    static BARRIER: std::cell::Cell<Barrier> = const { std::cell::Cell::new(Barrier::Heavy) };
}

pub(crate) fn with_barrier(barrier: Barrier, model: impl Fn() + Send + Sync + 'static) {
    BARRIER.set(barrier);
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(4);
    builder.check(model);
}

pub(crate) fn light_barrier() {
    if BARRIER.get() == Barrier::Heavy {
        fence(SeqCst);
    }
}

pub(crate) fn heavy_barrier() -> bool {
    fence(SeqCst);
    true
}

pub(crate) fn has_heavy_barrier() -> bool {
    BARRIER.get() != Barrier::Missing
}

/// Its stores are swaps. Loom leaves a plain store unordered with another thread's exchange of the
/// value before it, which no processor does.
pub(crate) struct AtomicU8(loom::sync::atomic::AtomicU8);

impl AtomicU8 {
    pub(crate) fn new(value: u8) -> Self {
        Self(value.into())
    }

    pub(crate) fn store(&self, value: u8, order: Ordering) {
        self.0.swap(value, order);
    }
}

impl Deref for AtomicU8 {
    type Target = loom::sync::atomic::AtomicU8;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// Counts every access as a write.
pub(crate) struct Cell<T>(loom::cell::UnsafeCell<T>);

impl<T> Cell<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(loom::cell::UnsafeCell::new(value))
    }

    pub(crate) fn get(&self) -> *mut T {
        self.0.with_mut(|value| value)
    }
}
