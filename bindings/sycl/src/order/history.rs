//! Which earlier commands a new access to a range must follow. Free of I/O and of `unsafe`.

use std::ops::Range;

use super::Sweeps;

/// What an access does to its range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mode {
    pub(crate) reads: bool,
    pub(crate) writes: bool,
}

/// The last writer of each byte of one resource, and the readers since.
pub(super) struct History<C> {
    entries: Vec<Entry<C>>,
    sweeps: Sweeps,
}

impl<C: Clone> History<C> {
    pub(super) fn new() -> Self {
        Self { entries: Vec::new(), sweeps: Sweeps::default() }
    }

    /// The commands to follow, each with whether this access reads what it wrote.
    pub(super) fn conflicts(
        &self,
        range: &Range<usize>,
        mode: Mode,
    ) -> impl Iterator<Item = (&C, bool)> {
        self.entries
            .iter()
            .filter(move |entry| (entry.wrote || mode.writes) && overlap(&entry.range, range))
            .map(move |entry| (&entry.command, entry.wrote && mode.reads))
    }

    /// Adds an access by `command`, which follows all its conflicts.
    pub(super) fn record(&mut self, range: Range<usize>, mode: Mode, command: C) {
        if range.is_empty() {
            return;
        }
        if mode.writes {
            // Forget earlier accesses: a command that waits for this write also waits for all of
            // them.
            let covered: Vec<_> =
                self.entries.extract_if(.., |entry| overlap(&entry.range, &range)).collect();
            for entry in covered {
                let rest = [entry.range.start..range.start, range.end..entry.range.end];
                let rest = rest.into_iter().filter(|part| !part.is_empty());
                self.entries.extend(rest.map(|range| Entry { range, ..entry.clone() }));
            }
        }
        self.entries.push(Entry { range, wrote: mode.writes, command });
    }

    /// Now and then forgets commands that have ended, given whether each has succeeded.
    ///
    /// A failed writer is kept, so that whoever reads its range learns of the failure.
    pub(super) fn sweep(&mut self, succeeded: impl Fn(&C) -> Option<bool>) {
        if self.sweeps.is_due(self.entries.len()) {
            self.entries
                .retain(|entry| succeeded(&entry.command).is_none_or(|ok| !ok && entry.wrote));
            self.sweeps.note_left(self.entries.len());
        }
    }
}

#[derive(Clone)]
struct Entry<C> {
    range: Range<usize>,
    wrote: bool,
    command: C,
}

pub(crate) fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    const READ: Mode = Mode { reads: true, writes: false };
    const WRITE: Mode = Mode { reads: false, writes: true };
    const BOTH: Mode = Mode { reads: true, writes: true };

    fn conflicts(history: &History<char>, range: Range<usize>, mode: Mode) -> Vec<(char, bool)> {
        let mut found: Vec<_> =
            history.conflicts(&range, mode).map(|(&command, feeds)| (command, feeds)).collect();
        found.sort_unstable();
        found
    }

    #[test]
    fn only_two_reads_are_unordered() {
        let table = [
            (READ, READ, None),
            (READ, WRITE, Some(false)),
            (READ, BOTH, Some(false)),
            (WRITE, READ, Some(true)),
            (WRITE, WRITE, Some(false)),
            (BOTH, BOTH, Some(true)),
        ];
        for (first, second, feeds) in table {
            let mut history = History::new();
            history.record(0..8, first, 'a');
            let expected = Vec::from_iter(feeds.map(|feeds| ('a', feeds)));
            assert_eq!(conflicts(&history, 7..9, second), expected, "{first:?}, {second:?}");
        }
    }

    #[test]
    fn neighbours_and_empty_ranges_do_not_conflict() {
        let mut history = History::new();
        history.record(4..8, WRITE, 'a');
        for range in [0..4, 8..12, 6..6] {
            assert_eq!(conflicts(&history, range, BOTH), []);
        }
    }

    #[test]
    fn a_write_replaces_only_what_it_covers() {
        let mut history = History::new();
        history.record(0..12, WRITE, 'a');
        history.record(0..6, READ, 'b');
        history.record(4..8, WRITE, 'c');
        assert_eq!(conflicts(&history, 0..4, BOTH), [('a', true), ('b', false)]);
        assert_eq!(conflicts(&history, 4..8, BOTH), [('c', true)]);
        assert_eq!(conflicts(&history, 8..12, BOTH), [('a', true)]);
    }

    #[test]
    fn a_sweep_keeps_what_is_running_and_writers_that_failed() {
        let mut history = History::new();
        for (at, mode, command) in
            [(0, WRITE, 'o'), (1, WRITE, 'f'), (2, READ, 'g'), (3, READ, 'r')]
        {
            history.record(at..at + 1, mode, command);
        }
        history.sweep(|&command| (command != 'r').then_some(command == 'o'));
        assert_eq!(conflicts(&history, 0..4, BOTH), [('f', true), ('r', false)]);
    }
}
