//! Deciding that no rank can ever go on.
//!
//! A rank that has long been blocked says so again and again, and polls its links in between. It
//! speaks only if it has no time-out and no other thread, nothing is in flight, and all that it has
//! sent is with its peers' hosts. Any news changes the number of its *lull*.
//!
//! A *round* ends when every rank has spoken, and a new lull starts the count again. After the first
//! round, all that was ever sent can be read. Each rank has polled for it by the third.

/// The fourth lets a collective hear its partners' answers, and fail with an error of its own.
const ROUNDS: usize = 4;

pub(crate) struct Detector {
    ranks: Vec<Rank>,
    rounds: usize,
}

#[derive(Clone, Default)]
struct Rank {
    /// Its latest lull, and the call that it was in.
    wait: Option<(u64, String)>,
    has_spoken: bool,
    has_exited: bool,
    has_hung_up: bool,
}

impl Detector {
    pub(crate) fn new(size: usize) -> Self {
        Self { ranks: vec![Rank::default(); size], rounds: 0 }
    }

    /// Takes a rank's word that it is blocked. If that proves a deadlock, gives a line for each rank.
    pub(crate) fn note_blocked(
        &mut self,
        rank: usize,
        lull: u64,
        call: &str,
    ) -> Option<Vec<String>> {
        let earlier = self.ranks[rank].wait.replace((lull, call.into()));
        if earlier.is_none_or(|(earlier, _)| earlier != lull) {
            self.start_again();
        }
        self.ranks[rank].has_spoken = true;
        if self.ranks.iter().all(|rank| rank.has_spoken || rank.is_gone()) {
            self.rounds += 1;
            self.begin_round();
        }
        (self.rounds >= ROUNDS).then(|| self.ranks.iter().enumerate().map(describe).collect())
    }

    pub(crate) fn note_exit(&mut self, rank: usize) {
        self.ranks[rank].has_exited = true;
        self.start_again();
    }

    /// Notes that no process has the rank's PMI socket any more.
    pub(crate) fn note_hang_up(&mut self, rank: usize) {
        self.ranks[rank].has_hung_up = true;
        self.start_again();
    }

    fn start_again(&mut self) {
        self.rounds = 0;
        self.begin_round();
    }

    fn begin_round(&mut self) {
        for rank in &mut self.ranks {
            rank.has_spoken = false;
        }
    }
}

impl Rank {
    /// A rank that has left the job may still be doing useful work, and a wrapper script that has
    /// exited may have left the real rank running.
    fn is_gone(&self) -> bool {
        self.has_exited && self.has_hung_up
    }
}

fn describe((index, rank): (usize, &Rank)) -> String {
    match &rank.wait {
        Some((_, call)) if !rank.is_gone() => format!("rank {index} waits in {call}"),
        _ => format!("rank {index} has exited"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many rounds of these `(rank, lull)` words lead to a verdict, if a hundred do.
    fn rounds_needed(detector: &mut Detector, words: &[(usize, u64)]) -> Option<usize> {
        let mut is_proof = |&(rank, lull)| detector.note_blocked(rank, lull, "recv").is_some();
        (1..100).find(|_| words.iter().any(&mut is_proof))
    }

    #[test]
    fn every_rank_must_stay_in_one_lull() {
        let detector = &mut Detector::new(2);
        assert_eq!(rounds_needed(detector, &[(0, 1)]), None);
        assert_eq!(rounds_needed(detector, &[(0, 1), (1, 1), (0, 1), (1, 2)]), None);
        // What rank 1 said long ago counts for one round only.
        assert_eq!(rounds_needed(detector, &[(0, 1)]), None);
        assert_eq!(rounds_needed(detector, &[(1, 3), (0, 1)]), Some(ROUNDS));
    }

    #[test]
    fn a_rank_counts_until_it_has_both_exited_and_hung_up() {
        let detector = &mut Detector::new(2);
        detector.note_hang_up(1);
        assert_eq!(rounds_needed(detector, &[(0, 1)]), None);
        detector.note_exit(1);
        assert_eq!(rounds_needed(detector, &[(0, 1)]), Some(ROUNDS));
        let lines = detector.note_blocked(0, 1, "recv").unwrap();
        assert_eq!(lines, ["rank 0 waits in recv", "rank 1 has exited"]);
    }
}
