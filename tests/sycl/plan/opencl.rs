//! What only OpenCL has: reference counts, user events, and queues that run out of order.

use cl3::{command_queue as commands, context, event, kernel};
use tagwire_sycl::{
    Buffer, Context, OpenCl, Result, get_native, make_context, make_event, make_kernel, make_queue,
};

use crate::harness::{Rig, SLOW, Suite, assert_refused, churned, tests};

pub(crate) fn add(suite: &mut Suite<'_, OpenCl>) {
    tests!(suite.add:
        wrappers_hold_and_return_one_reference,
        handles_of_another_context,
        a_user_event_holds_a_kernel,
        an_out_of_order_queue_is_ordered_by_accessors,
    );
}

fn wrappers_hold_and_return_one_reference(rig: &Rig<OpenCl>) -> Result<()> {
    fn check<T>(count: impl Fn() -> u32, wrap: impl FnOnce() -> Result<T>) -> Result<()> {
        let before = count();
        let wrapper = wrap()?;
        assert!(count() > before);
        drop(wrapper);
        assert_eq!(count(), before);
        Ok(())
    }
    let affine = rig.kernel("affine")?;
    let (context, queue, kernel) =
        (get_native(&rig.context)?, get_native(&rig.queue)?, get_native(&affine)?);
    let event = event::create_user_event(context).unwrap();
    // SAFETY: every handle is alive, and the event's last reference is ours.
    unsafe {
        check(
            || {
                context::get_context_info(context, context::CL_CONTEXT_REFERENCE_COUNT)
                    .unwrap()
                    .into()
            },
            || make_context::<OpenCl>(context),
        )?;
        check(
            || {
                commands::get_command_queue_info(queue, commands::CL_QUEUE_REFERENCE_COUNT)
                    .unwrap()
                    .into()
            },
            || make_queue(queue, &rig.context),
        )?;
        check(
            || event::get_event_info(event, event::CL_EVENT_REFERENCE_COUNT).unwrap().into(),
            || make_event(event, &rig.context),
        )?;
        check(
            || kernel::get_kernel_info(kernel, kernel::CL_KERNEL_REFERENCE_COUNT).unwrap().into(),
            || make_kernel(kernel, &rig.context),
        )?;
        event::set_user_event_status(event, event::CL_COMPLETE)
            .and(event::release_event(event))
            .unwrap();
    }
    Ok(())
}

fn handles_of_another_context(rig: &Rig<OpenCl>) -> Result<()> {
    let (other, affine) = (Context::new(&rig.device)?, rig.kernel("affine")?);
    let buffer = Buffer::from_slice(&rig.context, &[1_u32])?;
    // SAFETY: there is one element, and every handle is alive.
    unsafe {
        let event = rig.queue.single_task(&affine, &[&buffer.read_write(), &1_u32, &1_u32])?;
        assert_refused(
            make_event(get_native(&event)?, &other),
            "the event belongs to another context",
        );
        assert_refused(
            make_kernel(get_native(&affine)?, &other),
            "the kernel belongs to another context",
        );
        assert_refused(make_context::<OpenCl>(std::ptr::null_mut()), "null");
    }
    Ok(())
}

fn a_user_event_holds_a_kernel(rig: &Rig<OpenCl>) -> Result<()> {
    let (affine, buffer) = (rig.kernel("affine")?, Buffer::from_slice(&rig.context, &[1_u32])?);
    let raw = event::create_user_event(get_native(&rig.context)?).unwrap();
    // SAFETY: there is one element, and the wrapper keeps the event alive.
    unsafe {
        let event = make_event(raw, &rig.context)?;
        event::release_event(raw).unwrap();
        let handler = rig.queue.handler().depends_on(&event);
        let kernel = handler.parallel_for(1, &affine, &[&buffer.read_write(), &2_u32, &0_u32])?;
        assert!(kernel.has_native_event() && kernel.test().is_none());
        event::set_user_event_status(raw, event::CL_COMPLETE).unwrap();
        event.wait()?;
    }
    assert_eq!(*buffer.host_read()?, [2]);
    Ok(())
}

fn an_out_of_order_queue_is_ordered_by_accessors(rig: &Rig<OpenCl>) -> Result<()> {
    let (churn, affine) = (rig.kernel("churn")?, rig.kernel("affine")?);
    let buffer = Buffer::from_slice(&rig.context, &[7_u32])?;
    let (context, device) = (get_native(&rig.context)?, get_native(&rig.device)?);
    // SAFETY: there is one element, and the wrapper keeps the queue alive.
    unsafe {
        let any_order = commands::CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
        let raw = commands::create_command_queue(context, device, any_order).unwrap();
        let queue = make_queue(raw, &rig.context)?;
        commands::release_command_queue(raw).unwrap();
        queue.single_task(&churn, &[&buffer.read_write(), &SLOW])?;
        queue.single_task(&affine, &[&buffer.read_write(), &1_u32, &1_u32])?;
    }
    assert_eq!(*buffer.host_read()?, [churned(7, SLOW).wrapping_add(1)]);
    Ok(())
}
