//! Stopping an operation that is not over.

use tagwire_ucs::{Error, ErrorKind};

use super::event::Operation;
use super::transfer::Stage;
use super::{Engine, Event, Handle};
use crate::wire::{Control, Reason};

/// What came of [withdrawing](Engine::withdraw) an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Withdrawal {
    /// It ends as [cancelled](ErrorKind::Cancelled).
    Stopped,
    /// It goes on to its own end.
    TooLate,
    /// The peer has the whole message, and has been asked to drop it unless it is matched. The
    /// operation ends with the peer's answer, and no longer uses its buffer.
    Asked,
}

impl Engine {
    /// Stops a receive that has no message yet, or a send of which the peer has not heard.
    ///
    /// Returns whether it did; the operation then ends as [cancelled](ErrorKind::Cancelled).
    pub fn cancel(&mut self, handle: Handle) -> bool {
        self.stop(handle, false) == Withdrawal::Stopped
    }

    /// As [`cancel`](Self::cancel), but also takes back a send that the peer has heard of and, as
    /// far as we know, has not matched. A receive that matches it before the peer hears of this fails.
    pub fn withdraw(&mut self, handle: Handle) -> Withdrawal {
        self.stop(handle, true)
    }

    /// As [`withdraw`](Self::withdraw), but never waits for the peer's answer. The operation may
    /// then end as cancelled though its message was received.
    pub fn abandon(&mut self, handle: Handle) {
        if self.withdraw(handle) == Withdrawal::Asked
            && let Operation::Send(id) = handle.operation()
            && let Some(key) = self.core.key_of(id)
        {
            self.core.conclude(key, Some(cancelled()), None);
        }
    }

    fn stop(&mut self, handle: Handle, may_withdraw: bool) -> Withdrawal {
        match handle.operation() {
            _ if !self.origin.is_here() => Withdrawal::TooLate,
            Operation::Committed => Withdrawal::TooLate,
            Operation::Posted(place) => {
                let Some(receive) = self.core.posted.cancel(place) else {
                    return Withdrawal::TooLate;
                };
                self.core.buffer_of(receive);
                self.core
                    .events
                    .push(Event::Done(receive.token, self.core.without_message(Some(cancelled()))));
                Withdrawal::Stopped
            }
            Operation::Send(id) => {
                let Some(key) = self.core.key_of(id) else { return Withdrawal::TooLate };
                let transfer = &self.core.transfers[key];
                let (link, neighbour) = (transfer.link, &self.core.peers[transfer.link].neighbour);
                let is_with_peer = match transfer.stage {
                    Stage::Offered => transfer.length == 0,
                    Stage::Sent => true,
                    _ => false,
                };
                if is_with_peer && may_withdraw {
                    self.core.queue_control(link, Control::Withdraw(id, Reason::Cancelled));
                    self.kick(link);
                    self.io.flush();
                    return Withdrawal::Asked;
                }
                let can_stop = match transfer.stage {
                    Stage::Queued(..) | Stage::Unasked(_) => true,
                    Stage::Offered if may_withdraw => {
                        let lent = transfer.lending.as_ref().zip(neighbour.as_ref());
                        lent.is_none_or(|(it, neighbour)| {
                            neighbour.loans.revoke_untouched(&it.loan)
                        })
                    }
                    _ => false,
                };
                if !can_stop {
                    return Withdrawal::TooLate;
                }
                self.core.give_up(key, cancelled());
                self.kick(link);
                self.io.flush();
                Withdrawal::Stopped
            }
        }
    }
}

fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "the operation was cancelled")
}
