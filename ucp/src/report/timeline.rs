//! Ages, for operations that read no clock.
//!
//! Each operation already has a sequence number. The timeline records now and then how far those
//! numbers have come, so an operation is at least as old as the first sample that includes it.

use std::time::{Duration, Instant};

/// Samples this close are merged, so that a worker which naps often only overwrites the last.
const RESOLUTION: Duration = Duration::from_millis(10);
/// Enough to keep the ages of a busy day within about a quarter of the truth.
const MOST_SAMPLES: usize = 128;

/// An operation's place in one of the three series that [`Counters`] follows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Sequence {
    Posted(u64),
    Unexpected(u64),
    Operation(u64),
}

/// The latest number of each [`Sequence`].
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Counters {
    pub(crate) posted: u64,
    pub(crate) unexpected: u64,
    pub(crate) operations: u64,
}

pub(crate) struct Timeline {
    /// Oldest first. It never grows past its first capacity.
    samples: Vec<Sample>,
}

struct Sample {
    counters: Counters,
    taken: Instant,
    /// When the first of the samples that it has replaced was taken.
    since: Instant,
}

impl Timeline {
    pub(crate) fn new() -> Self {
        Self { samples: Vec::with_capacity(MOST_SAMPLES) }
    }

    /// Records `counters`. It reads `clock` only if they have moved.
    pub(crate) fn note(&mut self, counters: Counters, clock: impl FnOnce() -> Instant) {
        if self.samples.last().is_some_and(|last| last.counters == counters) {
            return;
        }
        let now = clock();
        let merged = self.samples.pop_if(|last| now - last.since < RESOLUTION);
        if self.samples.len() == MOST_SAMPLES {
            self.thin(now);
        }
        let since = merged.map_or(now, |last| last.since);
        self.samples.push(Sample { counters, taken: now, since });
    }

    /// A lower bound of the age of the operation at `sequence`.
    pub(crate) fn age(&self, sequence: Sequence, now: Instant) -> Duration {
        let first = self.samples.iter().find(|Sample { counters, .. }| match sequence {
            Sequence::Posted(number) => number <= counters.posted,
            Sequence::Unexpected(number) => number <= counters.unexpected,
            Sequence::Operation(number) => number <= counters.operations,
        });
        first.map_or(Duration::ZERO, |sample| now - sample.taken)
    }

    /// Merges the two neighbours whose ages lose the smallest fraction by it.
    #[cold]
    fn thin(&mut self, now: Instant) {
        let loss =
            |pair: &[Sample]| (pair[1].taken - pair[0].since).div_duration_f32(now - pair[0].since);
        let losses = self.samples.windows(2).map(loss).enumerate();
        if let Some((index, _)) = losses.min_by(|a, b| a.1.total_cmp(&b.1)) {
            self.samples[index].since = self.samples.remove(index).since;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ages_are_close_lower_bounds_after_a_busy_day() {
        const STEP: Duration = Duration::from_secs(2);
        const STEPS: u32 = 43_200;
        let (mut timeline, start) = (Timeline::new(), Instant::now());
        for step in 1..=STEPS {
            let counters = Counters { posted: step.into(), ..Counters::default() };
            timeline.note(counters, || start + STEP * step);
        }
        assert_eq!(timeline.samples.capacity(), MOST_SAMPLES);
        for step in 1..=STEPS {
            let truth = STEP * (STEPS - step);
            let age = timeline.age(Sequence::Posted(step.into()), start + STEP * STEPS);
            assert!(age <= truth && age >= truth * 3 / 4, "{age:?} for {truth:?}");
        }
    }
}
