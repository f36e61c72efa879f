//! Sleeping on descriptors.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};

/// Sleeps until one of `descriptors` is readable, `timeout` passes or a signal comes.
pub fn wait_readable<const N: usize>(descriptors: &[BorrowedFd<'_>; N], timeout: Option<Duration>) {
    let mut descriptors = descriptors.map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN));
    // Every caller looks again at what it waits for, whatever ended the sleep.
    let _ = ppoll(&mut descriptors, timeout.map(Into::into), None);
}
