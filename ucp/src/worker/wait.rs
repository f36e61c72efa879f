//! Waiting: spin briefly, give way to other threads, then sleep.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::task::Waker;
use std::time::{Duration, Instant};

use tagwire_ucs::sys::wait_readable;

use super::patience::{LOST_SLICE, Patience};
use super::state::{Launch, State};
use super::{Mode, Worker};
use crate::engine::{Engine, Started, Token, Withdrawal};
use crate::{Envelope, Result};

/// Idle polls for which a task asks to be polled again, before it sleeps.
const TASK_SPINS: u32 = 32;

/// An operation on a borrowed buffer. It cannot be left, even by unwinding, before it is over.
pub(crate) struct Borrowed<'w, M: Mode> {
    pub(crate) worker: &'w Worker<M>,
    pub(crate) launch: Launch,
}

impl<M: Mode> Borrowed<'_, M> {
    #[inline(always)]
    pub(crate) fn wait(self) -> Result<Envelope> {
        #[inline(never)]
        fn in_flight<M: Mode>(worker: &Worker<M>, token: Token) -> Result<Envelope> {
            worker.outcome(&mut Borrowed { worker, launch: Launch::Flying(token) }.launch)
        }
        let (worker, launch) = (self.worker, self.launch);
        std::mem::forget(self);
        match launch {
            Launch::Landed(envelope) => Ok(envelope),
            Launch::Flying(token) => in_flight(worker, token),
        }
    }
}

impl<M: Mode> Drop for Borrowed<'_, M> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Launch::Flying(token) = self.launch {
            self.worker.give_up(token);
        }
    }
}

impl<M: Mode> Worker<M> {
    /// Makes progress until `is_done` returns true, or `timeout` passes. Returns whether it did.
    ///
    /// It sleeps while the worker has nothing to do, so `is_done` should depend only on this
    /// worker: on any of several requests being [complete](crate::Request::is_complete), say.
    pub fn wait_until(&self, timeout: Option<Duration>, mut is_done: impl FnMut() -> bool) -> bool {
        is_done()
            || self.take_turns(timeout, |should_work| (should_work && self.progress(), is_done()))
    }

    /// Runs an operation on a borrowed buffer to its end.
    #[inline(always)]
    pub(crate) fn complete(
        &self,
        start: impl FnOnce(&mut Engine, Token) -> Started,
    ) -> Result<Envelope> {
        self.complete_with(|state| state.launch(start))
    }

    /// As [`complete`](Self::complete), however the operation is launched.
    #[inline(always)]
    pub(crate) fn complete_with(
        &self,
        launch: impl FnOnce(&mut State<M>) -> Launch,
    ) -> Result<Envelope> {
        self.enter(
            #[inline(always)]
            |state| Borrowed { worker: self, launch: launch(state) },
        )
        .wait()
    }

    /// Waits until an operation is over, and [concludes](State::conclude) it.
    #[inline(always)]
    fn outcome(&self, launch: &mut Launch) -> Result<Envelope> {
        self.wait_to_get(
            #[inline(always)]
            |state| state.conclude(launch),
        )
    }

    /// As [`outcome`](Self::outcome), with no progress if the operation is over already.
    #[inline(always)]
    pub(crate) fn conclude(&self, launch: &mut Launch) -> Result<Envelope> {
        #[inline(never)]
        fn waiting<M: Mode>(worker: &Worker<M>, launch: &mut Launch) -> Result<Envelope> {
            worker.outcome(launch)
        }
        self.enter(
            #[inline(always)]
            |state| state.conclude(launch),
        )
        .unwrap_or_else(|| waiting(self, launch))
    }

    /// Stops an operation if the peer has not matched it. Returns whether it did.
    pub(crate) fn withdraw(&self, launch: Launch) -> bool {
        let withdrawal = self.enter(|state| Some(state.engine.withdraw(state.handle(launch)?)));
        match (withdrawal, launch) {
            (Some(Withdrawal::Asked), Launch::Flying(token)) => {
                self.wait_to_get(|state| state.is_over(token).then(|| state.was_cancelled(token)))
            }
            _ => withdrawal == Some(Withdrawal::Stopped),
        }
    }

    /// As [`withdraw`](Self::withdraw), for an operation whose outcome nobody will look at. It then
    /// ends as soon as its buffer is free, without the peer's answer.
    pub(crate) fn abandon(&self, launch: Launch) {
        self.enter(|state| state.handle(launch).map(|handle| state.engine.abandon(handle)));
    }

    /// Makes progress, at least once, until `look` finds something.
    #[inline(always)]
    pub(crate) fn wait_to_get<T>(&self, mut look: impl FnMut(&mut State<M>) -> Option<T>) -> T {
        let mut found = None;
        self.take_turns(
            None,
            #[inline(always)]
            |should_work| {
                let look =
                    |state: &mut State<M>| look(state).map(|value| found = Some(value)).is_some();
                if should_work { self.progress_and(look) } else { (false, self.enter(look)) }
            },
        );
        found.expect("a wait with no timeout ends only when it is done")
    }

    #[cold]
    fn give_up(&self, token: Token) {
        // A handler or a waker may panic in this wait too. The guard then brings us back here.
        let mut guard = Borrowed { worker: self, launch: Launch::Flying(token) };
        self.abandon(guard.launch);
        let _ = self.outcome(&mut guard.launch);
    }

    /// Every wait. `turn` makes progress if it is told to, and returns whether anything happened
    /// and whether the wait is over, after which it is not called again.
    #[inline(always)]
    fn take_turns(
        &self,
        timeout: Option<Duration>,
        mut turn: impl FnMut(bool) -> (bool, bool),
    ) -> bool {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let mut patience = Patience::default();
        loop {
            match turn(true) {
                (_, true) => return true,
                (true, _) => patience = Patience::default(),
                _ if patience.lasts() => {}
                _ if self.sleep(deadline, &mut || turn(false).1) => return true,
                _ => {}
            }
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return turn(false).1;
            }
        }
    }

    /// Returns whether the operation is over. If not, `waker` is woken when it is time to ask again.
    pub(crate) fn poll(&self, launch: Launch, waker: &Waker) -> bool {
        let Launch::Flying(token) = launch else { return true };
        let (worked, mut kept) = (self.progress(), Some(waker.clone()));
        let mut is_unwatched = false;
        let (is_over, is_asleep) = self.enter(|state| {
            if state.is_over(token) {
                state.sleepers.idle_polls = 0;
                return (true, false);
            }
            kept.take().into_iter().for_each(|waker| state.await_with(token, waker));
            let idle_polls = &mut state.sleepers.idle_polls;
            *idle_polls = if worked { 0 } else { idle_polls.saturating_add(1) };
            let is_tired = *idle_polls > TASK_SPINS && state.may_sleep();
            is_unwatched = is_tired && state.sleepers.watch(&state.engine).is_err();
            if is_unwatched {
                state.sleepers.idle_polls = 0;
            }
            let is_asleep = is_tired && !is_unwatched && state.engine.arm();
            if !is_asleep {
                state.sleepers.expect_poll();
            }
            (false, is_asleep)
        });
        if is_unwatched {
            // Without the helper, nothing would wake the task. It keeps polling, and holds up its
            // executor for a moment now and then, so as not to take a whole core.
            self.sleep(Some(Instant::now() + LOST_SLICE), &mut || false);
        }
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
            (state.may_sleep() && state.engine.arm()).then(|| {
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
