//! CUDA's device and managed memory.

use std::ffi::c_void;
use std::ops::Range;

use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::sys::CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL;
use cudarc::driver::sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED;

use super::Cuda;
use super::device::create;
use super::library::{call, obtain};
use super::queue::run_copy;
use crate::backend::{Devices, Handle, Memories, Place, Session};
use crate::{Error, Result};

impl Memories for Cuda {
    const KEEPS_SUB_BUFFERS: bool = false;

    fn transfer_address(place: &Place<Self>) -> Option<*mut u8> {
        Some(address(place))
    }

    fn allocate(session: &Session<Self>, size: usize) -> Result<Handle<*mut c_void>> {
        // Not from a pool: peers can map this kind, and copy to and from it directly.
        // SAFETY: it only writes an address.
        own(session, || unsafe { obtain!(cuMemAlloc_v2(size)) })
    }

    fn allocate_svm(session: &Session<Self>, size: usize) -> Result<Handle<*mut u8>> {
        // SAFETY: it only writes an address.
        own(session, || unsafe { obtain!(cuMemAllocManaged(size, CU_MEM_ATTACH_GLOBAL as u32)) })
    }

    unsafe fn borrow_svm(
        session: &Session<Self>,
        start: *mut u8,
        size: usize,
    ) -> Result<Handle<*mut u8>> {
        let (address, mut managed, mut base, mut room) = (start as CUdeviceptr, 0_u32, 0, 0);
        // SAFETY: these calls take any address, and write values of the types given.
        Self::within(&session.context, || unsafe {
            let key = CU_POINTER_ATTRIBUTE_IS_MANAGED;
            if call!(cuPointerGetAttribute((&raw mut managed).cast(), key, address)).is_err()
                || managed == 0
            {
                return Err(Error::invalid(format!("{start:p} is not CUDA managed memory")));
            }
            call!(cuMemGetAddressRange_v2(&raw mut base, &raw mut room, address))
        })?;
        if base != address || room < size {
            return Err(Error::invalid(format!(
                "{size} bytes at {start:p} are not the start of the {room} allocated at {base:#x}"
            )));
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { Handle::lent(start) })
    }

    unsafe fn buffer_over(
        _: &Session<Self>,
        svm: &Handle<*mut u8>,
        _: usize,
    ) -> Result<Handle<*mut c_void>> {
        // SAFETY: the same address.
        Ok(unsafe { svm.part(svm.raw().cast()) })
    }

    unsafe fn sub_buffer(
        whole: &Handle<*mut c_void>,
        range: Range<usize>,
    ) -> Result<Handle<*mut c_void>> {
        // SAFETY: the caller promises that the range is inside.
        Ok(unsafe { whole.part(whole.raw().wrapping_byte_add(range.start)) })
    }

    unsafe fn zero(session: &Session<Self>, place: &Place<Self>, size: usize) -> Result<()> {
        let start = address(place) as CUdeviceptr;
        // SAFETY: the caller's promise.
        run_copy(session, |stream| unsafe { call!(cuMemsetD8Async(start, 0, size, stream)) })
    }

    unsafe fn download(
        session: &Session<Self>,
        from: &Place<Self>,
        to: *mut u8,
        size: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { copy(session, address(from), to, size) }
    }

    unsafe fn upload(
        session: &Session<Self>,
        from: *const u8,
        to: &Place<Self>,
        size: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { copy(session, from, address(to), size) }
    }

    unsafe fn map(_: &Session<Self>, place: &Place<Self>, _: usize, _: bool) -> Result<*mut u8> {
        Ok(address(place))
    }

    unsafe fn unmap(_: &Session<Self>, _: &Place<Self>, _: *mut u8) -> Result<()> {
        Ok(())
    }
}

pub(super) fn address(place: &Place<Cuda>) -> *mut u8 {
    match place {
        Place::Buffer(buffer) => buffer.raw().cast(),
        Place::Svm(svm) => svm.raw(),
    }
}

fn own<T: 'static>(
    session: &Session<Cuda>,
    allocate: impl FnOnce() -> Result<CUdeviceptr>,
) -> Result<Handle<*mut T>> {
    // SAFETY: an allocation is valid until it is freed.
    unsafe {
        let free = |start| call!(cuMemFree_v2(start as CUdeviceptr));
        create(&session.context, || Ok(allocate()? as *mut T), free)
    }
}

/// # Safety
/// Both ranges must be valid, and not otherwise written.
unsafe fn copy(session: &Session<Cuda>, from: *const u8, to: *mut u8, size: usize) -> Result<()> {
    let (from, to) = (from as CUdeviceptr, to as CUdeviceptr);
    // SAFETY: the caller's promise.
    run_copy(session, |stream| unsafe { call!(cuMemcpyAsync(to, from, size, stream)) })
}
