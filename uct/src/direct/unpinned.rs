//! Copies to and from mapped memory that is freed when it is unmapped, so that they need no pin.

use tagwire_ucs::memory::Region;

use super::Direction;
use super::state::State;
use crate::same_host::MappedRegion;

/// One such region of a peer. Using it takes no fence and no system call.
#[derive(Clone)]
pub struct Unpinned {
    mapped: MappedRegion,
    state: State,
}

impl Unpinned {
    /// Copies between the host memory `ours` and `offset` of the region. Returns whether it could. If
    /// not, some of the bytes may have been copied.
    #[inline(always)]
    pub fn copy(&self, direction: Direction, offset: u64, ours: Region) -> bool {
        // SAFETY: we keep the mapping.
        let Some(theirs) = (unsafe { self.mapped.part(offset, ours.len()) }) else { return false };
        if !self.state.is_open() {
            return false;
        }
        direction.copy(ours, theirs);
        if self.state.is_still_open() {
            return true;
        }
        self.clear_up(theirs);
        // A put counts as made before the unmapping, which may well be its consequence.
        direction == Direction::Put
    }

    pub(super) fn new(mapped: MappedRegion, state: State) -> Self {
        Self { mapped, state }
    }

    #[inline(always)]
    pub(super) fn mapped(&self) -> &MappedRegion {
        &self.mapped
    }

    /// Gives back the freed pages that an access to `part` may have brought back to life.
    #[cold]
    pub(super) fn clear_up(&self, part: Region) {
        if self.state.is_gone() {
            self.mapped.discard(part);
        }
    }
}
