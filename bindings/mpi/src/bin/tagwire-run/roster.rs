//! Which ranks still run, and which failed first.
//!
//! A rank that fails because another has left the job may well exit before it. So ranks are ordered
//! by when they left: when they finalized PMI, which precedes closing their links, or else exited.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::unistd::Pid;

use crate::processes;

#[derive(Default)]
pub(crate) struct Roster {
    ranks: Vec<Rank>,
    departures: usize,
    /// Whether we are ending the ranks because one has failed.
    is_culling: bool,
}

struct Rank {
    process: Pid,
    status: Option<ExitStatus>,
    /// Its position in the order in which ranks left the job without being killed by us.
    departure: Option<usize>,
}

impl Roster {
    pub(crate) fn add(&mut self, process: Pid) {
        self.ranks.push(Rank { process, status: None, departure: None });
    }

    pub(crate) fn len(&self) -> usize {
        self.ranks.len()
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = Pid> {
        self.ranks.iter().filter(|rank| rank.status.is_none()).map(|rank| rank.process)
    }

    /// Records that a rank has finalized PMI. It is blocked until we answer, so any rank that is
    /// already exiting left before it.
    pub(crate) fn note_finalized(&mut self, index: usize) {
        for other in 0..self.len() {
            let Rank { process, departure, .. } = self.ranks[other];
            if departure.is_none() && processes::is_exiting(process) {
                self.note_departure(other);
            }
        }
        self.note_departure(index);
    }

    /// Returns the rank, unless `process` was an orphan of one.
    pub(crate) fn note_exit(&mut self, process: Pid, status: ExitStatus) -> Option<usize> {
        let index =
            self.ranks.iter().position(|it| it.process == process && it.status.is_none())?;
        self.ranks[index].status = Some(status);
        if self.is_culling && matches!(status.signal(), Some(libc::SIGTERM | libc::SIGKILL)) {
            self.ranks[index].departure = None;
        }
        self.note_departure(index);
        Some(index)
    }

    /// If a rank has failed, those that end from now on are not to blame.
    pub(crate) fn begin_culling(&mut self) {
        self.is_culling = self.first_failure().is_some();
    }

    pub(crate) fn first_failure(&self) -> Option<(usize, ExitStatus)> {
        let failures = self.ranks.iter().enumerate().filter_map(|(index, rank)| {
            Some((rank.departure?, index, rank.status.filter(|status| !status.success())?))
        });
        failures.min_by_key(|&(departure, ..)| departure).map(|(_, index, status)| (index, status))
    }

    fn note_departure(&mut self, index: usize) {
        if !self.is_culling {
            self.ranks[index].departure.get_or_insert(self.departures);
            self.departures += 1;
        }
    }
}
