//! When an idle thread spins, yields its core, or sleeps.
//!
//! Spinning is fastest while a thread has a core to itself. With more ranks than cores it costs
//! the rest of a time slice for each message. Nothing tells a thread which case it is in, so it
//! times its yields: a yield that returns at once let no other thread run.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// The longest sleep of a thread whose wake-up may go to another thread.
pub const NAP: Duration = Duration::from_millis(1);

/// A yield this long gave a whole time slice to a thread that computes and will not yield back.
const LOST_SLICE: Duration = Duration::from_millis(1);

/// The back-off of a blocking call, from the last time that it found work.
///
/// It polls for about 2 us, or 30 us if no other thread wants its core. It then yields between
/// polls. After 200 us it is time to sleep.
#[derive(Clone, Copy, Default)]
pub struct Backoff {
    spins: u32,
    idle_since: Option<Instant>,
}

impl Backoff {
    /// Idle polls before the first yield: about 2 us, or one round trip.
    const SPINS: u32 = 64;
    /// About one round trip again, for a caller that has yet to set up its wait.
    const BRIEF_POLLS: u32 = 100;
    const SLEEP_AFTER: Duration = Duration::from_micros(200);
    /// A yield no longer than this let no other thread run.
    const EMPTY_YIELD: Duration = Duration::from_micros(2);
    /// After this many empty yields in a row, the thread has its core to itself.
    const EMPTY_YIELDS: u8 = 16;
    /// Such a thread spins this long, as a message that comes during a yield waits for its end.
    const SPIN_ALONE: Duration = Duration::from_micros(30);
    /// After losing a time slice, a thread sleeps instead of yielding for this long: the scheduler
    /// runs a thread that wakes ahead of one that computes.
    const AVOID_YIELDING: Duration = Duration::from_millis(50);

    /// Calls `poll` until it returns true, for about one round trip. Returns whether it did.
    ///
    /// Use it before a wait that costs more to set up, or to time, than a prompt reply takes.
    #[inline(always)]
    pub fn poll_briefly(mut poll: impl FnMut() -> bool) -> bool {
        (0..Self::BRIEF_POLLS).any(|_| poll())
    }

    /// Counts an idle poll, and may yield. Returns false once it is time to sleep.
    #[inline(always)]
    pub fn snooze(&mut self) -> bool {
        if self.spins < Self::SPINS {
            self.spins += 1;
            return true;
        }
        let next_spins = Self::give_way(*self.idle_since.get_or_insert_with(Instant::now));
        self.spins = Self::SPINS - next_spins.unwrap_or(0);
        next_spins.is_some()
    }

    /// Whether it has spun for its while, so that another snooze may yield.
    #[inline]
    pub fn may_yield(&self) -> bool {
        self.spins == Self::SPINS
    }

    /// Reads the clock only where [`snooze`](Self::snooze) is about to.
    fn has_been_idle_for(&self, time: Duration) -> bool {
        self.may_yield() && self.idle_since.is_some_and(|since| since.elapsed() > time)
    }

    /// Yields if another thread may want the core. Returns how many spins come next, or `None` if
    /// it is time to sleep.
    fn give_way(idle_since: Instant) -> Option<u32> {
        thread_local! {
            static AVOID_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
            static EMPTY_STREAK: Cell<u8> = const { Cell::new(0) };
        }
        let now = Instant::now();
        let idle = now - idle_since;
        if idle > Self::SLEEP_AFTER || AVOID_UNTIL.get().is_some_and(|until| now < until) {
            return None;
        }
        if idle < Self::SPIN_ALONE && EMPTY_STREAK.get() >= Self::EMPTY_YIELDS {
            return Some(Self::SPINS);
        }
        let took = timed_yield(now);
        let was_empty = took <= Self::EMPTY_YIELD;
        EMPTY_STREAK.set(if was_empty { EMPTY_STREAK.get().saturating_add(1) } else { 0 });
        if took > LOST_SLICE {
            AVOID_UNTIL.set(Some(now + Self::AVOID_YIELDING));
        }
        Some(0)
    }
}

/// The back-off of a progress call that must not sleep. MPICH waits by calling one without pause.
///
/// It yields once in so many idle polls, and chooses that interval from how long the last yield took.
///
/// Threads that share one may overwrite each other's counts, which only moves a yield.
pub struct PollBackoff {
    idle_polls: AtomicU32,
    interval: AtomicU32,
    has_lost_slice: AtomicBool,
    /// When `idle_polls` reached `interval`, in nanoseconds since `epoch`.
    due_at: AtomicU64,
    epoch: Instant,
}

impl PollBackoff {
    /// The interval with a core to ourselves: too rare to show in a latency.
    const ALONE: u32 = 4096;
    /// The interval while other threads want the core.
    const CROWDED: u32 = 32;
    /// A yield longer than this shows that they do.
    const CROWDED_YIELD: Duration = Duration::from_micros(10);
    /// After losing a time slice, the next yield waits for this many idle polls and then for
    /// `WARY_SPIN`. That is less than [`LOST_SLICE`], or two pollers on one core would each take
    /// the other for a thread that computes.
    const WARY: u32 = 256;
    const WARY_SPIN: Duration = Duration::from_micros(500);

    /// Counts a poll, and yields if it is one too many without work. `when_idle` then runs first.
    #[inline(always)]
    pub fn count(&self, worked: bool, when_idle: impl FnOnce()) {
        let idle_polls = if worked { 0 } else { self.idle_polls.load(Relaxed) + 1 };
        self.idle_polls.store(idle_polls, Relaxed);
        if !worked && idle_polls >= self.interval.load(Relaxed) {
            self.give_way(idle_polls, when_idle);
        }
    }

    #[cold]
    fn give_way(&self, idle_polls: u32, when_idle: impl FnOnce()) {
        when_idle();
        let (now, interval) = (Instant::now(), self.interval.load(Relaxed));
        if idle_polls == interval {
            self.due_at.store((now - self.epoch).as_nanos() as u64, Relaxed);
        }
        let due_at = self.epoch + Duration::from_nanos(self.due_at.load(Relaxed));
        if self.has_lost_slice.load(Relaxed) && now < due_at + Self::WARY_SPIN {
            return;
        }
        let took = timed_yield(now);
        let interval = match took {
            _ if took > LOST_SLICE => Self::WARY,
            _ if took > Self::CROWDED_YIELD => Self::CROWDED,
            // Some yields return at once even on a crowded core, so the interval grows by steps.
            _ => Self::ALONE.min(interval + Self::CROWDED),
        };
        self.has_lost_slice.store(took > LOST_SLICE, Relaxed);
        self.interval.store(interval, Relaxed);
        self.idle_polls.store(0, Relaxed);
    }
}

impl Default for PollBackoff {
    fn default() -> Self {
        Self {
            idle_polls: 0.into(),
            interval: Self::ALONE.into(),
            has_lost_slice: false.into(),
            due_at: 0.into(),
            epoch: Instant::now(),
        }
    }
}

/// The back-off of a caller that is about to arm its worker and sleep in a loop of its own.
///
/// A sleep costs both sides a wake-up, which then makes the next reply late. So it first polls for as
/// long as one takes. Each time that is in vain, twice as many calls as before go straight to sleep.
#[derive(Default)]
pub struct ArmBackoff {
    skips: AtomicU32,
    next_skips: AtomicU32,
}

impl ArmBackoff {
    const WAKE_UP: Duration = Duration::from_micros(40);
    const MOST_SKIPS: u32 = 64;

    /// Calls `poll` for a moment, or not at all. Returns whether it found work.
    pub fn poll(&self, mut poll: impl FnMut() -> bool) -> bool {
        if let Some(skips) = self.skips.load(Relaxed).checked_sub(1) {
            self.skips.store(skips, Relaxed);
            return false;
        }
        let mut backoff = Backoff::default();
        while !poll() {
            if !backoff.snooze() || backoff.has_been_idle_for(Self::WAKE_UP) {
                let skips = self.next_skips.load(Relaxed);
                self.skips.store(skips, Relaxed);
                self.next_skips.store((2 * skips + 1).min(Self::MOST_SKIPS), Relaxed);
                return false;
            }
        }
        self.next_skips.store(0, Relaxed);
        true
    }
}

/// Yields the core, and returns the time since `now`, which the caller has just read.
fn timed_yield(now: Instant) -> Duration {
    std::thread::yield_now();
    now.elapsed()
}
