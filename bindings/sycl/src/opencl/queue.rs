//! OpenCL's command queues and events.

use std::ptr;

use cl3::command_queue::{self, CL_QUEUE_CONTEXT, CL_QUEUE_DEVICE, get_command_queue_data};
use cl3::event::{self, CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS, CL_EVENT_CONTEXT};

use super::library::{adopt, cannot, number, object, share};
use super::{OpenCl, cl_command_queue, cl_context, cl_device_id, cl_event};
use crate::Result;
use crate::backend::{Handle, Queues, Session, foreign};

impl Queues for OpenCl {
    fn create_queue(
        context: &Handle<cl_context>,
        device: &Handle<cl_device_id>,
    ) -> Result<Handle<cl_command_queue>> {
        // SAFETY: the device is the context's, and the new reference is ours.
        unsafe {
            let queue = command_queue::create_command_queue(context.raw(), device.raw(), 0);
            Ok(adopt(queue.map_err(cannot("make a queue"))?, command_queue::release_command_queue))
        }
    }

    unsafe fn borrow_queue(
        session: &Session<Self>,
        raw: cl_command_queue,
    ) -> Result<(Handle<cl_command_queue>, cl_device_id)> {
        use command_queue::{release_command_queue, retain_command_queue};
        // SAFETY: the caller's promise.
        let queue = unsafe { share(raw, retain_command_queue, release_command_queue) }?;
        if object(get_command_queue_data(raw, CL_QUEUE_CONTEXT))? != session.context.raw() {
            return Err(foreign("queue"));
        }
        Ok((queue, object(get_command_queue_data(raw, CL_QUEUE_DEVICE))?))
    }

    unsafe fn borrow_event(session: &Session<Self>, raw: cl_event) -> Result<Handle<cl_event>> {
        // SAFETY: the caller's promise.
        let event = unsafe { share(raw, event::retain_event, event::release_event) }?;
        if object(event::get_event_data(raw, CL_EVENT_CONTEXT))? != session.context.raw() {
            return Err(foreign("event"));
        }
        // Until its queue is flushed, commands of other queues might wait for it for ever.
        let queue = object(event::get_event_data(raw, event::CL_EVENT_COMMAND_QUEUE))?;
        if !queue.is_null() && !is_complete(&event).unwrap_or(true) {
            command_queue::flush(queue).map_err(cannot("flush an event's queue"))?;
        }
        Ok(event)
    }

    fn mark(
        _: &Session<Self>,
        queue: &Handle<cl_command_queue>,
        after: &[Handle<cl_event>],
    ) -> Result<Handle<cl_event>> {
        // SAFETY: every handle is valid, and the event is new.
        unsafe {
            enqueue(queue, after, "mark a queue", |queue, count, events| {
                command_queue::enqueue_marker_with_wait_list(queue, count, events)
            })
        }
    }

    fn has_happened(session: &Session<Self>, event: &Handle<cl_event>) -> Result<bool> {
        // A status is no synchronisation point: only the wait, which returns at once, makes the
        // command's writes visible to the host and to other queues.
        if !is_complete(event)? {
            return Ok(false);
        }
        Self::wait(session, event).map(|()| true)
    }

    fn wait(_: &Session<Self>, event: &Handle<cl_event>) -> Result<()> {
        let waited = event::wait_for_events(&[event.raw()]).map_err(cannot("wait for a command"));
        // The event knows a more exact cause than the wait does.
        is_complete(event).and(waited)
    }
}

/// Has `command` put something on `queue` with `after` as its wait list, and starts it.
///
/// # Safety
/// `command` must give a new reference to an event.
pub(super) unsafe fn enqueue(
    queue: &Handle<cl_command_queue>,
    after: &[Handle<cl_event>],
    action: &str,
    command: impl FnOnce(cl_command_queue, u32, *const cl_event) -> Result<cl_event, i32>,
) -> Result<Handle<cl_event>> {
    let after: Vec<_> = after.iter().map(Handle::raw).collect();
    let list = if after.is_empty() { ptr::null() } else { after.as_ptr() };
    let event = command(queue.raw(), after.len() as u32, list).map_err(cannot(action))?;
    // The command is queued and must be tracked, so ignore a failure here: its event will report
    // it.
    let _ = command_queue::flush(queue.raw());
    // SAFETY: the caller's promise.
    Ok(unsafe { adopt(event, event::release_event) })
}

fn is_complete(event: &Handle<cl_event>) -> Result<bool> {
    match number(event::get_event_data(event.raw(), CL_EVENT_COMMAND_EXECUTION_STATUS))? {
        failure @ ..0 => Err(cannot("complete a command")(failure)),
        status => Ok(status == CL_COMPLETE),
    }
}
