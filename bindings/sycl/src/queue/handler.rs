//! Gathering what one command depends on.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use async_task::Task;

use super::Queue;
use super::pending::Command;
use super::pool::spawn;
use crate::memory::Needs;
use crate::order::{Dependencies, Need, Node, register};
use crate::{AccessMode, Accessor, Backend, Data, Event, Result};

/// Builds one command. Declare what it needs, then submit it by saying what it does.
///
/// A command that could not be submitted has no effect. One that fails later passes its error on
/// to the commands that depend on its event or read what it was to write, and those do not run.
///
/// ```no_run
/// # use tagwire_sycl::*;
/// # fn run(queue: &Queue<Cuda>, earlier: &Event<Cuda>, data: &Buffer<f32, Cuda>) -> Result<()> {
/// let accessor = data.read_write();
/// let event = queue.handler().depends_on(earlier).require(&accessor).host_task(move |native| {
///     let (pointer, stream) = (native.get_native_mem(&accessor)?, native.get_native_queue());
///     // Call cuBLAS here, say, on `pointer` and `stream`.
///     Ok(())
/// })?;
/// event.wait()
/// # }
/// ```
#[must_use = "nothing is submitted until the handler is given something to do"]
pub struct Handler<'q, B: Backend> {
    pub(super) queue: &'q Queue<B>,
    pub(super) needs: Needs<B>,
    pub(super) after: Dependencies<B>,
}

impl<'q, B: Backend> Handler<'q, B> {
    /// Has the command follow `event`, which must be of the queue's context.
    pub fn depends_on(mut self, event: &Event<B>) -> Self {
        self.after.add(&event.0, Need::Succeeded);
        self
    }

    /// Declares that the command uses `accessor`. A kernel's arguments declare themselves.
    pub fn require<T: Data, M: AccessMode>(mut self, accessor: &Accessor<T, M, B>) -> Self {
        self.needs.add(accessor);
        self
    }

    pub(super) fn new(queue: &'q Queue<B>) -> Self {
        let needs = Needs { claims: Vec::new(), memory: Vec::new() };
        Self { queue, needs, after: Dependencies::default() }
    }

    /// Submits the command that `start` makes from its dependencies. It keeps `uses` alive.
    pub(super) fn submit(
        self,
        uses: impl Send + 'static,
        start: impl FnOnce(Dependencies<B>) -> Result<(Arc<Node<B>>, Option<Task<()>>)>,
    ) -> Result<Event<B>> {
        let context = self.queue.context();
        context.session()?;
        for claim in &self.needs.claims {
            context.check_owns("accessor's memory", &claim.resource.context)?;
        }
        for node in self.after.nodes() {
            context.check_owns("event", &node.context)?;
        }
        let (node, task) = register(&self.needs.claims, self.after, start)?;
        // The memory goes last, after the handles to its parts that `uses` may hold.
        let uses = Box::new((uses, self.needs.memory));
        self.queue.pending.add(Command { node: node.clone(), task, uses });
        Ok(Event(node))
    }

    /// Submits a command that `work` carries out on the host, once its dependencies and the work
    /// now on the native queue have ended.
    pub(super) fn submit_to_host<F>(
        mut self,
        work: impl FnOnce(Arc<Node<B>>) -> F + Send + 'static,
    ) -> Result<Event<B>>
    where
        F: Future<Output = Result<()>> + Send,
    {
        let target = self.queue.target();
        self.after.add(&target.native_work()?, Need::Ended);
        self.submit((), |after| {
            let node = Node::held(&target.context, &after);
            let command = node.clone();
            let task = spawn(async move {
                let ready = after.ended().await.and_then(|()| command.check_wanted());
                drop(after);
                let outcome = match ready {
                    Ok(()) => work(command.clone()).await,
                    Err(error) => {
                        // It may own the user's values, whose drop can wait or panic as a task can.
                        command.hold_on_this_thread();
                        let _ = catch_unwind(AssertUnwindSafe(|| drop(work)));
                        Err(error)
                    }
                };
                command.end(outcome);
            });
            Ok((node, Some(task)))
        })
    }
}
