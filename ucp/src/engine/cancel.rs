//! Stopping an operation that is not over.

use tagwire_ucs::{Error, ErrorKind};

use super::event::Operation;
use super::transfer::Stage;
use super::{Engine, Event, Handle};

impl Engine {
    /// Stops a receive that has no message yet, or a send of which the peer has not heard.
    ///
    /// Returns whether it did; the operation then ends as [cancelled](ErrorKind::Cancelled).
    pub fn cancel(&mut self, handle: Handle) -> bool {
        self.stop(handle, false)
    }

    /// As [`cancel`](Self::cancel), but also takes back a send that the peer has heard of and, as
    /// far as we know, has not matched. A receive that matches it before the peer hears of this
    /// fails, unless the bytes came with the header: a small synchronous send may yet be received.
    pub fn withdraw(&mut self, handle: Handle) -> bool {
        self.stop(handle, true)
    }

    fn stop(&mut self, handle: Handle, may_withdraw: bool) -> bool {
        let cancelled = || Error::new(ErrorKind::Cancelled, "the operation was cancelled");
        match handle.operation() {
            _ if !self.origin.is_here() => false,
            Operation::Committed => false,
            Operation::Posted(place) => {
                let Some(receive) = self.core.posted.cancel(place) else { return false };
                self.core.buffer_of(receive);
                self.core
                    .events
                    .push(Event::Done(receive.token, self.core.without_message(Some(cancelled()))));
                true
            }
            Operation::Send(id) => {
                let Some(key) = self.core.key_of(id) else { return false };
                let transfer = &self.core.transfers[key];
                let (link, neighbour) = (transfer.link, &self.core.peers[transfer.link].neighbour);
                let can_stop = match transfer.stage {
                    Stage::Queued(..) | Stage::Unasked(_) => true,
                    Stage::Offered if may_withdraw => {
                        let lent = transfer.lending.as_ref().zip(neighbour.as_ref());
                        lent.is_none_or(|(it, neighbour)| {
                            neighbour.loans.revoke_untouched(&it.loan)
                        })
                    }
                    Stage::Sent => may_withdraw && transfer.moved == 0,
                    _ => false,
                };
                if can_stop {
                    self.core.give_up(key, cancelled());
                    self.kick(link);
                }
                can_stop
            }
        }
    }
}
