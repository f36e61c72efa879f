//! What lies behind a worker's lock: the engine, each operation's result, and who waits for them.

mod slots;
mod start;

use std::cell::UnsafeCell;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::task::Waker;

use self::slots::{SlotState, Slots};
use super::{Context, Mode};
use crate::am::Handlers;
use crate::engine::{Engine, Envelope, Event, Handle, Outcome, Token};
use crate::progress::{Alarm, Attended, Backoff, Sleepers};
use crate::{Error, ErrorKind, Result};

/// What a worker keeps.
pub struct Kept<M: Mode> {
    engine: Attended,
    /// Guarded by the engine's mark, which makes a `RefCell`'s flag needless.
    own: UnsafeCell<Own<M>>,
}

/// A worker's state, for a thread that has [entered](Kept::enter) it.
pub(super) struct State<'a, M: Mode> {
    engine: &'a mut Engine,
    own: &'a mut Own<M>,
}

/// All but the engine. The helper thread never touches it, so it need not be `Send`.
struct Own<M: Mode> {
    slots: Slots,
    /// The last scope's list of operations, kept so that the next scope need not allocate.
    spare_list: Vec<Launch>,
    sleepers: Sleepers,
    after_unlock: Option<Box<AfterUnlock>>,
    failures: u64,
    handlers: Handlers<Box<M::Handler>>,
}

/// What a task does after polling its operation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TaskStep {
    Finish,
    PollAgain,
    /// Wait for its waker.
    Sleep,
    /// Block briefly and poll again: the helper thread is unavailable, so nothing would wake it.
    Nap,
}

/// An operation as its owner holds it. It is small and plain so that it can stay in registers.
#[derive(Clone, Copy, Debug)]
pub(super) enum Launch {
    /// It has a slot, until it is [concluded](State::conclude) or [adopted](State::adopt).
    Pending(Token),
    Done(Envelope),
}

/// Wakers to call and values to drop. Both run the user's code, which may enter the worker.
#[derive(Default)]
pub(super) struct AfterUnlock {
    wakers: Vec<Waker>,
    garbage: Vec<Box<dyn Send>>,
}

impl AfterUnlock {
    #[cold]
    pub(super) fn run(self) {
        for waker in self.wakers {
            waker.wake();
        }
    }
}

impl<M: Mode> Kept<M> {
    pub(super) fn new(context: &Context) -> Result<Self> {
        let engine = Attended::new(context)?;
        let own = Own {
            slots: Slots::default(),
            spare_list: Vec::new(),
            sleepers: Sleepers::new(engine.notice()),
            after_unlock: None,
            failures: 0,
            handlers: Handlers::default(),
        };
        Ok(Self { engine, own: own.into() })
    }

    /// Runs `action`, and gives what must be done after the unlock.
    #[inline(always)]
    pub(super) fn enter<R>(
        &self,
        action: impl FnOnce(&mut State<M>) -> R,
    ) -> (R, Option<Box<AfterUnlock>>) {
        // SAFETY: it is called only inside the engine, and a second entry would panic. The first
        // result is gone before the second is made.
        let own = || unsafe { &mut *self.own.get() };
        let mut engine =
            self.engine.enter_with(move |engine| State { engine, own: own() }.take_events());
        let mut state = State { engine: &mut engine, own: own() };
        (action(&mut state), state.prepare_unlock())
    }
}

impl<M: Mode> State<'_, M> {
    /// The only way to the engine from outside this module.
    #[inline(always)]
    pub(super) fn engine(&mut self) -> &mut Engine {
        self.engine
    }

    #[inline(always)]
    pub(super) fn handlers(&mut self) -> &mut Handlers<Box<M::Handler>> {
        &mut self.own.handlers
    }

    /// Whether active messages wait for their handlers. The helper thread may have taken them in with
    /// later tagged messages, whose receives must then make progress so as not to overtake them.
    #[inline(always)]
    pub(super) fn owes_handlers(&self) -> bool {
        self.own.handlers.has_arrivals()
    }

    /// How many operations have failed, so that a scope knows when to look at its own.
    #[inline(always)]
    pub(super) fn failures(&self) -> u64 {
        self.own.failures
    }

    #[inline(always)]
    pub(super) fn swap_spare_list(&mut self, list: &mut Vec<Launch>) {
        std::mem::swap(list, &mut self.own.spare_list);
    }

    /// Makes progress once, and records what has completed. Returns whether anything happened.
    #[inline(always)]
    pub(super) fn progress(&mut self) -> bool {
        let worked = self.engine.progress();
        if worked {
            self.wake_any();
            self.copy().take_events();
        }
        worked
    }

    /// The engine's name for an operation that is not over.
    pub(super) fn handle(&self, launch: Launch) -> Option<Handle> {
        let Launch::Pending(token) = launch else { return None };
        if let SlotState::Pending(handle) = self.own.slots[token].state {
            Some(handle)
        } else {
            None
        }
    }

    /// In a forked child every operation is over: those that were pending have failed.
    #[inline(always)]
    pub(super) fn is_over(&self, token: Token) -> bool {
        matches!(self.own.slots[token].state, SlotState::Done(_)) || self.engine.check().is_err()
    }

    pub(super) fn was_cancelled(&self, token: Token) -> bool {
        self.own.slots[token]
            .error
            .as_ref()
            .is_some_and(|error| error.kind() == ErrorKind::Cancelled)
    }

    /// The result of an operation that is over, which then needs its slot no more. A failure is
    /// given only once.
    #[inline(always)]
    pub(super) fn conclude(&mut self, launch: &mut Launch) -> Option<Result<Envelope>> {
        let token = match *launch {
            Launch::Pending(token) => token,
            Launch::Done(envelope) => return Some(Ok(envelope)),
        };
        let slot = &mut self.own.slots[token];
        let SlotState::Done(envelope) = slot.state else {
            let forked = self.engine.check().err()?;
            *launch = Launch::Done(self.copy().no_message());
            return Some(Err(forked));
        };
        let error = slot.error.take();
        self.own.slots.vacate(token);
        *launch = Launch::Done(envelope);
        Some(error.map_or(Ok(envelope), Err))
    }

    /// Takes over an operation whose owner is going, and the buffer that it may still be using.
    /// Returns the buffer if the operation is over.
    pub(super) fn adopt<B: Send + 'static>(&mut self, token: Token, buffer: B) -> Option<B> {
        self.stop_awaiting(token);
        if let SlotState::Done(_) = self.own.slots[token].state {
            self.conclude(&mut Launch::Pending(token));
            return Some(buffer);
        }
        self.own.slots[token].orphan = Some(Box::new(buffer));
        None
    }

    /// Frees the slot of an operation that the engine never had.
    pub(super) fn forget(&mut self, launch: Launch) {
        if let Launch::Pending(token) = launch {
            self.stop_awaiting(token);
            self.own.slots.vacate(token);
        }
    }

    /// Takes the tasks' back-off for a poll, and says whether no task but that of `token` is waiting.
    #[inline]
    pub(super) fn begin_poll(&mut self, token: Token) -> (Backoff, bool) {
        let is_alone =
            self.own.sleepers.task_count() == usize::from(self.own.slots[token].is_awaited);
        (std::mem::take(self.own.sleepers.backoff()), is_alone)
    }

    /// Decides the next step of a task that awaits `token`, and takes its waker unless that is
    /// [`TaskStep::Finish`]. The task returns the shared `backoff`, and `is_idle` if that has run out.
    pub(super) fn poll_task(
        &mut self,
        token: Token,
        (backoff, is_idle): (Backoff, bool),
        waker: &mut Option<Waker>,
    ) -> TaskStep {
        if self.is_over(token) {
            return TaskStep::Finish;
        }
        *self.own.sleepers.backoff() = backoff;
        self.own.slots[token].is_awaited = true;
        if let Some(waker) = waker.take()
            && let Some(replaced) = self.own.sleepers.set_waker(token, waker)
        {
            self.after_unlock().garbage.push(Box::new(replaced));
        }
        let mut step = TaskStep::PollAgain;
        if is_idle && self.may_sleep() {
            if self.own.sleepers.watch(self.engine.as_fd()).is_err() {
                step = TaskStep::Nap;
            } else if self.engine.arm() {
                self.engine.watch_for_hang();
                return TaskStep::Sleep;
            }
        }
        self.own.sleepers.expect_poll();
        step
    }

    /// Prepares for this thread to sleep, unless there is work. Gives the descriptors to wait for
    /// and, for a shared worker, an alarm that must go back to [`Self::remove_alarm`].
    pub(super) fn arm(&mut self) -> Option<([RawFd; 2], Option<Alarm>)> {
        if !self.may_sleep() || !self.engine.arm() {
            return None;
        }
        let alarm = if M::IS_SHARED { self.own.sleepers.add_alarm() } else { None };
        let engine = self.engine.as_fd();
        Some((
            [engine, self.own.sleepers.notice().unwrap_or(engine)].map(|it| it.as_raw_fd()),
            alarm,
        ))
    }

    pub(super) fn remove_alarm(&mut self, alarm: Alarm) {
        self.own.sleepers.remove_alarm(alarm);
    }

    /// Whether a waiter has no handler to run, and no GPU copy that is about to end.
    fn may_sleep(&self) -> bool {
        !self.own.handlers.can_dispatch() && !self.engine.is_copying()
    }

    /// Acts on the engine's events, and wakes whoever would otherwise sleep through them.
    #[inline(always)]
    fn prepare_unlock(&mut self) -> Option<Box<AfterUnlock>> {
        let had_events = self.engine.has_events();
        if had_events {
            self.copy().take_events();
        }
        if self.own.sleepers.exist() && (had_events || !self.engine.is_armed()) {
            self.copy().wake();
        }
        if self.own.after_unlock.is_some() { self.own.after_unlock.take() } else { None }
    }

    /// A [`wake`](Self::wake) that costs nothing if nobody sleeps.
    #[inline(always)]
    pub(super) fn wake_any(&mut self) {
        if self.own.sleepers.exist() {
            self.copy().wake();
        }
    }

    /// Makes every sleeping thread look again, and one task.
    #[cold]
    pub(super) fn wake(&mut self) {
        // A forked child must not wake its parent's threads, one of which may hold their lock.
        if self.engine.check().is_ok()
            && let Some(waker) = self.own.sleepers.wake()
        {
            self.after_unlock().wakers.push(waker);
        }
    }

    /// The same references, in a place of their own. Passing this to a call that is not inlined, or
    /// taking it inside one, keeps the other side's in registers.
    #[inline(always)]
    pub(super) fn copy(&mut self) -> State<'_, M> {
        State { engine: self.engine, own: self.own }
    }

    #[inline(never)]
    fn take_events(&mut self) {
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
        while let Some(arrival) = self.engine.next_arrival() {
            self.engine.overhear(&arrival);
            self.own.handlers.push(arrival);
        }
        match self.engine.next_event() {
            Some(Event::Done(token, Outcome { envelope, error })) => {
                self.finish(token, envelope, error)
            }
            Some(
                Event::Arrived(_)
                | Event::PeerLost(..)
                | Event::Called(_)
                | Event::Stalled(_)
                | Event::HeldUp(_),
            )
            | None => {}
        }
    }

    #[inline(always)]
    fn finish(&mut self, token: Token, envelope: Envelope, error: Option<Error>) {
        let slot = &mut self.own.slots[token];
        slot.state = SlotState::Done(envelope);
        if error.is_some() || slot.is_awaited || slot.orphan.is_some() {
            self.finish_unusual(token, error);
        }
    }

    #[inline(never)]
    fn finish_unusual(&mut self, token: Token, error: Option<Error>) {
        self.own.failures += u64::from(error.is_some());
        self.stop_awaiting(token);
        match self.own.slots[token].orphan.take() {
            None => self.own.slots[token].error = error,
            Some(buffer) => {
                self.own.slots.vacate(token);
                self.after_unlock().garbage.push(buffer);
            }
        }
    }

    #[cold]
    fn no_message(&self) -> Envelope {
        Envelope { tag: 0, length: 0, sender: self.engine.address().id() }
    }

    /// Also wakes another task, as this one may have been the one to make progress for all.
    #[inline(never)]
    fn stop_awaiting(&mut self, token: Token) {
        if std::mem::take(&mut self.own.slots[token].is_awaited) && self.engine.check().is_ok() {
            let wakers = self.own.sleepers.remove_waker(token);
            self.after_unlock().wakers.extend(wakers);
        }
    }

    fn after_unlock(&mut self) -> &mut AfterUnlock {
        self.own.after_unlock.get_or_insert_default()
    }
}

impl<M: Mode> Drop for Kept<M> {
    fn drop(&mut self) {
        if !self.engine.enter().shut_down() {
            // Leak the buffers of dropped requests: a stalled peer may still be copying to them.
            std::mem::forget(std::mem::take(&mut self.own.get_mut().slots));
        }
    }
}
