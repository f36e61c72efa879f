//! What `/proc` says of our descendants, and ending them all.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, getpid};

/// Fields of `/proc/PID/stat`, counted from the one after the name.
const PARENT: usize = 1;
const FLAGS: usize = 6;
const PF_EXITING: u32 = 4;

pub(crate) fn children() -> Vec<Pid> {
    let us = getpid().as_raw().unsigned_abs();
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let all = entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).map(Pid::from_raw);
    all.filter(|&process| field(process, PARENT) == Some(us)).collect()
}

/// Whether the process has begun to end. It is so before any of its descriptors closes.
pub(crate) fn is_exiting(process: Pid) -> bool {
    field(process, FLAGS).is_some_and(|flags| flags & PF_EXITING != 0)
}

/// A child that has ended, if any has.
pub(crate) fn reap() -> Option<(Pid, ExitStatus)> {
    let mut status = 0;
    // SAFETY: it writes one integer. nix's wrapper would lose a child ended by a real-time signal.
    let child = unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG) };
    (child > 0).then(|| (Pid::from_raw(child), ExitStatus::from_raw(status)))
}

/// Kills all our children except `spared`. As a subreaper we inherit theirs, and kill those too.
pub(crate) fn end_descendants(spared: &[Pid]) {
    loop {
        let mut doomed = children();
        doomed.retain(|child| !spared.contains(child) && kill(*child, Signal::SIGKILL).is_ok());
        if doomed.is_empty() {
            return;
        }
        for child in doomed {
            let _ = waitpid(child, None);
        }
    }
}

fn field(process: Pid, index: usize) -> Option<u32> {
    let line = fs::read(format!("/proc/{process}/stat")).ok()?;
    let after_name = line.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(index)?.parse().ok()
}
