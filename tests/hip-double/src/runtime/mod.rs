//! The simulation. It shares no declaration with Tagwire's back end, which it is there to check.

mod abi;
mod arena;
mod memory;
mod streams;

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// `hipError_t`, without success.
#[derive(Clone, Copy, PartialEq)]
enum Failure {
    InvalidValue = 1,
    OutOfMemory = 2,
    NoDevice = 100,
    InvalidDevice = 101,
    InvalidContext = 201,
    InvalidHandle = 400,
    NotReady = 600,
    AlreadyRegistered = 712,
}

type Result<T = ()> = std::result::Result<T, Failure>;

thread_local! {
    static DEVICE: Cell<i32> = const { Cell::new(0) };
    static LAST_ERROR: Cell<u32> = const { Cell::new(0) };
}

struct Settings {
    release: i32,
    devices: i32,
}

fn settings() -> &'static Settings {
    static SETTINGS: OnceLock<Settings> = OnceLock::new();
    static FORKED: AtomicBool = AtomicBool::new(false);
    extern "C" fn note_fork() {
        FORKED.store(true, Relaxed);
    }
    assert!(!FORKED.load(Relaxed), "a forked child called the simulated HIP runtime");
    SETTINGS.get_or_init(|| {
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::pthread_atfork(None, None, Some(note_fork)) };
        let release = std::env::var("HIP_SIMULATED_ROCM").map_or(Ok(7), |it| it.trim().parse());
        let release = release.ok().filter(|release| (5..=7).contains(release));
        let visible = std::env::var("HIP_VISIBLE_DEVICES");
        Settings {
            release: release.expect("HIP_SIMULATED_ROCM must be 5, 6 or 7"),
            devices: if matches!(visible.as_deref(), Ok("" | "-1")) { 0 } else { 2 },
        }
    })
}

/// Runs the body of a HIP call, and gives its status.
fn status(body: impl FnOnce() -> Result) -> u32 {
    let outcome = if settings().devices == 0 { Err(Failure::NoDevice) } else { body() };
    let Err(failure) = outcome else { return 0 };
    if failure != Failure::NotReady {
        LAST_ERROR.set(failure as u32);
    }
    failure as u32
}

fn require(condition: bool, failure: Failure) -> Result {
    if condition { Ok(()) } else { Err(failure) }
}
