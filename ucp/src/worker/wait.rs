//! Waiting for operations, in a thread or in a task. [`Backoff`] decides when a thread sleeps.

use std::os::fd::{AsFd, BorrowedFd};
use std::task::Waker;
use std::time::{Duration, Instant};

use tagwire_ucs::sys::wait_readable;

use super::state::{Launch, State, TaskStep};
use super::{LongWait, Mode, Worker};
use crate::engine::{Engine, Started, Token, Withdrawal};
use crate::progress::{Backoff, NAP};
use crate::report::Call;
use crate::{Envelope, Result};

/// The most progress calls that one poll of a task makes.
const POLLS_IN_PLACE: u32 = 64;

/// An operation on a borrowed buffer. It cannot be left, even by unwinding, before it is over.
pub(super) struct Borrowed<'w, M: Mode> {
    pub(super) worker: &'w Worker<M>,
    pub(super) launch: Launch,
}

impl<M: Mode> Borrowed<'_, M> {
    #[inline(always)]
    pub(super) fn wait(self) -> Result<Envelope> {
        #[inline(never)]
        fn in_flight<M: Mode>(worker: &Worker<M>, token: Token) -> Result<Envelope> {
            worker.outcome(&mut Borrowed { worker, launch: Launch::Pending(token) }.launch)
        }
        let (worker, launch) = (self.worker, self.launch);
        std::mem::forget(self);
        match launch {
            Launch::Done(envelope) => Ok(envelope),
            Launch::Pending(token) => in_flight(worker, token),
        }
    }
}

impl<M: Mode> Drop for Borrowed<'_, M> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Launch::Pending(token) = self.launch {
            self.worker.give_up(token);
        }
    }
}

impl<M: Mode> Worker<M> {
    /// Makes progress until `is_done` returns true, or `timeout` passes. Returns whether it did.
    ///
    /// It sleeps while the worker has nothing to do, so `is_done` should depend only on this
    /// worker: on any of several requests being [complete](crate::Request::is_complete), say.
    ///
    /// ```
    /// # let worker = tagwire::Context::new()?.worker()?;
    /// # worker.connect(&worker.address())?.send(2, &[9u8])?;
    /// let mut requests = [1, 2].map(|tag| worker.irecv(tag, vec![0u8]));
    /// worker.wait_until(None, || requests.iter_mut().any(|request| request.is_complete()));
    /// # assert!(requests[1].is_complete());
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn wait_until(&self, timeout: Option<Duration>, mut is_done: impl FnMut() -> bool) -> bool {
        is_done()
            || self.wait_loop(timeout, (&mut (), |_| Call::Condition), |_, should_work| {
                (should_work && self.progress_and(|_| false).0, is_done())
            })
    }

    /// Runs an operation on a borrowed buffer to its end.
    #[inline(always)]
    pub(super) fn complete(
        &self,
        start: impl FnOnce(&mut Engine, Token) -> Started,
    ) -> Result<Envelope> {
        self.complete_with(|state| state.launch(start))
    }

    /// As [`complete`](Self::complete), however the operation is launched.
    #[inline(always)]
    pub(super) fn complete_with(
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
            (launch, |launch| call_for(&[*launch])),
            #[inline(always)]
            |launch, state| state.conclude(launch),
        )
    }

    /// As [`outcome`](Self::outcome), with no progress if the operation is over already and no
    /// handler is due.
    #[inline(always)]
    pub(super) fn conclude(&self, launch: &mut Launch) -> Result<Envelope> {
        #[inline(never)]
        fn waiting<M: Mode>(worker: &Worker<M>, launch: &mut Launch) -> Result<Envelope> {
            worker.outcome(launch)
        }
        self.enter(
            #[inline(always)]
            |state| if state.owes_handlers() { None } else { state.conclude(launch) },
        )
        .unwrap_or_else(|| waiting(self, launch))
    }

    /// Stops an operation if the peer has not matched it. Returns whether it did.
    pub(super) fn withdraw(&self, launch: Launch) -> bool {
        let withdrawal =
            self.enter(|state| state.handle(launch).map(|handle| state.engine().withdraw(handle)));
        match (withdrawal, launch) {
            (Some(Withdrawal::Asked), Launch::Pending(token)) => self
                .wait_to_get((&mut (), |_| call_for(&[launch])), |_, state| {
                    state.is_over(token).then(|| state.was_cancelled(token))
                }),
            _ => withdrawal == Some(Withdrawal::Stopped),
        }
    }

    /// As [`withdraw`](Self::withdraw), for an operation whose outcome nobody will look at. It then
    /// ends as soon as its buffer is free, without the peer's answer.
    pub(super) fn abandon(&self, launch: Launch) {
        self.enter(|state| state.handle(launch).map(|handle| state.engine().abandon(handle)));
    }

    /// Makes progress, at least once, until `look` finds something.
    ///
    /// `describe` says what it waits for, if that takes long. Both it and `look` are lent `awaited`,
    /// so that a short wait pays for no copy.
    #[inline(always)]
    pub(super) fn wait_to_get<A: ?Sized, T>(
        &self,
        (awaited, describe): (&mut A, impl Fn(&A) -> Call),
        mut look: impl FnMut(&mut A, &mut State<M>) -> Option<T>,
    ) -> T {
        let mut found = None;
        self.wait_loop(
            None,
            (awaited, describe),
            #[inline(always)]
            |awaited, should_work| {
                let look = |state: &mut State<M>| {
                    look(awaited, state).map(|value| found = Some(value)).is_some()
                };
                if should_work { self.progress_and(look) } else { (false, self.enter(look)) }
            },
        );
        found.expect("a wait with no timeout ends only when it is done")
    }

    #[cold]
    fn give_up(&self, token: Token) {
        // A handler or a waker may panic in this wait too. The guard then brings us back here.
        let mut guard = Borrowed { worker: self, launch: Launch::Pending(token) };
        self.abandon(guard.launch);
        let _ = self.outcome(&mut guard.launch);
    }

    /// The loop behind every wait. `turn` makes progress if it is told to, and returns whether anything happened
    /// and whether the wait is over, after which it is not called again.
    #[inline(always)]
    fn wait_loop<A: ?Sized>(
        &self,
        timeout: Option<Duration>,
        (awaited, describe): (&mut A, impl Fn(&A) -> Call),
        mut turn: impl FnMut(&mut A, bool) -> (bool, bool),
    ) -> bool {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let mut backoff = Backoff::default();
        match poll_until_idle(
            deadline,
            &mut backoff,
            #[inline(always)]
            |should_work| turn(awaited, should_work),
        ) {
            Some(is_done) => is_done,
            None => self.wait_sleeping(deadline, backoff, (awaited, &describe), &mut turn),
        }
    }

    /// The rest of a wait that is idle enough to sleep.
    #[cold]
    #[inline(never)]
    fn wait_sleeping<A: ?Sized>(
        &self,
        deadline: Option<Instant>,
        mut backoff: Backoff,
        (awaited, describe): (&mut A, &dyn Fn(&A) -> Call),
        turn: &mut dyn FnMut(&mut A, bool) -> (bool, bool),
    ) -> bool {
        let mut long_wait = LongWait::default();
        loop {
            // A wait with a time-out is no hang.
            let wake_at =
                deadline.or_else(|| self.check_long_wait(&mut long_wait, &|| describe(awaited)));
            let mut turn = |should_work| turn(awaited, should_work);
            if self.sleep(wake_at, &mut || turn(false).1) {
                return true;
            }
            if let Some(is_done) = poll_until_idle(deadline, &mut backoff, turn) {
                return is_done;
            }
        }
    }

    /// Returns whether the operation is over. If not, `waker` is woken when it is time to ask again.
    pub(super) fn poll(&self, launch: Launch, waker: &Waker) -> bool {
        let Launch::Pending(token) = launch else { return true };
        let (mut backoff, is_alone) = self.enter(|state| state.begin_poll(token));
        let mut is_idle = false;
        // A task that is alone waits for about a round trip, which a turn of its executor would add to.
        for _ in 0..if is_alone { POLLS_IN_PLACE } else { 1 } {
            match self.progress_and(|state| state.is_over(token)) {
                (_, true) => return true,
                (true, _) => {
                    backoff = Backoff::default();
                    break;
                }
                _ => is_idle = !backoff.snooze(),
            }
            if is_idle || backoff.may_yield() {
                break;
            }
        }
        // Cloning and dropping a waker run the user's code, so both happen outside the lock.
        let mut clone = Some(waker.clone());
        let step = self.enter(|state| state.poll_task(token, (backoff, is_idle), &mut clone));
        if step == TaskStep::Nap {
            // This holds up the executor for a moment, but saves the task from taking a whole core.
            self.sleep(Some(Instant::now() + NAP), &mut || false);
        }
        if matches!(step, TaskStep::PollAgain | TaskStep::Nap) {
            waker.wake_by_ref();
        }
        step == TaskStep::Finish
    }

    /// Arms the worker, asks `is_done` once more, and sleeps if that is false. Returns its answer.
    #[cold]
    fn sleep(&self, deadline: Option<Instant>, is_done: &mut impl FnMut() -> bool) -> bool {
        let Some((descriptors, alarm)) = self.enter(|state| state.arm()) else { return false };
        // Another thread may have finished our operation just before the alarm was set, and
        // `is_done` itself may make progress.
        let is_done = is_done();
        if !is_done && self.enter(|state| state.engine().is_armed()) {
            let mut timeout =
                deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if M::IS_SHARED && alarm.is_none() {
                timeout = Some(timeout.unwrap_or(NAP).min(NAP));
            }
            // SAFETY: the worker keeps them open for as long as we hold it.
            let [engine, notice] = descriptors.map(|it| unsafe { BorrowedFd::borrow_raw(it) });
            wait_readable(&[engine, notice, alarm.as_ref().map_or(engine, AsFd::as_fd)], timeout);
        }
        if let Some(alarm) = alarm {
            self.enter(|state| state.remove_alarm(alarm));
        }
        is_done
    }
}

/// A blocking call that waits for some or all of `launches`.
pub(super) fn call_for(launches: &[Launch]) -> Call {
    Call::Operations(launches.iter().filter_map(|launch| launch.token()).collect())
}

/// Takes turns until the wait is over or has timed out, and says which; or until it is time to sleep.
#[inline(always)]
fn poll_until_idle(
    deadline: Option<Instant>,
    backoff: &mut Backoff,
    mut turn: impl FnMut(bool) -> (bool, bool),
) -> Option<bool> {
    loop {
        let is_idle = match turn(true) {
            (_, true) => return Some(true),
            (true, _) => {
                *backoff = Backoff::default();
                false
            }
            _ => !backoff.snooze(),
        };
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Some(turn(false).1);
        } else if is_idle {
            return None;
        }
    }
}
