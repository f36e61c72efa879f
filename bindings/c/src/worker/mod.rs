//! What a worker handle points to: the engine, and all that C clients expect around it.
//!
//! Each piece of state is a type with private fields, and uses only those before it in this list:
//! [`operations`], [`endpoints`], [`listeners`], [`am`], [`state`]. This file adds the lock around them.
//!
//! The client's code runs only while nothing here is borrowed, so it may call us again.

mod am;
mod endpoints;
mod listeners;
mod lock;
mod operations;
mod report;
mod sleep;
mod state;
mod wakeup;

use std::ffi::c_uint;
use std::ops::Deref;

use tagwire::Address;
use tagwire::engine::EndpointId;
use tagwire::progress::{ArmBackoff, Attended, PollBackoff};
use tagwire_ucs::sys::fork::Origin;

pub(crate) use self::am::{Handler, Payload};
pub(crate) use self::endpoints::Profile;
pub(crate) use self::listeners::{Listener, OnCall};
use self::lock::{Hold, ReentrantLock};
pub(crate) use self::operations::{Close, Scope};
pub(crate) use self::state::State;
use self::wakeup::Wakeup;
use crate::abi::*;
use crate::boundary::{FORKED, Handle, INVALID, Result, borrow, explain, hand_out, refusal};
use crate::context::Context;

/// What sends, receives and makes progress.
pub(crate) struct Worker {
    /// It is held across callbacks, so that they run one at a time, and none runs once
    /// `ucp_request_free` has returned.
    lock: ReentrantLock,
    /// Whether threads share the worker or may sleep on it. If not, the lock is never taken.
    needs_lock: bool,
    origin: Origin,
    state: State,
    backoff: PollBackoff,
    arm_backoff: ArmBackoff,
    wakeup: Option<Wakeup>,
    pub(crate) thread_mode: ucs_thread_mode_t,
    pub(crate) address: Address,
    pub(crate) name: String,
    /// What it tells a listener, if an endpoint's flags ask for that.
    pub(crate) client_id: u64,
}

impl Handle for ucp_worker {
    type Object = Worker;
}

/// Proof that this thread is inside a worker, and so may use its [`State`].
pub(crate) struct Entered<'a> {
    worker: &'a Worker,
    hold: Option<Hold<'a>>,
}

impl Worker {
    pub(crate) fn new(
        context: &Context,
        thread_mode: ucs_thread_mode_t,
        payload_alignment: usize,
        name: Option<String>,
    ) -> Result<Self> {
        if thread_mode > UCS_THREAD_MODE_MULTI {
            return Err(refusal!(INVALID, "`thread_mode` {thread_mode} is no UCS_THREAD_MODE_*"));
        }
        if !payload_alignment.is_power_of_two() {
            return Err(refusal!(INVALID, "`am_alignment` {payload_alignment} is no power of two"));
        }
        let engine = Attended::new(&context.inner).map_err(explain)?;
        let wakeup =
            context.has_wakeup.then(|| Wakeup::new(&engine)).transpose().map_err(explain)?;
        let address = engine.enter().address().clone();
        Ok(Self {
            lock: ReentrantLock::default(),
            needs_lock: thread_mode == UCS_THREAD_MODE_MULTI || wakeup.is_some(),
            origin: Origin::here(),
            state: State::new(engine, context, payload_alignment)?,
            backoff: PollBackoff::default(),
            arm_backoff: ArmBackoff::default(),
            wakeup,
            thread_mode,
            name: name.unwrap_or_else(|| address.id().to_string()),
            address,
            client_id: 0,
        })
    }

    /// Has the client's epoll set report `data` for this worker, if it has `UCP_FEATURE_WAKEUP`.
    pub(crate) fn join_epoll(&mut self, set: i32, data: u64, is_edge: bool) -> Result<()> {
        self.wakeup.as_mut().map_or(Ok(()), |it| it.join(set, data, is_edge).map_err(explain))
    }

    /// Gives the worker to the client. Its requests and endpoints lead back to it by this handle.
    pub(crate) fn into_handle(self) -> ucp_worker_h {
        let handle: ucp_worker_h = hand_out(self);
        // SAFETY: the handle is new, so it is valid and nothing else uses it.
        unsafe { (*handle.cast::<Self>()).state.operations.set_worker(handle) };
        handle
    }

    /// The worker of `endpoint`. It outlives the endpoint, which a callback may close.
    ///
    /// # Safety
    /// The C contract.
    #[inline(always)]
    pub(crate) unsafe fn of<'a>(endpoint: ucp_ep_h) -> Result<&'a Self> {
        // SAFETY: the caller's promise, and every endpoint has a worker.
        unsafe { Ok(&*borrow(endpoint)?.worker().cast::<Self>()) }
    }

    /// Enters the worker of `endpoint`, and gives the link to use there.
    ///
    /// # Safety
    /// The C contract.
    #[inline(always)]
    pub(crate) unsafe fn enter_through<'a>(
        endpoint: ucp_ep_h,
    ) -> Result<(Entered<'a>, EndpointId)> {
        // SAFETY: the caller's promise.
        unsafe { Ok((Self::of(endpoint)?.enter()?, borrow(endpoint)?.peer())) }
    }

    /// The state of a worker that takes no lock, which is all that entering it comes to.
    #[inline(always)]
    pub(crate) fn unlocked(&self) -> Option<&State> {
        (!self.needs_lock).then_some(&self.state)
    }

    /// It fails in a forked child, where the lock may belong to a thread of the parent.
    #[inline(always)]
    pub(crate) fn enter(&self) -> Result<Entered<'_>> {
        #[inline(never)]
        fn acquire(lock: &ReentrantLock, origin: Origin) -> Option<Hold<'_>> {
            origin.is_here().then(|| lock.lock())
        }
        let hold = if self.needs_lock {
            Some(acquire(&self.lock, self.origin).ok_or(FORKED)?)
        } else {
            None
        };
        Ok(Entered { worker: self, hold })
    }

    /// One of the client's progress calls. Returns zero if nothing happened.
    #[inline(always)]
    pub(crate) fn progress(&self) -> c_uint {
        let worked = match self.unlocked() {
            Some(state) => state.progress(),
            None => self.progress_locked(),
        };
        // Yield outside the lock, or a thread that waits for it would get the core and no more.
        self.backoff.count(worked, || self.note_idle());
        worked.into()
    }

    #[inline(never)]
    fn progress_locked(&self) -> bool {
        let hold = self.origin.is_here().then(|| self.lock.lock_to_poll()).flatten();
        hold.is_some_and(|hold| {
            let state = Entered { worker: self, hold: Some(hold) };
            let worked = state.progress();
            self.lock.note_poll();
            worked
        })
    }

    /// Dates the operations of a client that only ever polls, and notices its long waits.
    fn note_idle(&self) {
        if let Ok(state) = self.enter() {
            state.operations.engine().watch_for_hang();
        }
    }

    /// The worker's counters as one line of text.
    pub(crate) fn report(&self) -> Result<String> {
        Ok(report::line(&*self.enter()?))
    }

    /// Waits until every buffer is back. Unfinished requests get no callback.
    ///
    /// It fails if a fork caught a thread inside the worker. The child's copy may then be half
    /// changed, and must not be dropped.
    pub(crate) fn shut_down(&self) -> Result<()> {
        if !self.origin.is_here() {
            let is_torn = self.lock.is_locked() || self.state.operations.is_engine_borrowed();
            return if is_torn { Err(FORKED) } else { Ok(()) };
        }
        let state = self.enter()?;
        state.operations.shut_down();
        report::append_to_file(&state);
        Ok(())
    }

    #[inline(never)]
    fn leave(&self, hold: Hold<'_>) {
        match &self.wakeup {
            Some(wakeup) => self.wake_and_leave(wakeup, hold),
            None => self.lock.unlock(hold),
        }
    }

    /// Out of line, so that a worker that never sleeps saves no registers for it.
    #[inline(never)]
    fn wake_and_leave(&self, wakeup: &Wakeup, hold: Hold<'_>) {
        wakeup.wake_unless(|| self.state.operations.may_sleep());
        self.lock.unlock(hold);
    }
}

impl Entered<'_> {
    pub(crate) fn holds_lock(&self) -> bool {
        self.hold.is_some()
    }
}

impl Deref for Entered<'_> {
    type Target = State;

    #[inline(always)]
    fn deref(&self) -> &State {
        &self.worker.state
    }
}

impl Drop for Entered<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(hold) = self.hold.take() {
            self.worker.leave(hold);
        }
    }
}
