//! What a worker handle points to: the engine, and all that C clients expect around it.
//!
//! The client's code runs only while nothing here is borrowed, so it may call us again.

mod active;
mod complete;
mod endpoints;
mod flush;
mod patience;
mod payload;
mod report;
mod start;
mod wakeup;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Deref;

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};
use rustc_hash::FxHashMap;
use tagwire::Address;
use tagwire::engine::{Engine, Outcome, Token};
use tagwire_ucs::sys::fork::Origin;

pub(crate) use self::active::Handler;
use self::active::Mailroom;
pub(crate) use self::complete::Epilogue;
use self::endpoints::Endpoints;
pub(crate) use self::endpoints::{Endpoint, EndpointId, Profile};
use self::flush::Ledger;
pub(crate) use self::flush::Scope;
use self::patience::Patience;
pub(crate) use self::payload::Payload;
pub(crate) use self::wakeup::Wakeup;
use crate::abi::*;
use crate::boundary::{FORKED, INVALID, Result, explain, refusal};
use crate::context::Context;
use crate::pool::Pool;
use crate::request::Request;

/// What sends, receives and makes progress.
pub struct Worker {
    /// Absent unless threads share the worker or may sleep on it. It is held across callbacks, so
    /// that they run one at a time, and none runs once `ucp_request_free` has returned.
    lock: Option<ReentrantMutex<()>>,
    origin: Origin,
    state: State,
    pub(crate) wakeup: Option<Wakeup>,
    pub(crate) thread_mode: ucs_thread_mode_t,
    pub(crate) address: Address,
    pub(crate) name: String,
    payload_alignment: usize,
}

/// What only the thread inside a worker may touch.
pub(crate) struct State {
    /// First, as it points into much of the rest.
    pub(crate) engine: RefCell<Engine>,
    /// Operations that were done at once, but whose callbacks had to wait for the call to return.
    deferred: RefCell<VecDeque<(Request, Outcome)>>,
    epilogues: RefCell<FxHashMap<Token, Epilogue>>,
    ledger: RefCell<Ledger>,
    endpoints: RefCell<Endpoints>,
    mailroom: RefCell<Mailroom>,
    patience: Patience,
    pool: Pool,
}

/// Proof that this thread is inside a worker.
pub(crate) struct Entered<'a> {
    worker: &'a Worker,
    guard: Option<ReentrantMutexGuard<'a, ()>>,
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
        let engine = Engine::new(&context.inner).map_err(explain)?;
        let wakeup =
            context.has_wakeup.then(|| Wakeup::new(&engine)).transpose().map_err(explain)?;
        let address = engine.address().clone();
        Ok(Self {
            lock: (thread_mode == UCS_THREAD_MODE_MULTI || wakeup.is_some()).then(Default::default),
            origin: Origin::here(),
            state: State {
                engine: RefCell::new(engine),
                deferred: RefCell::default(),
                epilogues: RefCell::default(),
                ledger: RefCell::default(),
                endpoints: RefCell::default(),
                mailroom: RefCell::new(Mailroom::new(context.inner.config().unmatched_budget)),
                patience: Patience::default(),
                pool: Pool::new(context.client_area)?,
            },
            wakeup,
            thread_mode,
            name: name.unwrap_or_else(|| address.id().to_string()),
            address,
            payload_alignment,
        })
    }

    /// In a forked child, the lock may belong to a thread that exists only in the parent.
    #[inline(always)]
    pub(crate) fn enter(&self) -> Result<Entered<'_>> {
        #[inline(never)]
        fn acquire(
            lock: &ReentrantMutex<()>,
            origin: Origin,
        ) -> Option<ReentrantMutexGuard<'_, ()>> {
            origin.is_here().then(|| lock.lock())
        }
        let guard = match &self.lock {
            Some(lock) => Some(acquire(lock, self.origin).ok_or(FORKED)?),
            None => None,
        };
        Ok(Entered { worker: self, guard })
    }

    /// Waits until every buffer is back. Unfinished requests get no callback.
    ///
    /// It fails if a fork caught a thread inside the worker. The child's copy may then be half
    /// changed, and must not be dropped.
    pub(crate) fn shut_down(&self) -> Result<()> {
        if !self.origin.is_here() {
            let is_torn = self.lock.as_ref().is_some_and(ReentrantMutex::is_locked)
                || self.state.engine.try_borrow_mut().is_err();
            return if is_torn { Err(FORKED) } else { Ok(()) };
        }
        let worker = self.enter()?;
        while !worker.engine.borrow_mut().shut_down() {}
        worker.append_report();
        // These call the client's `finish`, which may look at its requests.
        drop(worker.epilogues.take());
        Ok(())
    }

    #[inline(never)]
    fn leave(&self, _guard: ReentrantMutexGuard<'_, ()>) {
        if let Some(wakeup) = &self.wakeup {
            wakeup.rouse_unless(|| self.state.may_sleep());
        }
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
        if let Some(guard) = self.guard.take() {
            self.worker.leave(guard);
        }
    }
}
