//! Kernels as commands.

use std::sync::Arc;

use super::Handler;
use super::pool::spawn;
use crate::order::{Dependencies, Node};
use crate::{Backend, Event, Kernel, KernelArg, NdRange, Result};

impl<B: Backend> Handler<'_, B> {
    /// Submits `kernel`, to run once for each work-item of `range`. See the [example](crate#example).
    ///
    /// # Errors
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the work-groups do not divide the range, or
    /// the number of arguments is wrong (on CUDA, that is checked from 12.4). If the launch has to wait
    /// on the host, a refusal by the driver comes from the event.
    ///
    /// # Safety
    /// A kernel is foreign code, and this is a call to it.
    /// - `arguments` must match its parameters in number, order, kind and layout.
    /// - It may touch only the elements of its arguments and of the [required](Self::require)
    ///   accessors, and may not write through a read accessor. Any other memory is yours to keep
    ///   alive and to order.
    /// - It must leave every element a valid value of its type: 0 or 1 in a `bool`, for example.
    /// - It must be free of data races and of other undefined behaviour in its own language.
    pub unsafe fn parallel_for(
        mut self,
        range: impl Into<NdRange>,
        kernel: &Kernel<B>,
        arguments: &[&dyn KernelArg<B>],
    ) -> Result<Event<B>> {
        let (range, context) = (range.into(), self.queue.context());
        range.check()?;
        kernel.check_call(context, arguments.len())?;
        let arguments = arguments.iter().map(|argument| argument.bind(&mut self.needs));
        let arguments = arguments.collect::<Result<Vec<_>>>()?;

        let (kernel, target) = (kernel.clone(), self.queue.target().clone());
        let launch = Arc::new(move |after: &[_]| {
            // SAFETY: the caller's promise. The queue keeps this closure until the kernel ends.
            unsafe { kernel.launch(&target, after, range, &arguments) }
        });
        self.submit(launch.clone(), |after: Dependencies<B>| {
            if after.are_released()
                && let Ok(events) = after.native_events()
            {
                return Ok((Node::on_device(context, launch(&events)?), None));
            }
            let node = Node::held(context, &after);
            let command = node.clone();
            let task = spawn(async move {
                after.released().await;
                let events = command.check_wanted().and_then(|()| after.native_events());
                match events.and_then(|events| launch(&events)) {
                    Ok(event) => command.release(Some(event)),
                    Err(error) => command.end(after.ended().await.and(Err(error))),
                }
            });
            Ok((node, Some(task)))
        })
    }
}
