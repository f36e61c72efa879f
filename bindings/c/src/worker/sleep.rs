//! The calls that sleep: `ucp_worker_arm`, `ucp_worker_wait`, and the blocking functions.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use tagwire::progress::{Backoff, NAP};
use tagwire_ucs::sys::wait_readable;

use super::wakeup::Wakeup;
use super::{Entered, Worker};
use crate::abi::*;
use crate::boundary::{Failure, INVALID, Result, check, pointer_status, refusal};
use crate::request::Request;

impl Worker {
    pub(crate) fn wakeup(&self) -> Result<&Wakeup> {
        // A forked child shares these descriptors, and would wake its parent or take its events.
        self.origin.check()?;
        self.wakeup.as_ref().ok_or_else(|| refusal!(INVALID, "sleeping needs UCP_FEATURE_WAKEUP"))
    }

    /// Succeeds if the descriptor will be readable as soon as there is something to do.
    pub(crate) fn arm(&self) -> Result<()> {
        let wakeup = self.wakeup()?;
        let has_work = self.finds_work_soon(wakeup);
        let state = self.enter()?;
        let is_armed = wakeup.arm(|| !has_work && state.operations.arm());
        if is_armed { Ok(()) } else { Err(Failure(UCS_ERR_BUSY)) }
    }

    /// Sleeps until there is something to do, or a signal.
    pub(crate) fn wait(&self) -> Result<()> {
        let wakeup = self.wakeup()?;
        let has_work = self.finds_work_soon(wakeup);
        let state = self.enter()?;
        if !wakeup.arm(|| !has_work && state.operations.arm()) {
            return Ok(());
        }
        wakeup.add_sleeper();
        drop(state);
        wait_readable(&[wakeup.as_fd()], None);
        let _state = self.enter()?;
        wakeup.remove_sleeper();
        Ok(())
    }

    /// Makes progress until what an operation returned is complete, and frees it.
    pub(crate) fn block_on(&self, returned: ucs_status_ptr_t) -> Result<()> {
        // SAFETY: it is a status, or a request that we have just opened.
        let Ok(request) = (unsafe { Request::new(returned) }) else {
            return check(pointer_status(returned));
        };
        let mut backoff = Backoff::default();
        while request.status() == UCS_INPROGRESS {
            let worked = self.enter()?.progress();
            if worked {
                backoff = Backoff::default();
            } else if !backoff.snooze() {
                self.nap()?;
            }
        }
        let status = request.status();
        self.enter()?.operations.release(request);
        check(status)
    }

    /// Polls for a moment, if that has lately spared a sleep. No callback runs.
    fn finds_work_soon(&self, wakeup: &Wakeup) -> bool {
        let has_work = |state: Entered<'_>| {
            state.operations.has_deferred() || state.operations.engine().progress()
        };
        !wakeup.is_signalled() && self.arm_backoff.poll(|| self.enter().is_ok_and(has_work))
    }

    /// Sleeps only briefly, since another thread, or the helper, may complete our request and not
    /// wake us.
    fn nap(&self) -> Result<()> {
        let descriptor = {
            let state = self.enter()?;
            let mut engine = state.operations.engine();
            engine.arm().then(|| engine.as_fd().as_raw_fd())
        };
        if let Some(descriptor) = descriptor {
            // SAFETY: the engine keeps it open as long as the worker lives.
            wait_readable(&[unsafe { BorrowedFd::borrow_raw(descriptor) }], Some(NAP));
        }
        Ok(())
    }
}
