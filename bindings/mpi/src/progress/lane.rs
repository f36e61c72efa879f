//! One communicator's collectives, which run one at a time, and what their poller and they tell
//! each other. They use no waker: what they wait for is mostly a word in shared memory.

use std::pin::Pin;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::task::{Context, Poll, Waker};

use tagwire::engine::Token;
use tagwire::progress::Backoff;
use tagwire::report::Call;
use tagwire_ucs::lock;

/// How far the poller's wait has come, which decides what a stalled collective does in one poll.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WaitPhase {
    /// The first poll of a blocking call that has no other job to advance: spin for a prompt peer.
    Alone,
    /// The wait has only just begun: do nothing extra.
    Spin,
    /// Look for dead ranks and mismatched calls, if that is due.
    Check,
    /// The same, and arrange for the worker to be woken, as the poller is about to sleep.
    BeforeSleep,
}

impl WaitPhase {
    #[inline]
    pub(crate) fn is_long(self) -> bool {
        matches!(self, Self::Check | Self::BeforeSleep)
    }
}

/// What a stalled collective waits for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stall {
    /// A word in shared memory, so a brief wait need not poll the worker.
    SharedMemory,
    /// An operation of the worker.
    Worker,
    /// Something that wakes no sleeper, such as a GPU stream or another thread.
    Unsignalled,
}

/// What came of a poll. Of several, the greatest says what the poller does next.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Step {
    Stalled(Stall),
    Moved,
    Done,
}

impl Step {
    /// The least step, which asks nothing of the poller.
    pub(super) const IDLE: Self = Self::Stalled(Stall::SharedMemory);

    /// Whether the poller may sleep until the worker wakes it.
    pub(super) fn allows_sleep(self) -> bool {
        matches!(self, Self::Stalled(Stall::SharedMemory | Stall::Worker))
    }
}

/// All but `queued` is used only by the holder of the turn.
#[derive(Default)]
pub(crate) struct Lane {
    turn: Mutex<()>,
    /// How many jobs have been submitted and have not ended.
    queued: AtomicUsize,
    phase: AtomicU8,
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
    pub(crate) fn phase(&self) -> WaitPhase {
        use WaitPhase::*;
        [Alone, Spin, Check, BeforeSleep][usize::from(self.phase.load(Relaxed)) % 4]
    }

    /// Whether a word in shared memory `is_ready`, now or within as long as the poller can spare.
    #[inline(always)]
    pub(crate) fn poll_shared_memory(&self, is_ready: impl Fn() -> bool) -> bool {
        let is_ready_soon = || {
            std::hint::spin_loop();
            is_ready()
        };
        is_ready() || (self.phase() == WaitPhase::Alone && Backoff::poll_briefly(is_ready_soon))
    }

    /// What a poll returns to the poller, which it tells what the collective waits for.
    #[inline]
    pub(crate) fn stall<T>(&self, stall: Stall) -> Poll<T> {
        self.stall.store(stall as u8, Relaxed);
        Poll::Pending
    }

    /// [Stalls](Self::stall) once.
    #[inline]
    pub(crate) fn pause(&self, stall: Stall) -> impl Future<Output = ()> {
        let mut has_paused = false;
        std::future::poll_fn(move |_| match std::mem::replace(&mut has_paused, true) {
            true => Poll::Ready(()),
            false => self.stall(stall),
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
        phase: WaitPhase,
    ) -> Result<F::Output, Step> {
        let lane = self.0;
        lane.phase.store(phase as u8, Relaxed);
        lane.has_moved.store(false, Relaxed);
        match collective.poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(outcome) => Ok(outcome),
            Poll::Pending if lane.has_moved.load(Relaxed) => Err(Step::Moved),
            Poll::Pending => {
                let stalls = [Stall::SharedMemory, Stall::Worker, Stall::Unsignalled];
                Err(Step::Stalled(stalls[usize::from(lane.stall.load(Relaxed))]))
            }
        }
    }
}
