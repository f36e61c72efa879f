//! The process that the user started: it passes signals to the supervisor, and outlives it.

use std::io;

use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, raise, signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork, getpid};

use crate::{output, processes, verdict};

/// The signals that both processes block, and take with `sigwait`.
pub(crate) fn signals() -> SigSet {
    use Signal::*;
    [SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT]
        .into_iter()
        .filter(|&signal| signal == SIGCONT || !is_ignored(signal))
        .collect()
}

/// Runs `supervisor`, given our PID, in a child. Both processes return their exit code.
pub(crate) fn run(supervisor: impl FnOnce(Pid) -> io::Result<u8>) -> io::Result<u8> {
    // SAFETY: no handler is installed. Were the signal ignored, no child could be waited for.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    signals().thread_block()?;
    prctl::set_child_subreaper(true)?;
    // A shell that has replaced itself with us may have left us children of its own.
    let (front, strangers) = (getpid(), processes::children());
    // SAFETY: there is only one thread.
    match unsafe { fork() }? {
        ForkResult::Child => supervisor(front),
        ForkResult::Parent { child } => attend(child, &strangers),
    }
}

fn attend(supervisor: Pid, strangers: &[Pid]) -> io::Result<u8> {
    let signals = signals();
    loop {
        let signal = signals.wait()?;
        if signal != Signal::SIGCHLD {
            kill(supervisor, signal)?;
        }
        if signal == Signal::SIGTSTP {
            raise(Signal::SIGSTOP)?;
        }
        match waitpid(supervisor, Some(WaitPidFlag::WNOHANG))? {
            WaitStatus::Exited(_, code) => return Ok(code as u8),
            WaitStatus::Signaled(_, signal, _) => {
                processes::end_descendants(strangers);
                output::report(format_args!("the ranks' supervisor was killed by {signal}"));
                return Ok(verdict::code_for(signal));
            }
            _ => {}
        }
    }
}

/// Whether we were started with it ignored, as by `nohup`. Blocking it would undo that.
fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeros are a valid action, and the call only fills it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as _, std::ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}
