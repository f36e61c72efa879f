//! What only CUDA has: a current context, special streams, PTX, and queries about pointers.

use std::ptr;

use cudarc::driver::sys::{self, CUcontext};
use tagwire_sycl::{
    Buffer, Cuda, LocalAccessor, Program, Result, Svm, get_native, make_context, make_device,
    make_event, make_queue,
};

use crate::harness::{Rig, Suite, assert_refused, tests};
use crate::native::Native;

pub(super) fn add(suite: &mut Suite<'_, Cuda>) {
    tests!(suite.add:
        the_current_context_is_kept_and_set_for_host_tasks,
        the_default_stream_can_be_lent,
        impossible_handles,
        ptx_loads_or_gives_its_log,
        local_memory_beyond_48_kib,
    );
    tests!(suite.add_with_svm: only_managed_memory_can_be_lent);
}

fn the_current_context_is_kept_and_set_for_host_tasks(rig: &Rig<Cuda>) -> Result<()> {
    // SAFETY: the context is valid until it is destroyed, and there is one element.
    unsafe {
        let theirs = Cuda::create_context(get_native(&rig.device)?);
        for expected in [theirs, ptr::null_mut()] {
            sys::cuCtxSetCurrent(expected).result().unwrap();
            let buffer = Buffer::from_slice(&rig.context, &[1_u32])?;
            rig.queue
                .single_task(&rig.kernel("affine")?, &[&buffer.read_write(), &2_u32, &0_u32])?;
            rig.queue.handler().host_task(|handle| {
                assert_eq!([current()], *handle.get_native_context());
                Ok(())
            })?;
            assert_eq!(*buffer.host_read()?, [2]);
            drop(buffer);
            rig.queue.wait()?;
            assert_eq!(current(), expected);
        }
        Cuda::destroy_context(theirs);
    }
    Ok(())
}

fn the_default_stream_can_be_lent(rig: &Rig<Cuda>) -> Result<()> {
    let buffer = Buffer::from_slice(&rig.context, &[1_u32])?;
    // SAFETY: the default stream is always valid, and there is one element.
    unsafe {
        let queue = make_queue(ptr::null_mut(), &rig.context)?;
        queue.single_task(&rig.kernel("affine")?, &[&buffer.read_write(), &2_u32, &0_u32])?;
    }
    assert_eq!(*buffer.host_read()?, [2]);
    Ok(())
}

fn impossible_handles(rig: &Rig<Cuda>) -> Result<()> {
    // SAFETY: none of these is used.
    unsafe {
        assert_refused(make_device::<Cuda>(-1), "no CUDA device -1");
        assert_refused(make_context::<Cuda>(ptr::null_mut()), "null");
        assert_refused(make_event(ptr::null_mut(), &rig.context), "null");
        assert_refused(make_queue(ptr::without_provenance_mut(2), &rig.context), "PER_THREAD");
    }
    Ok(())
}

fn ptx_loads_or_gives_its_log(rig: &Rig<Cuda>) -> Result<()> {
    const PTX: &str = "
        .version 7.0
        .target sm_50
        .address_size 64
        .visible .entry set(.param .u64 out) {
            .reg .u64 address;
            ld.param.u64 address, [out];
            st.u32 [address], 42;
            ret;
        }";
    let (set, out) = (
        Program::from_ptx(&rig.context, PTX)?.kernel("set")?,
        Buffer::<u32, _>::zeroed(&rig.context, 1)?,
    );
    // SAFETY: there is one element.
    unsafe { rig.queue.single_task(&set, &[&out.write()]) }?;
    assert_eq!(*out.host_read()?, [42]);
    assert_refused(
        Program::from_ptx(&rig.context, &PTX.replace("42", "never_declared")),
        "never_declared",
    );
    Ok(())
}

fn local_memory_beyond_48_kib(rig: &Rig<Cuda>) -> Result<()> {
    const SOURCE: &str = "
        KERNEL last(tagwire::local_accessor<unsigned> scratch, unsigned *out) {
            volatile unsigned *words = scratch.get_native();
            words[scratch.size() - 1] = scratch.size();
            *out = words[scratch.size() - 1];
        }";
    let (last, out) =
        (rig.program(SOURCE)?.kernel("last")?, Buffer::<u32, _>::zeroed(&rig.context, 1)?);
    // SAFETY: the kernel stays inside both.
    unsafe { rig.queue.single_task(&last, &[&LocalAccessor::<u32>::new(15_000), &out.write()]) }?;
    assert_eq!(*out.host_read()?, [15_000]);
    Ok(())
}

fn only_managed_memory_can_be_lent(rig: &Rig<Cuda>) -> Result<()> {
    let (device, managed) =
        (Buffer::<u8, _>::zeroed(&rig.context, 8)?, Svm::<u8, _>::zeroed(&rig.context, 8)?);
    // SAFETY: each is refused.
    let lend = |start: *mut u8, length| unsafe { Svm::from_native(&rig.context, start, length) };
    assert_refused(lend(get_native(&device)?.cast(), 8), "not CUDA managed memory");
    assert_refused(lend([0; 8].as_mut_ptr(), 8), "not CUDA managed memory");
    assert_refused(lend(managed.as_ptr(), 1 << 30), "not the start of");
    Ok(())
}

fn current() -> CUcontext {
    let mut context = ptr::null_mut();
    // SAFETY: it only writes a handle.
    unsafe { sys::cuCtxGetCurrent(&mut context) }.result().unwrap();
    context
}
