//! Waits that advance the jobs, and that return now and then so that the caller can check whether
//! the awaited rank is gone. When to spin, yield and sleep is the worker's own policy.

use std::time::{Duration, Instant};

use tagwire::LongWait;
use tagwire::progress::Backoff;
use tagwire::report::Call;

use super::driver::WaiterGuard;
use super::scheduler::Poller;
use super::{Scheduler, Stall, Step, WaitPhase};

/// The time until the first such check. A blocking wait then doubles it, up to the longest.
const FIRST_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);
/// The sleep between polls of something that wakes no sleeper.
pub(super) const NAP: Duration = Duration::from_micros(50);

/// One blocking call.
pub(crate) struct Waiter<'s> {
    scheduler: &'s Scheduler,
    poller: Poller,
    deadline: Option<Instant>,
    /// Absent while the wait is brief.
    long: Option<Box<Long<'s>>>,
}

struct Long<'s> {
    _guard: Option<WaiterGuard<'s>>,
    interval: Duration,
    long_wait: LongWait,
    /// Whether a collective has moved since the last check, or awaits something that the worker
    /// cannot see. Such a wait is no hang.
    has_activity: bool,
    moves: u64,
}

impl<'s> Waiter<'s> {
    #[inline]
    pub(crate) fn new(scheduler: &'s Scheduler) -> Self {
        Self { scheduler, poller: Poller::Program, deadline: None, long: None }
    }

    #[inline]
    pub(crate) fn with_timeout(scheduler: &'s Scheduler, timeout: Option<Duration>) -> Self {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Self { deadline, ..Self::new(scheduler) }
    }

    pub(super) fn for_driver(scheduler: &'s Scheduler) -> Self {
        Self { poller: Poller::Driver, ..Self::new(scheduler) }
    }

    /// Makes progress until `is_done`, or for one interval. Returns whether it is done.
    #[inline]
    pub(crate) fn wait(&mut self, mut is_done: impl FnMut() -> bool) -> bool {
        self.wait_for(&mut |_| if is_done() { Step::Done } else { Step::Stalled(Stall::Worker) })
    }

    /// The same, until `look` is done, after which it is not called again.
    #[inline]
    pub(super) fn wait_for(&mut self, look: &mut impl FnMut(WaitPhase) -> Step) -> bool {
        // Reading the clock would add to the latency of a prompt reply.
        let mut has_moved = false;
        let is_prompt = Backoff::poll_briefly(|| {
            match self.turn(look, WaitPhase::Spin) {
                Step::Done => return true,
                Step::Stalled(Stall::SharedMemory) => std::hint::spin_loop(),
                Step::Moved => has_moved = true,
                _ => _ = self.scheduler.worker().progress(),
            }
            false
        });
        is_prompt || self.wait_timed(look, has_moved)
    }

    /// Call it whenever a review has found no reason to give up. It lets the worker explain a hang,
    /// and returns false if the time-out has passed.
    #[cold]
    pub(crate) fn check(&mut self, call: &dyn Fn() -> Call) -> bool {
        if let Some(deadline) = self.deadline {
            return Instant::now() < deadline;
        }
        let Some(long) = &mut self.long else { return true };
        let moves = self.scheduler.moves();
        if long.has_activity || long.moves != moves {
            long.long_wait = LongWait::default();
        }
        long.has_activity = false;
        long.moves = moves;
        if let Some(due) = self.scheduler.worker().check_long_wait(&mut long.long_wait, call) {
            long.interval = long.interval.min(due.saturating_duration_since(Instant::now()));
        }
        true
    }

    #[inline]
    fn turn(&self, look: &mut (impl FnMut(WaitPhase) -> Step + ?Sized), phase: WaitPhase) -> Step {
        match look(phase) {
            Step::Done => Step::Done,
            step => step.max(self.scheduler.advance(self.poller, phase)),
        }
    }

    /// The same, without the brief polls at first.
    #[inline(never)]
    pub(super) fn wait_timed(
        &mut self,
        look: &mut dyn FnMut(WaitPhase) -> Step,
        has_moved: bool,
    ) -> bool {
        let mut long = self.long.take().unwrap_or_else(|| self.begin_long_wait());
        let end = Instant::now() + long.interval;
        let end = self.deadline.map_or(end, |deadline| deadline.min(end));
        long.interval = (long.interval * 2).clamp(FIRST_INTERVAL, LONGEST_INTERVAL);
        long.has_activity |= has_moved;
        let (worker, mut backoff) = (self.scheduler.worker(), Backoff::default());
        let is_done = loop {
            let mut step = self.turn(look, WaitPhase::Check);
            let left = end.saturating_duration_since(Instant::now());
            if step == Step::Done {
                break true;
            } else if worker.progress() || step == Step::Moved {
                backoff = Backoff::default();
            } else if backoff.snooze() {
                // It is not time to sleep yet.
            } else if step == Step::Stalled(Stall::Unsignalled) {
                std::thread::sleep(NAP);
            } else {
                worker.wait_until(Some(left), || {
                    step = self.turn(look, WaitPhase::BeforeSleep);
                    !step.allows_sleep()
                });
                backoff = Backoff::default();
            }
            long.has_activity |= !step.allows_sleep();
            if step == Step::Done || left.is_zero() {
                break step == Step::Done;
            }
        };
        self.long = Some(long);
        is_done
    }

    fn begin_long_wait(&self) -> Box<Long<'s>> {
        Box::new(Long {
            _guard: (self.poller == Poller::Program).then(|| WaiterGuard::new(self.scheduler)),
            interval: FIRST_INTERVAL,
            long_wait: LongWait::default(),
            has_activity: false,
            moves: self.scheduler.moves(),
        })
    }
}
