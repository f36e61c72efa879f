//! Where a worker gets its time: the system, or in a test, a simulation.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::sys::timerfd::{self, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use nix::time::ClockId;

use super::{has_event, wait_readable};
use crate::{Error, Result};

/// A clock with one alarm. Its descriptor gives an edge-triggered event when the alarm goes off.
pub trait Clock: AsFd + Send {
    /// The time.
    fn now(&self) -> Instant;

    /// A value that changes every few milliseconds, and is cheap enough to read in a polling loop.
    fn tick(&self) -> Duration;

    /// Sets the alarm for `deadline`, which may have passed, in place of any earlier setting.
    fn set_alarm(&mut self, deadline: Instant) -> io::Result<()>;

    /// Sleeps until `descriptor` is readable, or for at most `limit`. It may return early.
    fn sleep(&self, descriptor: BorrowedFd<'_>, limit: Duration);
}

/// The system's monotonic clock.
#[derive(Debug)]
pub struct SystemClock(TimerFd);

impl SystemClock {
    /// Fails if this process may not set a timer or wait. Found later, that could not be reported,
    /// and a wait would never end.
    pub fn new() -> Result<Self> {
        let flags = TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK;
        let timer = TimerFd::new(timerfd::ClockId::CLOCK_MONOTONIC, flags)
            .map_err(|error| Error::system("make a timer", error))?;
        timer.unset().map_err(|error| Error::system("set a timer", error))?;
        has_event(&mut []).map_err(|error| Error::system("wait with ppoll", error))?;
        Ok(Self(timer))
    }
}

impl Clock for SystemClock {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn tick(&self) -> Duration {
        coarse()
    }

    fn set_alarm(&mut self, deadline: Instant) -> io::Result<()> {
        // Zero would stop the timer.
        let delay = deadline.saturating_duration_since(self.now()).max(Duration::from_nanos(1));
        Ok(self.0.set(Expiration::OneShot(delay.into()), TimerSetTimeFlags::empty())?)
    }

    fn sleep(&self, descriptor: BorrowedFd<'_>, limit: Duration) {
        wait_readable(&[descriptor], Some(limit));
    }
}

impl AsFd for SystemClock {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// How long it is until the next multiple of `period`, which comes at once for every process.
pub fn until_next(period: Duration) -> Duration {
    let now = ClockId::CLOCK_MONOTONIC.now().map_or(Duration::ZERO, Duration::from);
    period - Duration::from_nanos((now.as_nanos() % period.as_nanos()) as u64)
}

/// The processor time that all of this process's threads have used.
pub fn process_time() -> Duration {
    ClockId::CLOCK_PROCESS_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from)
}

/// The time since boot, as of the kernel's last tick: up to 10 ms stale, and read without a system call.
#[inline]
pub fn coarse() -> Duration {
    ClockId::CLOCK_MONOTONIC_COARSE.now().map_or(Duration::ZERO, Duration::from)
}
