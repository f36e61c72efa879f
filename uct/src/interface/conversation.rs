//! Guessing that a message which we waited for will be answered, and moving cache lines to suit.
//! A wrong guess costs some traffic between caches, and nothing else.

use super::Interface;
use crate::LinkId;
use crate::link::{Link, State};

#[derive(Default)]
pub(super) struct Conversation {
    /// The link of the last tiny frame that we sent, until something comes.
    pub(super) last_tiny: Option<LinkId>,
    /// Whether such a message has come since we last sent one that was not tiny.
    pub(super) is_our_turn: bool,
}

impl Interface {
    /// The reply may go by another link than the message came by, so the last one is the best guess.
    #[inline(always)]
    pub(super) fn expect_reply(&mut self) {
        self.conversation.is_our_turn = true;
        if let Some(id) = self.conversation.last_tiny.take()
            && let Some(Link { state: State::Shm(link), .. }) = self.links.get(id.index())
        {
            link.expect_send();
        }
    }
}
