//! A collective that goes on after the call which started it has returned.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};
use std::task::Waker;

use tagwire::{Error, ErrorKind, Result};
use tagwire_ucs::lock;

use super::{Lane, Stall, Step, WaitPhase};

pub(crate) struct Job {
    pub(super) lane: Arc<Lane>,
    /// Whether it has an operation of the program's, which the driver must not run.
    pub(super) needs_caller: bool,
    /// Absent once nothing touches the buffers.
    work: Mutex<Option<Work>>,
    ending: Mutex<Ending>,
    is_over: AtomicBool,
}

struct Work(Pin<Box<dyn Future<Output = Result<()>>>>);

// SAFETY: the promise made to `Job::new`.
unsafe impl Send for Work {}

#[derive(Default)]
struct Ending {
    outcome: Option<Result<()>>,
    /// What the program's operation panicked with, for whoever waits for this job.
    panic: Option<Panic>,
    wakers: Vec<Waker>,
    /// The buffers of a request that was dropped.
    orphan: Option<Box<dyn Send>>,
}

type Panic = Box<dyn Any + Send>;

/// What came of polling a job. Once it is ready, the poller must [end](Job::end) it.
pub(super) enum Polled {
    Pending(Step),
    Ready(Result<()>),
}

impl Job {
    /// # Safety
    /// `work` must be safe to move between threads, and what it borrows must last until the job
    /// [is over](Self::is_over).
    pub(crate) unsafe fn new<'a>(
        lane: Arc<Lane>,
        needs_caller: bool,
        work: impl Future<Output = Result<()>> + 'a,
    ) -> Arc<Self> {
        type Boxed<'a> = Pin<Box<dyn Future<Output = Result<()>> + 'a>>;
        // SAFETY: only the lifetime changes, and the work is dropped before the job is over.
        let work = Work(unsafe { std::mem::transmute::<Boxed<'a>, Boxed<'_>>(Box::pin(work)) });
        let (work, ending, is_over) = (Mutex::new(Some(work)), Mutex::default(), false.into());
        Arc::new(Self { lane, needs_caller, work, ending, is_over })
    }

    #[inline]
    pub(crate) fn is_over(&self) -> bool {
        // Pairs with `end`: all that the job wrote to its buffers is visible.
        self.is_over.load(Acquire)
    }

    pub(crate) fn outcome(&self) -> Option<Result<()>> {
        lock(&self.ending).outcome.clone()
    }

    /// Has `waker` woken at the end. Look for the outcome afterwards.
    pub(crate) fn set_waker(&self, waker: &Waker) {
        // Cloning and dropping a waker run the program's code, so both happen outside the lock.
        let waker = waker.clone();
        let mut ending = lock(&self.ending);
        if !ending.wakers.iter().any(|it| it.will_wake(&waker)) {
            ending.wakers.push(waker);
        }
    }

    /// Panics as the program's operation did, if it did. That may have been in any thread's call.
    pub(crate) fn resume_panic(&self) {
        let panic = lock(&self.ending).panic.take();
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
    }

    /// Keeps `buffers` until the end.
    pub(crate) fn adopt(&self, buffers: Box<dyn Send>) {
        let mut ending = lock(&self.ending);
        if ending.outcome.is_none() {
            ending.orphan = Some(buffers);
        }
    }

    pub(super) fn poll(&self, phase: WaitPhase) -> Polled {
        let busy = Polled::Pending(Step::Stalled(Stall::Unsignalled));
        let Some(turn) = self.lane.try_turn() else { return busy };
        let mut work = lock(&self.work);
        // Another thread is about to end it.
        let Some(Work(future)) = &mut *work else { return busy };
        let polled = match catch_unwind(AssertUnwindSafe(|| turn.poll(future.as_mut(), phase))) {
            Ok(Err(step)) => return Polled::Pending(step),
            Ok(Ok(outcome)) => Polled::Ready(outcome),
            Err(panic) => {
                lock(&self.ending).panic = Some(panic);
                Polled::Ready(Err(Error::new(ErrorKind::Cancelled, "the operation panicked")))
            }
        };
        *work = None;
        polled
    }

    /// Drops the work, which waits until no peer touches the buffers. Returns whether there was
    /// any, in which case the caller must [end](Self::end) the job.
    pub(super) fn stop(&self) -> bool {
        // The lock is held meanwhile, so that no second caller returns too early.
        let mut work = lock(&self.work);
        let Some(stopped) = work.take() else { return false };
        // The job has to end even if the operation's own drop panics, which the hook has reported.
        drop(catch_unwind(AssertUnwindSafe(|| drop(stopped))));
        true
    }

    pub(super) fn end(&self, outcome: Result<()>) {
        let mut ending = lock(&self.ending);
        ending.outcome = Some(outcome);
        let (wakers, orphan) = (std::mem::take(&mut ending.wakers), ending.orphan.take());
        drop(ending);
        self.is_over.store(true, Release);
        wakers.into_iter().for_each(Waker::wake);
        drop(orphan);
    }
}
