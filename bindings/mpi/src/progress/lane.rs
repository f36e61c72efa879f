//! One communicator's collectives, which run one at a time, and what their poller and they tell
//! each other. They use no waker: what they wait for is mostly a word in shared memory.

use std::pin::Pin;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::task::{Context, Poll, Waker};

use tagwire::engine::Token;
use tagwire::report::Call;
use tagwire_ucs::lock;

/// How much a poll is to do for a collective that cannot go on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Urge {
    /// Nothing: the wait has only just begun.
    Spin,
    /// Look for dead ranks and calls that differ, if that is due.
    Check,
    /// The same, and have the worker woken when it can go on, as the poller is about to sleep.
    Doze,
}

/// What came of a poll. Of several, the greatest says what the poller does next.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Step {
    /// It waits for shared memory, so a brief wait need not poll the worker.
    Spinning,
    /// It waits for the worker.
    Stalled,
    /// It waits for something that wakes nobody, such as a GPU stream or another thread.
    Napping,
    Moved,
    Done,
}

/// All but `queued` is used only by the holder of the turn.
#[derive(Default)]
pub(crate) struct Lane {
    turn: Mutex<()>,
    /// How many jobs have been submitted and have not ended.
    queued: AtomicUsize,
    urge: AtomicU8,
    stall: AtomicU8,
    has_moved: AtomicBool,
    awaited: Mutex<Awaited>,
}

/// The right to poll a lane's current collective.
pub(super) struct Turn<'a>(&'a Lane, #[expect(dead_code)] MutexGuard<'a, ()>);

/// What a hang's report says of the current collective.
#[derive(Default)]
struct Awaited {
    name: &'static str,
    communicator: u32,
    operations: Vec<Token>,
}

/// The collective's side.
impl Lane {
    #[inline]
    pub(crate) fn urge(&self) -> Urge {
        [Urge::Spin, Urge::Check, Urge::Doze][usize::from(self.urge.load(Relaxed))]
    }

    /// Returns to the poller once.
    #[inline]
    pub(crate) fn pause(&self, stall: Step) -> impl Future<Output = ()> + use<> {
        self.stall.store(stall as u8, Relaxed);
        let mut has_paused = false;
        std::future::poll_fn(move |_| match std::mem::replace(&mut has_paused, true) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
    }

    #[inline]
    pub(crate) fn note_move(&self) {
        self.has_moved.store(true, Relaxed);
    }

    pub(crate) fn note_awaited(
        &self,
        (name, communicator): (&'static str, u32),
        operations: impl IntoIterator<Item = Token>,
    ) {
        let operations = operations.into_iter().collect();
        *lock(&self.awaited) = Awaited { name, communicator, operations };
    }
}

/// The poller's side.
impl Lane {
    pub(crate) fn describe(&self) -> Call {
        let Awaited { name, communicator, ref operations } = *lock(&self.awaited);
        Call::Collective { name, communicator, operations: operations.clone() }
    }

    #[inline]
    pub(super) fn try_turn(&self) -> Option<Turn<'_>> {
        match self.turn.try_lock() {
            Ok(guard) => Some(Turn(self, guard)),
            // A panic has failed the communicator, which each later collective finds for itself.
            Err(TryLockError::Poisoned(poisoned)) => Some(Turn(self, poisoned.into_inner())),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    #[inline]
    pub(super) fn has_jobs(&self) -> bool {
        self.queued.load(Acquire) > 0
    }

    pub(super) fn count_job(&self) {
        self.queued.fetch_add(1, Relaxed);
    }

    pub(super) fn discount_job(&self) {
        self.queued.fetch_sub(1, Release);
    }
}

impl Turn<'_> {
    /// The collective's outcome, or why it has none yet.
    #[inline]
    pub(super) fn poll<F: Future + ?Sized>(
        &self,
        collective: Pin<&mut F>,
        urge: Urge,
    ) -> Result<F::Output, Step> {
        let lane = self.0;
        lane.urge.store(urge as u8, Relaxed);
        lane.has_moved.store(false, Relaxed);
        match collective.poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(outcome) => Ok(outcome),
            Poll::Pending if lane.has_moved.load(Relaxed) => Err(Step::Moved),
            Poll::Pending => {
                let stalls = [Step::Spinning, Step::Stalled, Step::Napping];
                Err(stalls[usize::from(lane.stall.load(Relaxed))])
            }
        }
    }
}
