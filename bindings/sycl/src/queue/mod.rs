//! Queues, and the commands that they take.

mod handler;
mod host_task;
mod lanes;
mod launch;
mod message;
mod pending;
mod pool;

use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::{fmt, thread};

use bytemuck::Pod;
pub use handler::Handler;
pub use host_task::InteropHandle;
use lanes::Lane;
pub use message::Receive;
use pending::Pending;
use tagwire::{Endpoint, Match, Shared, SharedWorker};

use crate::backend::{Handle, foreign};
use crate::order::Node;
use crate::{Backend, Context, Data, Device, Event, Kernel, KernelArg, NdRange, Result, Span};

/// Takes commands for one device, and returns without waiting for them.
///
/// A command follows the earlier commands, of any queue, whose accessors conflict with its own.
/// A kernel that follows only kernels goes straight onto the native queue. One that follows a host
/// task, a host accessor or a message is held on the host until that has ended, so the native queue
/// is never blocked and other commands pass it.
///
/// Dropping a queue waits for its commands. A panicking thread [cancels](Event::cancel) them.
///
/// A halo exchange between two kernels, with an endpoint of a [`SharedWorker`]:
///
/// ```no_run
/// use tagwire::{Endpoint, Shared};
/// use tagwire_sycl::{Buffer, Cuda, Kernel, Queue, Result};
///
/// fn step(queue: &Queue<Cuda>, peer: &Endpoint<Shared>, kernel: &Kernel<Cuda>) -> Result<()> {
///     let tile = Buffer::<f32, _>::zeroed(queue.context(), 1024)?;
///     let (halo, edge) = (tile.sub_buffer(..32)?, tile.sub_buffer(992..)?);
///
///     // SAFETY: the kernel takes one pointer to 1024 floats.
///     let sweep = || unsafe { queue.parallel_for(1024, kernel, &[&tile.read_write()]) };
///     sweep()?;
///     queue.send(peer, 1, &edge)?; // Both follow the first sweep.
///     queue.recv(peer.worker(), 1, &halo)?;
///     sweep()?; // It follows both.
///     queue.wait() // The only call that blocks.
/// }
/// ```
pub struct Queue<B: Backend> {
    target: Target<B>,
    pending: Pending<B>,
    /// The last message of each lane, while it may not have been posted.
    unposted: Mutex<Vec<(Lane, Arc<Node<B>>)>>,
}

impl<B: Backend> Queue<B> {
    /// A queue on the context's first device, over a new native queue.
    pub fn new(context: &Context<B>) -> Result<Self> {
        Self::on_device(context, &context.devices()[0])
    }

    /// A queue on one of the context's devices, over a new native queue.
    ///
    /// It fails as [`InvalidInput`](crate::ErrorKind::InvalidInput) for any other device.
    pub fn on_device(context: &Context<B>, device: &Device<B>) -> Result<Self> {
        if !context.devices().contains(device) {
            return Err(foreign("device"));
        }
        let queue = B::create_queue(&context.session()?.context, &device.0.handle)?;
        Ok(Self::from_handle(context, device.clone(), queue))
    }

    /// The queue's context.
    pub fn context(&self) -> &Context<B> {
        &self.target.context
    }

    /// The device that runs the queue's kernels.
    pub fn device(&self) -> &Device<B> {
        &self.target.device
    }

    /// Starts a command that needs events or accessors declared.
    pub fn handler(&self) -> Handler<'_, B> {
        Handler::new(self)
    }

    /// Short for [`Handler::parallel_for`].
    ///
    /// # Safety
    /// As [`Handler::parallel_for`].
    pub unsafe fn parallel_for(
        &self,
        range: impl Into<NdRange>,
        kernel: &Kernel<B>,
        arguments: &[&dyn KernelArg<B>],
    ) -> Result<Event<B>> {
        // SAFETY: the caller's promise.
        unsafe { self.handler().parallel_for(range, kernel, arguments) }
    }

    /// Runs `kernel` as one work-item.
    ///
    /// # Safety
    /// As [`Handler::parallel_for`].
    pub unsafe fn single_task(
        &self,
        kernel: &Kernel<B>,
        arguments: &[&dyn KernelArg<B>],
    ) -> Result<Event<B>> {
        // SAFETY: the caller's promise.
        unsafe { self.parallel_for(1, kernel, arguments) }
    }

    /// Short for [`Handler::send`].
    pub fn send<T: Data + Pod>(
        &self,
        peer: &Endpoint<Shared>,
        tag: u64,
        data: &impl Deref<Target = Span<T, B>>,
    ) -> Result<Event<B>> {
        self.handler().send(peer, tag, data)
    }

    /// Short for [`Handler::recv`].
    pub fn recv<T: Data + Pod>(
        &self,
        worker: &SharedWorker,
        pattern: impl Into<Match>,
        data: &impl Deref<Target = Span<T, B>>,
    ) -> Result<Receive<B>> {
        self.handler().recv(worker, pattern, data)
    }

    /// Blocks until every command submitted so far has ended, and gives the first failure since
    /// the last call. Like [`Event::wait`], it fails at once if the calling thread itself blocks one.
    pub fn wait(&self) -> Result<()> {
        self.context().session()?;
        self.pending.wait()
    }

    pub(crate) fn from_handle(
        context: &Context<B>,
        device: Device<B>,
        queue: Handle<B::Queue>,
    ) -> Self {
        let target = Target { context: context.clone(), device, queue };
        Self { target, pending: Pending::new(), unposted: Mutex::default() }
    }

    pub(crate) fn target(&self) -> &Target<B> {
        &self.target
    }
}

impl<B: Backend> Drop for Queue<B> {
    fn drop(&mut self) {
        if self.context().session().is_err() {
            return self.pending.forget();
        }
        if thread::panicking() {
            self.pending.cancel();
        } else if let Err(error) = self.pending.wait() {
            tagwire_ucs::warn(format_args!(
                "a queue was dropped with a failure that no `wait` reported: {error}"
            ));
        }
        self.pending.detach();
    }
}

impl<B: Backend> fmt::Debug for Queue<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Queue").field(&self.target.queue.raw()).field(self.device()).finish()
    }
}

/// Where a queue's commands run.
#[derive(Clone)]
pub(crate) struct Target<B: Backend> {
    pub(crate) context: Context<B>,
    pub(crate) device: Device<B>,
    pub(crate) queue: Handle<B::Queue>,
}

impl<B: Backend> Target<B> {
    /// Stands for all that is on the native queue now, whoever put it there.
    fn native_work(&self) -> Result<Arc<Node<B>>> {
        Ok(Node::on_device(&self.context, B::mark(self.context.session()?, &self.queue, &[])?))
    }
}
