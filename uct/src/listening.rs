//! What every listening socket needs, whatever its transport.

use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags};
use tagwire_ucs::sys::{has_event, socket};
use tagwire_ucs::{Error, ErrorKind, Result};

/// Whether we lack descriptors or memory, which may pass.
pub(crate) fn is_shortage(error: &Error) -> bool {
    error.kind() == ErrorKind::Limit
}

/// The next waiting connection. Fails if one has to wait for a shortage to pass, or can never be
/// accepted.
pub(crate) fn next_caller<L: AsFd, S, A>(
    listener: &L,
    accept: fn(&L) -> io::Result<(S, A)>,
) -> Result<Option<S>> {
    loop {
        match accept(listener) {
            Ok((stream, _)) => return Ok(Some(stream)),
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            Err(error) => {
                let is_refused = socket::is_refusal(&error);
                let error = Error::system("accept a connection", error);
                // These failures come whether or not anyone is calling.
                let mut waiting = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
                let is_stuck =
                    (is_refused || is_shortage(&error)) && has_event(&mut waiting).unwrap_or(true);
                return if is_stuck { Err(error) } else { Ok(None) };
            }
        }
    }
}

/// Stops a listener. Closing alone would leave it open in a forked child.
pub(crate) fn close(listener: impl AsFd) {
    let _ = socket2::SockRef::from(&listener).shutdown(Shutdown::Both);
}
