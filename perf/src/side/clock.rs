//! Timing each step of a test.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use crate::case::Figures;

/// Times are kept in picoseconds, as a message in a window can take only a few nanoseconds.
const TICKS_PER_SECOND: f64 = 1e12;

/// Splits a run into one lap for each step, wherever in the step the lap is taken.
pub(super) struct Clock {
    ticks: Histogram<u64>,
    messages_per_iteration: f64,
    start: Instant,
    last_lap: Instant,
    /// The time to the first lap, and its iterations. The time after the last one makes it whole.
    first_lap: Option<(Duration, u64)>,
}

impl Clock {
    pub(super) fn new(messages_per_iteration: f64) -> anyhow::Result<Self> {
        let (ticks, now) = (Histogram::new_with_max(u64::MAX >> 8, 3)?, Instant::now());
        Ok(Self { ticks, messages_per_iteration, start: now, last_lap: now, first_lap: None })
    }

    pub(super) fn start(&mut self) {
        self.start = Instant::now();
        self.last_lap = self.start;
    }

    #[inline]
    pub(super) fn lap(&mut self, iterations: u64) {
        let now = Instant::now();
        let lap = now - std::mem::replace(&mut self.last_lap, now);
        match self.first_lap {
            Some(_) => self.record(lap, iterations),
            None => self.first_lap = Some((lap, iterations)),
        }
    }

    /// The time since the start, and the figures for that many `iterations`.
    pub(super) fn stop(mut self, iterations: u64) -> (Duration, Figures) {
        let now = Instant::now();
        if let Some((lap, iterations)) = self.first_lap {
            self.record(lap + (now - self.last_lap), iterations);
        }
        let [p50, p99, p999] = [0.5, 0.99, 0.999]
            .map(|quantile| self.ticks.value_at_quantile(quantile) as f64 / TICKS_PER_SECOND);
        let mean = self.per_message(now - self.start, iterations.max(1));
        (now - self.start, Figures { iterations, mean, p50, p99, p999, route: None })
    }

    fn record(&mut self, lap: Duration, iterations: u64) {
        self.ticks.saturating_record((self.per_message(lap, iterations) * TICKS_PER_SECOND) as u64);
    }

    fn per_message(&self, time: Duration, iterations: u64) -> f64 {
        time.as_secs_f64() / (iterations as f64 * self.messages_per_iteration)
    }
}
