//! The jobs of one rank, in a queue for each communicator.

use std::collections::VecDeque;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::task::Waker;

use tagwire::{Error, ErrorKind, Result, SharedWorker};
use tagwire_ucs::{helper, lock};

use super::driver::Driver;
use super::job::Polled;
use super::lane::Turn;
use super::wait::NAP;
use super::{Job, Lane, Stall, Step, WaitPhase, Waiter};
use crate::peers::Peers;

/// The program's hold on a [`Scheduler`]. Dropping it stops the driver, and abandons all jobs.
pub(crate) struct Session(Arc<Scheduler>);

pub(crate) struct Scheduler {
    peers: Arc<Peers>,
    /// None is empty, and the jobs of each have one lane.
    queues: Mutex<Vec<VecDeque<Arc<Job>>>>,
    jobs: AtomicUsize,
    /// How many of the jobs the driver will not advance.
    jobs_for_callers: AtomicUsize,
    /// How often any job has moved.
    moves: AtomicU64,
    pub(super) driver: Driver,
}

/// Which thread advances the jobs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Poller {
    Program,
    Driver,
}

impl Session {
    pub(crate) fn new(peers: Arc<Peers>) -> Self {
        Self(Arc::new(Scheduler {
            driver: Driver::new(peers.context.config().progress),
            peers,
            queues: Mutex::default(),
            jobs: 0.into(),
            jobs_for_callers: 0.into(),
            moves: 0.into(),
        }))
    }

    /// Queues `job`. If it `is_large`, even its first step is left to the driver.
    pub(crate) fn submit(&self, job: &Arc<Job>, is_large: bool) {
        self.driver.start(&self.0);
        let mut queues = lock(&self.queues);
        match queues.iter_mut().find(|queue| Arc::ptr_eq(&queue[0].lane, &job.lane)) {
            Some(queue) => queue.push_back(job.clone()),
            None => queues.push([job.clone()].into()),
        }
        job.lane.count_job();
        self.jobs.fetch_add(1, SeqCst);
        self.jobs_for_callers.fetch_add(job.needs_caller.into(), Relaxed);
        let is_first = queues.iter().any(|queue| Arc::ptr_eq(&queue[0], job));
        drop(queues);
        // The program's operation runs only in a call that waits or tests.
        if is_first && !is_large && !job.needs_caller {
            self.poll(job, WaitPhase::Spin);
        }
        self.wake_pollers(is_large);
    }
}

impl Deref for Session {
    type Target = Scheduler;

    #[inline]
    fn deref(&self) -> &Scheduler {
        &self.0
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !self.peers.origin.is_here() {
            // A forked child has no driver, which may have held any lock.
            return std::mem::forget(self.0.clone());
        }
        self.driver.stop(self.worker());
        let jobs: Vec<_> = lock(&self.queues).iter().flatten().cloned().collect();
        for job in &jobs {
            self.abandon(job);
        }
    }
}

impl Scheduler {
    /// Whether there is no job for a call to advance.
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.jobs.load(SeqCst) == 0 || !self.peers.origin.is_here()
    }

    /// Runs a collective on this thread, after the jobs that are queued in its `lane`.
    #[inline]
    pub(crate) fn run(
        &self,
        lane: &Lane,
        mut collective: Pin<&mut impl Future<Output = Result<()>>>,
    ) -> Result<()> {
        let turn = free_turn(lane).unwrap_or_else(|| self.await_turn(lane));
        let phase = if self.is_idle() { WaitPhase::Alone } else { WaitPhase::Spin };
        match turn.poll(collective.as_mut(), phase) {
            Ok(outcome) => outcome,
            Err(step) => {
                let has_spun = (phase, step) == (WaitPhase::Alone, Step::IDLE);
                self.finish((lane, &turn), collective, has_spun)
            }
        }
    }

    /// The rest of that, once the collective has had to wait.
    #[inline(never)]
    fn finish(
        &self,
        (lane, turn): (&Lane, &Turn<'_>),
        mut collective: Pin<&mut dyn Future<Output = Result<()>>>,
        has_spun: bool,
    ) -> Result<()> {
        let mut outcome = None;
        let mut look = |phase| match turn.poll(collective.as_mut(), phase) {
            Ok(result) => {
                outcome = Some(result);
                Step::Done
            }
            Err(step) => step,
        };
        let mut waiter = Waiter::new(self);
        let mut is_done =
            if has_spun { waiter.wait_timed(&mut look, false) } else { waiter.wait_for(&mut look) };
        while !is_done {
            waiter.check(&|| lane.describe());
            is_done = waiter.wait_for(&mut look);
        }
        outcome.expect("the wait ends only with an outcome")
    }

    /// Advances the jobs once, for a call that does not wait.
    #[inline]
    pub(crate) fn advance_once(&self) {
        self.advance(Poller::Program, WaitPhase::Check);
    }

    /// Keeps the jobs advancing while a task is pending: by the driver, or else by waking the task again.
    pub(crate) fn advance_for_task(&self, waker: &Waker) {
        if self.is_idle() {
            return;
        }
        if self.jobs_for_callers.load(Relaxed) == 0 && self.driver.is_running() {
            return self.wake_pollers(true);
        }
        self.worker().progress();
        let (has_moved, task) = (self.advance(Poller::Program, WaitPhase::Check), waker.clone());
        if has_moved == Step::Moved || helper::after(NAP, || task.wake()).is_err() {
            waker.wake_by_ref();
        }
    }

    /// Stops `job` unless it is over, which fails its communicator. Its buffers are then free.
    pub(crate) fn abandon(&self, job: &Arc<Job>) {
        if !job.is_over() && self.peers.origin.is_here() && job.stop() {
            self.end(job, Err(Error::new(ErrorKind::Cancelled, "the collective was abandoned")));
            self.wake_pollers(false);
        }
    }

    #[inline]
    pub(super) fn worker(&self) -> &SharedWorker {
        &self.peers.worker
    }

    pub(super) fn moves(&self) -> u64 {
        self.moves.load(Relaxed)
    }

    /// Polls the first job of each queue.
    #[inline]
    pub(super) fn advance(&self, poller: Poller, phase: WaitPhase) -> Step {
        if self.is_idle() { Step::IDLE } else { self.advance_all(poller, phase) }
    }

    pub(super) fn has_work_for_driver(&self) -> bool {
        !self.is_idle() && lock(&self.queues).iter().any(|queue| !queue[0].needs_caller)
    }

    /// Wakes the threads that sleep in a wait, and the driver. Unless it `is_urgent`, a driver that is
    /// polling on its 1 ms timer is left to that.
    pub(super) fn wake_pollers(&self, is_urgent: bool) {
        self.worker().wake();
        if !self.is_idle() {
            self.driver.wake(is_urgent);
        }
    }

    #[cold]
    fn await_turn<'a>(&self, lane: &'a Lane) -> Turn<'a> {
        let (mut waiter, mut turn) = (Waiter::new(self), None);
        loop {
            waiter.wait_for(&mut |_| {
                // Nothing wakes us when another thread's blocking collective ends.
                let stall = if lane.has_jobs() { Stall::Worker } else { Stall::Unsignalled };
                turn = free_turn(lane);
                if turn.is_some() { Step::Done } else { Step::Stalled(stall) }
            });
            match turn {
                Some(turn) => return turn,
                None => waiter.check(&|| lane.describe()),
            };
        }
    }

    #[inline(never)]
    fn advance_all(&self, poller: Poller, phase: WaitPhase) -> Step {
        let first_of = |index: usize| Some(lock(&self.queues).get(index)?[0].clone());
        let firsts = (0..).map_while(first_of);
        let ours = firsts.filter(|job| poller == Poller::Program || !job.needs_caller);
        let step = ours.map(|job| self.poll(&job, phase)).max().unwrap_or(Step::IDLE);
        if step == Step::Moved {
            // Another thread may be asleep on what the job waited for before.
            self.wake_pollers(false);
        }
        step
    }

    fn poll(&self, job: &Arc<Job>, phase: WaitPhase) -> Step {
        match job.poll(phase) {
            Polled::Pending(Step::Moved) => _ = self.moves.fetch_add(1, Relaxed),
            Polled::Pending(step) => return step,
            Polled::Ready(outcome) => self.end(job, outcome),
        }
        Step::Moved
    }

    fn end(&self, job: &Arc<Job>, outcome: Result<()>) {
        let mut queues = lock(&self.queues);
        for queue in &mut *queues {
            if Arc::ptr_eq(&queue[0].lane, &job.lane)
                && let Some(place) = queue.iter().position(|it| Arc::ptr_eq(it, job))
            {
                queue.remove(place);
            }
        }
        queues.retain(|queue| !queue.is_empty());
        job.lane.discount_job();
        self.jobs.fetch_sub(1, SeqCst);
        self.jobs_for_callers.fetch_sub(job.needs_caller.into(), Relaxed);
        self.moves.fetch_add(1, Relaxed);
        drop(queues);
        job.end(outcome);
    }
}

/// The lane's turn, unless a job comes first.
#[inline]
fn free_turn(lane: &Lane) -> Option<Turn<'_>> {
    // The first look spares the jobs' poller a contended lock. The second counts.
    (!lane.has_jobs()).then(|| lane.try_turn())?.filter(|_| !lane.has_jobs())
}
