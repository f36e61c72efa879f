//! Finding the receives that name one sender, without a scan of the others.

use rustc_hash::FxHashMap;
use tagwire_uct::WorkerId;

use super::queue::Queue;
use super::{Match, Place};

/// Covers a queue's receives up to some sequence number, and catches up only when asked. So each
/// receive is looked at once at most, however many senders are lost.
#[derive(Default)]
pub(super) struct Senders {
    /// Oldest first. Some may have left the queue.
    places: FxHashMap<WorkerId, Vec<Place>>,
    listed: usize,
    covered: u64,
    /// Whether any receive after those names its sender.
    is_behind: bool,
}

impl Senders {
    #[inline(always)]
    pub(super) fn note(&mut self, pattern: Match) {
        if pattern.sender.is_some() {
            self.is_behind = true;
        }
    }

    /// Takes the places of the receives that name `sender`, some of which may have left `queue`.
    pub(super) fn take<R: Copy>(
        &mut self,
        queue: &Queue<Match, R>,
        sender: WorkerId,
    ) -> Vec<Place> {
        if self.listed > 2 * queue.len() {
            *self = Self { is_behind: true, ..Self::default() };
        }
        if std::mem::take(&mut self.is_behind) {
            for (slot, entry) in queue.newer_than(self.covered) {
                if let Some(named) = entry.key.sender {
                    let place = Place { slot: slot.into(), sequence: entry.sequence };
                    self.places.entry(named).or_default().push(place);
                    self.listed += 1;
                }
            }
        }
        self.covered = queue.latest();
        let places = self.places.remove(&sender).unwrap_or_default();
        self.listed -= places.len();
        places
    }
}
