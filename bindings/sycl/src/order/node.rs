//! The progress of one command.
//!
//! A command is held on the host until it is *released*: either put on a native queue, where later
//! kernels can follow its event without the host's help, or ended. However it ends, the
//! conflicting commands before it have ended first, which lets a history forget them.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use async_lock::OnceCell;
use tagwire_ucs::lock;

use super::Dependencies;
use crate::backend::Handle;
use crate::{Backend, Context, Error, ErrorKind, Result};

/// How long to poll a native event before sleeping on it. Waking up costs about 45 us, which is little
/// beside a kernel that takes longer than this.
const SPIN: Duration = Duration::from_millis(1);

pub(crate) struct Node<B: Backend> {
    pub(crate) context: Context<B>,
    pub(super) begun: OnceCell<()>,
    /// Set on release, to the native event if there is one.
    pub(super) released: OnceCell<Option<Handle<B::Event>>>,
    pub(super) outcome: OnceLock<Result<()>>,
    cancelled: OnceCell<()>,
    hold: Mutex<Hold<B>>,
}

impl<B: Backend> Node<B> {
    /// A command held on the host.
    pub(crate) fn held(context: &Context<B>, after: &Dependencies<B>) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            begun: OnceCell::new(),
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
        self.begin();
    }

    /// Lets go the commands that only had to start after this one.
    pub(crate) fn begin(&self) {
        let _ = self.begun.set_blocking(());
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.begun.is_initialized()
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
            } else {
                // The device may be this CPU.
                thread::yield_now();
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
                    "this would wait for ever, behind a host accessor or host task of this thread",
                ));
            }
            unvisited.extend(hold.after.iter().filter(|n| seen.insert(Arc::as_ptr(n))).cloned());
        }
        Ok(())
    }

    pub(crate) fn cancel(&self) {
        let _ = self.cancelled.set_blocking(());
    }

    pub(crate) async fn cancelled(&self) {
        self.cancelled.wait().await;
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
