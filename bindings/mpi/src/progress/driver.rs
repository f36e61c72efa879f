//! The thread that advances jobs while the program computes. It starts with the first job.
//!
//! It sleeps while a thread of the program waits in a call, as the two may share a core. The
//! deadlock detector knows it by its name.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow};
use tagwire::SharedWorker;
use tagwire::config::Progress;
use tagwire_ucs::lock;

use super::{Scheduler, Step, Waiter};

/// Waking the driver costs more than a small collective does. So after each waking it looks for
/// work by itself, this often and this many times.
const TICK: Duration = Duration::from_millis(1);
const TICKS: u32 = 20;

pub(super) struct Driver {
    /// It holds `None` if progress is manual, or no thread could be started.
    thread: OnceLock<Option<Thread>>,
    handle: Mutex<Option<JoinHandle<()>>>,
    is_ticking: AtomicBool,
    should_stop: AtomicBool,
    /// The program's threads that are waiting in a call.
    waiters: AtomicUsize,
}

/// Counts a thread of the program as waiting, until it is dropped.
pub(super) struct WaiterGuard<'a>(&'a Scheduler);

impl Driver {
    pub(super) fn new(progress: Progress) -> Self {
        Self {
            thread: if progress == Progress::Manual { None.into() } else { OnceLock::new() },
            handle: Mutex::default(),
            is_ticking: false.into(),
            should_stop: false.into(),
            waiters: 0.into(),
        }
    }

    pub(super) fn start(&self, scheduler: &Arc<Scheduler>) {
        self.thread.get_or_init(|| {
            let handle = spawn(scheduler.clone()).inspect_err(|error| {
                tagwire_ucs::warn(format_args!(
                    "collectives will advance only during the program's calls: {error}"
                ));
            });
            Some(lock(&self.handle).insert(handle.ok()?).thread().clone())
        });
    }

    pub(super) fn is_running(&self) -> bool {
        self.thread.get().is_some_and(Option::is_some)
    }

    pub(super) fn wake(&self, is_urgent: bool) {
        if let Some(Some(thread)) = self.thread.get()
            && (is_urgent || !self.is_ticking.load(SeqCst))
        {
            thread.unpark();
        }
    }

    pub(super) fn stop(&self, worker: &SharedWorker) {
        let Some(handle) = lock(&self.handle).take() else { return };
        self.should_stop.store(true, SeqCst);
        handle.thread().unpark();
        worker.wake();
        // The driver drops the buffers of dropped requests, and one may hold the last communicator.
        if handle.thread().id() != thread::current().id() {
            let _ = handle.join();
        }
    }

    fn is_needed(&self, scheduler: &Scheduler) -> bool {
        !self.should_stop.load(SeqCst)
            && self.waiters.load(SeqCst) == 0
            && scheduler.has_work_for_driver()
    }

    fn run(&self, scheduler: &Scheduler) {
        let mut ticks_left = 0;
        while !self.should_stop.load(SeqCst) {
            // Pairs with `wake`: either it sees that we have stopped ticking, or we see its job.
            self.is_ticking.store(ticks_left > 0, SeqCst);
            if self.is_needed(scheduler) {
                self.is_ticking.store(true, SeqCst);
                let look = &mut |_| if self.is_needed(scheduler) { Step::IDLE } else { Step::Done };
                let mut waiter = Waiter::for_driver(scheduler);
                while !waiter.wait_for(look) {}
                ticks_left = TICKS;
            } else if ticks_left > 0 {
                thread::park_timeout(TICK);
                ticks_left -= 1;
            } else {
                thread::park();
                ticks_left = TICKS;
            }
        }
    }
}

impl<'a> WaiterGuard<'a> {
    pub(super) fn new(scheduler: &'a Scheduler) -> Self {
        scheduler.driver.waiters.fetch_add(1, SeqCst);
        Self(scheduler)
    }
}

impl Drop for WaiterGuard<'_> {
    fn drop(&mut self) {
        self.0.driver.waiters.fetch_sub(1, SeqCst);
        if !self.0.is_idle() {
            self.0.wake_pollers(true);
        }
    }
}

fn spawn(scheduler: Arc<Scheduler>) -> std::io::Result<JoinHandle<()>> {
    // The thread inherits the mask, so none of the program's signals is ever delivered to it.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let builder = thread::Builder::new().name("tagwire-mpi".into());
    let spawned = builder.spawn(move || {
        // A waker or a dropped buffer may panic here. The other jobs still need the driver.
        while catch_unwind(AssertUnwindSafe(|| scheduler.driver.run(&scheduler))).is_err() {}
    });
    mask.thread_set_mask()?;
    spawned
}
