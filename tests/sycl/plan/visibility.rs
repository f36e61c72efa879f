//! A complete OpenCL command's writes are visible only after a synchronisation point.
//!
//! Common drivers show them sooner, so this uses a test double of an event that notes a wait.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use cl3::event::{CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS, CL_EVENT_CONTEXT};
use opencl_sys::cl_icd::cl_icd_dispatch;
use opencl_sys::{cl_context, cl_event};
use tagwire_sycl::{OpenCl, Result, get_native, make_event};

use crate::harness::{Rig, Suite, tests};

pub(crate) fn add(suite: &mut Suite<'_, OpenCl>) {
    tests!(suite.add: a_command_has_ended_only_after_a_wait_for_it);
}

fn a_command_has_ended_only_after_a_wait_for_it(rig: &Rig<OpenCl>) -> Result<()> {
    let dispatch = cl_icd_dispatch {
        clRetainEvent: Some(count),
        clReleaseEvent: Some(count),
        clGetEventInfo: Some(describe),
        clWaitForEvents: Some(wait),
        // SAFETY: every entry is an optional function or a pointer.
        ..unsafe { std::mem::zeroed() }
    };
    let context = get_native(&rig.context)?;
    for is_polled in [true, false] {
        let double = CompleteEvent { dispatch: &dispatch, context, was_awaited: false.into() };
        // SAFETY: the double outlives the event.
        let event = unsafe { make_event((&raw const double).cast_mut().cast(), &rig.context) }?;
        if is_polled { event.test().expect("it is complete") } else { event.wait() }?;
        assert!(double.was_awaited.load(SeqCst));
    }
    Ok(())
}

/// OpenCL's loader passes each call to the table that its object starts with.
#[repr(C)]
struct CompleteEvent<'a> {
    dispatch: &'a cl_icd_dispatch,
    context: cl_context,
    was_awaited: AtomicBool,
}

extern "C" fn count(_: cl_event) -> i32 {
    0
}

unsafe extern "C" fn describe(
    event: cl_event,
    name: u32,
    _room: usize,
    value: *mut c_void,
    length: *mut usize,
) -> i32 {
    // SAFETY: the event is the double, and each place is null or has room for the answer.
    unsafe {
        let answer = match name {
            CL_EVENT_COMMAND_EXECUTION_STATUS => CL_COMPLETE.to_ne_bytes().to_vec(),
            CL_EVENT_CONTEXT => {
                (*event.cast::<CompleteEvent>()).context.addr().to_ne_bytes().to_vec()
            }
            // It has no queue.
            _ => 0_usize.to_ne_bytes().to_vec(),
        };
        if !value.is_null() {
            value.cast::<u8>().copy_from(answer.as_ptr(), answer.len());
        }
        if !length.is_null() {
            length.write(answer.len());
        }
    }
    0
}

unsafe extern "C" fn wait(_count: u32, events: *const cl_event) -> i32 {
    // SAFETY: the list starts with the double.
    unsafe { (*(*events).cast::<CompleteEvent>()).was_awaited.store(true, SeqCst) };
    0
}
