//! Ending a job step of `srun` when a rank fails. Unless it is given `-K`, Slurm lets the others
//! run on, and they could wait for the failed rank until the job's time limit.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::{env, io};

use super::ending::{self, Control, GRACE};
use super::pmi;

/// Sends PMI's `abort` if its input ends without a line. It runs in the background, so it is no
/// child of the program's, and it sits out the signals that warn a job of its time limit.
const GUARD: &str = "trap '' USR1 USR2; exec 3<&0; { read -r line <&3 || echo cmd=abort; } &";

/// A rank of `srun --mpi=pmi2`. It keeps the PMI socket until the process exits.
#[derive(Clone)]
pub(super) struct Step {
    socket: Arc<UnixStream>,
    /// The input of a shell that speaks for us if a signal kills us, which Slurm does not act on.
    guard: Option<Arc<UnixStream>>,
}

/// Whether the PMIx job with this name is a step of Slurm's.
pub(super) fn is_pmix_step(namespace: &[u8]) -> bool {
    namespace.starts_with(b"slurm.pmix.")
}

impl Step {
    /// The step, if `store` is the name that Slurm gives to its key-value store.
    pub(super) fn join(socket: &Arc<UnixStream>, store: &str) -> Option<Self> {
        let [job, step] = ["SLURM_JOB_ID", "SLURM_STEP_ID"].map(env::var);
        if store != format!("{}.{}", job.ok()?, step.ok()?) || !ending::watch_exit() {
            return None;
        }
        // Without a shell, a killed rank ends the job only by failing those that wait for it.
        Some(Self { socket: socket.clone(), guard: start_guard(socket).ok().map(Arc::new) })
    }

    /// Dismisses the guard. The process may now call `exec` or `_exit`, which to the guard would
    /// look like a death.
    pub(super) fn leave(&self) {
        if let Some(mut guard) = self.guard.as_deref() {
            let _ = guard.write_all(b"\n");
        }
    }
}

impl Control for Step {
    fn abort(&self, code: u8) {
        pmi::send_abort(&self.socket, code);
        self.leave();
    }

    fn exit_needs_abort(&self, code: u8) -> bool {
        let _ = self.socket.set_read_timeout(Some(GRACE));
        // Failing ranks meet in a barrier, which gives the others time to print their errors. If
        // all come, none has to be killed, and `srun` exits with their own code.
        if code != 0 && pmi::ask(&self.socket, "barrier_in").is_err() {
            return true;
        }
        self.leave();
        let _ = pmi::ask(&self.socket, "finalize");
        false
    }
}

fn start_guard(socket: &UnixStream) -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut shell = Command::new("/bin/sh")
        .args(["-c", GUARD])
        .env_clear()
        .stdin(OwnedFd::from(theirs))
        .stdout(OwnedFd::from(socket.try_clone()?))
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()?;
    // The wait fails if the program ignores `SIGCHLD`, but the guard runs all the same.
    let _ = shell.wait();
    Ok(ours)
}
