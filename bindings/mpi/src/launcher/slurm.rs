//! Ending a job step of `srun` when a rank fails. Unless it is given `-K`, Slurm lets the others
//! run on, and they could wait for the failed rank until the job's time limit.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{env, io, thread};

use super::ending::{self, Control, GRACE};
use super::pmi;

/// Sends PMI's `abort` if its input ends without a line. It runs in the background, so it is no
/// child of the program's, and it sits out the signals that warn a job of its time limit.
const GUARD: &str = "trap '' USR1 USR2; exec 3<&0; { read -r line <&3 || echo cmd=abort; } &";

/// A rank of `srun --mpi=pmi2`. It keeps the PMI socket until the process exits.
pub(super) struct Step {
    socket: Arc<UnixStream>,
    /// The input of a shell that speaks for us if a signal kills us, which Slurm does not act on.
    guard: Option<UnixStream>,
    /// Whether all ranks have passed the barrier in which they join.
    has_started: AtomicBool,
}

/// Watches our exit, if the PMIx job with this name is a step of Slurm's. Slurm ends the step if a
/// connected rank dies, but without its exit code, and not at all once the rank has left.
pub(super) fn join_pmix(namespace: &[u8]) {
    if namespace.starts_with(b"slurm.pmix.") {
        watch_exit();
    }
}

impl Step {
    /// The step, if `store` is the name that Slurm gives to its key-value store.
    pub(super) fn join(socket: &Arc<UnixStream>, store: &str) -> Option<Arc<Self>> {
        let [job, step] = ["SLURM_JOB_ID", "SLURM_STEP_ID"].map(env::var);
        if store != format!("{}.{}", job.ok()?, step.ok()?) || !watch_exit() {
            return None;
        }
        // Without a shell, a killed rank ends the job only by failing those that wait for it.
        let guard = start_guard(socket).ok();
        Some(Arc::new(Self { socket: socket.clone(), guard, has_started: false.into() }))
    }

    pub(super) fn note_start(&self) {
        self.has_started.store(true, Relaxed);
    }

    /// Dismisses the guard. The process may now call `exec` or `_exit`, which to the guard would
    /// look like a death.
    pub(super) fn leave(&self) {
        if let Some(mut guard) = self.guard.as_ref() {
            let _ = guard.write_all(b"\n");
        }
    }
}

impl Control for Arc<Step> {
    fn abort(&self, code: u8) {
        pmi::send_abort(&self.socket, code);
    }

    fn exit_needs_abort(&self, code: u8) -> bool {
        if code != 0 && !self.has_started.load(Relaxed) {
            // The others would take the barrier below for the one in which they join.
            thread::sleep(GRACE);
            return true;
        }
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

/// As [`ending::watch_exit`], unless the user has told `srun` to let the step outlive a failure.
fn watch_exit() -> bool {
    !env::var("SLURM_KILL_BAD_EXIT").is_ok_and(|it| it.trim() == "0") && ending::watch_exit()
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
