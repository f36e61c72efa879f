//! What stands in the table for a link that is still opening, or has ended.

use crate::events::{Event, LinkWatcher};
use crate::registry::AnyLink;
use crate::transport::{Fault, Link, Received};
use crate::{Frame, LinkId, Sent, Sink};

/// It takes no frame and brings none, and remembers how far the link's sends had got.
pub(super) struct Placeholder {
    written: u64,
    mark: u64,
    was_delivered: bool,
}

impl Placeholder {
    pub(super) fn opening() -> AnyLink {
        AnyLink::new(Box::new(Self { written: 0, mark: 0, was_delivered: true }))
    }

    /// Closes `link`, and gives what replaces it.
    pub(super) fn closing(link: &mut dyn Link, watcher: LinkWatcher<'_>) -> AnyLink {
        let (written, mark) = (link.written(), link.mark());
        AnyLink::new(Box::new(Self { written, mark, was_delivered: link.close(watcher) }))
    }
}

impl Link for Placeholder {
    fn watch(&mut self, _: LinkWatcher<'_>) {}

    fn send(&mut self, _: &[u8], _: Frame<'_>) -> Sent {
        Sent::Full
    }

    fn written(&self) -> u64 {
        self.written
    }

    fn mark(&self) -> u64 {
        self.mark
    }

    fn is_delivered_until(&self, _: u64) -> bool {
        self.was_delivered
    }

    fn receive(&mut self, _: LinkId, _: &mut Vec<u8>, _: &mut dyn Sink) -> Result<Received, Fault> {
        Ok(Received::default())
    }

    fn on_event(&mut self, _: Event) -> Result<bool, Fault> {
        Ok(false)
    }

    fn close(&mut self, _: LinkWatcher<'_>) -> bool {
        self.was_delivered
    }
}
