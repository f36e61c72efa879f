//! Waiting: spin briefly, give way to other threads, then sleep.

use std::cell::Cell;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::task::Waker;
use std::time::{Duration, Instant};

use tagwire_ucs::sys::wait_readable;

use super::state::Launch;
use super::{Mode, Worker};
use crate::engine::{Engine, Started, Token};
use crate::{Envelope, Result};

/// Idle progress calls before the first yield: a few microseconds, about one round trip.
const SPINS: u32 = 200;
/// How long a waiter goes on yielding before it sleeps.
const YIELDING: Duration = Duration::from_micros(200);
/// A yield this long gave a whole time slice to a thread that computes. A sleeper would have been
/// woken ahead of it, so the thread's waits skip yielding for [`NO_YIELDING`].
const LOST_SLICE: Duration = Duration::from_millis(1);
const NO_YIELDING: Duration = Duration::from_millis(50);
/// Idle polls for which a task asks to be polled again, before it sleeps.
const TASK_SPINS: u32 = 32;

/// An operation on a borrowed buffer. It cannot be left, even by unwinding, before it is over.
pub(crate) struct Borrowed<'w, M: Mode> {
    pub(crate) worker: &'w Worker<M>,
    pub(crate) launch: Launch,
}

impl<M: Mode> Borrowed<'_, M> {
    #[inline(always)]
    pub(crate) fn wait(&mut self) -> Result<Envelope> {
        loop {
            if let Launch::Landed(outcome) = &mut self.launch {
                return outcome.error.take().map_or(Ok(outcome.envelope), Err);
            }
            self.worker.wait_for(&mut self.launch, None);
        }
    }

    /// Stops the operation if the peer has not matched it.
    pub(crate) fn withdraw(&self) -> bool {
        let Launch::Flying(_, handle) = self.launch else { return false };
        self.worker.enter(|state| state.engine.withdraw(handle))
    }
}

impl<M: Mode> Drop for Borrowed<'_, M> {
    #[inline(always)]
    fn drop(&mut self) {
        if matches!(self.launch, Launch::Flying(..)) {
            self.withdraw();
            self.worker.wait_for(&mut self.launch, None);
        }
    }
}

impl<M: Mode> Worker<M> {
    /// Makes progress until `is_done` returns true, or `timeout` passes. Returns whether it did.
    ///
    /// It sleeps while the worker has nothing to do, so `is_done` should depend only on this
    /// worker: on any of several requests being [complete](crate::Request::is_complete), say.
    pub fn wait_until(&self, timeout: Option<Duration>, mut is_done: impl FnMut() -> bool) -> bool {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let (mut spins, mut idle_since) = (0, None);
        while !is_done() {
            if self.progress() {
                (spins, idle_since) = (0, None);
            } else if spins < SPINS {
                spins += 1;
            } else if !give_way(*idle_since.get_or_insert_with(Instant::now))
                && self.sleep(deadline, &mut is_done)
            {
                return true;
            }
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return is_done();
            }
        }
        true
    }

    /// Runs an operation on a borrowed buffer to its end.
    #[inline(always)]
    pub(crate) fn complete(
        &self,
        start: impl FnOnce(&mut Engine, Token) -> Started,
    ) -> Result<Envelope> {
        self.enter(|state| Borrowed { worker: self, launch: state.launch(start) }).wait()
    }

    /// Returns whether the operation is over.
    #[inline(never)]
    pub(crate) fn wait_for(&self, launch: &mut Launch, timeout: Option<Duration>) -> bool {
        self.wait_until(timeout, || self.enter(|state| state.refresh(launch)))
    }

    /// Returns whether the operation is over. If not, `waker` is woken when it is time to ask again.
    pub(crate) fn poll(&self, launch: &mut Launch, waker: &Waker) -> bool {
        let Launch::Flying(token, _) = *launch else { return true };
        let (worked, mut kept) = (self.progress(), Some(waker.clone()));
        let (is_over, is_asleep) = self.enter(|state| {
            if state.refresh(launch) {
                state.sleepers.idle_polls = 0;
                return (true, false);
            }
            kept.take().into_iter().for_each(|waker| state.await_with(token, waker));
            let idle_polls = &mut state.sleepers.idle_polls;
            *idle_polls = if worked { 0 } else { idle_polls.saturating_add(1) };
            let is_tired = *idle_polls > TASK_SPINS && !state.engine.is_copying();
            // If the helper cannot start, the task polls without pause, which is slow but right.
            (false, is_tired && state.sleepers.watch(&state.engine).is_ok() && state.engine.arm())
        });
        if !is_over && !is_asleep {
            waker.wake_by_ref();
        }
        is_over
    }

    /// The helper thread's turn at a shared worker. Handlers are left to the program's own threads.
    pub(super) fn drive_once(&self) {
        let started = Instant::now();
        while self.enter(|state| state.engine.progress() || state.engine.is_copying())
            && started.elapsed() < LOST_SLICE
        {}
        let is_needed = self.enter(|state| {
            state.is_driving = state.driven > 0;
            state.is_driving
        });
        if is_needed {
            M::drive(&self.cell);
        }
    }

    /// Sleeps until something may have happened, unless `is_done`, which it returns.
    #[cold]
    fn sleep(&self, deadline: Option<Instant>, is_done: &mut impl FnMut() -> bool) -> bool {
        let armed = self.enter(|state| {
            let is_handling =
                !state.arrivals.is_empty() && !state.is_dispatching && !std::thread::panicking();
            (!is_handling && !state.engine.is_copying() && state.engine.arm()).then(|| {
                (
                    state.engine.as_fd().as_raw_fd(),
                    M::IS_SHARED.then(|| state.sleepers.add_alarm()).flatten(),
                )
            })
        });
        let Some((descriptor, alarm)) = armed else { return false };
        // Another thread may have finished our operation just before the alarm was set, and
        // `is_done` itself may make progress.
        let is_done = is_done();
        if !is_done && self.enter(|state| state.engine.is_armed()) {
            let mut timeout =
                deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if M::IS_SHARED && alarm.is_none() {
                timeout = Some(timeout.unwrap_or(LOST_SLICE).min(LOST_SLICE));
            }
            // SAFETY: the engine keeps its descriptor open for as long as we hold the worker.
            let engine = unsafe { BorrowedFd::borrow_raw(descriptor) };
            wait_readable(&[engine, alarm.as_deref().map_or(engine, AsFd::as_fd)], timeout);
        }
        alarm.into_iter().for_each(|alarm| self.enter(|state| state.sleepers.remove_alarm(alarm)));
        is_done
    }
}

/// Lets another thread run, unless it is time to sleep. Returns whether it did.
fn give_way(idle_since: Instant) -> bool {
    thread_local!(static AVOID_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) });
    let before = Instant::now();
    if before - idle_since > YIELDING || AVOID_UNTIL.get().is_some_and(|until| before < until) {
        return false;
    }
    std::thread::yield_now();
    if before.elapsed() > LOST_SLICE {
        AVOID_UNTIL.set(Some(before + NO_YIELDING));
    }
    true
}
