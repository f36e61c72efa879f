//! How much of a ring one progress call reads.
//!
//! What has no receive yet is stored, as are active messages and pieces to unpack. In short batches the
//! caller uses those bytes while they are in the cache, and the next frames reuse their storage. That is
//! up to three times as fast, but would hold back a caller that polls only now and then.

use std::time::{Duration, Instant};

use super::ring::CELL;

/// In place of a number of cells.
pub(super) const WHOLE_RING: u64 = u64::MAX;
const BATCH_BYTES: usize = 16 << 10;
/// A caller that takes longer than this to come back gets all that is left.
const PROMPT: Duration = Duration::from_micros(50);

/// One reader's batches.
#[derive(Default)]
pub(super) struct Batches {
    /// When the last one ended, if it left frames behind.
    cut_at: Option<Instant>,
}

impl Batches {
    /// The cells that the next may have.
    #[inline(always)]
    pub(super) fn begin(&mut self, now: impl FnOnce() -> Instant) -> u64 {
        let is_late = self.cut_at.take().is_some_and(|cut_at| now() - cut_at > PROMPT);
        if is_late { WHOLE_RING } else { (BATCH_BYTES / CELL) as u64 }
    }

    /// Notes that it has left frames behind.
    pub(super) fn cut(&mut self, now: Instant) {
        self.cut_at = Some(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_caller_that_left_frames_waiting_for_long_gets_them_all() {
        let (mut batches, start) = (Batches::default(), Instant::now());
        let short = batches.begin(|| start);
        for (delay, cells) in [(PROMPT, short), (2 * PROMPT, WHOLE_RING)] {
            batches.cut(start);
            assert_eq!(batches.begin(|| start + delay), cells);
            assert_eq!(batches.begin(|| start + 3 * PROMPT), short);
        }
    }
}
