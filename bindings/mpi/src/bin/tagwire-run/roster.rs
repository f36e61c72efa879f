//! Which ranks still run, and which one a failure began with.
//!
//! A rank that fails because another has gone may well exit before it, and one that exits with code
//! 0 too early makes others fail. So exits do not tell. Ranks report each peer that a call of theirs
//! has *lost*, and blame follows those reports. Ranks that report nothing are ordered by when they
//! left: when they finalized PMI, or else exited.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::unistd::Pid;

use crate::processes;

#[derive(Default)]
pub(crate) struct Roster {
    ranks: Vec<Rank>,
    /// Counts events, to order them.
    clock: usize,
    /// Whether we are ending the ranks. What they do from then on is no cause of that.
    is_closed: bool,
    late_failures: Vec<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Failure {
    pub(crate) rank: usize,
    pub(crate) status: ExitStatus,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Blame {
    /// The first rank to fail.
    pub(crate) failure: Failure,
    /// The rank whose going caused that, though it did not fail itself.
    pub(crate) deserter: Option<Deserter>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Deserter {
    pub(crate) rank: usize,
    pub(crate) needed_by: usize,
    /// Otherwise it only dropped its world, and was still running when we ended it.
    pub(crate) has_exited: bool,
}

#[derive(Default)]
struct Rank {
    /// Absent once it has ended.
    process: Option<Pid>,
    /// How it ended, unless that was our doing.
    status: Option<ExitStatus>,
    /// When it left the job, unless that was our doing.
    departure: Option<usize>,
    /// The ranks that it has lost, each with the time of its latest report, oldest first.
    losses: Vec<(usize, usize)>,
}

impl Roster {
    pub(crate) fn add(&mut self, process: Pid) {
        self.ranks.push(Rank { process: Some(process), ..Rank::default() });
    }

    /// Each rank that has not ended, with its process.
    pub(crate) fn running(&self) -> impl Iterator<Item = (usize, Pid)> {
        self.ranks.iter().enumerate().filter_map(|(index, rank)| Some((index, rank.process?)))
    }

    pub(crate) fn note_departure(&mut self, index: usize) {
        if !self.is_closed {
            self.clock += 1;
            self.ranks[index].departure.get_or_insert(self.clock);
        }
    }

    /// Records that a call of rank `index` fails for want of rank `lost`. One that it did not see
    /// go may only be out of its reach, and is then not to blame.
    pub(crate) fn note_loss(&mut self, index: usize, lost: usize, saw_it_go: bool) {
        let has_gone = |rank: &Rank| {
            saw_it_go || rank.departure.is_some() || rank.process.is_some_and(processes::is_exiting)
        };
        if !self.is_closed && self.ranks.get(lost).is_some_and(has_gone) {
            self.clock += 1;
            let losses = &mut self.ranks[index].losses;
            losses.retain(|&(rank, _)| rank != lost);
            losses.push((lost, self.clock));
        }
    }

    /// An abort counts as an exit with that code.
    pub(crate) fn note_abort(&mut self, index: usize, code: u8) {
        self.note_departure(index);
        self.ranks[index].status = Some(ExitStatus::from_raw(i32::from(code) << 8));
    }

    /// Returns the rank, unless `process` was an orphan of one.
    pub(crate) fn note_exit(&mut self, process: Pid, status: ExitStatus) -> Option<usize> {
        let index = self.ranks.iter().position(|it| it.process == Some(process))?;
        self.note_departure(index);
        let rank = &mut self.ranks[index];
        rank.process = None;
        if self.is_closed {
            self.late_failures
                .extend((!status.success()).then_some(Failure { rank: index, status }));
            return Some(index);
        }
        rank.status = Some(status);
        // A signal is a cause of its own, except the one by which a program reports an error.
        if status.signal().is_some_and(|signal| signal != libc::SIGABRT) {
            rank.losses.clear();
        }
        Some(index)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Records that we have begun to end the ranks.
    pub(crate) fn close(&mut self) {
        self.is_closed = true;
    }

    /// The ranks that ended badly once we had begun to end them, in that order.
    pub(crate) fn late_failures(&self) -> &[Failure] {
        &self.late_failures
    }

    pub(crate) fn blame(&self) -> Option<Blame> {
        // A rank that has lost another tells the rest, which may then fail before it does.
        let trouble_began = |failure: &Failure| {
            let rank = &self.ranks[failure.rank];
            rank.losses.last().map(|&(_, time)| time).or(rank.departure)
        };
        let failures = (0..self.ranks.len()).filter_map(|index| self.failure(index));
        let mut blame = Blame { failure: failures.min_by_key(trouble_began)?, deserter: None };
        let mut chain = vec![blame.failure.rank];
        while let Some(&needed_by) = chain.last()
            && let Some(rank) = self.missed_by(needed_by, &chain)
        {
            let has_exited = self.ranks[rank].status.is_some();
            blame = match self.failure(rank) {
                Some(failure) => Blame { failure, deserter: None },
                None => Blame { deserter: Some(Deserter { rank, needed_by, has_exited }), ..blame },
            };
            chain.push(rank);
        }
        Some(blame)
    }

    fn failure(&self, rank: usize) -> Option<Failure> {
        self.ranks[rank].status.filter(|it| !it.success()).map(|status| Failure { rank, status })
    }

    /// Of the ranks that `index` has lost, one that failed, or else the latest.
    fn missed_by(&self, index: usize, excluded: &[usize]) -> Option<usize> {
        let lost = self.ranks[index].losses.iter().map(|&(rank, _)| rank);
        lost.filter(|&rank| self.ranks[rank].departure.is_some() && !excluded.contains(&rank))
            .max_by_key(|&rank| self.failure(rank).is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KILLED: i32 = libc::SIGKILL;
    const FAILED: i32 = 1 << 8;

    /// No process has such an ID.
    fn process(rank: usize) -> Pid {
        Pid::from_raw(i32::MAX - rank as i32)
    }

    /// Who is blamed after these `(rank, lost, saw_it_go)` reports and then these exits: the rank
    /// that failed, and the deserter.
    fn blamed(losses: &[(usize, usize, bool)], exits: &[(usize, i32)]) -> (usize, Option<usize>) {
        let mut roster = Roster::default();
        (0..4).for_each(|rank| roster.add(process(rank)));
        for &(rank, lost, saw_it_go) in losses {
            roster.note_loss(rank, lost, saw_it_go);
        }
        for &(rank, status) in exits {
            roster.note_exit(process(rank), ExitStatus::from_raw(status));
        }
        let blame = roster.blame().unwrap();
        (blame.failure.rank, blame.deserter.map(|it| it.rank))
    }

    #[test]
    fn blame_follows_losses_whatever_the_order_of_exits() {
        let losses = [(1, 2, true), (0, 1, true)];
        assert_eq!(
            blamed(&losses, &[(3, FAILED), (0, FAILED), (1, FAILED), (2, KILLED)]),
            (2, None)
        );
        assert_eq!(blamed(&losses, &[(3, FAILED), (0, FAILED), (1, FAILED), (2, 0)]), (1, Some(2)));
        assert_eq!(blamed(&losses, &[(0, FAILED), (1, 0), (2, 0)]), (0, Some(2)));
    }

    #[test]
    fn a_loss_that_caused_no_failure_is_overlooked() {
        assert_eq!(blamed(&[(0, 1, true)], &[(1, 0), (2, FAILED), (0, 0)]), (2, None));
        assert_eq!(blamed(&[(0, 1, true)], &[(1, 0), (0, KILLED)]), (0, None));
        let both = [(0, 2, true), (0, 1, true)];
        assert_eq!(blamed(&both, &[(1, 0), (0, FAILED), (2, FAILED)]), (2, None));
    }

    #[test]
    fn a_rank_that_is_only_out_of_reach_is_not_blamed() {
        assert_eq!(blamed(&[(0, 1, false), (0, 99, true)], &[(0, FAILED), (1, 0)]), (0, None));
        assert_eq!(blamed(&[(0, 1, true)], &[(0, FAILED)]), (0, None));
        assert_eq!(blamed(&[(0, 1, true), (1, 0, true)], &[(0, FAILED), (1, FAILED)]).1, None);
    }
}
