//! What one command waits for.

use std::sync::Arc;

use super::Node;
use crate::backend::Handle;
use crate::{Backend, Result};

/// What must be true of an earlier command before a later one runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    /// Its message has been posted, or never will be.
    Begun,
    Ended,
    /// If it has not, the later one fails with the same error.
    Succeeded,
}

pub(crate) struct Dependencies<B: Backend>(Vec<(Arc<Node<B>>, Need)>);

impl<B: Backend> Dependencies<B> {
    pub(crate) fn add(&mut self, node: &Arc<Node<B>>, need: Need) {
        self.0.push((node.clone(), need));
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Arc<Node<B>>> {
        self.0.iter().map(|(node, _)| node)
    }

    pub(crate) fn are_released(&self) -> bool {
        self.nodes().all(|node| node.released.is_initialized())
    }

    /// Awaits all that happens on the host, which takes no thread.
    pub(crate) async fn released(&self) {
        for (node, need) in &self.0 {
            node.begun.wait().await;
            if *need != Need::Begun {
                node.released.wait().await;
            }
        }
    }

    /// Once all are released, the events that a kernel must follow, or the failure that stops it.
    pub(crate) fn native_events(&self) -> Result<Vec<Handle<B::Event>>> {
        let mut events = Vec::new();
        for (node, need) in &self.0 {
            match node.outcome.get() {
                Some(Err(error)) if *need == Need::Succeeded => return Err(error.clone()),
                Some(_) => {}
                None => events.extend(node.native().cloned()),
            }
        }
        Ok(events)
    }

    /// Waits for every need to be settled, even after a failure, and gives the first failure.
    pub(crate) async fn ended(&self) -> Result<()> {
        self.released().await;
        let mut result = Ok(());
        for (node, need) in &self.0 {
            match need {
                Need::Begun => {}
                Need::Ended => drop(node.ended().await),
                Need::Succeeded => result = result.and(node.ended().await),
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
