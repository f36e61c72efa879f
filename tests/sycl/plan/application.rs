//! Making objects from handles, and getting handles from objects (2.2.2 to 2.2.5).

use tagwire_sycl::{
    Buffer, Context, Queue, Result, get_native, make_context, make_device, make_event, make_queue,
};

use crate::harness::{Rig, SLOW, Suite, assert_refused, churned, tests};
use crate::native::Native;

pub(super) fn add<B: Native>(suite: &mut Suite<'_, B>) {
    tests!(suite.add:
        a_lent_device,
        a_lent_context,
        a_lent_queue,
        a_lent_event,
        two_wrappers_are_one_context,
        the_event_of_a_kernel,
        has_native_event,
        the_interop_handle,
    );
}

fn a_lent_device<B: Native>(rig: &Rig<B>) -> Result<()> {
    // SAFETY: the device is alive.
    let device = unsafe { make_device::<B>(get_native(&rig.device)?) }?;
    assert_eq!((&device, device.name()), (&rig.device, rig.device.name()));
    assert!(!device.platform().name()?.is_empty());
    assert!(device.platform().devices()?.contains(&device));
    computes(&Rig::new(device)?)
}

fn a_lent_context<B: Native>(rig: &Rig<B>) -> Result<()> {
    // SAFETY: the context outlives everything made in it.
    unsafe {
        let raw = B::create_context(get_native(&rig.device)?);
        // The second round shows that the first left the context alive.
        for _ in 0..2 {
            let context = make_context::<B>(raw)?;
            assert_eq!(B::only(get_native(&context)?), raw);
            assert_eq!(context.devices(), std::slice::from_ref(&rig.device));
            computes(&Rig { device: rig.device.clone(), queue: Queue::new(&context)?, context })?;
        }
        B::destroy_context(raw);
    }
    Ok(())
}

fn a_lent_queue<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (churn, affine) = (rig.kernel("churn")?, rig.kernel("affine")?);
    // SAFETY: the native queue outlives its wrappers, and there is one element.
    unsafe {
        let raw = B::create_queue(B::only(get_native(&rig.context)?));
        for _ in 0..2 {
            let (queue, buffer) =
                (make_queue(raw, &rig.context)?, Buffer::from_slice(&rig.context, &[7_u32])?);
            assert_eq!((get_native(&queue)?, queue.device()), (raw, &rig.device));
            // The owner's work, which no accessor describes, comes first.
            B::churn(raw, get_native(&churn)?, get_native(&buffer)?, 1, SLOW);
            queue.single_task(&affine, &[&buffer.read_write(), &1_u32, &1_u32])?;
            assert_eq!(*buffer.host_read()?, [churned(7, SLOW).wrapping_add(1)]);
        }
        B::destroy_queue(raw);
    }
    Ok(())
}

fn a_lent_event<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (churn, affine) = (rig.kernel("churn")?, rig.kernel("affine")?);
    let buffer = Buffer::from_slice(&rig.context, &[7_u32])?;
    // SAFETY: the native objects outlive their uses, and there is one element.
    unsafe {
        let theirs = B::create_queue(B::only(get_native(&rig.context)?));
        B::churn(theirs, get_native(&churn)?, get_native(&buffer)?, 1, SLOW);
        let raw = B::record(theirs);
        {
            let event = make_event(raw, &rig.context)?;
            assert!(event.has_native_event());
            assert_eq!(get_native(&event)?, raw);
            let handler = rig.queue.handler().depends_on(&event);
            handler.parallel_for(1, &affine, &[&buffer.read_write(), &1_u32, &1_u32])?;
            assert_eq!(*buffer.host_read()?, [churned(7, SLOW).wrapping_add(1)]);
            event.test().expect("the event has happened")?;
        }
        rig.queue.wait()?;
        B::wait(raw);
        B::destroy_event(raw);
        B::destroy_queue(theirs);
    }
    Ok(())
}

fn two_wrappers_are_one_context<B: Native>(rig: &Rig<B>) -> Result<()> {
    // SAFETY: the rig outlives the wrapper.
    let context: Context<B> = unsafe { make_context(B::only(get_native(&rig.context)?)) }?;
    assert_eq!(context, rig.context);
    computes(&Rig { device: rig.device.clone(), queue: Queue::new(&rig.context)?, context })
}

fn the_event_of_a_kernel<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (churn, buffer) = (rig.kernel("churn")?, Buffer::from_slice(&rig.context, &[7_u32])?);
    // SAFETY: there is one element, and the event is alive.
    unsafe {
        let event = rig.queue.single_task(&churn, &[&buffer.read_write(), &SLOW])?;
        B::wait(get_native(&event)?);
        event.test().expect("the native event was the kernel's")
    }
}

fn has_native_event<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (affine, buffer) = (rig.kernel("affine")?, Buffer::from_slice(&rig.context, &[7_u32])?);
    let (gate, task) = rig.gate(&buffer.write())?;
    // SAFETY: there is one element.
    let kernel =
        unsafe { rig.queue.single_task(&affine, &[&buffer.read_write(), &1_u32, &1_u32]) }?;
    assert!(!task.has_native_event() && !kernel.has_native_event());
    assert_refused(get_native(&kernel), "no native event");
    drop(gate);
    kernel.wait()?;
    assert!(!task.has_native_event() && kernel.has_native_event());
    Ok(())
}

fn the_interop_handle<B: Native>(rig: &Rig<B>) -> Result<()> {
    let whole = Buffer::from_slice(&rig.context, &[1_u32; 256])?;
    let (half, context) = (whole.sub_buffer(128..)?, rig.context.clone());
    rig.queue.handler().require(&half.write()).host_task(move |handle| {
        let (queue, memory) = (handle.get_native_queue(), handle.get_native_mem(&half.write())?);
        assert_eq!(handle.get_native_device(), get_native(&context.devices()[0])?);
        assert_eq!(B::only(handle.get_native_context()), B::only(get_native(&context)?));
        assert_eq!(memory, get_native(&half)?);
        // SAFETY: the command keeps the handles alive, and there are 128 elements.
        unsafe {
            assert_eq!(B::queue_context(queue), B::only(handle.get_native_context()));
            B::fill(queue, memory, 2, 128);
        }
        Ok(())
    })?;
    assert_eq!(*whole.host_read()?, [[1; 128], [2; 128]].concat());
    Ok(())
}

fn computes<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (affine, buffer) = (rig.kernel("affine")?, Buffer::from_slice(&rig.context, &[1_u32, 2])?);
    // SAFETY: there are two elements.
    unsafe { rig.queue.parallel_for(2, &affine, &[&buffer.read_write(), &3_u32, &1_u32]) }?;
    assert_eq!(*buffer.host_read()?, [4, 7]);
    Ok(())
}
