//! The helper's start, loop and end.

use std::cell::Cell;
use std::io;
use std::os::fd::RawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use mio::{Events, Poll};
use nix::sys::signal::{SigSet, SigmaskHow};

use super::jobs::{Job, JobId, Jobs, Next};
use crate::sys::clock::SystemClock;
use crate::sys::fork::{self, PerProcess};
use crate::sys::{exit, library};
use crate::{Error, Result, lock};

/// How long the removal of the last job waits for the thread's end. That job may be running a waker
/// that needs a lock of the caller's.
const LONGEST_JOIN: Duration = Duration::from_secs(1);

thread_local! {
    /// `thread::current` would allocate on a C program's thread, and leak checkers report that.
    static IS_HELPER: Cell<bool> = const { Cell::new(false) };
}

/// One thread and its jobs. Once it has none it ends, and the next job gets a new one.
pub(super) struct Helper {
    jobs: Mutex<Jobs>,
    thread: Mutex<Thread>,
    ended: Condvar,
}

#[derive(Default)]
struct Thread {
    handle: Option<JoinHandle<()>>,
    has_ended: bool,
}

impl Helper {
    /// Adds a job, and starts the thread if there is none.
    pub(super) fn add(
        job: Job,
        descriptor: Option<RawFd>,
        first: Next,
    ) -> Result<(Arc<Self>, JobId)> {
        static CURRENT: PerProcess<Weak<Helper>> = PerProcess::new();
        prepare_process();
        let mut current = CURRENT.lock();
        if let Some(helper) = current.upgrade()
            && let mut jobs = lock(&helper.jobs)
            && !jobs.is_empty()
        {
            return Ok((helper.clone(), jobs.add(job, descriptor, first)));
        }
        let (helper, id) = Self::start(SystemClock::new()?, |it| it.add(job, descriptor, first))
            .map_err(|error| Error::system("start the helper thread", error))?;
        *current = Arc::downgrade(&helper);
        Ok((helper, id))
    }

    pub(super) fn run_by(&self, id: JobId, deadline: Instant) {
        lock(&self.jobs).run_by(id, deadline);
    }

    /// Removes a job. If it was the last, this waits for the thread's end, so that a program that
    /// has dropped its workers has no thread or descriptor of ours.
    pub(super) fn remove(&self, id: JobId) {
        let mut jobs = lock(&self.jobs);
        let (job, was_last) = (jobs.remove(id), jobs.is_empty());
        drop(jobs);
        drop(job);
        let thread = lock(&self.thread);
        if was_last
            && !IS_HELPER.get()
            && let Ok((mut thread, _)) =
                self.ended.wait_timeout_while(thread, LONGEST_JOIN, |it| !it.has_ended)
            && thread.has_ended
            && let Some(handle) = thread.handle.take()
        {
            // It catches every panic.
            let _ = handle.join();
        }
    }

    fn start(
        clock: SystemClock,
        add_first: impl FnOnce(&mut Jobs) -> JobId,
    ) -> io::Result<(Arc<Self>, JobId)> {
        let poll = Poll::new()?;
        let mut jobs = Jobs::new(poll.registry().try_clone()?, clock)?;
        let id = add_first(&mut jobs);
        let helper =
            Arc::new(Self { jobs: jobs.into(), thread: Mutex::default(), ended: Condvar::new() });
        let own = helper.clone();
        let handle = spawn("tagwire", move || own.run(poll))?;
        lock(&helper.thread).handle = Some(handle);
        Ok((helper, id))
    }

    fn run(&self, mut poll: Poll) {
        IS_HELPER.set(true);
        let (mut events, mut ready) = (Events::with_capacity(64), Vec::new());
        while lock(&self.jobs).prepare_sleep() {
            let polled = poll.poll(&mut events, None);
            if polled.is_err_and(|error| error.kind() != io::ErrorKind::Interrupted) {
                // A filter has begun to refuse the call. Deadlines still work, if late.
                std::thread::sleep(Duration::from_millis(10));
            }
            ready.extend(events.iter().map(|event| event.token().0));
            ready.extend(lock(&self.jobs).wake());
            ready.sort_unstable();
            ready.dedup();
            for id in ready.drain(..) {
                self.run_job(id);
            }
        }
        lock(&self.thread).has_ended = true;
        self.ended.notify_all();
    }

    fn run_job(&self, id: JobId) {
        let Some(mut job) = lock(&self.jobs).begin(id) else { return };
        let next = survive(&mut job).unwrap_or(Next::End);
        let ended = lock(&self.jobs).end(id, job, next);
        survive(|| drop(ended));
    }
}

/// Starts a thread of the library's.
pub(crate) fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    prepare_process();
    // The thread inherits the mask, so none of the program's signals is ever delivered to it.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let spawned = std::thread::Builder::new().name(name.into()).spawn(run);
    mask.thread_set_mask()?;
    spawned
}

/// One user's panicking waker must not stop every other's.
pub(super) fn survive<R>(work: impl FnOnce() -> R) -> Option<R> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

/// Makes `dlclose`, `exit` and `fork` safe beside the thread. It takes the C library's locks, whose
/// holders may call us, so no lock of ours is held, nor a `Once`.
fn prepare_process() {
    static IS_PREPARED: AtomicBool = AtomicBool::new(false);
    if !IS_PREPARED.swap(true, Relaxed) {
        library::pin();
        exit::watch();
        fork::watch_forks();
    }
}
