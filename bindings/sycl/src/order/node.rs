//! The progress of one command.
//!
//! A command is held on the host until it is *released*: either put on a native queue, where later
//! kernels can follow its event without the host's help, or ended. However it ends, everything
//! that it followed has ended before it, which lets a history forget those.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use async_lock::OnceCell;
use tagwire_ucs::lock;

use crate::backend::Handle;
use crate::{Backend, Context, Error, ErrorKind, Result};

/// How long to poll a native event before sleeping on it: about what waking up costs.
const SPIN: Duration = Duration::from_micros(30);

pub(crate) struct Node<B: Backend> {
    pub(crate) context: Context<B>,
    /// Set on release, to the native event if there is one.
    released: OnceCell<Option<Handle<B::Event>>>,
    outcome: OnceLock<Result<()>>,
    cancelled: OnceCell<()>,
    hold: Mutex<Hold<B>>,
}

impl<B: Backend> Node<B> {
    /// A command held on the host.
    pub(crate) fn held(context: &Context<B>, after: &Dependencies<B>) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            released: OnceCell::new(),
            outcome: OnceLock::new(),
            cancelled: OnceCell::new(),
            hold: Mutex::new(Hold { after: after.nodes().cloned().collect(), thread: None }),
        })
    }

    /// A command that is already on a native queue.
    pub(crate) fn on_device(context: &Context<B>, event: Handle<B::Event>) -> Arc<Self> {
        let node = Self::held(context, &Dependencies::default());
        node.release(Some(event));
        node
    }

    /// Notes that the command cannot end until the calling thread lets it.
    pub(crate) fn hold_on_this_thread(&self) {
        lock(&self.hold).thread = Some(thread::current().id());
    }

    pub(crate) fn release(&self, event: Option<Handle<B::Event>>) {
        *lock(&self.hold) = Hold { after: Vec::new(), thread: None };
        let _ = self.released.set_blocking(event);
    }

    /// Ends a held command, all of whose dependencies have ended. Later calls do nothing.
    pub(crate) fn end(&self, outcome: Result<()>) {
        let _ = self.outcome.set(outcome);
        self.release(None);
    }

    pub(crate) fn native(&self) -> Option<&Handle<B::Event>> {
        self.released.get()?.as_ref()
    }

    /// The result, if the command has ended.
    pub(crate) fn outcome(&self) -> Option<Result<()>> {
        if let (None, Some(event)) = (self.outcome.get(), self.native()) {
            let happened = self.context.session().and_then(|at| B::has_happened(at, event));
            if !matches!(happened, Ok(false)) {
                let _ = self.outcome.set(happened.map(drop));
            }
        }
        self.outcome.get().cloned()
    }

    /// Awaits the release, then blocks on the native event if there is one.
    pub(crate) async fn ended(&self) -> Result<()> {
        let event = self.released.wait().await;
        let start = Instant::now();
        loop {
            if let Some(outcome) = self.outcome() {
                return outcome;
            }
            if let Some(event) = event.as_ref().filter(|_| start.elapsed() > SPIN) {
                let _ = self.outcome.set(self.context.session().and_then(|at| B::wait(at, event)));
            }
        }
    }

    /// Fails if this thread would wait for the command for ever.
    pub(crate) fn check_waitable(self: &Arc<Self>) -> Result<()> {
        self.context.session()?;
        let mut seen = HashSet::new();
        let mut unvisited = vec![self.clone()];
        while let Some(node) = unvisited.pop() {
            let hold = lock(&node.hold);
            if hold.thread == Some(thread::current().id()) {
                return Err(Error::invalid(
                    "this would wait for ever: a host accessor or host task of this thread comes first",
                ));
            }
            unvisited.extend(hold.after.iter().filter(|n| seen.insert(Arc::as_ptr(n))).cloned());
        }
        Ok(())
    }

    pub(crate) fn cancel(&self) {
        let _ = self.cancelled.set_blocking(());
    }

    pub(crate) fn check_wanted(&self) -> Result<()> {
        match self.cancelled.get() {
            Some(()) => Err(Error::new(ErrorKind::Cancelled, "the command was cancelled")),
            None => Ok(()),
        }
    }
}

/// What keeps a command on the host.
struct Hold<B: Backend> {
    after: Vec<Arc<Node<B>>>,
    thread: Option<ThreadId>,
}

/// The commands that one command follows, each with whether it must have succeeded.
pub(crate) struct Dependencies<B: Backend>(Vec<(Arc<Node<B>>, bool)>);

impl<B: Backend> Dependencies<B> {
    pub(crate) fn add(&mut self, node: &Arc<Node<B>>, must_succeed: bool) {
        self.0.push((node.clone(), must_succeed));
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Arc<Node<B>>> {
        self.0.iter().map(|(node, _)| node)
    }

    pub(crate) fn are_released(&self) -> bool {
        self.nodes().all(|node| node.released.is_initialized())
    }

    pub(crate) async fn released(&self) {
        for (node, _) in &self.0 {
            node.released.wait().await;
        }
    }

    /// Once all are released, the events that a kernel must follow, or the failure that stops it.
    pub(crate) fn native_events(&self) -> Result<Vec<Handle<B::Event>>> {
        let mut events = Vec::new();
        for (node, must_succeed) in &self.0 {
            match node.outcome.get() {
                Some(Err(error)) if *must_succeed => return Err(error.clone()),
                Some(_) => {}
                None => events.extend(node.native().cloned()),
            }
        }
        Ok(events)
    }

    /// Waits for every one to end, even after a failure, and gives the first failure that matters.
    pub(crate) async fn ended(&self) -> Result<()> {
        // This part takes no thread, so it comes first.
        self.released().await;
        let mut result = Ok(());
        for (node, must_succeed) in &self.0 {
            let outcome = node.ended().await;
            if *must_succeed {
                result = result.and(outcome);
            }
        }
        result
    }
}

impl<B: Backend> Default for Dependencies<B> {
    fn default() -> Self {
        Self(Vec::new())
    }
}
