//! Sleeping on a worker. Its context must have `UCP_FEATURE_WAKEUP`.

use std::ffi::{c_int, c_void};

use crate::abi::*;
use crate::boundary::*;

/// Gives the descriptor to poll after `ucp_worker_arm`. It belongs to the worker. A worker that
/// was given an `event_fd` has none to give.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_get_efd(worker: ucp_worker_h, fd: *mut c_int) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        given(fd)?.write(borrow(worker)?.wakeup()?.descriptor()?);
        Ok(())
    })
}

/// Prepares to sleep on the descriptor. `UCS_ERR_BUSY` means: make progress, and then try again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_arm(worker: ucp_worker_h) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe { borrow(worker)?.arm() })
}

/// Sleeps until the worker has something to do or is signalled. It may return sooner.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_wait(worker: ucp_worker_h) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe { borrow(worker)?.wait() })
}

/// Ends the current sleep, or else the next. Any thread may call it, whatever the thread mode.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_signal(worker: ucp_worker_h) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        borrow(worker)?.wakeup()?.signal();
        Ok(())
    })
}

/// Returns at once, as it may. The client's loop then sees a put as soon as it is applied.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_worker_wait_mem(_worker: ucp_worker_h, _address: *mut c_void) {
    std::hint::spin_loop();
}
