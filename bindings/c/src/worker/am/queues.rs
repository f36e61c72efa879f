//! Active messages that wait for a payload, their own or an earlier one's, so as to stay in order.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use tagwire::WorkerId;
use tagwire::engine::Arrival;

use super::payload::Payload;
use crate::request::Request;

/// The most that we fetch ahead of the handlers, unless the worker's budget is smaller.
const FETCH_WINDOW: usize = 16 << 20;
/// The bytes that a pending message takes beyond its header and payload.
const OVERHEAD: usize = 256;

pub(super) struct Queues {
    /// For each sender, its messages in order from the first whose payload we are fetching.
    by_sender: FxHashMap<WorkerId, Queue>,
    /// The memory that all pending messages take, and how much they may.
    queued_bytes: usize,
    window: usize,
}

#[derive(Default)]
struct Queue {
    pending: VecDeque<PendingAm>,
    /// Later messages, left with the engine, where they use up their sender's credit.
    backlog: VecDeque<Arrival>,
}

/// A message that has not been to its handler.
pub(super) struct PendingAm {
    pub(super) id: u16,
    pub(super) header: Vec<u8>,
    pub(super) payload: Payload,
    /// The number of the sender's endpoint, if it asks for a reply.
    pub(super) reply_to: Option<u32>,
    /// The receive that is filling the payload.
    pub(super) fetch: Option<Request>,
}

impl PendingAm {
    fn cost(&self) -> usize {
        let payload = if self.payload.is_here() { self.payload.parts().1 } else { 0 };
        OVERHEAD + self.header.len() + payload
    }
}

impl Queues {
    pub(super) fn new(budget: usize) -> Self {
        Self { by_sender: FxHashMap::default(), queued_bytes: 0, window: budget.min(FETCH_WINDOW) }
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.by_sender.is_empty()
    }

    /// Queues `arrival` behind its sender's earlier messages, or gives it back if there are none.
    pub(super) fn push_backlog(&mut self, arrival: Arrival) -> Option<Arrival> {
        let Some(queue) = self.by_sender.get_mut(&arrival.envelope.sender) else {
            return Some(arrival);
        };
        queue.backlog.push_back(arrival);
        None
    }

    pub(super) fn push(&mut self, message: PendingAm) {
        self.queued_bytes += message.cost();
        self.by_sender.entry(message.payload.sender()).or_default().pending.push_back(message);
    }

    /// The next message of `sender`, unless its payload is still on its way.
    pub(super) fn pop_ready(&mut self, sender: WorkerId) -> Option<PendingAm> {
        let message =
            self.by_sender.get_mut(&sender)?.pending.pop_front_if(|it| it.fetch.is_none())?;
        self.queued_bytes -= message.cost();
        Some(message)
    }

    /// The next message in `sender`'s backlog, if there is room for it. There always is for its
    /// first, so that a stalled sender cannot hold up the others.
    pub(super) fn pop_backlog(&mut self, sender: WorkerId) -> Option<Arrival> {
        let Queue { pending, backlog } = self.by_sender.get_mut(&sender)?;
        if pending.is_empty() && backlog.is_empty() {
            self.by_sender.remove(&sender);
            return None;
        }
        let room = self.window.saturating_sub(self.queued_bytes);
        backlog.pop_front_if(|next| pending.is_empty() || next.envelope.length < room)
    }

    pub(super) fn end_fetch(&mut self, sender: WorkerId, fetch: Request, has_succeeded: bool) {
        let Some(Queue { pending, .. }) = self.by_sender.get_mut(&sender) else { return };
        let Some(index) = pending.iter().position(|it| it.fetch == Some(fetch)) else { return };
        pending[index].fetch = None;
        if !has_succeeded {
            // The sender is lost or gave up, and its send has not succeeded either.
            self.queued_bytes -= pending[index].cost();
            pending.remove(index);
        }
    }
}
