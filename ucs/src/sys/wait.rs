//! Sleeping on descriptors.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::{EfdFlags, EventFd};

/// A descriptor by which one thread wakes another. It never blocks, and closes on `exec`.
pub fn event_fd() -> nix::Result<EventFd> {
    EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
}

/// Sleeps until one of `descriptors` is readable, `timeout` passes or a signal comes.
pub fn wait_readable<const N: usize>(descriptors: &[BorrowedFd<'_>; N], timeout: Option<Duration>) {
    let mut descriptors = descriptors.map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN));
    // Every caller looks again at what it waits for, whatever ended the sleep.
    let _ = ppoll(&mut descriptors, timeout.map(Into::into), None);
}

/// Whether any of `descriptors` has an event now. It fails only if this process may not wait.
pub fn has_event(descriptors: &mut [PollFd<'_>]) -> io::Result<bool> {
    loop {
        match ppoll(descriptors, Some(Duration::ZERO.into()), None) {
            Err(Errno::EINTR) => {}
            ready => return Ok(ready? > 0),
        }
    }
}
