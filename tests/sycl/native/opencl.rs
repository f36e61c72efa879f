//! The user's side of OpenCL.
#![expect(unsafe_op_in_unsafe_fn, reason = "each function is only the driver calls that it names")]

use std::ffi::CString;
use std::ptr::{null, null_mut};

use cl3::types::{
    CL_BLOCKING, cl_command_queue, cl_context, cl_device_id, cl_event, cl_kernel, cl_mem,
};
use cl3::{command_queue as commands, context, device, event, kernel, memory, program};
use tagwire_sycl::{Context, Device, Kernel, OpenCl, Result, get_native, make_kernel};

use super::Native;

impl Native for OpenCl {
    const DIALECT: &str = "
        #define KERNEL kernel void
        #define FUNCTION
        #define GLOBAL global
        #define CONSTANT constant
        #define LOCAL local
        #define LOCAL_ACCESSOR(T) local T *
        #define LOCAL_ID(d) get_local_id(d)
        #define LOCAL_SIZE(d) get_local_size(d)
        #define ID(d) get_global_id(d)
        #define SIZE(d) get_global_size(d)
        #define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
        #define VECTOR(name, S, base, lanes, room) typedef base##lanes name
    ";

    fn check_compiler(_: &Device<Self>) -> Result<()> {
        Ok(())
    }

    fn only(context: cl_context) -> cl_context {
        context
    }

    fn lent_kernel(context: &Context<Self>, source: &str, name: &str) -> Result<Kernel<Self>> {
        let built = program::create_program_with_source(get_native(context)?, &[source]).unwrap();
        program::build_program(built, &[], c"", None, null_mut()).unwrap();
        let raw = kernel::create_kernel(built, &CString::new(name).unwrap()).unwrap();
        // SAFETY: the kernel is valid, and only our own references are released.
        unsafe {
            let lent = make_kernel(raw, context);
            kernel::release_kernel(raw).and(program::release_program(built)).unwrap();
            lent
        }
    }

    unsafe fn device_name(device: cl_device_id) -> String {
        String::from(device::get_device_info(device, device::CL_DEVICE_NAME).unwrap()).trim().into()
    }

    unsafe fn create_context(device: cl_device_id) -> cl_context {
        context::create_context(&[device], null(), None, null_mut()).unwrap()
    }

    unsafe fn context_device(context: cl_context) -> cl_device_id {
        let devices = context::get_context_info(context, context::CL_CONTEXT_DEVICES).unwrap();
        devices.to_vec_intptr()[0] as _
    }

    unsafe fn destroy_context(context: cl_context) {
        context::release_context(context).unwrap();
    }

    unsafe fn create_queue(context: cl_context) -> cl_command_queue {
        commands::create_command_queue(context, Self::context_device(context), 0).unwrap()
    }

    unsafe fn queue_context(queue: cl_command_queue) -> cl_context {
        commands::get_command_queue_info(queue, commands::CL_QUEUE_CONTEXT).unwrap().to_ptr() as _
    }

    unsafe fn destroy_queue(queue: cl_command_queue) {
        commands::release_command_queue(queue).unwrap();
    }

    unsafe fn record(queue: cl_command_queue) -> cl_event {
        commands::enqueue_marker_with_wait_list(queue, 0, null()).unwrap()
    }

    unsafe fn wait(event: cl_event) {
        event::wait_for_events(&[event]).unwrap();
    }

    unsafe fn destroy_event(event: cl_event) {
        event::release_event(event).unwrap();
    }

    unsafe fn memory_size(_: cl_context, memory: cl_mem) -> usize {
        memory::get_mem_object_info(memory, memory::CL_MEM_SIZE).unwrap().to_size()
    }

    unsafe fn fill(queue: cl_command_queue, memory: cl_mem, value: u32, count: usize) {
        let value = (&raw const value).cast();
        let fill = commands::enqueue_fill_buffer(queue, memory, value, 4, 0, 4 * count, 0, null());
        Self::destroy_event(fill.unwrap());
    }

    unsafe fn churn(
        queue: cl_command_queue,
        kernel: cl_kernel,
        on: cl_mem,
        count: usize,
        rounds: u32,
    ) {
        kernel::set_kernel_arg(kernel, 0, size_of::<cl_mem>(), (&raw const on).cast()).unwrap();
        kernel::set_kernel_arg(kernel, 1, 4, (&raw const rounds).cast()).unwrap();
        let run =
            commands::enqueue_nd_range_kernel(queue, kernel, 1, null(), &count, null(), 0, null());
        Self::destroy_event(run.unwrap());
    }

    unsafe fn create_svm(queue: cl_command_queue, values: &[u32]) -> *mut u32 {
        let (context, size) = (Self::queue_context(queue), size_of_val(values));
        let start = memory::svm_alloc(context, memory::CL_MEM_READ_WRITE, size, 0).unwrap().cast();
        copy_svm(queue, values.as_ptr(), start, values.len());
        start
    }

    unsafe fn take_svm(queue: cl_command_queue, start: *mut u32, count: usize) -> Vec<u32> {
        let mut values = vec![0; count];
        copy_svm(queue, start, values.as_mut_ptr(), count);
        memory::svm_free(Self::queue_context(queue), start.cast()).unwrap();
        values
    }
}

unsafe fn copy_svm(queue: cl_command_queue, from: *const u32, to: *mut u32, count: usize) {
    let (from, to) = (from.cast(), to.cast());
    let copy = commands::enqueue_svm_mem_cpy(queue, CL_BLOCKING, to, from, 4 * count, 0, null());
    OpenCl::destroy_event(copy.unwrap());
}
