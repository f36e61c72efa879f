//! The simulation. It shares no declaration with Tagwire's back end, which it is there to check.

mod abi;
mod arena;
mod memory;
mod streams;

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// `hipError_t`, without success.
#[derive(Clone, Copy, PartialEq)]
enum Failure {
    InvalidValue = 1,
    OutOfMemory = 2,
    NoDevice = 100,
    InvalidDevice = 101,
    InvalidContext = 201,
    AlreadyMapped = 208,
    PeerAccessUnsupported = 217,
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
    /// The card of each visible device.
    cards: Vec<u64>,
}

/// What `hipSimulatedCount` reports, by index.
#[derive(Clone, Copy)]
enum Counter {
    Maps,
    FailedMaps,
    Unmaps,
    Copies,
    BlockedCalls,
    AllocatedBytes,
}

static COUNTERS: [AtomicUsize; 6] = [const { AtomicUsize::new(0) }; 6];
static SETTINGS: OnceLock<Settings> = OnceLock::new();
const CARDS: u64 = 3;

impl Counter {
    fn value(self) -> &'static AtomicUsize {
        &COUNTERS[self as usize]
    }

    fn add_one(self) {
        self.value().fetch_add(1, Relaxed);
    }
}

fn card_of(device: i32) -> u64 {
    settings().cards[device as usize]
}

fn has_peer_access(first: u64, second: u64) -> bool {
    first == second || first.max(second) < 2
}

fn settings() -> &'static Settings {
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
        let visible = std::env::var("HIP_VISIBLE_DEVICES").unwrap_or("0,1".into());
        let card = |text: &str| text.trim().parse().ok().filter(|&card| card < CARDS);
        Settings {
            release: release.expect("HIP_SIMULATED_ROCM must be 5, 6 or 7"),
            cards: visible.split(',').map_while(card).collect(),
        }
    })
}

/// Runs the body of a HIP call, and gives its status.
fn status(body: impl FnOnce() -> Result) -> u32 {
    let outcome = if settings().cards.is_empty() { Err(Failure::NoDevice) } else { body() };
    let Err(failure) = outcome else { return 0 };
    if failure != Failure::NotReady {
        LAST_ERROR.set(failure as u32);
    }
    failure as u32
}

fn require(condition: bool, failure: Failure) -> Result {
    if condition { Ok(()) } else { Err(failure) }
}
