//! Sleeping: one descriptor for the engine's events and for `ucp_worker_signal`.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use tagwire::Error;
use tagwire::engine::Engine;
use tagwire_ucs::sys::wait_readable;

use super::{Entered, State, Worker};
use crate::abi::*;
use crate::boundary::{Failure, INVALID, Result, UNSUPPORTED, check, pointer_status, refusal};
use crate::request::Request;

/// How many idle progress calls a blocking function makes before it sleeps.
const SPINS: u32 = 2000;
/// It sleeps no longer than this, since another thread may complete its request unnoticed.
const NAP: Duration = Duration::from_millis(1);

/// The atomics change only inside the worker.
pub(crate) struct Wakeup {
    epoll: Epoll,
    bell: EventFd,
    /// Whether the client may be asleep on the descriptor.
    is_armed: AtomicBool,
    /// The threads in `ucp_worker_wait`.
    sleepers: AtomicUsize,
    /// Whether it reports to an epoll set of the client's.
    has_joined: bool,
}

impl Wakeup {
    pub(super) fn new(engine: &Engine) -> tagwire::Result<Self> {
        let make = || {
            let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
            let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
            epoll.add(engine, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
            epoll.add(&bell, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
            nix::Result::Ok(Self {
                epoll,
                bell,
                is_armed: false.into(),
                sleepers: 0.into(),
                has_joined: false,
            })
        };
        make().map_err(|error| Error::system("make a worker's event descriptor", error))
    }

    /// Has the client's epoll set report `data` for this worker, until the worker is destroyed.
    pub(crate) fn join(&mut self, set: i32, data: u64, is_edge: bool) -> tagwire::Result<()> {
        self.has_joined = true;
        let events = libc::EPOLLIN | if is_edge { libc::EPOLLET } else { 0 };
        let mut event = libc::epoll_event { events: events as u32, u64: data };
        // SAFETY: the event is valid, and the kernel checks the descriptors.
        match unsafe {
            libc::epoll_ctl(set, libc::EPOLL_CTL_ADD, self.as_fd().as_raw_fd(), &mut event)
        } {
            0 => Ok(()),
            _ => Err(Error::system("add a worker to `event_fd`", std::io::Error::last_os_error())),
        }
    }

    /// What the client polls.
    pub(crate) fn descriptor(&self) -> Result<RawFd> {
        if self.has_joined {
            return Err(refusal!(UNSUPPORTED, "ucp_worker_get_efd: poll the worker's `event_fd`"));
        }
        Ok(self.as_fd().as_raw_fd())
    }

    /// Any thread may call it, whatever the thread mode.
    pub(crate) fn signal(&self) {
        // It fails only if the counter is full, and then the descriptor is readable.
        let _ = self.bell.write(1);
    }

    /// Wakes whoever went to sleep on a promise that a later call has broken.
    pub(super) fn rouse_unless(&self, may_sleep: impl FnOnce() -> bool) {
        if self.is_armed.load(Relaxed) && !may_sleep() {
            self.is_armed.store(false, Relaxed);
            self.signal();
        }
    }
}

impl AsFd for Wakeup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }
}

impl Worker {
    pub(crate) fn wakeup(&self) -> Result<&Wakeup> {
        // A forked child shares these descriptors, and would wake its parent or take its events.
        self.origin.check()?;
        self.wakeup.as_ref().ok_or_else(|| refusal!(INVALID, "sleeping needs UCP_FEATURE_WAKEUP"))
    }

    /// Sleeps until there is something to do, or a signal.
    pub(crate) fn wait(&self) -> Result<()> {
        let (wakeup, worker) = (self.wakeup()?, self.enter()?);
        match worker.arm() {
            Err(Failure(UCS_ERR_BUSY)) => return Ok(()),
            other => other?,
        }
        wakeup.sleepers.fetch_add(1, Relaxed);
        drop(worker);
        wait_readable(&[wakeup.as_fd()], None);
        let _worker = self.enter()?;
        if wakeup.sleepers.fetch_sub(1, Relaxed) == 1 {
            wakeup.is_armed.store(false, Relaxed);
            let _ = wakeup.bell.read();
        }
        Ok(())
    }

    /// Makes progress until what an operation returned is complete, and frees it.
    pub(crate) fn block_on(&self, returned: ucs_status_ptr_t) -> Result<()> {
        // SAFETY: it is a status, or a request that we have just opened.
        let Ok(request) = (unsafe { Request::new(returned) }) else {
            return check(pointer_status(returned));
        };
        let mut idle = 0;
        while request.status() == UCS_INPROGRESS {
            let worker = self.enter()?;
            idle = if worker.progress() == 0 { SPINS.min(idle + 1) } else { 0 };
            if idle == SPINS && worker.engine.borrow_mut().arm() {
                let descriptor = worker.engine.borrow().as_fd().as_raw_fd();
                drop(worker);
                // SAFETY: the engine keeps it open as long as the worker lives.
                wait_readable(&[unsafe { BorrowedFd::borrow_raw(descriptor) }], Some(NAP));
            }
        }
        let status = request.status();
        self.enter()?.release(request);
        check(status)
    }
}

impl Entered<'_> {
    /// Succeeds if the descriptor will be readable as soon as there is something to do.
    pub(crate) fn arm(&self) -> Result<()> {
        let wakeup = self.worker.wakeup()?;
        // The last of the threads that a signal wakes clears it, so that none of them misses it.
        let is_signalled = wakeup.sleepers.load(Relaxed) == 0 && wakeup.bell.read().is_ok();
        if is_signalled || !self.engine.borrow_mut().arm() || !self.may_sleep() {
            return Err(Failure(UCS_ERR_BUSY));
        }
        wakeup.is_armed.store(true, Relaxed);
        Ok(())
    }
}

impl State {
    pub(super) fn may_sleep(&self) -> bool {
        let engine = self.engine.borrow();
        engine.is_armed() && !engine.has_events() && self.deferred.borrow().is_empty()
    }
}
