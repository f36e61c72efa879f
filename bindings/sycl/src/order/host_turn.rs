//! The host's place in the order of commands.

use std::marker::PhantomData;
use std::sync::Arc;

use futures_lite::future::block_on;

use super::{Claim, Dependencies, Node, register};
use crate::{Backend, Result};

/// A claim that the calling thread holds as if it were a command.
pub(crate) struct HostTurn<B: Backend> {
    node: Arc<Node<B>>,
    // The node names this thread, so that waiting on it here is an error and not a hang.
    not_send: PhantomData<*const ()>,
}

impl<B: Backend> HostTurn<B> {
    /// Waits for conflicting commands. Also says whether the writers of what is read succeeded.
    pub(crate) fn take(claim: Claim<B>) -> Result<(Self, Result<()>)> {
        let context = claim.resource.context.clone();
        context.session()?;
        let (node, after) = register(&[claim], Dependencies::default(), |after| {
            let node = Node::held(&context, &after);
            node.check_waitable()?;
            node.hold_on_this_thread();
            Ok((node, after))
        })?;
        let inputs = block_on(after.ended());
        Ok((Self { node, not_send: PhantomData }, inputs))
    }

    pub(crate) fn end(&self, outcome: Result<()>) {
        // In a forked child, ending it would start the parent's commands.
        if self.node.context.session().is_ok() {
            self.node.end(outcome);
        }
    }
}

impl<B: Backend> Drop for HostTurn<B> {
    fn drop(&mut self) {
        self.end(Ok(()));
    }
}
