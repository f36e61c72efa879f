//! Host code as a command.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{Handler, Target};
use crate::order::Claim;
use crate::{AccessMode, Accessor, Backend, Data, Error, Event, Result};

impl<B: Backend> Handler<'_, B> {
    /// Submits `task`, to run on another thread after the command's dependencies and the work that
    /// is on the native queue now. See the [example](Handler).
    ///
    /// The task may call the driver, and on CUDA finds the queue's context current. The command
    /// ends once the work that the task put on the native queue has. It fails with the task's error, or as
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the task panics.
    pub fn host_task(
        self,
        task: impl FnOnce(&InteropHandle<B>) -> Result<()> + Send + 'static,
    ) -> Result<Event<B>> {
        let handle = InteropHandle {
            target: self.queue.target().clone(),
            claims: self.needs.claims.clone(),
        };
        self.submit_to_host(|node| async move {
            node.hold_on_this_thread();
            let target = &handle.target;
            let outcome = B::within(&target.context.session()?.context, || {
                catch_unwind(AssertUnwindSafe(|| task(&handle))).unwrap_or_else(|panic| {
                    let text = panic.downcast_ref::<String>().map(String::as_str);
                    let text =
                        text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
                    Err(Error::invalid(format!("a host task panicked: {text}")))
                })
            });
            // Even a task that failed may have started native work.
            outcome.and(target.native_work()?.ended().await)
        })
    }
}

/// Gives a host task the native objects of its command, which it must not release. See [`Handler`] for
/// an example.
///
/// Asking for an accessor's memory fails as [`InvalidInput`](crate::ErrorKind::InvalidInput) if the
/// command did not require that accessor, or if the memory is not of the kind asked for.
pub struct InteropHandle<B: Backend> {
    target: Target<B>,
    claims: Vec<Claim<B>>,
}

impl<B: Backend> InteropHandle<B> {
    /// The queue's device.
    pub fn get_native_device(&self) -> B::Device {
        self.target.device.0.handle.raw()
    }

    /// The queue's context.
    pub fn get_native_context(&self) -> B::ContextReturn {
        B::context_return(self.target.context.raw())
    }

    /// The native queue.
    pub fn get_native_queue(&self) -> B::Queue {
        self.target.queue.raw()
    }

    /// The buffer of a [required](Handler::require) accessor. A sub-buffer's starts where it does.
    pub fn get_native_mem<T: Data, M: AccessMode>(
        &self,
        accessor: &Accessor<T, M, B>,
    ) -> Result<B::Memory> {
        self.check_required(&accessor.claim())?;
        accessor.view.native_buffer()
    }

    /// The address of a [required](Handler::require) accessor to SVM, or to a buffer over it.
    pub fn get_native_pointer<T: Data, M: AccessMode>(
        &self,
        accessor: &Accessor<T, M, B>,
    ) -> Result<*mut T> {
        self.check_required(&accessor.claim())?;
        accessor.view.native_pointer().map(|start| start.cast())
    }

    fn check_required(&self, wanted: &Claim<B>) -> Result<()> {
        if self.claims.iter().any(|claim| claim.covers(wanted)) {
            return Ok(());
        }
        Err(Error::invalid("the host task did not require this accessor"))
    }
}
