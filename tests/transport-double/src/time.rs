//! Simulated time, and the seeded choices of how long things take.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use fastrand::Rng;
use nix::poll::{PollFd, PollFlags};
use nix::sys::eventfd::EventFd;
use tagwire_ucs::sys::clock::Clock;
use tagwire_ucs::sys::{event_fd, has_event};
use tagwire_ucs::{Error, Result, lock};

/// The longest that one step usually takes, and the longest stall, in microseconds.
const USUAL_DELAY: u64 = 50;
const LONGEST_STALL: u64 = 2000;

/// A descriptor that becomes readable when it is told to. The kernel does that within the write, so
/// it adds no chance of its own.
pub(crate) type Doorbell = Arc<EventFd>;

pub(crate) fn doorbell() -> Result<Doorbell> {
    let made = event_fd();
    made.map(Arc::new).map_err(|error| Error::system("make an eventfd", error))
}

/// The time since a network was made, and its one source of chance.
#[derive(Clone)]
pub(crate) struct Time(Arc<Mutex<State>>);

struct State {
    now: Duration,
    random: Rng,
    /// The doorbells to ring, by when and then by a serial number.
    alarms: BTreeMap<Alarm, Weak<EventFd>>,
    serial: u64,
}

pub(crate) type Alarm = (Duration, u64);

impl Time {
    pub(crate) fn new(seed: u64) -> Self {
        let (random, alarms) = (Rng::with_seed(seed), BTreeMap::new());
        Self(Arc::new(Mutex::new(State { now: Duration::ZERO, random, alarms, serial: 0 })))
    }

    pub(crate) fn now(&self) -> Duration {
        lock(&self.0).now
    }

    pub(crate) fn choose<T>(&self, choose: impl FnOnce(&mut Rng) -> T) -> T {
        choose(&mut lock(&self.0).random)
    }

    /// How long one step takes. It is never zero, and now and then it stalls.
    pub(crate) fn delay(&self) -> Duration {
        self.choose(|random| {
            let longest = if random.u8(..32) == 0 { LONGEST_STALL } else { USUAL_DELAY };
            Duration::from_micros(random.u64(1..=longest))
        })
    }

    pub(crate) fn ring_at(&self, due: Duration, doorbell: &Doorbell) -> Alarm {
        let mut state = lock(&self.0);
        state.serial += 1;
        let alarm = (due, state.serial);
        state.alarms.insert(alarm, Arc::downgrade(doorbell));
        state.ring_due();
        alarm
    }

    pub(crate) fn advance_to(&self, later: Duration) {
        let mut state = lock(&self.0);
        state.now = state.now.max(later);
        state.ring_due();
    }
}

impl State {
    fn ring_due(&mut self) {
        while let Some(alarm) = self.alarms.first_entry().filter(|it| it.key().0 <= self.now) {
            if let Some(doorbell) = alarm.remove().upgrade() {
                doorbell.write(1).expect("an eventfd takes 2^64 writes");
            }
        }
    }
}

/// One worker's view of the [`Time`].
pub(crate) struct SimulatedClock {
    time: Time,
    /// What stands for time zero. Only differences from it ever show.
    origin: Instant,
    doorbell: Doorbell,
    alarm: Option<Alarm>,
}

impl SimulatedClock {
    pub(crate) fn new(time: Time) -> Result<Self> {
        Ok(Self { time, origin: Instant::now(), doorbell: doorbell()?, alarm: None })
    }
}

impl Clock for SimulatedClock {
    fn now(&self) -> Instant {
        self.origin + self.time.now()
    }

    /// Polling takes time too, or a worker that only spins would wait for ever.
    fn tick(&self) -> Duration {
        self.time.advance_to(self.time.now() + Duration::from_micros(10));
        Duration::from_millis(self.time.now().as_millis() as u64)
    }

    fn set_alarm(&mut self, deadline: Instant) -> io::Result<()> {
        let alarm = self.time.ring_at(deadline - self.origin, &self.doorbell);
        if let Some(earlier) = self.alarm.replace(alarm) {
            lock(&self.time.0).alarms.remove(&earlier);
        }
        Ok(())
    }

    fn sleep(&self, descriptor: BorrowedFd<'_>, limit: Duration) {
        let end = self.time.now().saturating_add(limit);
        let is_woken = || has_event(&mut [PollFd::new(descriptor, PollFlags::POLLIN)]).unwrap();
        while self.time.now() < end && !is_woken() {
            let next = lock(&self.time.0).alarms.keys().next().map_or(end, |&(due, _)| due);
            self.time.advance_to(next.min(end));
        }
    }
}

impl AsFd for SimulatedClock {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.doorbell.as_fd()
    }
}
