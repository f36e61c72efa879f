//! Starting the ranks' processes.
//!
//! `Command::spawn` would wait for each `exec` before the next fork. We wait once, for all of them.

use std::convert::Infallible;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{ForkResult, Pid, fork, getpid, getppid};

use crate::options::Options;
use crate::{LAUNCHER_FAILED, binding};

/// It must be used before the process has a second thread.
pub(crate) struct Starter<'a> {
    options: &'a Options,
    cpus: Option<Vec<CpuSet>>,
    supervisor: Pid,
    /// A rank holds this pipe until its `exec`. If that fails, it writes the error's number.
    errors: (PipeReader, PipeWriter),
}

impl<'a> Starter<'a> {
    pub(crate) fn new(options: &'a Options) -> io::Result<Self> {
        let cpus = if options.is_unbound { None } else { binding::plan(options.ranks) };
        Ok(Self { options, cpus, supervisor: getpid(), errors: io::pipe()? })
    }

    /// Returns the process and our end of its PMI socket.
    pub(crate) fn start(
        &self,
        rank: usize,
        outputs: [OwnedFd; 2],
    ) -> io::Result<(Pid, UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        // SAFETY: there is only one thread.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            return Ok((child, ours));
        }
        let Err(error) = self.become_rank(rank, &theirs, outputs);
        let number = error.raw_os_error().unwrap_or(libc::EINVAL);
        let _ = (&self.errors.1).write_all(&number.to_ne_bytes());
        std::process::exit(LAUNCHER_FAILED.into())
    }

    /// Waits until every rank runs the program, or one has failed to.
    pub(crate) fn finish(self) -> io::Result<()> {
        let ((mut reader, writer), mut number) = (self.errors, [0; 4]);
        drop(writer);
        match reader.read(&mut number)? {
            0 => Ok(()),
            _ => Err(io::Error::from_raw_os_error(i32::from_ne_bytes(number))),
        }
    }

    fn become_rank(
        &self,
        rank: usize,
        socket: &UnixStream,
        [output, error]: [OwnedFd; 2],
    ) -> io::Result<Infallible> {
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        if getppid() != self.supervisor {
            return Err(Errno::ESRCH.into());
        }
        if let Some(cpus) = &self.cpus {
            sched_setaffinity(Pid::from_raw(0), &cpus[rank])?;
        }
        fcntl(socket, FcntlArg::F_SETFD(FdFlag::empty()))?;
        SigSet::empty().thread_set_mask()?;
        Err(Command::new(&self.options.program)
            .args(&self.options.arguments)
            .env("PMI_FD", socket.as_raw_fd().to_string())
            .env("PMI_RANK", rank.to_string())
            .env("PMI_SIZE", self.options.ranks.to_string())
            .stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() })
            .stdout(output)
            .stderr(error)
            // A signal then also reaches the program behind a wrapper script.
            .process_group(0)
            .exec())
    }
}
