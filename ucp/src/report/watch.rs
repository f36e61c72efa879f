//! Noticing a long wait that is no blocking call: a C client's own loop, or a task's.

use std::time::{Duration, Instant};

/// A caller that polls, and is not seen for longer than this, has been doing something else.
const LONGEST_GAP: Duration = Duration::from_secs(1);

/// It is told whenever such a caller is idle.
#[derive(Default)]
pub(crate) struct HangWatch {
    lull: Option<Lull>,
    /// It warns only once, since nothing shows where one wait ends and the next begins.
    has_warned: bool,
}

/// A stretch in which no operation has begun, and no message has come.
struct Lull {
    activity: u64,
    since: Instant,
    next_look: Instant,
    /// When the caller was last seen, unless it went to sleep then.
    seen: Option<Instant>,
}

/// What the engine is to do.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Have a sleeper back within this time.
    Wait(Duration),
    /// Look at what it holds, after a wait of this long.
    Look(Duration),
}

impl HangWatch {
    pub(crate) fn has_warned(&self) -> bool {
        self.has_warned
    }

    pub(crate) fn note_warned(&mut self) {
        self.has_warned = true;
    }

    /// Notes an idle moment. `activity` is any number that changes with what ends a lull.
    pub(crate) fn on_idle(
        &mut self,
        (now, hang_after): (Instant, Duration),
        activity: u64,
        is_sleeping: bool,
    ) -> Option<Verdict> {
        let goes_on = |lull: &Lull| {
            lull.activity == activity && lull.seen.is_none_or(|seen| now - seen <= LONGEST_GAP)
        };
        let due = now.checked_add(hang_after)?;
        let fresh = Lull { activity, since: now, next_look: due, seen: None };
        let lull = self.lull.take().filter(goes_on).unwrap_or(fresh);
        let lull = self.lull.insert(Lull { seen: (!is_sleeping).then_some(now), ..lull });
        if now < lull.next_look {
            return Some(Verdict::Wait(lull.next_look - now));
        }
        lull.next_look = due;
        Some(Verdict::Look(now - lull.since))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn activity_or_a_pollers_absence_starts_the_wait_again() {
        let (start, second) = (Instant::now(), Duration::from_secs(1));
        let mut watch = HangWatch::default();
        let mut at = |time: u32, activity, is_sleeping| {
            watch.on_idle((start + time * second, 3 * second), activity, is_sleeping).unwrap()
        };
        assert_eq!(at(0, 1, false), Verdict::Wait(3 * second));
        assert_eq!(at(1, 1, false), Verdict::Wait(2 * second));
        assert_eq!(at(5, 1, false), Verdict::Wait(3 * second));
        assert_eq!(at(6, 2, true), Verdict::Wait(3 * second));
        assert_eq!(at(9, 2, true), Verdict::Look(3 * second));
    }
}
