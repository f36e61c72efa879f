//! A clock cheap enough to read in a polling loop.

use std::time::Duration;

use nix::time::ClockId;

/// The time since boot, as of the kernel's last tick: up to 10 ms stale, and read without a system call.
#[inline]
pub fn coarse() -> Duration {
    ClockId::CLOCK_MONOTONIC_COARSE.now().map_or(Duration::ZERO, Duration::from)
}
