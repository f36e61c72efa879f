//! What a test does with the loaded double, through its C ABI as any HIP program would.

use std::ffi::{c_int, c_uint, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::{OnceLock, mpsc};

use libloading::Library;

/// A `hipStream_t` or `hipEvent_t`. The null stream is the current device's default.
pub type Handle = *mut c_void;

/// The loaded double. It checks every handle and device address, and a method panics if that fails.
pub struct Hip(Library);

/// Holds up a stream until it is dropped, as a slow kernel would.
pub struct Gate {
    _open: mpsc::Sender<()>,
}

/// What the double has seen of this process. Real HIP counts none of it.
#[derive(Clone, Copy, Debug)]
pub struct Counts {
    /// Mappings made of other processes' memory.
    pub maps: usize,
    /// Those that were refused.
    pub failed_maps: usize,
    /// Those that were dropped.
    pub unmaps: usize,
    /// Copies that were queued.
    pub copies: usize,
    /// Calls that are waiting for queued work now.
    pub blocked_calls: usize,
    /// Bytes that are allocated now.
    pub allocated_bytes: usize,
}

/// The shared library: beside this program, or in the `deps` folder where Cargo builds it.
pub fn path() -> PathBuf {
    const FILE: &str = "libtagwire_hip_double.so";
    let program = std::env::current_exe().expect("a program has a path");
    let folders = program.ancestors().skip(1).take(2);
    let mut places = folders.flat_map(|folder| [folder.join("deps").join(FILE), folder.join(FILE)]);
    places.find(|place| place.exists()).unwrap_or_else(|| panic!("no {FILE} near {program:?}"))
}

/// Loads the double into this process, once. From then on it is the process's HIP runtime.
pub fn load() -> &'static Hip {
    static HIP: OnceLock<Hip> = OnceLock::new();
    // SAFETY: the library is this crate, which runs nothing when it is loaded.
    HIP.get_or_init(|| Hip(unsafe { Library::new(path()) }.expect("the double loads")))
}

/// Loads AMD's own runtime instead, so that the same tests can run on a card.
pub fn installed() -> &'static Hip {
    static HIP: OnceLock<Hip> = OnceLock::new();
    // SAFETY: a library of this name is the HIP runtime.
    HIP.get_or_init(|| Hip(unsafe { Library::new("libamdhip64.so") }.expect("ROCm is installed")))
}

/// Calls a function of the double, and gives what it returns.
macro_rules! ask {
    ($hip:expr, $name:ident($($value:expr => $type:ty),*) -> $answer:ty) => {{
        type Function = unsafe extern "C" fn($($type),*) -> $answer;
        // SAFETY: each use gives the function's true type, and pointers only to its own variables.
        unsafe { $hip.0.get::<Function>(stringify!($name)).expect("it is exported")($($value),*) }
    }};
}

/// Calls a function of the double that must succeed.
macro_rules! call {
    ($hip:expr, $name:ident($($arguments:tt)*)) => {
        assert_eq!(ask!($hip, $name($($arguments)*) -> u32), 0, "{} failed", stringify!($name))
    };
}

/// Calls a function of the double that answers through its first argument.
macro_rules! make {
    ($hip:expr, $name:ident($($arguments:tt)*)) => {{
        let mut made = null_mut::<c_void>();
        call!($hip, $name(&raw mut made => *mut *mut c_void, $($arguments)*));
        made.cast()
    }};
}

#[allow(clippy::not_unsafe_ptr_arg_deref, reason = "the double looks addresses up in its tables")]
impl Hip {
    /// `hipMalloc`.
    pub fn malloc(&self, bytes: usize) -> *mut u8 {
        make!(self, hipMalloc(bytes => usize))
    }

    /// `hipMallocManaged`.
    pub fn malloc_managed(&self, bytes: usize) -> *mut u8 {
        make!(self, hipMallocManaged(bytes => usize, 1 => c_uint))
    }

    /// `hipMallocAsync`, on the default stream.
    pub fn malloc_async(&self, bytes: usize) -> *mut u8 {
        make!(self, hipMallocAsync(bytes => usize, null_mut() => Handle))
    }

    /// `hipHostMalloc`.
    pub fn host_malloc(&self, bytes: usize) -> *mut u8 {
        make!(self, hipHostMalloc(bytes => usize, 0 => c_uint))
    }

    /// `hipFree`, for memory from any of the above.
    pub fn free(&self, start: *mut u8) {
        call!(self, hipFree(start => *mut u8));
    }

    /// `hipSetDevice`.
    pub fn set_device(&self, device: i32) {
        call!(self, hipSetDevice(device => c_int));
    }

    /// `hipGetDevice`.
    pub fn device(&self) -> i32 {
        let mut device = 0;
        call!(self, hipGetDevice(&raw mut device => *mut c_int));
        device
    }

    /// `hipGetLastError`.
    pub fn take_last_error(&self) -> u32 {
        ask!(self, hipGetLastError() -> u32)
    }

    /// `hipStreamCreateWithFlags`, not blocking.
    pub fn new_stream(&self) -> Handle {
        make!(self, hipStreamCreateWithFlags(1 => c_uint))
    }

    /// `hipStreamSynchronize`.
    pub fn synchronize(&self, stream: Handle) {
        call!(self, hipStreamSynchronize(stream => Handle));
    }

    /// `hipMemsetAsync`.
    pub fn fill(&self, stream: Handle, start: *mut u8, value: u8, bytes: usize) {
        let value = value.into();
        call!(self, hipMemsetAsync(start => *mut u8, value => c_int, bytes => usize, stream => Handle));
    }

    /// `hipEventRecord`, of a new event.
    pub fn record_event(&self, stream: Handle) -> Handle {
        let event: Handle = make!(self, hipEventCreateWithFlags(2 => c_uint));
        call!(self, hipEventRecord(event => Handle, stream => Handle));
        event
    }

    /// Queues work that lasts until the gate is dropped, with `hipLaunchHostFunc`.
    pub fn hold(&self, stream: Handle) -> Gate {
        type Callback = unsafe extern "C" fn(*mut c_void);
        unsafe extern "C" fn wait(opened: *mut c_void) {
            // SAFETY: it is the box made below, and this is called once.
            let _ = unsafe { Box::from_raw(opened.cast::<mpsc::Receiver<()>>()) }.recv();
        }
        let (open, opened) = mpsc::channel::<()>();
        let opened = Box::into_raw(Box::new(opened)).cast();
        call!(self, hipLaunchHostFunc(stream => Handle, wait => Callback, opened => *mut c_void));
        Gate { _open: open }
    }

    /// Whether any call has started the runtime. This one does not.
    pub fn is_started(&self) -> bool {
        ask!(self, hsa_system_get_info(0 => u32, &mut 0 => *mut u16) -> u32) == 0
    }

    /// Makes a call that fails, and leaves its error for `hipGetLastError`.
    pub fn fail(&self) {
        assert_ne!(ask!(self, hipSetDevice(-1 => c_int) -> u32), 0);
    }

    /// The counts so far.
    pub fn counts(&self) -> Counts {
        let [maps, failed_maps, unmaps, copies, blocked_calls, allocated_bytes] =
            std::array::from_fn(|index| ask!(self, hipSimulatedCount(index => usize) -> usize));
        Counts { maps, failed_maps, unmaps, copies, blocked_calls, allocated_bytes }
    }

    /// How many bytes of other processes this one has mapped. Real HIP has no such call.
    pub fn imported_bytes(&self) -> usize {
        ask!(self, hipSimulatedImportedBytes() -> usize)
    }
}
