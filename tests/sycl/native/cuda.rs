//! The user's side of CUDA.
#![expect(unsafe_op_in_unsafe_fn, reason = "each function is only the driver calls that it names")]

use std::ffi::{CStr, c_void};
use std::{mem, ptr, slice};

use cudarc::driver::sys::{self, CUcontext, CUdevice, CUevent, CUfunction, CUresult, CUstream};
use tagwire_sycl::{Context, Cuda, Device, Kernel, Program, Result, get_native, make_kernel};

use super::Native;

impl Native for Cuda {
    const DIALECT: &str = r#"
        #define KERNEL extern "C" __global__ void
        #define FUNCTION __device__ __noinline__
        #define GLOBAL
        #define CONSTANT const
        #define LOCAL
        #define LOCAL_ACCESSOR(T) tagwire::local_accessor<T>
        #define AXIS(v, d) (size_t)((d) == 0 ? v.x : (d) == 1 ? v.y : v.z)
        #define LOCAL_ID(d) AXIS(threadIdx, d)
        #define LOCAL_SIZE(d) AXIS(blockDim, d)
        #define ID(d) (AXIS(blockIdx, d) * LOCAL_SIZE(d) + LOCAL_ID(d))
        #define SIZE(d) (AXIS(gridDim, d) * LOCAL_SIZE(d))
        #define BARRIER __syncthreads()
        #define VECTOR(name, S, base, lanes, room) struct alignas(room * sizeof(S)) name { S lane[lanes]; }
    "#;

    fn check_compiler(device: &Device<Self>) -> Result<()> {
        Program::build(&Context::new(device)?, "", &[]).map(drop)
    }

    fn only(contexts: Vec<CUcontext>) -> CUcontext {
        assert_eq!(contexts.len(), 1);
        contexts[0]
    }

    fn lent_kernel(context: &Context<Self>, source: &str, name: &str) -> Result<Kernel<Self>> {
        let owner = Program::build(context, source, &[])?.kernel(name)?;
        let function = get_native(&owner)?;
        mem::forget(owner);
        // SAFETY: the module is never unloaded.
        unsafe { make_kernel(function, context) }
    }

    unsafe fn device_name(device: CUdevice) -> String {
        let mut name = [0; 256];
        ok(sys::cuDeviceGetName(name.as_mut_ptr(), 255, device));
        CStr::from_ptr(name.as_ptr()).to_string_lossy().into()
    }

    unsafe fn create_context(device: CUdevice) -> CUcontext {
        // cudarc has a different one of these for each CUDA version. Every driver has this one.
        type Create = unsafe extern "C" fn(*mut CUcontext, u32, CUdevice) -> CUresult;
        let create = sys::culib().get::<Create>("cuCtxCreate_v2").unwrap();
        let context = obtain(|context| create(context, 0, device));
        obtain(|popped| sys::cuCtxPopCurrent_v2(popped));
        context
    }

    unsafe fn context_device(context: CUcontext) -> CUdevice {
        within(context, || obtain(|device| sys::cuCtxGetDevice(device)))
    }

    unsafe fn destroy_context(context: CUcontext) {
        ok(sys::cuCtxDestroy_v2(context));
    }

    unsafe fn create_queue(context: CUcontext) -> CUstream {
        within(context, || obtain(|stream| sys::cuStreamCreate(stream, 1)))
    }

    unsafe fn queue_context(stream: CUstream) -> CUcontext {
        obtain(|context| sys::cuStreamGetCtx(stream, context))
    }

    unsafe fn destroy_queue(stream: CUstream) {
        ok(sys::cuStreamDestroy_v2(stream));
    }

    unsafe fn record(stream: CUstream) -> CUevent {
        within(Self::queue_context(stream), || {
            let event = obtain(|event| sys::cuEventCreate(event, 0));
            ok(sys::cuEventRecord(event, stream));
            event
        })
    }

    unsafe fn wait(event: CUevent) {
        ok(sys::cuEventSynchronize(event));
    }

    unsafe fn destroy_event(event: CUevent) {
        ok(sys::cuEventDestroy_v2(event));
    }

    unsafe fn memory_size(context: CUcontext, memory: *mut c_void) -> usize {
        let mut base = 0;
        within(context, || {
            obtain(|size| sys::cuMemGetAddressRange_v2(&mut base, size, memory as _))
        })
    }

    unsafe fn fill(stream: CUstream, memory: *mut c_void, value: u32, count: usize) {
        let fill = || ok(sys::cuMemsetD32Async(memory as _, value, count, stream));
        within(Self::queue_context(stream), fill);
    }

    unsafe fn churn(
        stream: CUstream,
        kernel: CUfunction,
        mut on: *mut c_void,
        count: usize,
        mut rounds: u32,
    ) {
        let mut arguments = [(&raw mut on).cast(), (&raw mut rounds).cast()];
        let (arguments, none) = (arguments.as_mut_ptr(), ptr::null_mut());
        within(Self::queue_context(stream), || {
            ok(sys::cuLaunchKernel(kernel, count as _, 1, 1, 1, 1, 1, 0, stream, arguments, none));
        });
    }

    unsafe fn create_svm(stream: CUstream, values: &[u32]) -> *mut u32 {
        let allocate = || obtain(|start| sys::cuMemAllocManaged(start, size_of_val(values), 1));
        let start = within(Self::queue_context(stream), allocate) as *mut u32;
        start.copy_from(values.as_ptr(), values.len());
        start
    }

    unsafe fn take_svm(stream: CUstream, start: *mut u32, count: usize) -> Vec<u32> {
        let values = slice::from_raw_parts(start, count).to_vec();
        within(Self::queue_context(stream), || ok(sys::cuMemFree_v2(start as _)));
        values
    }
}

#[track_caller]
fn ok(status: CUresult) {
    assert_eq!(status, CUresult::CUDA_SUCCESS);
}

#[track_caller]
unsafe fn obtain<T>(call: impl FnOnce(*mut T) -> CUresult) -> T {
    let mut product = mem::MaybeUninit::uninit();
    ok(call(product.as_mut_ptr()));
    product.assume_init()
}

unsafe fn within<T>(context: CUcontext, work: impl FnOnce() -> T) -> T {
    ok(sys::cuCtxPushCurrent_v2(context));
    let product = work();
    obtain(|popped| sys::cuCtxPopCurrent_v2(popped));
    product
}
