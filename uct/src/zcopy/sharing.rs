//! How the two sides share a copy that the CPU makes.

/// From this size the sender is asked to copy its share of a cross-memory transfer.
pub const SHARED_BYTES: usize = 32 << 10;
/// What a receiver copies while its CTS and the answer travel.
const HEAD_START_BYTES: usize = 4 << 10;
/// The most that one side claims at a time, so that a faster side can take more than half.
const LONGEST_CHUNK: usize = 1 << 20;

/// What one side expects to copy of a transfer. The other may be late, or may not come at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Share {
    Whole,
    Half,
    /// A little over half, for the receiver of a message that travels alone.
    HeadStart,
}

impl Share {
    /// How much to claim at a time of a transfer of `length` bytes.
    pub(super) fn chunk_bytes(self, length: usize) -> usize {
        let wanted = match self {
            Self::Whole => length,
            Self::Half => length.div_ceil(2),
            Self::HeadStart => length.div_ceil(2) + HEAD_START_BYTES,
        };
        wanted.min(LONGEST_CHUNK)
    }
}

/// The cross-memory transfers between us and one worker, which tell an exchange from a one-way flow.
///
/// In an exchange the sender has its own receives to copy. Asking it for help would cost a system
/// call, and leave half the bytes in the wrong cache.
#[derive(Default)]
pub(super) struct Traffic {
    outgoing_bytes: usize,
    incoming: usize,
    /// How much more we receive without asking for help.
    unshared: usize,
}

impl Traffic {
    pub(super) fn begin_send(&mut self, length: usize) {
        self.outgoing_bytes += length;
        if self.incoming > 0 {
            self.note_exchange();
        }
    }

    pub(super) fn end_send(&mut self, length: usize) {
        self.outgoing_bytes -= length;
    }

    /// Returns whether the sender should share the copy.
    pub(super) fn begin_receive(&mut self, length: usize) -> bool {
        self.incoming += 1;
        self.note_exchange();
        let is_covered = length <= self.unshared;
        self.unshared = self.unshared.saturating_sub(length);
        length >= SHARED_BYTES && !is_covered
    }

    pub(super) fn end_receive(&mut self) {
        self.incoming -= 1;
    }

    /// Our bytes count twice, since the next round's messages often come before our own are sent.
    fn note_exchange(&mut self) {
        self.unshared = self.unshared.max(self.outgoing_bytes.saturating_mul(2));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_shared_unless_the_peer_has_as_much_to_receive() {
        let mut traffic = Traffic::default();
        assert_eq!([1 << 10, 1 << 20].map(|length| traffic.begin_receive(length)), [false, true]);
        traffic.begin_send(64 << 10);
        traffic.end_send(64 << 10);
        assert!(traffic.begin_receive(1 << 20));
        traffic.begin_send(1 << 20);
        traffic.end_send(1 << 20);
        assert_eq!([1 << 20; 3].map(|length| traffic.begin_receive(length)), [false, false, true]);
    }
}
