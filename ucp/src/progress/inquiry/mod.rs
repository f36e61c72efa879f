//! Asking a running process for its workers' reports, as `tagwire-info PID` does.
//!
//! While a process has a worker that its helper thread serves, it listens on an abstract Unix
//! socket. A caller of the same user gets the reports as text, and sends nothing.

mod ask;
mod listener;

use std::io;

use nix::sys::socket::{getsockopt, sockopt};
use socket2::Socket;

pub use self::ask::ask_process;
pub(super) use self::listener::Listener;

/// How the socket's name starts. The rest keeps it apart from those of other processes.
const NAME_PREFIX: &str = "tagwire-report-";
/// Ends a whole answer. The end of the stream would not: a forked child may hold it open.
const END: u8 = 0;

/// The PID at the other end of `socket`, if that process is of our own user.
fn pid_of_same_user(socket: &Socket) -> io::Result<Option<i32>> {
    /// How every user looks that our user namespace does not map.
    const OVERFLOW_UID: u32 = 65534;
    let peer = getsockopt(socket, sockopt::PeerCredentials)?;
    let maps_all = || {
        let map = std::fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
        map.split_whitespace().eq(["0", "0", "4294967295"])
    };
    let is_ours = peer.uid() == nix::unistd::geteuid().as_raw();
    Ok((is_ours && (peer.uid() != OVERFLOW_UID || maps_all())).then(|| peer.pid()))
}
