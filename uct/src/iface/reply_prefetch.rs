//! Guessing that a message which we were spinning for will be answered, and moving cache lines to suit.
//!
//! The peer keeps polling the cell that our reply will go in, so a send must first take that line
//! back. Asking for it as soon as the message arrives overlaps the wait with the way up and down the
//! library. A wrong guess costs some traffic between caches, and nothing else.

use super::links::Links;
use crate::LinkId;

#[derive(Default)]
pub(super) struct ReplyPrefetch {
    /// The link of the last tiny frame that we sent, until something comes.
    last_tiny: Option<LinkId>,
    /// Whether an awaited message has come since we last sent a frame that was not tiny.
    is_reply_due: bool,
}

impl ReplyPrefetch {
    #[inline(always)]
    pub(super) fn note_tiny_send(&mut self, id: LinkId) {
        self.last_tiny = Some(id);
    }

    /// Whether the frame about to be sent is probably a reply.
    #[inline(always)]
    pub(super) fn take_is_reply(&mut self) -> bool {
        std::mem::take(&mut self.is_reply_due)
    }

    /// The reply may go by another link than the message came by, so the last one is the best guess.
    #[inline(always)]
    pub(super) fn expect_reply(&mut self, links: &Links) {
        self.is_reply_due = true;
        if let Some(id) = self.last_tiny.take()
            && let Some(link) = links.inline(id)
        {
            link.expect_write();
        }
    }
}
