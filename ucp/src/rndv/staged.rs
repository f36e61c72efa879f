//! The staged path, to or from GPU memory: through an area of the sender's that both sides reach.
//!
//! The sender copies a piece in and says `Staged`. The receiver copies it out and says `Unstaged`.
//! Many pieces may be on their way, so the two sides' copies overlap.

use tagwire_ucs::memory::Region;
use tagwire_ucs::{Error, Result};
use tagwire_uct::Path;
use tagwire_uct::gpu_copy::{Area, Message, Obstacle, Piece};

use super::select;
use super::transfer::{Context, Step, Transfer};
use crate::datatype::Buffer;
use crate::wire::{Control, Cts};

/// What a sender stages to say that it cannot map its area.
const NO_AREA: Piece = Piece { area: Area::Host, offset: 0, position: 0, length: 0 };

/// The sender's side.
pub(super) struct StagedSend {
    area: Area,
    length: usize,
    position: usize,
}

/// The receiver's side.
pub(super) struct StagedReceive {
    /// The best area that we asked for. The sender may use the host's instead.
    area: Area,
    length: usize,
    /// The bytes that have begun to arrive, and those that have.
    started: usize,
    arrived: usize,
}

impl StagedSend {
    /// Answers `cts`, unless this link cannot stage.
    pub(super) fn start(cx: &mut Context<'_>, transfer: &Transfer, cts: &Cts) -> Option<Self> {
        let memories = [transfer.buffer().memory_type(), cts.memory];
        let reach = cx.senders_reach(memories, cts.length);
        let (staging, conn) = (cx.paths.staging.as_mut()?, &mut cx.conns[cx.link]);
        let wants_device = cts.path == Path::DeviceRelay
            && select::area(reach, memories, conn.outgoing_bytes()) == Area::Device;
        let near = transfer.buffer().contiguous().filter(|_| wants_device);
        if let Some(export) = near.and_then(|near| staging.open_device_area(near)) {
            conn.send_control(Control::DeviceArea(Box::new(export)));
        }
        let is_on_device = near.is_some_and(|near| staging.has_device_area(near));
        let area = if is_on_device { Area::Device } else { Area::Host };
        Some(Self { area, length: cts.length, position: 0 })
    }

    pub(super) fn area(&self) -> Area {
        self.area
    }

    /// Starts copying the next piece in. Once this is [done](Step::Done), the receiver speaks next.
    pub(super) fn stage(&mut self, cx: &mut Context<'_>, transfer: &mut Transfer) -> Step {
        let Some(staging) = cx.paths.staging.as_mut().filter(|_| self.position < self.length)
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
        let buffer = transfer.buffer();
        let started = if buffer.is_guarded() {
            Err(Obstacle::Unmapped)
        } else {
            let message = message(buffer, self.length, self.position);
            staging.copy_in(cx.gpu, transfer.id(), self.area, message, self.position)
        };
        match started {
            Ok((copy, length)) => {
                transfer.note_staged(copy);
                self.position += length;
                Step::Again(if transfer.buffer().needs_copier() { 0 } else { length })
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
    pub(super) fn new(path: Path, length: usize) -> Self {
        let area = if path == Path::HostRelay { Area::Host } else { Area::Device };
        Self { area, length, started: 0, arrived: 0 }
    }

    /// Starts copying `piece` out, or else hands it back. `receives` counts the link's receives in progress.
    /// An error is the peer's fault.
    pub(super) fn unstage(
        &mut self,
        cx: &mut Context<'_>,
        transfer: &mut Transfer,
        (piece, receives): (Piece, usize),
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
        let mut message = message(transfer.buffer(), self.length, piece.position);
        message.is_streamed = select::is_streamed(self.length, receives);
        let near = message.near;
        match staging.copy_out(cx.gpu, transfer.id(), piece, message) {
            Ok(copy) => {
                transfer.note_staged(copy);
                self.started += piece.length;
                cx.conns.mark_dirty(cx.link);
                Ok(Step::Wait)
            }
            // An area fails at its first piece, so nothing has been copied yet.
            Err(Obstacle::Unmapped) => {
                hand_back(cx, piece);
                if piece.area == Area::Device && cx.cannot_map_peer(transfer.id(), near) {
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
        if self.arrived >= self.length { Step::Done } else { Step::Wait }
    }
}

/// The first `length` bytes of `buffer`, for the piece at `position`.
fn message(
    buffer: &Buffer,
    length: usize,
    position: usize,
) -> Message<impl Iterator<Item = Region>> {
    let near = buffer.gpu_regions().next().unwrap_or(Region::EMPTY);
    let parts = buffer.regions(position, length.saturating_sub(position));
    Message { length, near, parts, is_streamed: false }
}

/// Tells the sender that it may use the place of `piece` again.
pub(super) fn hand_back(cx: &mut Context<'_>, piece: Piece) {
    cx.conn().send_control(Control::Unstaged(piece.area, piece.offset));
}
