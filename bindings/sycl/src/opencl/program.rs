//! Building OpenCL C, and launching its kernels.

use std::ffi::{CStr, CString};
use std::ptr;

use cl3::command_queue::{CL_QUEUE_DEVICE, enqueue_nd_range_kernel, get_command_queue_data};
use cl3::device::{CL_DEVICE_LOCAL_MEM_SIZE, get_device_data};
use cl3::error_codes::CL_INVALID_KERNEL_NAME;
use cl3::kernel::{self, CL_KERNEL_CONTEXT, CL_KERNEL_NUM_ARGS, set_kernel_arg};
use cl3::program::{self, CL_PROGRAM_BUILD_LOG, get_program_build_data};

use super::library::{adopt, cannot, number, object, share};
use super::queue::enqueue;
use super::{OpenCl, cl_event, cl_kernel, cl_program};
use crate::backend::{
    Argument, Devices, Handle, Launch, Place, Programs, Session, build_failure, c_string, foreign,
};
use crate::{Error, Result};

impl Programs for OpenCl {
    fn build(
        session: &Session<Self>,
        source: &CStr,
        options: &[CString],
    ) -> Result<Handle<cl_program>> {
        // OpenCL takes a length of zero to mean that the text ends in a NUL.
        let source = source.to_string_lossy() + "\n";
        let raw = program::create_program_with_source(session.context.raw(), &[&source]);
        // SAFETY: the new reference is ours.
        let built =
            unsafe { adopt(raw.map_err(cannot("make a program"))?, program::release_program) };

        let options: Vec<_> = options.iter().map(|option| option.to_string_lossy()).collect();
        let options = c_string("a build option", &options.join(" "))?;
        let Err(status) = program::build_program(built.raw(), &[], &options, None, ptr::null_mut())
        else {
            return Ok(built);
        };
        let logs = Self::context_devices(&session.context)?.into_iter().flat_map(|device| {
            get_program_build_data(built.raw(), device, CL_PROGRAM_BUILD_LOG).unwrap_or_default()
        });
        let logs: Vec<u8> = logs.map(|byte| if byte == 0 { b'\n' } else { byte }).collect();
        Err(build_failure(cannot("build it")(status), &logs))
    }

    fn kernel(
        _: &Session<Self>,
        program: &Handle<cl_program>,
        name: &CStr,
    ) -> Result<Option<Handle<cl_kernel>>> {
        match kernel::create_kernel(program.raw(), name) {
            // SAFETY: the new reference is ours.
            Ok(raw) => Ok(Some(unsafe { adopt(raw, kernel::release_kernel) })),
            Err(CL_INVALID_KERNEL_NAME) => Ok(None),
            Err(status) => Err(cannot("make a kernel")(status)),
        }
    }

    unsafe fn borrow_kernel(session: &Session<Self>, raw: cl_kernel) -> Result<Handle<cl_kernel>> {
        // SAFETY: the caller's promise.
        let shared = unsafe { share(raw, kernel::retain_kernel, kernel::release_kernel) }?;
        if object(kernel::get_kernel_data(raw, CL_KERNEL_CONTEXT))? != session.context.raw() {
            return Err(foreign("kernel"));
        }
        Ok(shared)
    }

    fn parameter_count(_: &Session<Self>, kernel: &Handle<cl_kernel>) -> Result<Option<usize>> {
        let count: u32 = number(kernel::get_kernel_data(kernel.raw(), CL_KERNEL_NUM_ARGS))?;
        Ok(Some(count as usize))
    }

    unsafe fn launch(_: &Session<Self>, launch: Launch<'_, Self>) -> Result<Handle<cl_event>> {
        check_local_memory(&launch)?;
        let Launch { queue, after, kernel, range, arguments } = launch;
        let (kernel, dimensions) = (kernel.raw(), range.dimensions as u32);
        let (global, local) = (range.global.as_ptr(), range.local.as_ref());
        let local = local.map_or(ptr::null(), |local| local.as_ptr());
        // SAFETY: the caller's promise, and the event is new.
        unsafe {
            for (index, argument) in (0..).zip(arguments) {
                set_argument(kernel, index, argument)
                    .map_err(|status| cannot(&format!("set argument {index}"))(status))?;
            }
            enqueue(queue, after, "launch the kernel", |queue, n, after| {
                enqueue_nd_range_kernel(
                    queue,
                    kernel,
                    dimensions,
                    ptr::null(),
                    global,
                    local,
                    n,
                    after,
                )
            })
        }
    }
}

/// Drivers ought to refuse too much local memory, but PoCL aborts the process instead.
fn check_local_memory(launch: &Launch<'_, OpenCl>) -> Result<()> {
    let size =
        |argument: &_| if let &Argument::Local { size, .. } = argument { size as u64 } else { 0 };
    let wanted: u64 = launch.arguments.iter().map(size).sum();
    if wanted > 0 {
        let device = object(get_command_queue_data(launch.queue.raw(), CL_QUEUE_DEVICE))?;
        let room: u64 = number(get_device_data(device, CL_DEVICE_LOCAL_MEM_SIZE))?;
        if wanted > room {
            return Err(Error::invalid(format!(
                "{wanted} bytes exceed the device's {room} of local memory"
            )));
        }
    }
    Ok(())
}

/// # Safety
/// The argument must match the parameter, and no other thread may be using the kernel.
unsafe fn set_argument(
    kernel: cl_kernel,
    index: u32,
    argument: &Argument<OpenCl>,
) -> Result<(), i32> {
    // SAFETY: the caller's promise. Each value is copied before the call returns.
    unsafe {
        match argument {
            Argument::Memory(Place::Svm(svm)) => {
                kernel::set_kernel_arg_svm_pointer(kernel, index, svm.raw().cast())
            }
            Argument::Memory(Place::Buffer(buffer)) => {
                let raw = buffer.raw();
                set_kernel_arg(kernel, index, size_of_val(&raw), (&raw const raw).cast())
            }
            Argument::Local { size, .. } => set_kernel_arg(kernel, index, *size, ptr::null()),
            Argument::Value(bytes) => {
                set_kernel_arg(kernel, index, bytes.len(), bytes.as_ptr().cast())
            }
            Argument::Object(_) => unreachable!("images exist only on CUDA"),
        }
    }
}
