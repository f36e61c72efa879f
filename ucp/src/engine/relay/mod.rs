//! Moving a matched message to or from GPU memory through an area that both processes reach.
//!
//! The sender copies pieces in and the receiver copies them out, so the two overlap. The area is
//! pinned memory of the link, or a buffer that the sender exports from its GPU. If either side
//! cannot map the link's area, the receiver moves the message to the stream.

mod arena;

use std::collections::VecDeque;

use tagwire_ucs::memory::{self, Allocation, MemoryType, Region};
use tagwire_ucs::{Error, ErrorKind, Result};
use tagwire_uct::gpu::{self, Export, Pinned};
use tagwire_uct::{LinkId, Neighbour, Side};

use self::arena::Arena;
use super::Core;
use super::peer::Peer;
use super::transfer::Stage;
use crate::Path;
use crate::path::{NO_HOST_RELAY, relay_for};
use crate::wire::{Area, Control, Piece, Site};

/// Large, because each round of filling and emptying it costs two turns of the card.
const DEVICE_AREA_BYTES: usize = 64 << 20;
/// Each piece costs 5 to 10 us beyond its time on the bus, so smaller ones lose more than their
/// overlap gains.
const HOST_PIECE_BYTES: usize = 512 << 10;

/// What a sender stages to say that it cannot map its area.
const NO_AREA: Piece = Piece { area: Area::Host, offset: 0, position: 0, length: 0 };

/// One link's relay, in both directions. Nothing is mapped, pinned or allocated before its first use.
#[derive(Default)]
pub(super) struct Relay {
    /// Our transfers that have pieces still to copy in, by number.
    waiting: VecDeque<u64>,
    host: Arena<{ Neighbour::RELAY_BYTES }>,
    device: Arena<DEVICE_AREA_BYTES>,
    device_area: Option<Allocation>,
    is_device_refused: bool,
    pub(super) their_device_area: Option<Box<Export>>,
    /// For our host area and theirs: whether pinning was tried, and how it went.
    pins: [Option<Option<Pinned>>; 2],
}

impl Relay {
    pub(super) fn is_idle(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn abandon(&mut self) {
        self.waiting.clear();
    }

    fn take(&mut self, area: Area, length: usize) -> Option<usize> {
        if area == Area::Host { self.host.take(length) } else { self.device.take(length) }
    }

    fn free(&mut self, area: Area, offset: usize) {
        if area == Area::Host { self.host.free(offset) } else { self.device.free(offset) }
    }
}

impl Peer {
    /// The host area of `side` if it can be mapped, pinned for `near`'s GPU if it has one. Unpinned, it is only slower.
    fn host_area(&mut self, side: Side, near: Region) -> Option<Region> {
        // SAFETY: the neighbour stays until the link's last transfer has gone, and outlives the pins.
        let area = unsafe { self.neighbour.as_ref()?.relay(side) }?;
        if !near.memory_type().is_host() {
            self.relay.pins[side as usize].get_or_insert_with(|| Pinned::new(area, near).ok());
        }
        Some(area)
    }

    /// Whether we have an area on the GPU beside `near`. The first call makes and announces it.
    fn has_device_area(&mut self, near: Region) -> bool {
        if self.relay.device_area.is_none() && !self.relay.is_device_refused {
            let made = gpu::allocate_near(near, DEVICE_AREA_BYTES).ok();
            // SAFETY: the region is used only while `area` is borrowed.
            let export = made.as_ref().and_then(|area| gpu::export(unsafe { area.region() }).ok());
            self.control.extend(export.map(|export| (Control::DeviceArea(Box::new(export)), None)));
            (self.relay.is_device_refused, self.relay.device_area) =
                (export.is_none(), export.and(made));
        }
        !self.relay.is_device_refused
            && self.relay.device_area.as_ref().is_some_and(|area| area.is_near(near))
    }
}

impl Core {
    /// As the sender, queues an accepted transfer for the area that suits it.
    pub(super) fn start_relay(&mut self, key: usize, their_memory: MemoryType) {
        let transfer = &mut self.transfers[key];
        let peer = &mut self.peers[transfer.link];
        // The receiver asks a second time only if it cannot map our device area.
        peer.relay.is_device_refused |= matches!(transfer.stage, Stage::Relaying(Area::Device));
        let memory = transfer.buffer.memory_type();
        let reach = peer.reach(self.context.config().transports);
        let is_on_device = transfer.path == Path::DeviceRelay
            && !memory.is_host()
            && reach.may_map_gpu_memory()
            && (!reach.has_host_relay
                || relay_for(
                    transfer.length,
                    self.partners[peer.partner].outgoing_bytes,
                    memory.is_managed() || their_memory.is_managed(),
                ) == Path::DeviceRelay)
            && transfer.buffer.contiguous().is_some_and(|near| peer.has_device_area(near));
        (transfer.path, transfer.stage) = if is_on_device {
            (Path::DeviceRelay, Stage::Relaying(Area::Device))
        } else {
            (Path::HostRelay, Stage::Relaying(Area::Host))
        };
        peer.relay.waiting.push_back(transfer.id);
        let link = transfer.link;
        self.attend(link);
    }

    /// Copies pieces in while there is room. Returns whether any were started.
    pub(super) fn pump_relay(&mut self, link: LinkId) -> bool {
        let mut worked = false;
        while let Some(&id) = self.peers[link].relay.waiting.front() {
            let next = self.key_of(id).and_then(|key| {
                let transfer = &self.transfers[key];
                let Stage::Relaying(area) = transfer.stage else { return None };
                let rest = transfer.buffer.contiguous()?.take(transfer.length).skip(transfer.moved);
                (!rest.is_empty()).then_some((key, area, rest))
            });
            let peer = &mut self.peers[link];
            let Some((key, area, rest)) = next else {
                peer.relay.waiting.pop_front();
                continue;
            };
            let transfer = &mut self.transfers[key];
            let whole = match area {
                Area::Host => peer.host_area(Side::Ours, rest),
                Area::Device => {
                    // SAFETY: the area stays until the link's last transfer has gone.
                    peer.relay.device_area.as_ref().map(|area| unsafe { area.region() })
                }
            };
            let Some(whole) = whole else {
                peer.relay.waiting.pop_front();
                self.queue_control(link, Control::Staged(id, NO_AREA));
                continue;
            };
            let source = rest.take(if area == Area::Host {
                HOST_PIECE_BYTES
            } else {
                DEVICE_AREA_BYTES / 4
            });
            let Some(offset) = peer.relay.take(area, source.len()) else { break };
            let piece = Piece { area, offset, position: transfer.moved, length: source.len() };
            transfer.moved += piece.length;
            worked = true;
            self.copy_piece(key, piece, source, whole.skip(offset).take(piece.length));
            if source.memory_type().is_host() {
                // Let the receiver hear of this piece before we copy the next.
                break;
            }
        }
        worked
    }

    /// As the receiver, copies a piece out.
    pub(super) fn on_staged(&mut self, link: LinkId, id: u64, piece: Piece) -> Result<()> {
        let wanted = self.receive_of(link, id).filter(|&key| match self.transfers[key].stage {
            Stage::Relaying(area) => area == Area::Device || piece.area == Area::Host,
            _ => false,
        });
        let Some(key) = wanted else {
            self.queue_control(link, Control::Unstaged(piece.area, piece.offset));
            return Ok(());
        };
        if piece == NO_AREA && self.transfers[key].moved == 0 && self.transfers[key].copies == 0 {
            self.leave_relay(key, Path::Stream, NO_HOST_RELAY);
            return Ok(());
        }
        let transfer = &self.transfers[key];
        let outside = || Error::protocol("a piece outside its message or its area");
        let whole = transfer.buffer.contiguous().map(|whole| whole.take(transfer.length));
        let target = whole
            .and_then(|whole| whole.part(piece.position, piece.length))
            .filter(|_| piece.length > 0)
            .ok_or_else(outside)?;
        let area = if piece.area == Area::Host {
            self.transfers[key].path = Path::HostRelay;
            self.peers[link].host_area(Side::Theirs, target)
        } else {
            self.their_device_area(key, target)
        };
        match area {
            Some(area) => {
                self.copy_piece(
                    key,
                    piece,
                    area.part(piece.offset, piece.length).ok_or_else(outside)?,
                    target,
                );
            }
            None => {
                self.queue_control(link, Control::Unstaged(piece.area, piece.offset));
                let (path, refusal) = match piece.area {
                    Area::Host => (Path::Stream, NO_HOST_RELAY),
                    Area::Device => {
                        (Path::HostRelay, "the sender's GPU memory cannot be mapped here")
                    }
                };
                self.leave_relay(key, path, refusal);
            }
        }
        Ok(())
    }

    pub(super) fn on_unstaged(&mut self, link: LinkId, area: Area, offset: usize) {
        self.peers[link].relay.free(area, offset);
    }

    /// Passes on a piece that one side has finished copying.
    pub(super) fn piece_copied(&mut self, key: usize, piece: Piece, mut result: Result<()>) {
        let transfer = &mut self.transfers[key];
        let (link, id, offer) = (transfer.link, transfer.id, transfer.offer);
        // A sender that ends the link frees its device area, and what we read then is undefined.
        if transfer.traits.is_receive
            && piece.area == Area::Device
            && self.peers[link].neighbour.as_ref().is_some_and(Neighbour::has_left)
        {
            result = Err(Error::new(ErrorKind::PeerLost, "the peer closed the link by force"));
        }
        let is_wanted = result.is_ok() && matches!(transfer.stage, Stage::Relaying(_));
        if transfer.traits.is_receive {
            transfer.moved += piece.length;
            let is_last = is_wanted && transfer.moved >= transfer.length;
            self.queue_control(link, Control::Unstaged(piece.area, piece.offset));
            if is_last {
                self.succeed(key, Some(Control::Received(offer)));
            }
        } else if is_wanted {
            self.queue_control(link, Control::Staged(id, piece));
        } else {
            self.peers[link].relay.free(piece.area, piece.offset);
        }
        self.or_give_up(key, result);
    }

    /// As the receiver, asks for the message again by `path`. An area fails at its first piece, so
    /// nothing has been copied yet.
    fn leave_relay(&mut self, key: usize, path: Path, refusal: &'static str) {
        self.statistics.last_refusal = Some(refusal);
        self.accept(key, path, Site::Private);
    }

    /// The sender's area on the GPU, mapped for a receive into `target`.
    fn their_device_area(&mut self, key: usize, target: Region) -> Option<Region> {
        let imported = match self.transfers[key].imported.take() {
            Some(imported) => imported,
            None => {
                let (link, device) =
                    (self.transfers[key].link, self.home(key, target).ok()?.device());
                let export = self.peers[link].relay.their_device_area.as_deref()?;
                self.import(link, export, DEVICE_AREA_BYTES, device)?
            }
        };
        Some(self.keep_imported(key, imported))
    }

    fn copy_piece(&mut self, key: usize, piece: Piece, from: Region, to: Region) {
        if from.memory_type().is_host() && to.memory_type().is_host() {
            return self.piece_copied(key, piece, memory::copy(from, to));
        }
        let ticket = self.book_copy(key, Some(piece));
        let ours = if to.memory_type().is_host() { from } else { to };
        let home = (piece.area == Area::Host).then(|| self.home(key, ours).ok()).flatten();
        match home.map(|home| home.device()) {
            Some(device) => self.copier.submit_staged(device, from, to, ticket),
            None => self.copier.submit(from, to, ticket),
        }
        // A batch completes as one, so the pieces of a message go alone, and the two sides overlap.
        let length = self.transfers[key].length;
        if piece.area == Area::Host && length > HOST_PIECE_BYTES {
            if piece.position + piece.length < length {
                self.copier.launch_before_more();
            } else {
                self.copier.launch();
            }
        }
    }
}
