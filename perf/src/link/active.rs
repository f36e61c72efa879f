//! Active messages in place of tagged ones, so that the same loops time both.

use tagwire::Result;
use tagwire::buffer::Chunk;

use super::{Library, Link, Pattern, Style};
use crate::case::Route;

/// A link on which the messages with one tag are active messages. It takes batches of only those.
pub(crate) struct Active<'l, L>(pub(crate) &'l L, pub(crate) u64);

impl<L: Library> Link for Active<'_, L> {
    fn send(&self, tag: u64, buffer: &Chunk<'_>, is_sync: bool) -> Result<()> {
        if tag == self.1 {
            self.0.send_active([buffer].into_iter())
        } else {
            self.0.send(tag, buffer, is_sync)
        }
    }

    fn recv(&self, pattern: Pattern, buffer: &mut Chunk<'_>) -> Result<()> {
        if pattern.0 == self.1 { self.0.recv_active(buffer) } else { self.0.recv(pattern, buffer) }
    }

    fn probe(&self, pattern: Pattern) -> Result<()> {
        self.0.probe(pattern)
    }

    fn batch<'a, 'b: 'a>(
        &self,
        mut receives: impl Iterator<Item = (Pattern, &'a mut Chunk<'b>)>,
        sends: impl Iterator<Item = (u64, &'a Chunk<'b>)>,
        _: Style,
    ) -> Result<()> {
        self.0.send_active(sends.map(|(_, buffer)| buffer))?;
        receives.try_for_each(|(_, buffer)| self.0.recv_active(buffer))
    }

    fn trace(&self) -> impl FnOnce(u64) -> Option<Route> {
        self.0.trace()
    }
}
