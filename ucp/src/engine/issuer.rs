//! Which of two workers that share a card issues the copies of both directions: the one that last
//! had it. This is only a preference, so the two need not agree.

use std::time::{Duration, Instant};

use tagwire_uct::LinkId;

use super::Core;
use crate::Path;
use crate::wire::Control;

/// How long a receiver leaves a GPU copy to the sender before it issues the copy itself.
const PATIENCE: Duration = Duration::from_micros(200);
/// A small copy that takes longer than this has waited for the card to turn to our process.
const TURN: Duration = Duration::from_micros(100);

pub(super) struct Issuer {
    pub(super) is_us: bool,
    slow_copies: u8,
}

impl Issuer {
    pub(super) fn new(is_us: bool) -> Self {
        Self { is_us, slow_copies: 0 }
    }
}

impl Core {
    pub(super) fn issuer(&mut self, link: LinkId) -> &mut Issuer {
        &mut self.partners[self.peers[link].partner].issuer
    }

    /// Passes the role on after two slow copies running. One alone proves nothing: the first copy
    /// in a new role always waits for the card.
    pub(super) fn note_copy_time(&mut self, key: usize, took: Duration) {
        let transfer = &self.transfers[key];
        if transfer.path != Path::GpuIpc {
            return;
        }
        let link = transfer.link;
        let issuer = self.issuer(link);
        issuer.slow_copies = if took > TURN { issuer.slow_copies + 1 } else { 0 };
        if issuer.slow_copies == 2 {
            *issuer = Issuer::new(false);
            self.queue_control(link, Control::YourTurn);
        }
    }

    /// As the receiver, gives the sender the first chance to copy.
    pub(super) fn leave_to_sender(&mut self, key: usize) {
        self.left_to_senders.push_back((Instant::now() + PATIENCE, self.transfers[key].id));
    }

    /// Takes over the copies that their senders have not made in time.
    pub(super) fn claim_overdue(&mut self) {
        while let Some(&(due, id)) = self.left_to_senders.front() {
            match self.key_of(id) {
                Some(_) if Instant::now() < due => return,
                Some(key) => self.make_runnable(key),
                None => {}
            }
            self.left_to_senders.pop_front();
        }
    }
}
