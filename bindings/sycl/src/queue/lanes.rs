//! Keeping messages in order when their commands become ready out of order.
//!
//! If a send that waits for a slow kernel were passed by a later one with the same tag, each would
//! land in the other's receive. Only such messages are held back: ordering all of them could
//! deadlock, since an earlier one may be waiting for the peer's answer to a later one.

use std::sync::Arc;

use tagwire::{Match, WorkerId};
use tagwire_ucs::lock;

use super::Handler;
use crate::order::{Need, Node};
use crate::{Backend, Event, Result};

/// The messages that a command competes for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    Send { from: WorkerId, to: WorkerId, tag: u64 },
    Receive { at: WorkerId, pattern: Match },
}

impl Lane {
    fn meets(self, other: Self) -> bool {
        match (self, other) {
            (Self::Receive { at, pattern }, Self::Receive { at: other_at, pattern: other }) => {
                at == other_at && pattern.overlaps(other)
            }
            _ => self == other,
        }
    }
}

impl<B: Backend> Handler<'_, B> {
    /// As `submit_to_host`, for `work` that calls [`Node::begin`] once it has posted its message.
    pub(super) fn submit_in_lane<F>(
        mut self,
        lane: Lane,
        work: impl FnOnce(Arc<Node<B>>) -> F + Send + 'static,
    ) -> Result<Event<B>>
    where
        F: Future<Output = Result<()>> + Send,
    {
        let mut unposted = lock(&self.queue.unposted);
        unposted.retain(|(_, node)| !node.has_begun());
        for (_, node) in unposted.iter().filter(|(other, _)| lane.meets(*other)) {
            self.after.add(node, Need::Begun);
        }
        let event = self.submit_to_host(work)?;
        unposted.retain(|(other, _)| *other != lane);
        unposted.push((lane, event.0.clone()));
        Ok(event)
    }
}
