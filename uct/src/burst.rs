//! Which small sends leave at once, and which are gathered under one write or doorbell.
//!
//! Either costs more than a small message does, so gathering makes a stream of them faster. But
//! what is gathered waits for the next progress, which is late if the sender goes off to compute.

use std::time::{Duration, Instant};

/// How many sends at the start of a burst leave at once.
const PROMPT_SENDS: u32 = 8;
/// A burst that has had more than that goes on across a flush, unless this much time passes.
const PAUSE: Duration = Duration::from_micros(500);

#[derive(Default)]
pub(crate) struct Burst {
    /// Sends since the last flush.
    sends: u32,
    /// When that flush was, if it followed more than [`PROMPT_SENDS`].
    long_until: Option<Instant>,
}

impl Burst {
    /// Returns whether the send should leave at once. The first after a flush always does.
    #[inline]
    pub(crate) fn count_send(&mut self, now: impl FnOnce() -> Instant) -> bool {
        self.sends = self.sends.saturating_add(1);
        if self.sends == 2 {
            self.long_until.take_if(|flushed| now() - *flushed > PAUSE);
        }
        self.sends == 1 || (self.sends <= PROMPT_SENDS && self.long_until.is_none())
    }

    #[inline]
    pub(crate) fn count_flush(&mut self, now: impl FnOnce() -> Instant) {
        match std::mem::take(&mut self.sends) {
            0 => {}
            sends => self.long_until = (sends > PROMPT_SENDS).then(now),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eight_sends_leave_at_once_unless_they_go_on_with_a_long_burst() {
        let (mut burst, start) = (Burst::default(), Instant::now());
        let mut prompt_of = |sends: usize, at: Duration| {
            let prompt = (0..sends).filter(|_| burst.count_send(|| start + at)).count();
            burst.count_flush(|| start + at);
            prompt
        };
        assert_eq!(prompt_of(8, Duration::ZERO), 8);
        assert_eq!(prompt_of(100, Duration::ZERO), 8);
        assert_eq!(prompt_of(100, PAUSE), 1);
        assert_eq!(prompt_of(100, 3 * PAUSE), 8, "after a pause");
        assert_eq!(prompt_of(4, 3 * PAUSE), 1);
        assert_eq!(prompt_of(4, 3 * PAUSE), 4, "after a short round");
    }
}
