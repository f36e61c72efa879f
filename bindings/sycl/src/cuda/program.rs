//! Building CUDA C++, loading modules and launching their functions.

use std::ffi::{CStr, CString, c_void};
use std::ptr;

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
};
use cudarc::driver::sys::CUfunction_attribute::{
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
};
use cudarc::driver::sys::CUjit_option::{
    CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
};
use cudarc::driver::sys::CUresult::CUDA_ERROR_NOT_FOUND;

use super::device::{attribute, create};
use super::library::{DRIVER, Signature, call, check, obtain, status};
use super::memory::address;
use super::queue::enqueue;
use super::{CUevent, CUfunction, CUmodule, Cuda, nvrtc};
use crate::backend::{
    Argument, Devices, Handle, Launch, Programs, Session, build_failure, c_string,
};
use crate::{Context, Error, Program, Result};

/// The most threads in a block whose size is left to us.
const DEFAULT_BLOCK: usize = 256;
/// The longest sides of a block, on every device so far.
const BLOCK_SIDES: [usize; 3] = [1024, 1024, 64];

impl Program<Cuda> {
    /// Loads PTX, which needs no NVRTC. It fails as [`build`](Self::build) does.
    pub fn from_ptx(context: &Context<Cuda>, ptx: &str) -> Result<Self> {
        // The newline keeps text from being taken for a binary, whose offsets the driver trusts.
        let ptx = c_string("the PTX", &format!("\n{ptx}"))?;
        // SAFETY: the image is text with a NUL at its end.
        let handle = unsafe { load(context.session()?, ptx.as_bytes_with_nul()) }?;
        Ok(Self { context: context.clone(), handle })
    }
}

impl Programs for Cuda {
    fn build(
        session: &Session<Self>,
        source: &CStr,
        options: &[CString],
    ) -> Result<Handle<CUmodule>> {
        let device = Self::context_devices(&session.context)?[0];
        let major = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let binary = nvrtc::compile(source, &format!("sm_{major}{minor}"), options)?;
        // SAFETY: the image is the compiler's own.
        unsafe { load(session, &binary) }
    }

    fn kernel(
        session: &Session<Self>,
        module: &Handle<CUmodule>,
        name: &CStr,
    ) -> Result<Option<Handle<CUfunction>>> {
        // SAFETY: the module is valid, and its functions live as long as it does.
        Self::within(&session.context, || unsafe {
            let (mut function, name) = (ptr::null_mut(), name.as_ptr());
            match status!(
                DRIVER,
                driver::cuModuleGetFunction(&raw mut function, module.raw(), name)
            )? {
                status if status == CUDA_ERROR_NOT_FOUND as u32 => Ok(None),
                status => {
                    check("cuModuleGetFunction", status).map(|()| Some(module.part(function)))
                }
            }
        })
    }

    unsafe fn borrow_kernel(_: &Session<Self>, function: CUfunction) -> Result<Handle<CUfunction>> {
        if function.is_null() {
            return Err(Error::invalid("the CUDA function is null"));
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { Handle::lent(function) })
    }

    fn parameter_count(
        session: &Session<Self>,
        function: &Handle<CUfunction>,
    ) -> Result<Option<usize>> {
        // New in CUDA 12.4, so cudarc may not have its signature either.
        let Ok(describe) = DRIVER.find("cuFuncGetParamInfo") else { return Ok(None) };
        let model: unsafe fn(CUfunction, usize, *mut usize, *mut usize) = |_, _, _, _| {};
        let (mut offset, mut size) = (0, 0);
        // SAFETY: that is its signature, and it refuses an index past the last parameter.
        let is_past_end = |&index: &usize| unsafe {
            model.at(describe)(function.raw(), index, &raw mut offset, &raw mut size) != 0
        };
        Self::within(&session.context, || Ok((0..usize::MAX).find(is_past_end)))
    }

    unsafe fn launch(session: &Session<Self>, launch: Launch<'_, Self>) -> Result<Handle<CUevent>> {
        let Launch { queue, after, kernel, range, arguments } = launch;
        let mut shared_size = 0;
        let words: Vec<u64> = arguments.iter().map(|it| word(it, &mut shared_size)).collect();
        let shared_size = i32::try_from(shared_size)
            .map_err(|_| Error::invalid(format!("{shared_size} bytes exceed local memory")))?;
        let parameter = |(argument, word): (&Argument<Self>, &u64)| match argument {
            Argument::Value(bytes) => bytes.as_ptr().cast::<c_void>().cast_mut(),
            _ => ptr::from_ref(word).cast::<c_void>().cast_mut(),
        };
        let mut parameters: Vec<_> = arguments.iter().zip(&words).map(parameter).collect();

        // SAFETY: the caller's promise. The driver copies the parameters before it returns.
        enqueue(session, queue, after, || unsafe {
            let function = kernel.raw();
            let most =
                obtain!(cuFuncGetAttribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function))?;
            let block = range.group(DEFAULT_BLOCK.min(most as usize), BLOCK_SIDES);
            let grid = [0, 1, 2].map(|d| range.global[d] / block[d]);
            let refused = |cause: &dyn std::fmt::Display| {
                format!(
                    "cannot launch {grid:?} blocks of {block:?} threads, with {shared_size} bytes \
                     of local memory: {cause}"
                )
            };
            if grid.iter().chain(&block).any(|&side| u32::try_from(side).is_err()) {
                return Err(Error::invalid(refused(&"a side exceeds 32 bits")));
            }
            let (grid, block) = (grid.map(|side| side as u32), block.map(|side| side as u32));
            allow_shared(function, shared_size)
                .and_then(|()| {
                    call!(cuLaunchKernel(
                        function,
                        grid[0],
                        grid[1],
                        grid[2],
                        block[0],
                        block[1],
                        block[2],
                        shared_size as u32,
                        queue.raw(),
                        parameters.as_mut_ptr(),
                        ptr::null_mut(),
                    ))
                })
                .map_err(|error| Error::new(error.kind(), refused(&error)))
        })
    }
}

/// The eight bytes that stand for `argument`, unless it is a value. Local memory is laid out here.
fn word(argument: &Argument<Cuda>, shared_size: &mut usize) -> u64 {
    match *argument {
        Argument::Memory(ref place) => address(place) as u64,
        Argument::Object(ref object) => object.raw(),
        Argument::Local { size, alignment } => {
            let offset = shared_size.next_multiple_of(alignment);
            *shared_size = offset + size;
            // The two fields of `tagwire::local_accessor`.
            bytemuck::cast([offset as u32, size as u32])
        }
        Argument::Value(_) => 0,
    }
}

/// Raises the function's limit on dynamic shared memory, which starts at 48 KiB.
///
/// # Safety
/// The function must be valid, and its context current.
unsafe fn allow_shared(function: CUfunction, size: i32) -> Result<()> {
    let limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    // SAFETY: the caller's promise.
    unsafe {
        if size > 0 && size > obtain!(cuFuncGetAttribute(limit, function))? {
            call!(cuFuncSetAttribute(function, limit, size))?;
        }
    }
    Ok(())
}

/// # Safety
/// `image` must be a sound binary, or text that ends in a NUL.
unsafe fn load(session: &Session<Cuda>, image: &[u8]) -> Result<Handle<CUmodule>> {
    let mut log = vec![0_u8; 16 << 10];
    let mut keys = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(log.len())];
    let (image, keys, values) = (image.as_ptr().cast(), keys.as_mut_ptr(), values.as_mut_ptr());
    // SAFETY: the caller's promise, and a module is valid until it is unloaded.
    let module = unsafe {
        create(
            &session.context,
            || obtain!(cuModuleLoadDataEx(image, 2, keys, values)),
            |module| call!(cuModuleUnload(module)),
        )
    };
    module.map_err(|error| if log[0] == 0 { error } else { build_failure(error, &log) })
}
