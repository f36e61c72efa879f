//! Sleeping: one descriptor for the engine's events and for `ucp_worker_signal`.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::EventFd;
use tagwire::Error;
use tagwire::progress::Attended;
use tagwire_ucs::sys::event_fd;

use crate::boundary::{Result, UNSUPPORTED, refusal};

/// But for `rings`, the atomics change only inside the worker.
pub(crate) struct Wakeup {
    epoll: Epoll,
    doorbell: EventFd,
    /// The rings that have begun and have not been read, which spares most arming a system call.
    rings: AtomicU64,
    /// Whether the client may be asleep on the descriptor.
    is_armed: AtomicBool,
    /// The threads in `ucp_worker_wait`.
    sleepers: AtomicUsize,
    /// Whether it reports to an epoll set of the client's.
    has_joined: bool,
}

impl Wakeup {
    pub(super) fn new(engine: &Attended) -> tagwire::Result<Self> {
        let make = || {
            let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
            let doorbell = event_fd()?;
            let (notice, inside) = (engine.notice(), engine.enter());
            let descriptors = [inside.as_fd(), doorbell.as_fd()].into_iter();
            for descriptor in descriptors.chain(notice.as_ref().map(AsFd::as_fd)) {
                epoll.add(descriptor, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
            }
            nix::Result::Ok(Self {
                epoll,
                doorbell,
                rings: 0.into(),
                is_armed: false.into(),
                sleepers: 0.into(),
                has_joined: false,
            })
        };
        make().map_err(|error| Error::system("make a worker's event descriptor", error))
    }

    /// Has the client's epoll set report `data` for this worker, until the worker is destroyed.
    pub(super) fn join(&mut self, set: i32, data: u64, is_edge: bool) -> tagwire::Result<()> {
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
        self.rings.fetch_add(1, SeqCst);
        // It fails only if the counter is full, and then the descriptor is readable.
        let _ = self.doorbell.write(1);
    }

    /// Whether a signal may be pending.
    pub(super) fn is_signalled(&self) -> bool {
        self.rings.load(SeqCst) > 0 && self.sleepers.load(Relaxed) == 0
    }

    /// Notes that the client may go to sleep, unless a signal is pending or `arm_engine` fails.
    /// Returns whether it may.
    pub(super) fn arm(&self, arm_engine: impl FnOnce() -> bool) -> bool {
        // While threads sleep, the last of them to wake clears a signal, so that none misses it.
        let is_signalled = self.is_signalled() && self.take_signal();
        if is_signalled || !arm_engine() {
            return false;
        }
        self.is_armed.store(true, Relaxed);
        true
    }

    pub(super) fn add_sleeper(&self) {
        self.sleepers.fetch_add(1, Relaxed);
    }

    pub(super) fn remove_sleeper(&self) {
        if self.sleepers.fetch_sub(1, Relaxed) == 1 {
            self.is_armed.store(false, Relaxed);
            self.take_signal();
        }
    }

    fn take_signal(&self) -> bool {
        self.rings.load(SeqCst) > 0
            && self.doorbell.read().map(|count| self.rings.fetch_sub(count, SeqCst)).is_ok()
    }

    /// Wakes the client if it may be asleep, and a call since it armed the worker has left work.
    pub(super) fn wake_unless(&self, may_sleep: impl FnOnce() -> bool) {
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
