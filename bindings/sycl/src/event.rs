//! The user's view of a submitted command.

use std::fmt;
use std::sync::Arc;

use crate::order::Node;
use crate::{Backend, Result};

/// A submitted command, to wait for or to [depend on](crate::Handler::depends_on). Dropping it does
/// not stop the command. See [`Handler`](crate::Handler) for an example.
#[derive(Clone)]
pub struct Event<B: Backend>(pub(crate) Arc<Node<B>>);

impl<B: Backend> Event<B> {
    /// Blocks until the command has ended, and gives its result.
    ///
    /// # Errors
    /// The command's own, or that of a failed command whose event or output it needed.
    ///
    /// If a host accessor or host task of the calling thread blocks the command, the wait would never end.
    /// It then fails at once as [`InvalidInput`](crate::ErrorKind::InvalidInput), and the command goes on.
    pub fn wait(&self) -> Result<()> {
        self.0.check_waitable()?;
        futures_lite::future::block_on(self.0.ended())
    }

    /// The command's result, or `None` if it has not ended.
    pub fn test(&self) -> Option<Result<()>> {
        self.0.outcome()
    }

    /// Asks for the command to be cancelled. [`Event::wait`] then tells whether it was.
    ///
    /// A command that still waits on the host for its dependencies fails as
    /// [`Cancelled`](crate::ErrorKind::Cancelled) once they have ended. So does a receive that has no
    /// message yet, or a send that has not begun to leave. Anything else runs on.
    pub fn cancel(&self) {
        // In a forked child, this would wake the parent's command.
        if self.0.context.session().is_ok() {
            self.0.cancel();
        }
    }

    /// Whether [`get_native`](crate::get_native) has a native event to give.
    ///
    /// A kernel has one once it is on its native queue. Host tasks and messages never do.
    pub fn has_native_event(&self) -> bool {
        self.0.native().is_some()
    }
}

impl<B: Backend> fmt::Debug for Event<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("outcome", &self.test()).finish()
    }
}
