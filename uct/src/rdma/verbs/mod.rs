//! libibverbs, loaded at run time, behind types that own its objects.
//!
//! Each object keeps alive those that it needs, so they are destroyed in the right order. A forked
//! child makes no call on one that it inherited, as that would destroy its parent's.

mod device;
mod queues;
pub(crate) mod sys;

use std::ffi::{CStr, c_int};
use std::fmt;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::OnceLock;

use libloading::os::unix::Library;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

pub(crate) use self::device::{Device, Incident, MemoryRegion};
pub(crate) use self::queues::{CompletionQueue, QueuePair, Receives, Route, SharedQueue};
use self::sys::Api;

/// The library, if this machine has one with every function that we need.
#[derive(Clone, Copy)]
pub(crate) struct Verbs(&'static Api);

/// A call that failed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Failure {
    pub(crate) call: &'static str,
    pub(crate) errno: Errno,
}

/// What `fork` does with the pages that an adapter uses, which include its driver's queues.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ForkSafety {
    /// The child gets copies.
    Copied,
    /// The child does not get them at all, as the program has asked the library for that.
    Withheld,
    /// The parent may be the one to get new pages, while the adapter goes on with the old.
    Unsafe,
}

impl Verbs {
    pub(crate) fn load() -> Option<Self> {
        static API: OnceLock<Option<Api>> = OnceLock::new();
        let load = || {
            // SAFETY: a library of this name is libibverbs, which changes nothing when it is loaded.
            // It stays for good, as its drivers do not survive being unloaded.
            unsafe {
                let library = std::mem::ManuallyDrop::new(Library::new("libibverbs.so.1").ok()?);
                Api::new(|name| library.get::<*mut ()>(name).ok().map(|it| it.into_raw()))
            }
        };
        API.get_or_init(load).as_ref().map(Self)
    }

    pub(crate) fn fork_safety(self) -> ForkSafety {
        // SAFETY: it takes nothing.
        match unsafe { (self.0.ibv_is_fork_initialized)() } {
            sys::IBV_FORK_UNNEEDED => ForkSafety::Copied,
            sys::IBV_FORK_ENABLED => ForkSafety::Withheld,
            _ => ForkSafety::Unsafe,
        }
    }

    /// The library's words for the status of a completion.
    pub(crate) fn describe(self, status: u32) -> String {
        // SAFETY: it gives a static string for any number.
        unsafe { CStr::from_ptr((self.0.ibv_wc_status_str)(status)) }.to_string_lossy().into()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed: {}", self.call, self.errno.desc())
    }
}

/// The result of a call that gives null and sets `errno` when it fails.
fn made<T>(call: &'static str, object: *mut T) -> Result<NonNull<T>, Failure> {
    NonNull::new(object).ok_or_else(|| Failure { call, errno: Errno::last() })
}

/// The result of a call that returns zero, or the number of its error.
#[inline]
fn done(call: &'static str, status: c_int) -> Result<(), Failure> {
    if status == 0 { Ok(()) } else { Err(Failure { call, errno: Errno::from_raw(status.abs()) }) }
}

/// The library's descriptors block by default.
fn stop_blocking(descriptor: BorrowedFd<'_>) -> Result<(), Failure> {
    let set = fcntl(descriptor, FcntlArg::F_SETFL(OFlag::O_NONBLOCK));
    set.map(drop).map_err(|errno| Failure { call: "fcntl", errno })
}
