//! Cross-memory attach: copying straight between the host memory of two processes.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use tagwire_ucs::memory::Region;

use super::Role;
use crate::same_host::LocalPeer;

/// For this long after the peer was seen alive, its PID is taken to be its own: no process exits,
/// is reaped and has a successor so soon. An `exec` shows only once it closes the socket, which is
/// far later than this anyway. Looking is a system call, which can cost a seventh of a 64 KiB copy.
const SIGHTING_LASTS: Duration = Duration::from_micros(50);

/// Copies to and from one peer, and never a stranger that has taken its PID.
pub(crate) struct Cma {
    peer: Arc<LocalPeer>,
    last_seen: Option<Instant>,
    /// Whether the system has refused us, by role. Yama may allow one direction and not the other.
    is_denied: [bool; 2],
}

impl Cma {
    pub(crate) fn new(peer: Arc<LocalPeer>) -> Self {
        Self { peer, last_seen: None, is_denied: [false; 2] }
    }

    pub(crate) fn is_denied(&self, role: Role) -> bool {
        self.is_denied[role as usize]
    }

    /// Copies between the host region `ours` and `address` in the peer. Returns whether it could.
    #[inline(always)]
    pub(crate) fn copy(&mut self, role: Role, ours: Region, address: u64) -> bool {
        let copied = match role {
            Role::Sender => self.write(address, ours),
            Role::Receiver => self.read(address, ours),
        };
        self.is_denied[role as usize] |= copied.as_ref().is_err_and(|error| {
            matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported)
        });
        copied.is_ok()
    }

    #[inline(always)]
    fn read(&mut self, address: u64, local: Region) -> io::Result<()> {
        self.peer.other_process()?.1.read(address, local)?;
        self.check_unchanged()
    }

    #[inline(always)]
    fn write(&mut self, address: u64, local: Region) -> io::Result<()> {
        self.check_unchanged()?;
        // SAFETY: the process is not this one.
        unsafe { self.peer.other_process()?.1.write(address, local) }
    }

    fn check_unchanged(&mut self) -> io::Result<()> {
        let now = Instant::now();
        if self.last_seen.is_none_or(|seen| now - seen > SIGHTING_LASTS) {
            let (socket, process) = self.peer.other_process()?;
            if !process.is_unchanged(socket.as_fd()) {
                return Err(Errno::ESRCH.into());
            }
            self.last_seen = Some(now);
        }
        Ok(())
    }
}
