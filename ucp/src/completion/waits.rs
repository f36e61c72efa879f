//! Operations that have no buffer, and only wait for something to happen.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tagwire_uct::LinkId;
use tagwire_uct::cm::ListenerId;

use super::{Handle, Token};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Awaited {
    /// The end of a link.
    Loss(LinkId),
    /// A request at a listener.
    Caller(ListenerId),
}

#[derive(Default)]
pub(crate) struct Waits {
    tokens: BTreeMap<(Awaited, u64), Token>,
    by_id: FxHashMap<u64, Awaited>,
    latest: u64,
}

impl Waits {
    pub(crate) fn add(&mut self, awaited: Awaited, token: Token) -> Handle {
        self.latest += 1;
        self.tokens.insert((awaited, self.latest), token);
        self.by_id.insert(self.latest, awaited);
        Handle::waiting(self.latest)
    }

    /// Takes out the wait `id`, unless it is over.
    pub(crate) fn cancel(&mut self, id: u64) -> Option<Token> {
        self.tokens.remove(&(self.by_id.remove(&id)?, id))
    }

    /// Takes out all that wait for `awaited`.
    pub(crate) fn end(&mut self, awaited: Awaited) -> Vec<Token> {
        let ended = self.tokens.extract_if((awaited, 0)..=(awaited, u64::MAX), |_, _| true);
        ended.inspect(|((_, id), _)| _ = self.by_id.remove(id)).map(|(_, token)| token).collect()
    }
}
