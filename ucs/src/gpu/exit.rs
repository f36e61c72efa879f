//! Keeping our clean-up away from a runtime that is being torn down by `exit`.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::sys::fork::Origin;

static EXITING: AtomicBool = AtomicBool::new(false);
static RELEASING: AtomicUsize = AtomicUsize::new(0);
static WATCHED_IN: OnceLock<Origin> = OnceLock::new();

/// A release can wait for the program's own kernels, and those must not hold up its exit.
const PATIENCE: Duration = Duration::from_secs(2);

/// Call this after a runtime has started: exit handlers run last first, so ours precedes its own.
pub(super) fn watch() {
    extern "C" fn stop_releases() {
        EXITING.store(true, SeqCst);
        let began = Instant::now();
        let has_our_threads = WATCHED_IN.get().is_some_and(|origin| origin.is_here());
        while has_our_threads && RELEASING.load(SeqCst) > 0 && began.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    WATCHED_IN.get_or_init(Origin::here);
    // SAFETY: the handler takes no lock and cannot panic.
    unsafe { libc::atexit(stop_releases) };
}

/// Runs `release`, unless the process is exiting and so releases everything anyway.
pub(super) fn unless_exiting(release: impl FnOnce()) {
    RELEASING.fetch_add(1, SeqCst);
    if !EXITING.load(SeqCst) {
        release();
    }
    RELEASING.fetch_sub(1, SeqCst);
}
