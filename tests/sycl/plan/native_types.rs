//! The native type of each object and accessor (2.1, 2.2.1, 2.3.1 and 2.3.2). Needs no device.

use std::any::{TypeId, type_name};
use std::ffi::c_void;

use cl3::types::{cl_command_queue, cl_context, cl_device_id, cl_event, cl_mem};
use cudarc::driver::sys::{CUcontext, CUdevice, CUevent, CUstream};
use libtest_mimic::Trial;
use tagwire_sycl::cuda::{SampledImageAccessor, Surface, Texel, Texture, UnsampledImageAccessor};
use tagwire_sycl::{
    Accessor, Backend, BackendInput, BackendReturn, Buffer, ConstantAccessor, Context, Cuda, Data,
    Device, Event, Interop, LocalAccessor, OpenCl, Queue, Read, ReadWrite, Vector, Write, f16,
};

pub(crate) fn trials() -> impl Iterator<Item = Trial> {
    let tests: [(_, fn()); 3] = [("cuda", cuda), ("opencl", opencl), ("images", images)];
    tests.into_iter().map(|(name, test)| {
        Trial::test(format!("plan::native_types::{name}"), move || {
            test();
            Ok(())
        })
    })
}

/// Every accessor to `T` is a `T*`.
pub(super) fn accessors<B: Backend, T: Data>() {
    native::<B, Accessor<T, Read, B>, *mut T, *mut T>();
    native::<B, Accessor<T, Write, B>, *mut T, *mut T>();
    native::<B, Accessor<T, ReadWrite, B>, *mut T, *mut T>();
    native::<B, ConstantAccessor<T, B>, *mut T, *mut T>();
    native::<B, LocalAccessor<T>, *mut T, *mut T>();
}

fn cuda() {
    assert_eq!(Cuda::NAME, "cuda");
    native::<Cuda, Device<Cuda>, CUdevice, CUdevice>();
    native::<Cuda, Context<Cuda>, CUcontext, Vec<CUcontext>>();
    native::<Cuda, Queue<Cuda>, CUstream, CUstream>();
    native::<Cuda, Event<Cuda>, CUevent, CUevent>();
    same::<BackendReturn<Cuda, Buffer<'static, i32, Cuda>>, *mut c_void>();
    accessors::<Cuda, i32>();
}

fn opencl() {
    assert_eq!(OpenCl::NAME, "opencl");
    native::<OpenCl, Device<OpenCl>, cl_device_id, cl_device_id>();
    native::<OpenCl, Context<OpenCl>, cl_context, cl_context>();
    native::<OpenCl, Queue<OpenCl>, cl_command_queue, cl_command_queue>();
    native::<OpenCl, Event<OpenCl>, cl_event, cl_event>();
    same::<BackendReturn<OpenCl, Buffer<'static, i32, OpenCl>>, cl_mem>();
    accessors::<OpenCl, i32>();
}

fn images() {
    fn shape<T: Texel, const D: usize>() {
        native::<Cuda, SampledImageAccessor<T, D>, Texture<T, D>, Texture<T, D>>();
        native::<Cuda, UnsampledImageAccessor<T, D, Read>, Surface<T, D>, Surface<T, D>>();
        native::<Cuda, UnsampledImageAccessor<T, D, Write>, Surface<T, D>, Surface<T, D>>();
        native::<Cuda, UnsampledImageAccessor<T, D, ReadWrite>, Surface<T, D>, Surface<T, D>>();
    }
    fn texel<T: Texel>() {
        shape::<T, 1>();
        shape::<T, 2>();
        shape::<T, 3>();
    }
    texel::<Vector<i32, 4>>();
    texel::<Vector<u32, 4>>();
    texel::<Vector<f32, 4>>();
    texel::<Vector<f16, 4>>();
}

fn native<B: Backend, T: Interop<B> + 'static, Input: 'static, Return: 'static>() {
    same::<BackendInput<B, T>, Input>();
    same::<BackendReturn<B, T>, Return>();
}

fn same<Found: 'static, Expected: 'static>() {
    let (found, expected) = (type_name::<Found>(), type_name::<Expected>());
    assert!(TypeId::of::<Found>() == TypeId::of::<Expected>(), "{found} is not {expected}");
}
