//! A test double of libibverbs, behind its own C ABI. It joins the queue pairs of one process.
//!
//! It says nothing about speed, and is stricter than an adapter:
//!
//! - a message moves only when a queue is polled or armed, as late as a seed decides, and a long one
//!   in two steps. Its acknowledgement comes later still, and never from a queue pair that has gone;
//! - the process aborts at an overfull queue, a bad key, a registration that ends while a request names
//!   it, a flag for remote access, an object destroyed before its users, or a call in a forked child
//!   on what it inherited;
//! - like Soft-RoCE, it may never report the shared receive that a failing queue pair was filling.
//!
//! | Device | Port 1 |
//! |---|---|
//! | `iwarp0` | None that can be used |
//! | `down0` | Not active |
//! | `roce0` | RoCE v1 and v2, each link-local and IPv4. Only GID 3, the last, carries anything |
//! | `ib0` | InfiniBand |
//!
//! Call [`load`] before a process makes its first worker, or give a program [`path`] in `LD_PRELOAD`.

mod abi;
mod devices;
mod fabric;
#[path = "../../../uct/src/rdma/verbs/sys.rs"]
mod sys;

use std::path::PathBuf;
use std::sync::OnceLock;

use libloading::Library;

/// What a test can change, and what the double has seen.
#[derive(Default)]
pub struct Controls {
    /// Starts its choices afresh.
    pub seed: Option<u64>,
    /// So many more calls succeed, and then one fails. Those that destroy something never do.
    pub calls_until_failure: Option<usize>,
    /// Whether no packet gets through.
    pub is_cut: bool,
    /// Has every open device report that it has failed, once.
    pub is_failing: bool,
    /// Whether there is no device.
    pub lacks_devices: bool,
    /// Whether there are no shared receive queues, and nothing goes inline.
    pub is_basic: bool,
    /// For a kernel that does not copy registered pages on fork: whether `RDMAV_FORK_SAFE` is set.
    pub is_fork_guarded: Option<bool>,
    /// The most that may be pinned.
    pub lockable: Option<usize>,
    /// The longest message, if that is not 1 GiB.
    pub longest_message: Option<u32>,
    /// Is shown each message on its way, and may change it, until it returns true.
    pub tamper: Option<Tamper>,
    /// If it is present, each message that arrives is added to it.
    pub log: Option<Vec<Message>>,
    /// What it has counted.
    pub counts: Counts,
    /// The service level, traffic class and time-out of the queue pair that was last made ready.
    pub last_path: [u8; 3],
}

/// Is given a message's bytes and its immediate.
pub type Tamper = fn(&mut Vec<u8>, &mut Option<u32>) -> bool;

/// What the double has counted in this process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Send requests.
    pub sends: usize,
    /// Those that asked for a completion.
    pub signalled: usize,
    /// Calls that posted them.
    pub doorbells: usize,
    /// Receives that were posted on a queue pair itself.
    pub receives: usize,
    /// Registrations that were made.
    pub registrations: usize,
    /// The bytes that are registered now.
    pub pinned: usize,
    /// The receives that wait in shared queues now.
    pub shared_receives: usize,
    /// The objects of any kind that exist now.
    pub objects: usize,
}

/// A message that has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// The device context that sent it, as a number.
    pub sender: usize,
    /// The address that it was read from.
    pub source: usize,
    /// The address that it was written to.
    pub target: usize,
    /// Its length in bytes.
    pub length: usize,
}

/// The shared library, which Cargo builds beside a test program.
pub fn path() -> PathBuf {
    let program = std::env::current_exe().expect("a program has a path");
    let beside = program.with_file_name("libtagwire_verbs_double.so");
    assert!(beside.exists(), "there is no {beside:?}");
    beside
}

/// Loads the double, once. From then on it is the process's libibverbs.
pub fn load() -> &'static Library {
    static LIBRARY: OnceLock<Library> = OnceLock::new();
    // SAFETY: the library is this crate, which runs nothing when it is loaded.
    LIBRARY.get_or_init(|| unsafe { Library::new(path()) }.expect("the double loads"))
}

/// Lets `act` at the loaded double's controls.
pub fn control<T>(act: impl FnOnce(&mut Controls) -> T) -> T {
    let (mut act, mut result) = (Some(act), None);
    // SAFETY: the function has this type, and the library was built from this same crate.
    let enter = unsafe { load().get::<abi::Control>("verbs_double_control") }.expect("it is ours");
    enter(&mut |controls| result = act.take().map(|act| act(controls)));
    result.expect("it was called")
}

/// What the loaded double has counted.
pub fn counts() -> Counts {
    control(|controls| controls.counts)
}
