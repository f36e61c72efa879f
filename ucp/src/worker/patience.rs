//! How long a waiter that finds nothing to do spins, and then yields, before it sleeps.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// A yield this long gave a whole time slice to a thread that computes. A sleeper would have been
/// woken ahead of it, so the thread's waits skip yielding for [`NO_YIELDING`].
pub(super) const LOST_SLICE: Duration = Duration::from_millis(1);
const NO_YIELDING: Duration = Duration::from_millis(50);

/// Idle progress calls before the first yield: about two microseconds, or one round trip.
const SPINS: u32 = 64;
/// How long a waiter goes on yielding before it sleeps.
const YIELDING: Duration = Duration::from_micros(200);

/// A yield no longer than this let no other thread run.
const BARE_YIELD: Duration = Duration::from_micros(2);
/// After so many of those running, a thread has its core to itself. It then spins for
/// [`SPINNING_ALONE`], since a message that comes during a system call has to wait for it.
const BARE_YIELDS: u8 = 16;
const SPINNING_ALONE: Duration = Duration::from_micros(30);

/// One idle spell of one wait.
#[derive(Default)]
pub(super) struct Patience {
    spins: u32,
    idle_since: Option<Instant>,
}

impl Patience {
    /// Counts an idle turn, and may yield. Returns false once it is time to sleep.
    #[inline(always)]
    pub(super) fn lasts(&mut self) -> bool {
        if self.spins < SPINS {
            self.spins += 1;
            return true;
        }
        let may_go_on = give_way(*self.idle_since.get_or_insert_with(Instant::now));
        self.spins = may_go_on.map_or(SPINS, |spins| SPINS - spins);
        may_go_on.is_some()
    }
}

/// Lets another thread run if one may want to. Returns how many spins come next, or none for sleep.
fn give_way(idle_since: Instant) -> Option<u32> {
    thread_local! {
        static AVOID_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
        static BARE_STREAK: Cell<u8> = const { Cell::new(0) };
    }
    let before = Instant::now();
    let idle = before - idle_since;
    if idle > YIELDING || AVOID_UNTIL.get().is_some_and(|until| before < until) {
        return None;
    }
    if idle < SPINNING_ALONE && BARE_STREAK.get() >= BARE_YIELDS {
        return Some(SPINS);
    }
    std::thread::yield_now();
    let took = before.elapsed();
    BARE_STREAK.set(if took > BARE_YIELD { 0 } else { BARE_STREAK.get().saturating_add(1) });
    if took > LOST_SLICE {
        AVOID_UNTIL.set(Some(before + NO_YIELDING));
    }
    Some(0)
}
