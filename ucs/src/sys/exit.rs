//! Keeping our threads and our clean-up away from what `exit` is tearing down.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

static EXITING: AtomicBool = AtomicBool::new(false);
/// How many calls of [`unless_exiting`] are under way.
static BUSY: AtomicUsize = AtomicUsize::new(0);
/// How many calls of [`with_peers_served`] an exit handler has under way.
static LATE_WAITS: AtomicUsize = AtomicUsize::new(0);

/// Our work can wait for the program's own GPU kernels, and those must not hold up its exit.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// Has `exit` stop our work before it runs the handlers that exist now. Handlers run last first, so
/// call this again after a GPU runtime has started.
pub(crate) fn watch() {
    extern "C" fn stop_work() {
        EXITING.store(true, SeqCst);
        wait_for_work();
    }
    extern "C" fn forget_other_threads() {
        BUSY.store(0, SeqCst);
    }
    static FORKS: Once = Once::new();
    // SAFETY: the handlers take no lock and cannot panic.
    unsafe {
        FORKS.call_once(|| _ = libc::pthread_atfork(None, None, Some(forget_other_threads)));
        libc::atexit(stop_work);
    }
}

/// Runs `work`, unless the process is exiting. An exit that begins meanwhile waits for it.
pub fn unless_exiting<R>(work: impl FnOnce() -> R) -> Option<R> {
    run_if(|| !EXITING.load(SeqCst), work)
}

/// As [`unless_exiting`], for a turn of the helper thread: it also runs during [`with_peers_served`].
pub fn turn<R>(work: impl FnOnce() -> R) -> Option<R> {
    run_if(|| !EXITING.load(SeqCst) || LATE_WAITS.load(SeqCst) > 0, work)
}

/// Runs `wait`, which may need the helper thread to serve another worker of this process, even if
/// this is an exit handler that comes after ours.
pub fn with_peers_served<R>(wait: impl FnOnce() -> R) -> R {
    if !EXITING.load(SeqCst) {
        return wait();
    }
    LATE_WAITS.fetch_add(1, SeqCst);
    let result = wait();
    LATE_WAITS.fetch_sub(1, SeqCst);
    wait_for_work();
    result
}

fn run_if<R>(is_allowed: impl FnOnce() -> bool, work: impl FnOnce() -> R) -> Option<R> {
    BUSY.fetch_add(1, SeqCst);
    let result = is_allowed().then(work);
    BUSY.fetch_sub(1, SeqCst);
    result
}

fn wait_for_work() {
    let began = Instant::now();
    while BUSY.load(SeqCst) > 0 && began.elapsed() < LONGEST_WAIT {
        std::thread::sleep(Duration::from_millis(1));
    }
}
