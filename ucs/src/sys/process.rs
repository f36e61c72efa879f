//! Another process on this host: whether it lives, and copies to and from its memory.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;

use super::life::Life;
use crate::memory::Region;

/// A process, held by a descriptor so that a reused PID is never mistaken for it.
#[derive(Debug)]
pub struct Process {
    pid: libc::pid_t,
    life: Life,
    is_ours: bool,
}

impl Process {
    /// The process at the other end of a Unix socket, given the PID in its credentials.
    ///
    /// The PID is 0 if the process is outside our PID namespace.
    pub fn behind(socket: BorrowedFd<'_>, pid: libc::pid_t) -> io::Result<Self> {
        Ok(Self {
            pid,
            life: Life::behind(socket, pid)?,
            is_ours: pid == nix::unistd::getpid().as_raw(),
        })
    }

    /// Its PID in our namespace, or 0.
    pub fn pid(&self) -> libc::pid_t {
        self.pid
    }

    /// Whether the process has a PID in our namespace, without which its memory is out of reach.
    pub fn is_visible(&self) -> bool {
        self.pid > 0
    }

    /// Whether this is the calling process.
    pub fn is_ours(&self) -> bool {
        self.is_ours
    }

    /// Whether all its threads have ended.
    pub fn has_exited(&self) -> bool {
        self.life.is_over().unwrap_or(false)
    }

    /// Readable once the process has exited. Where there is none, ask [`Self::has_exited`] at times.
    pub fn pidfd(&self) -> Option<BorrowedFd<'_>> {
        self.life.pidfd()
    }

    /// A copy of its descriptor `number`. It takes a pidfd, and the permission that [`Self::read`] does.
    pub fn copy_descriptor(&self, number: RawFd) -> io::Result<OwnedFd> {
        let pidfd = self.pidfd().ok_or(io::ErrorKind::Unsupported)?.as_raw_fd();
        // SAFETY: the call touches no memory, and gives a descriptor that nobody owns.
        unsafe {
            let copy = Errno::result(libc::syscall(libc::SYS_pidfd_getfd, pidfd, number, 0))?;
            Ok(OwnedFd::from_raw_fd(copy as RawFd))
        }
    }

    /// Fills the host region `local` from `address` in whichever process has the PID: see
    /// [`Self::is_unchanged`].
    #[inline(always)]
    pub fn read(&self, address: u64, local: Region) -> io::Result<()> {
        self.copy(libc::process_vm_readv, address, local)
    }

    /// Copies the host region `local` to `address` in whichever process has the PID.
    ///
    /// # Safety
    /// If the process is this one, the range at `address` must be ours to write.
    #[inline(always)]
    pub unsafe fn write(&self, address: u64, local: Region) -> io::Result<()> {
        self.copy(libc::process_vm_writev, address, local)
    }

    /// Whether the PID still names the program that holds `socket` open. An exit frees the PID for
    /// a stranger; an `exec` keeps the PID but closes the socket.
    pub fn is_unchanged(&self, socket: BorrowedFd<'_>) -> bool {
        !self.life.is_over_or_closed(socket).unwrap_or(true)
    }

    /// Inlined, as are its callers: each return after a system call is mispredicted.
    #[inline(always)]
    fn copy(&self, call: CrossCopy, mut address: u64, mut local: Region) -> io::Result<()> {
        while !local.is_empty() {
            let ours = libc::iovec { iov_base: local.as_ptr().cast(), iov_len: local.len() };
            let theirs = libc::iovec { iov_base: address as *mut _, iov_len: local.len() };
            // SAFETY: `local` is valid by its own promise, and the kernel checks the other range.
            let moved = Errno::result(unsafe { call(self.pid, &ours, 1, &theirs, 1, 0) })? as usize;
            if moved == 0 {
                return Err(Errno::EFAULT.into());
            }
            (address, local) = (address.wrapping_add(moved as u64), local.skip(moved));
        }
        Ok(())
    }
}

type CrossCopy = unsafe extern "C" fn(
    libc::pid_t,
    *const libc::iovec,
    libc::c_ulong,
    *const libc::iovec,
    libc::c_ulong,
    libc::c_ulong,
) -> isize;
