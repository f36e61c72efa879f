//! When to look through a list for commands that have ended.

/// Spaces out the sweeps of a list, so that each addition costs a constant number of queries.
#[derive(Default)]
pub(crate) struct Sweeps {
    left_by_last: usize,
}

impl Sweeps {
    pub(crate) fn is_due(&self, length: usize) -> bool {
        length > 2 * self.left_by_last
    }

    pub(crate) fn note_left(&mut self, length: usize) {
        self.left_by_last = length;
    }
}
