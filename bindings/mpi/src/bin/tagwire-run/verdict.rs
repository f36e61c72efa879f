//! What we say of a job that has ended, and its exit code.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::sys::signal::{SigSet, Signal};

use crate::roster::{Blame, Deserter, Failure, Roster};

/// The ranks were ended because none could ever go on.
const DEADLOCKED: u8 = 1;

/// Why we ended the ranks.
pub(crate) enum Cause {
    /// One of them failed. The roster knows which.
    Failure,
    Abort {
        rank: usize,
        code: u8,
    },
    /// It has a line for each rank.
    Deadlock(Vec<String>),
    /// From outside the job.
    Signal(Signal),
}

#[derive(Default)]
pub(crate) struct Verdict {
    pub(crate) lines: Vec<String>,
    pub(crate) code: u8,
}

impl Verdict {
    /// `received` are the signals that we were sent, and `unread` the ranks whose output has lost
    /// its reader.
    pub(crate) fn reach(
        roster: &Roster,
        mut cause: Option<Cause>,
        received: &SigSet,
        unread: &[usize],
    ) -> Self {
        let mut verdict = Self::default();
        if let Some(blame) = roster.blame() {
            let Failure { rank, status } = blame.failure;
            let is_the_abort = matches!(cause, Some(Cause::Abort { rank: it, .. }) if it == rank);
            // A batch system signals every process at once, and a rank may die before we hear.
            if let Some(signal) = received.iter().find(|&it| code_of(status) == code_for(it)) {
                cause = cause
                    .filter(|it| !matches!(it, Cause::Failure))
                    .or(Some(Cause::Signal(signal)));
            } else if !is_the_abort || blame.deserter.is_some() {
                let note = if unread.contains(&rank) { "; its output has no reader" } else { "" };
                verdict.lines.push(describe(&blame) + note);
            }
            verdict.code = code_of(status);
        }
        match cause {
            None | Some(Cause::Failure) => {}
            Some(Cause::Abort { rank, code }) => {
                verdict.add(code, format!("rank {rank} aborted the job with exit code {code}"));
            }
            Some(Cause::Deadlock(waits)) => {
                let heading = "deadlock: no rank can go on, and nothing is in flight";
                verdict.add(DEADLOCKED, format!("{heading}\n  {}", waits.join("\n  ")));
            }
            Some(Cause::Signal(signal)) => {
                // Ranks that all handle the signal choose the exit code, as a lone program would.
                let late = roster.late_failures();
                let code = match late.first() {
                    _ if late.iter().any(|it| it.status.signal().is_some()) => code_for(signal),
                    Some(first) => code_of(first.status),
                    None => verdict.code,
                };
                verdict.add(code, format!("the job was ended from outside, by {signal}"));
            }
        }
        verdict
    }

    fn add(&mut self, code: u8, line: String) {
        self.code = code;
        self.lines.push(line);
    }
}

/// The exit code by which a shell reports death by `signal`.
pub(crate) fn code_for(signal: Signal) -> u8 {
    128 + signal as u8
}

fn code_of(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

fn describe(blame: &Blame) -> String {
    let Failure { rank: failed, status } = blame.failure;
    let Some(Deserter { rank, needed_by, has_exited }) = blame.deserter else {
        return format!("rank {failed} failed first, with {status}");
    };
    let deed = if has_exited { "exited with code 0" } else { "left the job" };
    format!(
        "rank {rank} {deed} while rank {needed_by} still needed it; \
         rank {failed} then failed with {status}"
    )
}
