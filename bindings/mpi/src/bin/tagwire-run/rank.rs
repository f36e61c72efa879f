//! Starting the process of one rank.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, getpid, getppid};

use crate::options::Options;

/// Returns the process and our end of its PMI socket. It must be called on the main thread, since
/// the rank is killed when the thread that started it ends.
pub(crate) fn start(
    options: &Options,
    rank: usize,
    cpus: Option<CpuSet>,
    [output, error]: [OwnedFd; 2],
) -> io::Result<(Pid, UnixStream)> {
    let ((ours, theirs), supervisor) = (UnixStream::pair()?, getpid());
    let mut command = Command::new(&options.program);
    command
        .args(&options.arguments)
        .env("PMI_FD", theirs.as_raw_fd().to_string())
        .env("PMI_RANK", rank.to_string())
        .env("PMI_SIZE", options.ranks.to_string())
        .stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() })
        .stdout(output)
        .stderr(error)
        // A signal then also reaches the program behind a wrapper script.
        .process_group(0);
    let prepare = move || {
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        if getppid() != supervisor {
            return Err(io::ErrorKind::Interrupted.into());
        }
        cpus.map_or(Ok(()), |cpus| sched_setaffinity(Pid::from_raw(0), &cpus))?;
        fcntl(&theirs, FcntlArg::F_SETFD(FdFlag::empty()))?;
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: it only makes system calls, with no lock and no allocation.
    let child = unsafe { command.pre_exec(prepare) }.spawn()?;
    Ok((Pid::from_raw(child.id().cast_signed()), ours))
}
