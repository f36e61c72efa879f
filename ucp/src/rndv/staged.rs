//! The staged path, to or from GPU memory: through an area of the sender's that both sides reach.
//!
//! The sender copies a piece in and says `Staged`. The receiver copies it out and says `Unstaged`.
//! Many pieces may be on their way, so the two sides' copies overlap.

use tagwire_ucs::memory::Region;
use tagwire_ucs::{Error, Result};
use tagwire_uct::Path;
use tagwire_uct::gpu_copy::{Area, Obstacle, Piece};
use tagwire_uct::zcopy::Role;

use super::select;
use super::transfer::{Context, Step, Transfer};
use crate::wire::{Control, Cts};

/// What a sender stages to say that it cannot map its area.
const NO_AREA: Piece = Piece { area: Area::Host, offset: 0, position: 0, length: 0 };

/// The sender's side.
pub(super) struct StagedSend {
    area: Area,
    message: Region,
    position: usize,
}

/// The receiver's side.
pub(super) struct StagedReceive {
    /// The best area that we asked for. The sender may use the host's instead.
    area: Area,
    message: Region,
    /// The bytes that have begun to arrive, and those that have.
    started: usize,
    arrived: usize,
}

impl StagedSend {
    /// Answers `cts`, unless this link or this buffer cannot be staged.
    pub(super) fn start(cx: &mut Context<'_>, transfer: &Transfer, cts: &Cts) -> Option<Self> {
        let whole = transfer.buffer().contiguous()?;
        let (reach, memories) =
            (cx.paths.reach(whole.memory_type(), Role::Sender), [whole.memory_type(), cts.memory]);
        let (staging, conn) = (cx.paths.staging.as_mut()?, &mut cx.conns[cx.link]);
        let wants_device = cts.path == Path::DeviceRelay
            && select::area(reach, memories, cts.length, conn.outgoing_bytes()) == Area::Device;
        if wants_device && let Some(export) = staging.open_device_area(whole) {
            conn.send_control(Control::DeviceArea(Box::new(export)));
        }
        let is_on_device = wants_device && staging.has_device_area(whole);
        let area = if is_on_device { Area::Device } else { Area::Host };
        Some(Self { area, message: whole.take(cts.length), position: 0 })
    }

    pub(super) fn area(&self) -> Area {
        self.area
    }

    /// Starts copying the next piece in. Once this is [done](Step::Done), the receiver speaks next.
    pub(super) fn stage(&mut self, cx: &mut Context<'_>, transfer: &mut Transfer) -> Step {
        let Some(staging) =
            cx.paths.staging.as_mut().filter(|_| self.position < self.message.len())
        else {
            return Step::Done;
        };
        if self.area == Area::Device && staging.is_device_area_refused() {
            // The receiver asks again for a message of which it has seen a piece there.
            if self.position > 0 {
                return Step::Done;
            }
            self.area = Area::Host;
        }
        match staging.copy_in(cx.gpu, transfer.id(), self.area, self.message, self.position) {
            Ok((copy, length)) => {
                transfer.note_staged(copy);
                self.position += length;
                Step::Again(if self.message.memory_type().is_host() { length } else { 0 })
            }
            Err(Obstacle::Full) => Step::Wait,
            Err(Obstacle::Unmapped | Obstacle::Outside) => {
                cx.conn().send_control(Control::Staged(transfer.id(), NO_AREA));
                Step::Done
            }
        }
    }
}

impl StagedReceive {
    pub(super) fn new(path: Path, message: Region) -> Self {
        let area = if path == Path::HostRelay { Area::Host } else { Area::Device };
        Self { area, message, started: 0, arrived: 0 }
    }

    /// Starts copying `piece` out, or else hands it back. An error is the peer's fault.
    pub(super) fn unstage(
        &mut self,
        cx: &mut Context<'_>,
        transfer: &mut Transfer,
        piece: Piece,
    ) -> Result<Step> {
        if piece == NO_AREA && self.started == 0 {
            return Ok(Step::FallBack(select::after_staging(Area::Host)));
        }
        // The sender had staged it on the device before it heard that we cannot map that.
        let is_stale = (self.area, piece.area) == (Area::Host, Area::Device);
        let Some(staging) = cx.paths.staging.as_mut().filter(|_| !is_stale) else {
            hand_back(cx, piece);
            return Ok(Step::Wait);
        };
        match staging.copy_out(cx.gpu, transfer.id(), piece, self.message) {
            Ok(copy) => {
                transfer.note_staged(copy);
                self.started += piece.length;
                cx.conns.mark_dirty(cx.link);
                Ok(Step::Wait)
            }
            // An area fails at its first piece, so nothing has been copied yet.
            Err(Obstacle::Unmapped) => {
                hand_back(cx, piece);
                if piece.area == Area::Device && cx.cannot_map_peer(transfer.id(), self.message) {
                    cx.conn().send_control(Control::NoDeviceArea);
                }
                Ok(Step::FallBack(select::after_staging(piece.area)))
            }
            Err(_) => Err(Error::protocol("a piece outside its message or its area")),
        }
    }

    /// Notes that `piece` has been copied out.
    pub(super) fn arrive(&mut self, piece: Piece) -> Step {
        self.arrived += piece.length;
        if self.arrived >= self.message.len() { Step::Done } else { Step::Wait }
    }
}

/// Tells the sender that it may use the place of `piece` again.
pub(super) fn hand_back(cx: &mut Context<'_>, piece: Piece) {
    cx.conn().send_control(Control::Unstaged(piece.area, piece.offset));
}
