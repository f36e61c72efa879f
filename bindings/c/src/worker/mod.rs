//! What a worker handle points to: the engine, and all that C clients expect around it.
//!
//! The client's code runs only while nothing here is borrowed, so it may call us again.

mod active;
mod complete;
mod endpoints;
mod patience;
mod payload;
mod report;
mod start;
mod wakeup;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Deref;

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};
use rustc_hash::FxHashMap;
use tagwire::Address;
use tagwire::engine::{Engine, Outcome, Token};

pub(crate) use self::active::Handler;
use self::active::Mailroom;
pub(crate) use self::complete::Epilogue;
use self::endpoints::Endpoints;
pub(crate) use self::endpoints::{Endpoint, Profile};
use self::patience::Patience;
pub(crate) use self::wakeup::Wakeup;
use crate::abi::*;
use crate::boundary::{INVALID, Result, explain};
use crate::context::Context;
use crate::pool::Pool;
use crate::request::Request;

/// What sends, receives and makes progress.
pub struct Worker {
    /// Absent unless threads share the worker or may sleep on it. It is held across callbacks, so
    /// that they run one at a time, and none runs once `ucp_request_free` has returned.
    lock: Option<ReentrantMutex<()>>,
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
    /// The first failure since the last flush of an operation that has no request.
    unreported: Cell<ucs_status_t>,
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
        if thread_mode > UCS_THREAD_MODE_MULTI || !payload_alignment.is_power_of_two() {
            return Err(INVALID);
        }
        let engine = Engine::new(&context.inner).map_err(explain)?;
        let wakeup =
            context.has_wakeup.then(|| Wakeup::new(&engine)).transpose().map_err(explain)?;
        let address = engine.address().clone();
        Ok(Self {
            lock: (thread_mode == UCS_THREAD_MODE_MULTI || wakeup.is_some()).then(Default::default),
            state: State {
                engine: RefCell::new(engine),
                deferred: RefCell::default(),
                epilogues: RefCell::default(),
                unreported: Cell::new(UCS_OK),
                endpoints: RefCell::default(),
                mailroom: RefCell::default(),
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

    #[inline(always)]
    pub(crate) fn enter(&self) -> Entered<'_> {
        #[inline(never)]
        fn acquire(lock: &ReentrantMutex<()>) -> ReentrantMutexGuard<'_, ()> {
            lock.lock()
        }
        Entered { worker: self, guard: self.lock.as_ref().map(acquire) }
    }

    /// Waits until every buffer is back. Unfinished requests get no callback.
    pub(crate) fn shut_down(&self) {
        let worker = self.enter();
        while !worker.engine.borrow_mut().shut_down() {}
        worker.append_report();
        // These call the client's `finish`, which may look at its requests.
        drop(worker.epilogues.take());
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
