//! Whether a small access to a peer's own memory should be a message or a system call.
//!
//! Cross-memory attach takes about 0.6 us whatever the peer is doing. Messages overlap, so a burst of
//! them is twice as fast, but only while the peer is polling. We learn that by timing a ping.

use std::time::{Duration, Instant};

/// A thread that has to be woken does not answer this soon. We see the answer only after an access,
/// which takes up to 3 us.
const PROMPT: Duration = Duration::from_micros(10);
/// The same for a ping that waits behind our own messages.
const PROMPT_BEHIND_MESSAGES: Duration = Duration::from_micros(50);
/// How long a prompt answer is trusted.
const TRUSTED: Duration = Duration::from_micros(300);
/// Pings are at least this far apart, and this many accesses.
const PING_INTERVAL: Duration = Duration::from_micros(100);
const ACCESSES_PER_PING: u32 = 32;
/// A ping that has to wake its peer costs a system call, so each late answer doubles the interval,
/// up to this many times.
const MOST_DOUBLINGS: u32 = 5;
/// A program that waits for each access gains nothing by messages. One in this many is still sent as
/// a message, to see whether a burst follows.
const LONE_ACCESSES_PER_TRIAL: u32 = 64;

/// What one link has seen of its peer's polling.
#[derive(Default)]
pub(super) struct Polling {
    /// The number of the ping that is on its way, and until when its answer counts as prompt.
    ping: Option<(u64, Instant)>,
    next_ping: Option<Instant>,
    accesses_since_ping: u32,
    doublings: u32,
    polls_until: Option<Instant>,
    /// How many accesses in a row have found no earlier one outstanding.
    lone_accesses: u32,
}

impl Polling {
    /// Takes in the answer to our ping, if it `is_answered`.
    pub(super) fn look(&mut self, now: Instant, is_answered: impl FnOnce(u64) -> bool) {
        if let Some((_, deadline)) = self.ping.take_if(|(number, _)| is_answered(*number)) {
            self.polls_until = (now <= deadline).then(|| now + TRUSTED);
            self.doublings =
                if now <= deadline { 0 } else { MOST_DOUBLINGS.min(self.doublings + 1) };
            self.next_ping = Some(now + PING_INTERVAL * (1 << self.doublings));
        }
    }

    /// Counts an access, and calls `ping` if one is due. Returns whether a prompt answer may be coming.
    pub(super) fn count(&mut self, now: Instant, ping: impl FnOnce() -> u64) -> bool {
        self.accesses_since_ping = self.accesses_since_ping.saturating_add(1);
        let is_due = self.accesses_since_ping >= ACCESSES_PER_PING
            && self.next_ping.is_none_or(|due| now >= due);
        if is_due && self.ping.is_none() {
            let prompt = if self.is_polling(now) { PROMPT_BEHIND_MESSAGES } else { PROMPT };
            (self.ping, self.accesses_since_ping) = (Some((ping(), now + prompt)), 0);
        }
        self.ping.is_some_and(|(_, deadline)| now <= deadline)
    }

    /// The choice for one access. It `is_in_burst` if earlier messages are outstanding.
    pub(super) fn prefers_message(&mut self, now: Instant, is_in_burst: bool) -> bool {
        self.lone_accesses = if is_in_burst { 0 } else { self.lone_accesses.wrapping_add(1) };
        self.is_polling(now) && self.lone_accesses % LONE_ACCESSES_PER_TRIAL <= 1
    }

    fn is_polling(&self, now: Instant) -> bool {
        self.polls_until.is_some_and(|end| now < end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A link whose first ping was answered after `delay`, and that moment.
    fn answered_after(delay: Duration) -> (Polling, Instant) {
        let (mut polling, start) = (Polling::default(), Instant::now());
        while !polling.count(start, || 1) {
            assert!(!polling.prefers_message(start, true));
        }
        polling.look(start + delay, |number| number == 1);
        (polling, start + delay)
    }

    #[test]
    fn a_burst_goes_by_message_only_soon_after_a_prompt_answer() {
        let (mut polling, now) = answered_after(PROMPT);
        assert!(polling.prefers_message(now, true));
        assert!(!polling.prefers_message(now + TRUSTED, true));
        let (mut polling, now) = answered_after(PROMPT * 2);
        assert!(!polling.prefers_message(now, true));
    }

    #[test]
    fn lone_accesses_seldom_go_by_message() {
        let (mut polling, now) = answered_after(PROMPT);
        assert_eq!((0..640).filter(|_| polling.prefers_message(now, false)).count(), 20);
    }
}
