//! OpenCL's buffers and shared virtual memory.

use std::ops::Range;
use std::ptr;

use cl3::command_queue as commands;
use cl3::memory::{self, CL_MAP_READ, CL_MAP_WRITE, CL_MEM_READ_WRITE, CL_MEM_USE_HOST_PTR};
use cl3::types::{CL_BLOCKING, cl_buffer_region};

use super::library::{adopt, cannot};
use super::queue::enqueue;
use super::{OpenCl, cl_command_queue, cl_event, cl_mem};
use crate::backend::{Handle, Memories, Place, Queues, Session};
use crate::{Error, ErrorKind, Result};

impl Memories for OpenCl {
    const KEEPS_SUB_BUFFERS: bool = true;

    fn transfer_address(_: &Place<Self>) -> Option<*mut u8> {
        // A buffer has no address, and coarse-grained SVM is out of reach unless it is mapped.
        None
    }

    fn allocate(session: &Session<Self>, size: usize) -> Result<Handle<cl_mem>> {
        let context = session.context.raw();
        // SAFETY: there is no host pointer, and the new reference is ours.
        unsafe {
            let buffer = memory::create_buffer(context, CL_MEM_READ_WRITE, size, ptr::null_mut());
            let buffer = buffer.map_err(cannot(&format!("allocate {size} bytes")))?;
            Ok(adopt(buffer, memory::release_mem_object))
        }
    }

    fn allocate_svm(session: &Session<Self>, size: usize) -> Result<Handle<*mut u8>> {
        let context = session.context.clone();
        let refused =
            |_| Error::new(ErrorKind::Limit, format!("cannot allocate {size} bytes of SVM"));
        // SAFETY: the allocation is valid until it is freed, and keeps its context until then.
        unsafe {
            let start =
                memory::svm_alloc(context.raw(), CL_MEM_READ_WRITE, size, 0).map_err(refused)?;
            Ok(Handle::owned(start.cast::<u8>(), move |start| {
                memory::svm_free(context.raw(), start.cast()).unwrap_or_default();
            }))
        }
    }

    unsafe fn borrow_svm(_: &Session<Self>, start: *mut u8, _: usize) -> Result<Handle<*mut u8>> {
        // SAFETY: the caller's promise, which OpenCL has no query to check.
        Ok(unsafe { Handle::lent(start) })
    }

    unsafe fn buffer_over(
        session: &Session<Self>,
        svm: &Handle<*mut u8>,
        size: usize,
    ) -> Result<Handle<cl_mem>> {
        let (context, start) = (session.context.raw(), svm.raw().cast());
        // SAFETY: the caller's promise, and the new reference is ours.
        unsafe {
            let buffer = memory::create_buffer(context, CL_MEM_USE_HOST_PTR, size, start);
            Ok(adopt_inside(svm, buffer.map_err(cannot("make a buffer over SVM"))?))
        }
    }

    unsafe fn sub_buffer(whole: &Handle<cl_mem>, range: Range<usize>) -> Result<Handle<cl_mem>> {
        let region = cl_buffer_region { origin: range.start, size: range.len() };
        let kind = memory::CL_BUFFER_CREATE_TYPE_REGION;
        // SAFETY: the description is of that kind, and the new reference is ours.
        unsafe {
            let buffer =
                memory::create_sub_buffer(whole.raw(), 0, kind, (&raw const region).cast());
            Ok(adopt_inside(whole, buffer.map_err(cannot("make a sub-buffer"))?))
        }
    }

    unsafe fn zero(session: &Session<Self>, place: &Place<Self>, size: usize) -> Result<()> {
        let zero = ptr::from_ref(&0_u8).cast();
        // SAFETY: the caller's promise.
        unsafe {
            run(session, "clear memory", |queue, n, after| match place {
                Place::Buffer(to) => {
                    commands::enqueue_fill_buffer(queue, to.raw(), zero, 1, 0, size, n, after)
                }
                Place::Svm(to) => {
                    commands::enqueue_svm_mem_fill(queue, to.raw().cast(), zero, 1, size, n, after)
                }
            })
        }
    }

    unsafe fn download(
        session: &Session<Self>,
        from: &Place<Self>,
        to: *mut u8,
        size: usize,
    ) -> Result<()> {
        let to = to.cast();
        // SAFETY: the caller's promise.
        unsafe {
            run(session, "copy to the host", |queue, n, after| match from {
                Place::Buffer(from) => commands::enqueue_read_buffer(
                    queue,
                    from.raw(),
                    CL_BLOCKING,
                    0,
                    size,
                    to,
                    n,
                    after,
                ),
                Place::Svm(from) => {
                    let from = from.raw().cast();
                    commands::enqueue_svm_mem_cpy(queue, CL_BLOCKING, to, from, size, n, after)
                }
            })
        }
    }

    unsafe fn upload(
        session: &Session<Self>,
        from: *const u8,
        to: &Place<Self>,
        size: usize,
    ) -> Result<()> {
        let from = from.cast();
        // SAFETY: the caller's promise.
        unsafe {
            run(session, "copy from the host", |queue, n, after| match to {
                Place::Buffer(to) => commands::enqueue_write_buffer(
                    queue,
                    to.raw(),
                    CL_BLOCKING,
                    0,
                    size,
                    from,
                    n,
                    after,
                ),
                Place::Svm(to) => {
                    let to = to.raw().cast();
                    commands::enqueue_svm_mem_cpy(queue, CL_BLOCKING, to, from, size, n, after)
                }
            })
        }
    }

    unsafe fn map(
        session: &Session<Self>,
        place: &Place<Self>,
        size: usize,
        writable: bool,
    ) -> Result<*mut u8> {
        let flags = if writable { CL_MAP_READ | CL_MAP_WRITE } else { CL_MAP_READ };
        let mut start = ptr::null_mut();
        // SAFETY: the caller's promise.
        unsafe {
            run(session, "map memory", |queue, n, after| match place {
                Place::Buffer(buffer) => {
                    let (buffer, start) = (buffer.raw(), &mut start);
                    commands::enqueue_map_buffer(
                        queue,
                        buffer,
                        CL_BLOCKING,
                        flags,
                        0,
                        size,
                        start,
                        n,
                        after,
                    )
                }
                Place::Svm(svm) => {
                    start = svm.raw().cast();
                    commands::enqueue_svm_map(queue, CL_BLOCKING, flags, start, size, n, after)
                }
            })?;
        }
        Ok(start.cast())
    }

    unsafe fn unmap(session: &Session<Self>, place: &Place<Self>, mapped: *mut u8) -> Result<()> {
        let mapped = mapped.cast();
        // SAFETY: the caller's promise.
        unsafe {
            run(session, "unmap memory", |queue, n, after| match place {
                Place::Buffer(buffer) => {
                    commands::enqueue_unmap_mem_object(queue, buffer.raw(), mapped, n, after)
                }
                Place::Svm(_) => commands::enqueue_svm_unmap(queue, mapped, n, after),
            })
        }
    }
}

/// Puts `command` on the session's queue for copies, and waits for it.
///
/// # Safety
/// As [`enqueue`].
unsafe fn run(
    session: &Session<OpenCl>,
    action: &str,
    command: impl FnOnce(cl_command_queue, u32, *const cl_event) -> Result<cl_event, i32>,
) -> Result<()> {
    // SAFETY: the caller's promise.
    OpenCl::wait(session, &unsafe { enqueue(&session.copies, &[], action, command) }?)
}

/// Takes over a reference to `buffer`, and keeps the memory that it lies in until it is released.
///
/// # Safety
/// The reference must be the caller's.
unsafe fn adopt_inside<H: Copy + 'static>(outer: &Handle<H>, buffer: cl_mem) -> Handle<cl_mem> {
    // SAFETY: the caller's promise. The parts of a pair are dropped in order.
    unsafe {
        let both = (adopt(buffer, memory::release_mem_object), outer.clone());
        Handle::owned(buffer, move |_| drop(both))
    }
}
