//! Noticing that kernels keep the card busy.
//!
//! A copy between two GPU buffers is a kernel. Beside another process's kernels it waits milliseconds
//! for our turn on the card, and beside our own for one of their blocks to end. Copies to and from the
//! host have engines of their own, and wait for neither.

use std::time::{Duration, Instant};

use tagwire_ucs::config::GpuBusy;

/// An idle card switches process in a third of this.
const LONG_WAIT: Duration = Duration::from_micros(500);
/// No copy that has the card is slower than this, even between two cards.
const SLOWEST_BYTES_PER_MICROSECOND: usize = 4000;
/// About half of what the way through the host carries, since messages share it.
const DETOUR_BYTES_PER_MICROSECOND: usize = 10_000;
/// Only another such copy shows that the card is free again. Trying takes one part in this of the time.
const BACK_OFF: u32 = 50;
const LONGEST_BACK_OFF: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Contention {
    setting: GpuBusy,
    /// The latest long wait, and until when we expect another.
    latest: Option<(Duration, Instant)>,
}

impl Contention {
    pub(super) fn new(setting: GpuBusy) -> Self {
        Self { setting, latest: None }
    }

    /// Notes that kernels copying `bytes` have been running for `waited`, and are `now` not done.
    #[inline]
    pub(super) fn note_wait(&mut self, bytes: usize, waited: Duration, now: Instant) {
        let copying = Duration::from_micros((bytes / SLOWEST_BYTES_PER_MICROSECOND) as u64);
        if waited >= LONG_WAIT + copying {
            self.latest = Some((waited, now + LONGEST_BACK_OFF.min(waited * BACK_OFF)));
        } else {
            self.latest.take_if(|(_, until)| *until <= now);
        }
    }

    /// The longest message that is quicker through the host. It is zero if the card is not busy.
    #[inline]
    pub(super) fn longest_detour(&self, now: impl FnOnce() -> Instant) -> usize {
        match (self.setting, self.latest) {
            (GpuBusy::Yes, _) => usize::MAX,
            (GpuBusy::Auto, Some((waited, until))) if now() < until => {
                (waited.as_micros() as usize).saturating_mul(DETOUR_BYTES_PER_MICROSECOND)
            }
            _ => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_wait_sends_messages_through_the_host_for_a_while() {
        let (start, ms) = (Instant::now(), Duration::from_millis);
        let after = |setting, bytes, waited, later| {
            let mut contention = Contention::new(setting);
            contention.note_wait(bytes, waited, start);
            contention.longest_detour(|| start + later)
        };
        assert_eq!(after(GpuBusy::Auto, 8, ms(4), ms(199)), 40_000_000);
        assert_eq!(after(GpuBusy::Auto, 8, ms(4), ms(200)), 0);
        assert_eq!(after(GpuBusy::Auto, 8, ms(1) / 6, ms(0)), 0, "a switch of process");
        assert_eq!(after(GpuBusy::Auto, 1 << 30, ms(4), ms(0)), 0, "a long copy");
        assert_eq!(after(GpuBusy::No, 8, ms(4), ms(0)), 0);
        assert_eq!(after(GpuBusy::Yes, 8, ms(0), ms(0)), usize::MAX);
    }
}
