//! The handles that objects give are the driver's own, and agree with each other.

use tagwire_sycl::{Buffer, Result, get_native};

use crate::harness::{Rig, Suite, tests};
use crate::native::Native;

pub(crate) fn add<B: Native>(suite: &mut Suite<'_, B>) {
    tests!(suite.add: device, context, queue, memory_in_a_host_task, queue_in_a_host_task);
}

fn device<B: Native>(rig: &Rig<B>) -> Result<()> {
    // SAFETY: the device is alive.
    let name = unsafe { B::device_name(get_native(&rig.device)?) };
    assert!(!name.is_empty());
    assert_eq!(name, rig.device.name());
    Ok(())
}

fn context<B: Native>(rig: &Rig<B>) -> Result<()> {
    let context = B::only(get_native(rig.queue.context())?);
    // SAFETY: the context is alive.
    assert_eq!(unsafe { B::context_device(context) }, get_native(&rig.device)?);
    Ok(())
}

fn queue<B: Native>(rig: &Rig<B>) -> Result<()> {
    // SAFETY: the queue is alive.
    let context = unsafe { B::queue_context(get_native(&rig.queue)?) };
    assert_eq!(context, B::only(get_native(rig.queue.context())?));
    Ok(())
}

fn memory_in_a_host_task<B: Native>(rig: &Rig<B>) -> Result<()> {
    let accessor = Buffer::<i32, B>::zeroed(&rig.context, 1)?.read();
    let (report, reported) = std::sync::mpsc::channel();
    rig.queue.handler().require(&accessor).host_task(move |handle| {
        let context = B::only(handle.get_native_context());
        // SAFETY: the command keeps both alive.
        report.send(unsafe { B::memory_size(context, handle.get_native_mem(&accessor)?) }).unwrap();
        Ok(())
    })?;
    rig.queue.wait()?;
    assert_eq!(reported.try_recv(), Ok(size_of::<i32>()));
    Ok(())
}

fn queue_in_a_host_task<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (report, reported) = std::sync::mpsc::channel();
    rig.queue.handler().host_task(move |handle| {
        // As text, because a raw pointer cannot leave its thread.
        report.send(format!("{:?}", handle.get_native_queue())).unwrap();
        Ok(())
    })?;
    rig.queue.wait()?;
    assert_eq!(reported.try_recv(), Ok(format!("{:?}", get_native(&rig.queue)?)));
    Ok(())
}
