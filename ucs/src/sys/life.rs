//! Learning whether a process has exited, without ever mistaking a successor to its PID for it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::getpid;

use super::{has_event, wait_readable};

/// Waits for at most `limit`, until no running process has this PID.
pub fn await_exit(pid: libc::pid_t, limit: Duration) {
    if let Ok(pidfd) = open_pidfd(pid) {
        wait_readable(&[pidfd.as_fd()], Some(limit));
    }
}

/// A descriptor that the kernel ties to one process, and not to its PID.
#[derive(Debug)]
pub(super) enum Life {
    Pidfd(OwnedFd),
    /// Its `stat` in `/proc`, where there are no pidfds. This cannot wake a sleeper.
    Stat(File),
}

impl Life {
    /// That of the process at the other end of a Unix socket, given the PID in its credentials.
    pub(super) fn behind(socket: BorrowedFd<'_>, pid: libc::pid_t) -> io::Result<Self> {
        match getsockopt(&socket, sockopt::PeerPidfd) {
            // That fails on Linux before 6.5, or under a seccomp filter.
            Err(errno) if is_missing(errno) => {}
            pidfd => return Ok(Self::Pidfd(pidfd?)),
        }
        if pid == getpid().as_raw() && every_peer_seems_ours()? {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let life = match open_pidfd(pid) {
            // That fails on Linux before 5.3, or under a seccomp filter.
            Err(errno) if is_missing(errno) => Self::Stat(open_stat(pid)?),
            pidfd => Self::Pidfd(pidfd?),
        };
        // If the socket is still open afterwards, the PID had not been reused.
        if has_event(&mut [PollFd::new(socket, PollFlags::empty())])? {
            return Err(Errno::ESRCH.into());
        }
        Ok(life)
    }

    pub(super) fn pidfd(&self) -> Option<BorrowedFd<'_>> {
        if let Self::Pidfd(pidfd) = self { Some(pidfd.as_fd()) } else { None }
    }

    /// Whether all its threads have ended.
    pub(super) fn is_over(&self) -> io::Result<bool> {
        match self {
            Self::Pidfd(pidfd) => has_event(&mut [PollFd::new(pidfd.as_fd(), PollFlags::POLLIN)]),
            Self::Stat(stat) => shows_exit(stat),
        }
    }

    /// Whether the process has ended or `socket` has been closed.
    pub(super) fn is_over_or_closed(&self, socket: BorrowedFd<'_>) -> io::Result<bool> {
        let closed = PollFd::new(socket, PollFlags::empty());
        match self.pidfd() {
            Some(pidfd) => has_event(&mut [PollFd::new(pidfd, PollFlags::POLLIN), closed]),
            None => Ok(has_event(&mut [closed])? || self.is_over()?),
        }
    }
}

fn is_missing(errno: Errno) -> bool {
    matches!(errno, Errno::ENOPROTOOPT | Errno::ENOSYS | Errno::EPERM | Errno::EACCES)
}

/// gVisor may give the asker's own credentials for any socket, even one that has no peer.
fn every_peer_seems_ours() -> io::Result<bool> {
    let credentials = getsockopt(&UnixDatagram::unbound()?, sockopt::PeerCredentials)?;
    Ok(credentials.pid() != 0)
}

fn open_pidfd(pid: libc::pid_t) -> nix::Result<OwnedFd> {
    // SAFETY: the call takes no pointers, and a descriptor that it returns is new and ours.
    unsafe {
        let descriptor = Errno::result(libc::syscall(libc::SYS_pidfd_open, pid, 0))?;
        Ok(OwnedFd::from_raw_fd(descriptor as i32))
    }
}

fn open_stat(pid: libc::pid_t) -> io::Result<File> {
    // The `/proc` of another PID namespace has other processes under these numbers.
    if std::fs::read_link("/proc/self")?.as_os_str() != getpid().to_string().as_str() {
        return Err(io::ErrorKind::NotFound.into());
    }
    let stat = File::open(format!("/proc/{pid}/stat"))?;
    shows_exit(&stat).map(|_| stat)
}

fn shows_exit(stat: &File) -> io::Result<bool> {
    /// The place of `num_threads` among the fields after the state.
    const THREADS: usize = 16;
    let mut line = [0; 512];
    let length = match stat.read_at(&mut line, 0) {
        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => return Ok(true),
        length => length?,
    };
    // The program's name comes first, and may hold any byte.
    let after_name = line[..length].rsplit(|&byte| byte == b')').next().unwrap_or_default();
    let mut fields = after_name.trim_ascii().split(|&byte| byte == b' ');
    // A main thread that ends before the others is a zombie too.
    Ok(matches!(fields.next(), Some(b"Z" | b"X"))
        && matches!(fields.nth(THREADS), Some(b"0" | b"1")))
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use nix::sys::wait::{Id, WaitPidFlag, waitid};
    use nix::unistd::Pid;

    use super::*;

    #[test]
    fn stat_shows_an_exit_before_and_after_it_is_reaped() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let pid = Pid::from_raw(child.id() as _);
        let life = Life::Stat(open_stat(pid.as_raw()).unwrap());
        assert!(!life.is_over().unwrap());
        drop(child.stdin.take());
        waitid(Id::Pid(pid), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT).unwrap();
        assert!(life.is_over().unwrap());
        child.wait().unwrap();
        assert!(life.is_over().unwrap());
    }
}
