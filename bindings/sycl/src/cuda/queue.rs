//! CUDA's streams and events.

use cudarc::driver::sys::CUevent_flags::{CU_EVENT_BLOCKING_SYNC, CU_EVENT_DISABLE_TIMING};
use cudarc::driver::sys::CUresult::CUDA_ERROR_NOT_READY;
use cudarc::driver::sys::CUstream_flags::CU_STREAM_NON_BLOCKING;

use super::device::create;
use super::library::{call, check, obtain, status};
use super::{CUcontext, CUdevice, CUevent, CUstream, Cuda};
use crate::backend::{Devices, Handle, Queues, Session, foreign};
use crate::{Error, Result};

/// The value of `CU_STREAM_PER_THREAD`.
const PER_THREAD: usize = 2;

impl Queues for Cuda {
    fn create_queue(context: &Handle<CUcontext>, _: &Handle<CUdevice>) -> Result<Handle<CUstream>> {
        // SAFETY: a stream is valid until it is destroyed.
        unsafe {
            create(
                context,
                || obtain!(cuStreamCreate(CU_STREAM_NON_BLOCKING as u32)),
                |stream| call!(cuStreamDestroy_v2(stream)),
            )
        }
    }

    unsafe fn borrow_queue(
        session: &Session<Self>,
        stream: CUstream,
    ) -> Result<(Handle<CUstream>, CUdevice)> {
        if stream.addr() == PER_THREAD {
            return Err(Error::invalid(
                "CU_STREAM_PER_THREAD cannot be a queue, whose commands start on several threads",
            ));
        }
        // SAFETY: the caller's promise. The default stream is that of the current context.
        Self::within(&session.context, || unsafe {
            let mut home = std::ptr::null_mut();
            call!(cuStreamGetCtx(stream, &raw mut home))?;
            if home != session.context.raw() {
                return Err(foreign("stream"));
            }
            Ok((Handle::lent(stream), obtain!(cuCtxGetDevice())?))
        })
    }

    unsafe fn borrow_event(_: &Session<Self>, event: CUevent) -> Result<Handle<CUevent>> {
        if event.is_null() {
            return Err(Error::invalid("the CUDA event is null"));
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { Handle::lent(event) })
    }

    fn mark(
        session: &Session<Self>,
        stream: &Handle<CUstream>,
        after: &[Handle<CUevent>],
    ) -> Result<Handle<CUevent>> {
        enqueue(session, stream, after, || Ok(()))
    }

    fn has_happened(session: &Session<Self>, event: &Handle<CUevent>) -> Result<bool> {
        // SAFETY: the event is valid.
        let query = || unsafe { status!(DRIVER, driver::cuEventQuery(event.raw())) };
        match Self::within(&session.context, query)? {
            status if status == CUDA_ERROR_NOT_READY as u32 => Ok(false),
            status => check("cuEventQuery", status).map(|()| true),
        }
    }

    fn wait(session: &Session<Self>, event: &Handle<CUevent>) -> Result<()> {
        // SAFETY: the event is valid.
        Self::within(&session.context, || unsafe { call!(cuEventSynchronize(event.raw())) })
    }
}

/// Has `work` put something on `stream` that follows `after`, and gives the event that follows it.
pub(super) fn enqueue(
    session: &Session<Cuda>,
    stream: &Handle<CUstream>,
    after: &[Handle<CUevent>],
    work: impl FnOnce() -> Result<()>,
) -> Result<Handle<CUevent>> {
    let flags = CU_EVENT_BLOCKING_SYNC as u32 | CU_EVENT_DISABLE_TIMING as u32;
    // SAFETY: every handle is valid, and an event is until it is destroyed.
    unsafe {
        // Made first, so that running out of events cannot leave work running untracked.
        let event = create(
            &session.context,
            || obtain!(cuEventCreate(flags)),
            |event| call!(cuEventDestroy_v2(event)),
        )?;
        Cuda::within(&session.context, || {
            for earlier in after {
                call!(cuStreamWaitEvent(stream.raw(), earlier.raw(), 0))?;
            }
            work()?;
            call!(cuEventRecord(event.raw(), stream.raw()))
        })?;
        Ok(event)
    }
}

/// Has `work` put something on the session's stream for copies, and waits for it.
pub(super) fn run_copy(
    session: &Session<Cuda>,
    work: impl FnOnce(CUstream) -> Result<()>,
) -> Result<()> {
    let stream = session.copies.raw();
    // SAFETY: the stream is valid.
    let finish = |()| unsafe { call!(cuStreamSynchronize(stream)) };
    Cuda::within(&session.context, || work(stream).and_then(finish))
}
