//! The C functions. A panic cannot leave one, so each failed check aborts the process.

#![allow(unsafe_op_in_unsafe_fn, reason = "each function has libibverbs' contract, and no other")]

mod exports;
mod operations;

use std::ffi::c_int;
use std::sync::Mutex;

use fastrand::Rng;

use crate::Controls;
use crate::fabric::{Fabric, ring};

pub(crate) type Control = fn(&mut dyn FnMut(&mut Controls));

/// A forked child starts afresh, and so knows nothing that it has inherited.
fn with<T>(act: impl FnOnce(&mut Fabric) -> T) -> T {
    static FABRIC: Mutex<Option<(u32, Fabric)>> = Mutex::new(None);
    let (mut fabric, pid) = (FABRIC.lock().unwrap(), std::process::id());
    fabric.take_if(|(maker, _)| *maker != pid);
    act(&mut fabric.get_or_insert_with(|| (pid, Fabric::new())).1)
}

/// The same for a call that may be chosen to fail, which then gives `failure`.
fn fallibly<T>(failure: T, act: impl FnOnce(&mut Fabric) -> Option<T>) -> T {
    let result = with(|fabric| {
        let left = &mut fabric.controls.calls_until_failure;
        let is_chosen = *left == Some(0);
        *left = left.and_then(|left| left.checked_sub(1));
        if is_chosen { Err(libc::EIO) } else { act(fabric).ok_or(libc::ENOMEM) }
    });
    result.unwrap_or_else(|errno| {
        // SAFETY: it is this thread's own.
        unsafe { *libc::__errno_location() = errno };
        failure
    })
}

fn create<T>(fabric: &mut Fabric, object: T, owners: &[usize]) -> *mut T {
    assert!(owners.iter().all(|owner| fabric.objects.contains_key(owner)), "an owner has gone");
    let object = Box::into_raw(Box::new(object));
    fabric.objects.insert(object.addr(), owners.to_vec());
    object
}

unsafe fn destroy<T>(fabric: &mut Fabric, object: *mut T) -> c_int {
    fabric.objects.remove(&object.addr()).expect("an object of this process");
    assert!(fabric.objects.values().flatten().all(|&it| it != object.addr()), "it is still in use");
    drop(Box::from_raw(object));
    0
}

/// Like the kernel's, it blocks by default, and a read takes one event.
unsafe fn event_descriptor() -> c_int {
    libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_SEMAPHORE)
}

unsafe fn take_event(descriptor: c_int) -> bool {
    assert_ne!(libc::fcntl(descriptor, libc::F_GETFL) & libc::O_NONBLOCK, 0, "it would block");
    libc::eventfd_read(descriptor, &mut 0) == 0
}

#[unsafe(no_mangle)]
fn verbs_double_control(act: &mut dyn FnMut(&mut Controls)) {
    with(|fabric| {
        let counts = &mut fabric.controls.counts;
        counts.objects = fabric.objects.len();
        counts.shared_receives = fabric.shared.values().map(|queue| queue.posted.len()).sum();
        act(&mut fabric.controls);
        if let Some(seed) = fabric.controls.seed.take() {
            fabric.random = Rng::with_seed(seed);
        }
        if std::mem::take(&mut fabric.controls.is_failing) {
            fabric.contexts.values().copied().for_each(ring);
        }
        fabric.advance(false);
    });
}
