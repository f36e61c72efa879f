//! The helper's jobs, and what each waits for.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use crate::sys::clock::{Clock, SystemClock};

/// Never used twice, so a late event cannot run another job.
pub(super) type JobId = usize;
pub(super) type Job = Box<dyn FnMut() -> Next + Send>;

/// The token of the timer, which is no job's id.
const TIMER: Token = Token(0);
/// How often a job runs instead, if its descriptor cannot be watched.
const UNWATCHED: Duration = Duration::from_millis(2);
/// A timer that is late by no more than this is not set again. That saves a system call where two
/// threads ask for the same tick.
const SLACK: Duration = Duration::from_micros(50);

/// When a job runs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// After this delay.
    After(Duration),
    /// Once its descriptor is readable, which it may be already.
    Readable,
    /// The same, or after this delay if that is sooner.
    ReadableOr(Duration),
    /// At its descriptor's next event.
    NewEvent,
    /// Never.
    End,
}

pub(super) struct Jobs {
    entries: BTreeMap<JobId, Entry>,
    last_id: JobId,
    deadlines: BTreeSet<(Instant, JobId)>,
    registry: Registry,
    /// A timer, so that another thread can bring a deadline forward and not wake the helper now.
    clock: SystemClock,
    /// When the timer goes off, unless the helper is awake and will set it before it sleeps.
    alarm: Alarm,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Alarm {
    Awake,
    At(Instant),
    Never,
}

struct Entry {
    /// Absent while it runs.
    job: Option<Job>,
    descriptor: Option<RawFd>,
    is_watched: bool,
    deadline: Option<Instant>,
}

impl Jobs {
    pub(super) fn new(registry: Registry, clock: SystemClock) -> io::Result<Self> {
        registry.register(&mut SourceFd(&clock.as_fd().as_raw_fd()), TIMER, Interest::READABLE)?;
        let (entries, deadlines) = Default::default();
        Ok(Self { entries, last_id: TIMER.0, deadlines, registry, clock, alarm: Alarm::Awake })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// `descriptor` must stay open until the job is removed.
    pub(super) fn add(&mut self, job: Job, descriptor: Option<RawFd>, first: Next) -> JobId {
        self.last_id += 1;
        let entry = Entry { job: Some(job), descriptor, is_watched: false, deadline: None };
        self.entries.insert(self.last_id, entry);
        self.schedule(self.last_id, first);
        self.last_id
    }

    /// Returns the job, to be dropped outside the lock.
    pub(super) fn remove(&mut self, id: JobId) -> Option<Job> {
        self.unwatch(id);
        self.clear_deadline(id);
        let entry = self.entries.remove(&id)?;
        if self.is_empty() {
            self.wake_by(Instant::now());
        }
        entry.job
    }

    pub(super) fn run_by(&mut self, id: JobId, deadline: Instant) {
        let earlier = self.clear_deadline(id);
        if let Some(entry) = self.entries.get_mut(&id) {
            let deadline = *entry.deadline.insert(earlier.map_or(deadline, |it| it.min(deadline)));
            self.deadlines.insert((deadline, id));
            self.wake_by(deadline);
        }
    }

    /// Notes that the helper has woken, and gives the jobs whose deadline has come.
    pub(super) fn wake(&mut self) -> impl Iterator<Item = JobId> {
        self.alarm = Alarm::Awake;
        self.deadlines.range(..(Instant::now(), JobId::MAX)).map(|&(_, id)| id)
    }

    /// Sets the timer for the first deadline, as the helper is about to sleep. Returns false if
    /// there is no job to wait for.
    pub(super) fn prepare_sleep(&mut self) -> bool {
        self.alarm = Alarm::Never;
        if let Some(&(deadline, _)) = self.deadlines.first() {
            self.wake_by(deadline);
        }
        !self.is_empty()
    }

    /// Takes out a job to run it.
    pub(super) fn begin(&mut self, id: JobId) -> Option<Job> {
        self.clear_deadline(id);
        self.entries.get_mut(&id)?.job.take()
    }

    /// Puts back a job that has run. Returns it if it has ended or was removed meanwhile.
    pub(super) fn end(&mut self, id: JobId, job: Job, next: Next) -> Option<Job> {
        let Some(entry) = self.entries.get_mut(&id) else { return Some(job) };
        entry.job = Some(job);
        self.schedule(id, next)
    }

    fn schedule(&mut self, id: JobId, next: Next) -> Option<Job> {
        let delay = match next {
            Next::End => return self.remove(id),
            Next::After(delay) => {
                self.unwatch(id);
                delay
            }
            Next::ReadableOr(delay) if self.watch(id, true) => delay,
            _ if self.watch(id, next == Next::Readable) => return None,
            _ => UNWATCHED,
        };
        self.run_by(id, Instant::now() + delay);
        None
    }

    /// Events are edges. Registering makes one for what is readable already, so `is_level` does so
    /// again. Returns whether the descriptor is watched.
    fn watch(&mut self, id: JobId, is_level: bool) -> bool {
        let Some(Entry { descriptor: Some(descriptor), is_watched, .. }) =
            self.entries.get_mut(&id)
        else {
            return false;
        };
        let (source, token) = (&mut SourceFd(descriptor), Token(id));
        let result = match (*is_watched, is_level) {
            (false, _) => self.registry.register(source, token, Interest::READABLE),
            (true, true) => self.registry.reregister(source, token, Interest::READABLE),
            (true, false) => Ok(()),
        };
        *is_watched |= result.is_ok();
        result.is_ok()
    }

    fn unwatch(&mut self, id: JobId) {
        if let Some(Entry { descriptor: Some(descriptor), is_watched, .. }) =
            self.entries.get_mut(&id)
            && std::mem::take(is_watched)
        {
            // If this fails, the job runs too often, which is harmless.
            let _ = self.registry.deregister(&mut SourceFd(descriptor));
        }
    }

    fn clear_deadline(&mut self, id: JobId) -> Option<Instant> {
        let deadline = self.entries.get_mut(&id)?.deadline.take()?;
        self.deadlines.remove(&(deadline, id));
        Some(deadline)
    }

    fn wake_by(&mut self, deadline: Instant) {
        if self.alarm == Alarm::Never
            || matches!(self.alarm, Alarm::At(due) if due > deadline + SLACK)
        {
            // The clock showed that it can be set when it was made.
            let _ = self.clock.set_alarm(deadline);
            self.alarm = Alarm::At(deadline);
        }
    }
}
