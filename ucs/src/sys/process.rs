//! Another process on this host: whether it lives, and copies to and from its memory.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{getsockopt, sockopt};

use crate::memory::Region;

/// A process, held by a pidfd so that a reused PID is never mistaken for it.
#[derive(Debug)]
pub struct Process {
    pid: libc::pid_t,
    pidfd: OwnedFd,
    is_ours: bool,
}

impl Process {
    /// The process at the other end of a Unix socket, given the PID in its credentials.
    ///
    /// The PID is 0 if the process is outside our PID namespace.
    pub fn behind(socket: BorrowedFd<'_>, pid: libc::pid_t) -> io::Result<Self> {
        let pidfd = match getsockopt(&socket, sockopt::PeerPidfd) {
            // Before Linux 6.5. If the socket is still open afterwards, the PID had not been reused.
            Err(Errno::ENOPROTOOPT) => {
                let pidfd = open_pidfd(pid)?;
                if has_event(&mut [PollFd::new(socket, PollFlags::empty())]) {
                    return Err(Errno::ESRCH.into());
                }
                pidfd
            }
            pidfd => pidfd?,
        };
        Ok(Self { pid, pidfd, is_ours: pid == nix::unistd::getpid().as_raw() })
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
        has_event(&mut [PollFd::new(self.pidfd.as_fd(), PollFlags::POLLIN)])
    }

    /// Fills the host region `local` from `address` in whichever process has the PID: see
    /// [`Self::is_unchanged`].
    pub fn read(&self, address: u64, local: Region) -> io::Result<()> {
        self.copy(libc::process_vm_readv, address, local)
    }

    /// Copies the host region `local` to `address` in whichever process has the PID.
    ///
    /// # Safety
    /// If the process is this one, the range at `address` must be ours to write.
    pub unsafe fn write(&self, address: u64, local: Region) -> io::Result<()> {
        self.copy(libc::process_vm_writev, address, local)
    }

    /// Whether the PID still names the program that holds `socket` open. An exit frees the PID for
    /// a stranger; an `exec` keeps the PID but closes the socket.
    pub fn is_unchanged(&self, socket: BorrowedFd<'_>) -> bool {
        let exit = PollFd::new(self.pidfd.as_fd(), PollFlags::POLLIN);
        !has_event(&mut [exit, PollFd::new(socket, PollFlags::empty())])
    }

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

impl AsFd for Process {
    /// Readable once the process has exited.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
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

fn open_pidfd(pid: libc::pid_t) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointers, and a descriptor that it returns is new and ours.
    unsafe {
        let descriptor = Errno::result(libc::syscall(libc::SYS_pidfd_open, pid, 0))?;
        Ok(OwnedFd::from_raw_fd(descriptor as i32))
    }
}

fn has_event(descriptors: &mut [PollFd<'_>]) -> bool {
    loop {
        match poll(descriptors, PollTimeout::ZERO) {
            Err(Errno::EINTR) => {}
            ready => return ready.is_ok_and(|count| count > 0),
        }
    }
}
