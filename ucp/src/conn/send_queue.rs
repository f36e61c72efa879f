//! What waits to cross one link, and the completions that wait for it to have left.

use std::collections::VecDeque;

use tagwire_ucs::Error;
use tagwire_ucs::memory::Span;
use tagwire_uct::{Frame, Interface, LinkId, Sent};

use super::Flush;
use crate::completion::{Completion, Event, Events, Token};
use crate::wire::Control;

/// One of the two queues of operations whose first frame has not been sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    /// Answers to the peer's gets, which must not wait behind our own operations.
    Replies,
    /// Our user's operations. Their order here is what keeps messages in order.
    Ordered,
}

#[derive(Clone, Copy)]
pub(super) enum Queued {
    /// An operation's id. One that has ended meanwhile is skipped.
    Operation(u64),
    /// With its endpoint, unless it covers them all.
    Flush(Token, Option<u32>, Flush),
    /// The kind and word of a frame with no body, which must keep its place among the messages.
    Notice(u8, u64),
    /// What follows waits for the accesses before it.
    Fence,
    /// What follows waits until the peer has read what we sent it on other links.
    Reroute,
}

#[derive(Default)]
pub(super) struct SendQueue {
    lanes: [VecDeque<Queued>; 2],
    /// Frames that wait behind no operation, each perhaps holding back a completion.
    control: VecDeque<(Control, Option<DeferredCompletion>)>,
    /// Completions that wait for the link to write up to a mark.
    unwritten: VecDeque<(u64, DeferredCompletion)>,
    /// Completions that wait for nothing.
    due: Vec<Completion>,
    /// The operations that are to be reported as [stalled](Event::Stalled).
    stalled: Vec<Token>,
    /// The link's mark after the last send that has completed.
    completed_mark: u64,
}

/// A completion that is held back until a frame has left. Our user may stop making progress once
/// told, and the peer is waiting for that frame.
pub(super) struct DeferredCompletion {
    pub(super) completion: Completion,
    /// A send has not arrived unless the frame leaves. A receive has its bytes either way.
    pub(super) is_send: bool,
}

impl SendQueue {
    #[inline(always)]
    pub(super) fn lane(&self, lane: Lane) -> &VecDeque<Queued> {
        &self.lanes[lane as usize]
    }

    #[inline]
    pub(super) fn push(&mut self, lane: Lane, queued: Queued) {
        self.lanes[lane as usize].push_back(queued);
    }

    pub(super) fn replace_first(&mut self, lane: Lane, queued: Queued) {
        if let Some(first) = self.lanes[lane as usize].front_mut() {
            *first = queued;
        }
    }

    #[inline]
    pub(super) fn pop(&mut self, lane: Lane) -> Option<Queued> {
        self.lanes[lane as usize].pop_front()
    }

    #[inline]
    pub(super) fn push_control(&mut self, control: Control, deferred: Option<DeferredCompletion>) {
        self.control.push_back((control, deferred));
    }

    /// Holds `deferred` back until the link has written up to `mark`.
    pub(super) fn push_unwritten(&mut self, mark: u64, deferred: DeferredCompletion) {
        self.unwritten.push_back((mark, deferred));
    }

    #[inline]
    pub(super) fn push_due(&mut self, completion: Completion) {
        self.due.push(completion);
    }

    pub(super) fn push_stalled(&mut self, token: Token) {
        self.stalled.push(token);
    }

    #[inline]
    pub(super) fn has_control(&self) -> bool {
        !self.control.is_empty()
    }

    /// How many completions wait for a frame to leave.
    pub(super) fn deferred(&self) -> usize {
        self.unwritten.len() + self.control.iter().filter(|(_, it)| it.is_some()).count()
    }

    /// How many frames the peer's own frames have made us queue.
    #[inline]
    pub(super) fn answers(&self) -> usize {
        self.control.len() + self.lane(Lane::Replies).len()
    }

    /// Whether either lane has anything.
    #[inline]
    pub(super) fn has_operations(&self) -> bool {
        !self.lanes.iter().all(VecDeque::is_empty)
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        !self.has_operations()
            && self.control.is_empty()
            && self.unwritten.is_empty()
            && self.due.is_empty()
            && self.stalled.is_empty()
    }

    /// Notes that a send has completed whose last frame lies before `mark`.
    #[inline]
    pub(super) fn note_completed(&mut self, mark: u64) {
        self.completed_mark = self.completed_mark.max(mark);
    }

    pub(super) fn completed_mark(&self) -> u64 {
        self.completed_mark
    }

    /// Sends control frames while the link takes them. Returns whether any went.
    pub(super) fn send_control(
        &mut self,
        io: &mut Interface,
        link: LinkId,
        scratch: &mut Vec<u8>,
    ) -> bool {
        let before = self.control.len();
        while let Some((control, deferred)) = self.control.front_mut() {
            scratch.clear();
            let (kind, word) = control.encode(scratch);
            let frame = Frame { kind, word, body: Span::new(scratch) };
            match if io.send_tiny(link, frame) { Sent::Done } else { io.send(link, &[], frame) } {
                Sent::Full => break,
                Sent::Done => self.due.extend(deferred.take().map(|it| it.completion)),
                Sent::Gathered(mark) => self.unwritten.extend(deferred.take().map(|it| (mark, it))),
            }
            self.control.pop_front();
        }
        self.control.len() != before
    }

    /// Reports the completions whose frames have left. Returns whether there were any.
    #[inline]
    pub(super) fn report(&mut self, io: &Interface, link: LinkId, events: &mut Events) -> bool {
        !(self.due.is_empty() && self.unwritten.is_empty() && self.stalled.is_empty())
            && self.report_each(io, link, events)
    }

    fn report_each(&mut self, io: &Interface, link: LinkId, events: &mut Events) -> bool {
        let mut is_any = !self.due.is_empty() || !self.stalled.is_empty();
        while let Some(token) = self.stalled.pop() {
            events.push(Event::Stalled(token));
        }
        self.due.drain(..).for_each(|completion| events.complete(completion));
        while let Some((mark, deferred)) =
            self.unwritten.pop_front_if(|(mark, _)| *mark <= io.written(link))
        {
            if deferred.is_send {
                self.note_completed(mark);
            }
            events.complete(deferred.completion);
            is_any = true;
        }
        is_any
    }

    /// Drops every frame, as the link has ended having written up to `written`. Each send whose
    /// frame had not left fails with `cause`. Returns whether there was one.
    pub(super) fn abandon(&mut self, written: u64, cause: &Error) -> bool {
        let unsent = self.control.drain(..).filter_map(|(_, deferred)| Some((u64::MAX, deferred?)));
        let mut has_lost = false;
        for (mark, DeferredCompletion { mut completion, is_send }) in
            self.unwritten.drain(..).chain(unsent)
        {
            if is_send && mark > written {
                (completion.outcome.error, has_lost) = (Some(cause.clone()), true);
            }
            self.due.push(completion);
        }
        has_lost
    }
}
