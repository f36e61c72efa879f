//! Ending the job. This belongs to the process, since any thread may ask for it, and a rank can
//! fail after it has dropped its world.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{io, process, ptr, thread};

use libloading::os::unix::Library;
use nix::sys::stat::fstat;
use tagwire_ucs::sys::fork::Origin;

/// The longest that a failing rank waits for the launcher, or for other ranks to say their piece.
pub(super) const GRACE: Duration = Duration::from_secs(1);

static JOB: OnceLock<Job> = OnceLock::new();
static IS_ABORTING: AtomicBool = AtomicBool::new(false);

/// One launcher's way to end its job.
pub(super) trait Control: Send + Sync {
    /// Has the launcher end every rank. It may or may not return before this one is killed.
    fn abort(&self, code: u8);

    /// Whether the launcher itself says which rank aborted, and passes on all its output.
    fn reports_aborts(&self) -> bool {
        false
    }

    /// Called as the process exits with `code`, after [`watch_exit`]. Returns whether the job must
    /// be aborted for that.
    fn exit_needs_abort(&self, _code: u8) -> bool {
        false
    }
}

struct Job {
    control: Box<dyn Control>,
    rank: usize,
    origin: Origin,
}

/// Ends the job that this process has joined, if any, and the process.
pub(crate) fn abort(code: u8) -> ! {
    if let Some(job) = Job::joined() {
        job.abort(code, "aborts the job");
    }
    process::exit(code.into())
}

/// Records that this process is `rank` of a job. A process joins only once.
pub(super) fn enrol(rank: usize, control: impl Control + 'static) {
    JOB.get_or_init(|| Job { control: Box::new(control), rank, origin: Origin::here() });
}

/// Has [`Control::exit_needs_abort`] called at exit. Returns false if the C library has no
/// `on_exit`, which unlike `atexit` tells the exit code.
pub(super) fn watch_exit() -> bool {
    type Handler = extern "C" fn(c_int, *mut c_void);
    extern "C" fn at_exit(status: c_int, _: *mut c_void) {
        if let Some(job) = Job::joined()
            && !IS_ABORTING.load(Relaxed)
            && job.control.exit_needs_abort(status as u8)
        {
            // SAFETY: null means every stream. We may be killed before `exit` comes to them.
            unsafe { libc::fflush(ptr::null_mut()) };
            job.abort(status as u8, "has failed, and ends the job");
        }
    }
    // SAFETY: that is the function's type in glibc, and the handler ignores its argument.
    unsafe {
        Library::this()
            .get::<extern "C" fn(Handler, *mut c_void) -> c_int>("on_exit")
            .is_ok_and(|on_exit| on_exit(at_exit, ptr::null_mut()) == 0)
    }
}

/// Waits, for at most [`GRACE`], until the other end of a pipe or Unix socket has read all that we
/// wrote to it. Any other file has no reader to wait for.
pub(super) fn wait_until_read(file: BorrowedFd<'_>) {
    let request = match fstat(file).map(|it| it.st_mode & libc::S_IFMT) {
        Ok(libc::S_IFIFO) => libc::FIONREAD,
        Ok(libc::S_IFSOCK) => libc::TIOCOUTQ,
        _ => return,
    };
    let has_unread = || {
        let mut bytes: c_int = 0;
        // SAFETY: both requests write one integer.
        unsafe { libc::ioctl(file.as_raw_fd(), request, &raw mut bytes) == 0 && bytes > 0 }
    };
    let start = Instant::now();
    while has_unread() && start.elapsed() < GRACE {
        thread::sleep(Duration::from_millis(1));
    }
}

impl Job {
    /// A forked child is no rank.
    fn joined() -> Option<&'static Self> {
        JOB.get().filter(|job| job.origin.is_here())
    }

    fn abort(&self, code: u8, deed: &str) {
        if IS_ABORTING.swap(true, Relaxed) {
            // Another thread is at it. An exit now could end us before the launcher has heard.
            return thread::sleep(4 * GRACE);
        }
        if !self.control.reports_aborts() {
            tagwire_ucs::warn(format_args!("rank {} {deed} with exit code {code}", self.rank));
            // MPICH's launcher drops what it has not yet read, which is often the error message.
            wait_until_read(io::stdout().as_fd());
            wait_until_read(io::stderr().as_fd());
        }
        self.control.abort(code);
    }
}
