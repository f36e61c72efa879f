//! Staging areas: memory that both ends of a link reach, for buffers that the other end cannot.
//!
//! The sender copies pieces of a message into its own area, and the receiver copies them out. The
//! host area is pinned memory of the link. The device area is a buffer that the sender exports from
//! its GPU. Nothing is mapped, pinned or allocated before its first use.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use tagwire_ucs::gpu::blocking;
use tagwire_ucs::memory::{self, Allocation, Region};
use tagwire_ucs::{Error, ErrorKind, Result};

use super::arena::Arena;
use super::copies::beside;
use super::peers::Listing;
use super::{CopyId, Export, GpuCopies, Imported, Pinned, allocate_near, export};
use crate::WorkerId;
use crate::same_host::{LocalPeer, Locality, RELAY_BYTES, Segment, Side};

/// Large, because each round of filling and emptying it switches the card between processes twice.
const DEVICE_AREA_BYTES: usize = 64 << 20;
const DEVICE_PIECE_BYTES: usize = DEVICE_AREA_BYTES / 4;
/// Each piece costs 5 to 10 us beyond its time on the bus, so smaller ones lose more than their
/// overlap gains.
const HOST_PIECE_BYTES: usize = 512 << 10;

/// The staging areas of one link, in both directions.
pub struct Staging {
    /// Absent only while this is dropped.
    areas: Option<Areas>,
    host: Arena<RELAY_BYTES>,
    device: Arena<DEVICE_AREA_BYTES>,
    is_device_refused: bool,
    their_device_area: Option<Box<Export>>,
    /// The copies that have not been reported, oldest first.
    copies: VecDeque<Copy>,
    reported: u64,
    remote: WorkerId,
    peer: Arc<LocalPeer>,
    allows_gpu_ipc: bool,
    _listing: Listing,
}

/// One of a sender's two areas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    /// Pinned host memory.
    Host,
    /// GPU memory.
    Device,
}

/// Some bytes of a message, and their place in the sender's area.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    /// Which area.
    pub area: Area,
    /// Where it is in the area.
    pub offset: usize,
    /// Where it belongs in the message.
    pub position: usize,
    /// Its length in bytes.
    pub length: usize,
}

/// A message as one of its pieces needs it.
pub struct Message<I> {
    /// Its length in bytes.
    pub length: usize,
    /// Its first part that is on a GPU, or else any host memory.
    pub near: Region,
    /// Its parts, from the piece's position on.
    pub parts: I,
    /// Whether the CPU should write them [past its caches](memory::copy_streaming).
    pub is_streamed: bool,
}

/// Why a piece is not being copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// Our area has no room until the receiver frees a piece.
    Full,
    /// The area cannot be mapped in this process.
    Unmapped,
    /// The peer named bytes outside the message or the area.
    Outside,
}

/// Names a copy of a piece. They end in the order of these numbers.
#[derive(Clone, Copy, Debug)]
pub struct PieceCopy(u64);

/// The end of a copy of a piece.
#[derive(Debug)]
pub struct Moved {
    /// The transfer that it was for.
    pub transfer: u64,
    /// The piece.
    pub piece: Piece,
    /// Whether its bytes arrived.
    pub result: Result<()>,
}

/// What a GPU may be copying to or from.
struct Areas {
    /// For our host area and theirs: whether pinning was tried, and how it went. Before `segment`,
    /// whose memory it is.
    pins: [Option<Option<Pinned>>; 2],
    segment: Segment,
    device: Option<Allocation>,
}

struct Copy {
    transfer: u64,
    piece: Piece,
    progress: Progress,
}

enum Progress {
    Done(Result<()>),
    /// With the mapping of the peer's device area, if it reads that.
    OnGpu(CopyId, Option<Imported>),
}

impl Staging {
    /// False once it is known that the host areas cannot be mapped.
    #[inline]
    pub fn has_host_area(&self) -> bool {
        self.areas.as_ref().is_some_and(|areas| areas.segment.may_relay())
    }

    /// Whether either side may map what the other exports. A device area needs no more: it exposes
    /// no buffer of the user's, so the peer's exit need not be visible.
    #[inline]
    pub fn may_map_gpu_memory(&self) -> bool {
        self.allows_gpu_ipc && self.peer.locality() != Locality::SameProcess
    }

    /// Makes our device area beside `near`, if that has not been tried. The peer must be told of it.
    pub fn open_device_area(&mut self, near: Region) -> Option<Export> {
        let areas =
            self.areas.as_mut().filter(|it| it.device.is_none() && !self.is_device_refused)?;
        let made = allocate_near(near, DEVICE_AREA_BYTES).ok();
        // SAFETY: the region is used only while `area` is borrowed.
        let export = made.as_ref().and_then(|area| export(unsafe { area.region() }).ok());
        (self.is_device_refused, areas.device) = (export.is_none(), export.and(made));
        export
    }

    /// Whether we have a device area that serves for `near`.
    pub fn has_device_area(&self, near: Region) -> bool {
        let area = self.areas.as_ref().and_then(|areas| areas.device.as_ref());
        !self.is_device_refused && area.is_some_and(|area| area.is_near(near))
    }

    /// Whether the peer has said that it cannot map our device area.
    pub fn is_device_area_refused(&self) -> bool {
        self.is_device_refused
    }

    /// Notes that, and frees the area once no piece is in it.
    pub fn refuse_device_area(&mut self) {
        self.is_device_refused = true;
        self.free_refused_area();
    }

    /// Notes where the peer's device area is.
    pub fn set_their_device_area(&mut self, export: Box<Export>) {
        self.their_device_area = Some(export);
    }

    /// Starts copying the piece of `message` at `position` into our `area`. Gives its length.
    pub fn copy_in(
        &mut self,
        gpu: &mut GpuCopies,
        transfer: u64,
        area: Area,
        message: Message<impl Iterator<Item = Region>>,
        position: usize,
    ) -> Result<(PieceCopy, usize), Obstacle> {
        let (whole, longest) = match area {
            Area::Host => (self.host_area(Side::Ours, message.near), HOST_PIECE_BYTES),
            Area::Device => (self.device_area(), DEVICE_PIECE_BYTES),
        };
        let whole = whole.ok_or(Obstacle::Unmapped)?;
        let length = message.length.saturating_sub(position).min(longest);
        let offset = match area {
            Area::Host => self.host.take(length),
            Area::Device => self.device.take(length),
        };
        let piece = Piece { area, offset: offset.ok_or(Obstacle::Full)?, position, length };
        let place = (Side::Ours, whole.skip(piece.offset).take(length));
        Ok((self.copy(gpu, (transfer, piece), message, place, None), length))
    }

    /// Starts copying `piece` out of the peer's area, to its place in `message`.
    pub fn copy_out(
        &mut self,
        gpu: &mut GpuCopies,
        transfer: u64,
        piece: Piece,
        message: Message<impl Iterator<Item = Region>>,
    ) -> Result<PieceCopy, Obstacle> {
        if piece.length == 0 || piece.length > message.length.saturating_sub(piece.position) {
            return Err(Obstacle::Outside);
        }
        let (mut imported, near) = (None, message.near);
        let whole = match (piece.area, &self.their_device_area) {
            (Area::Host, _) => self.host_area(Side::Theirs, near),
            (Area::Device, Some(export)) => {
                imported = gpu.import(transfer, near, (self.remote, export), DEVICE_AREA_BYTES);
                // SAFETY: the mapping stays in `copies` for as long as the copy runs.
                imported.as_ref().map(|imported| unsafe { imported.region() })
            }
            (Area::Device, None) => None,
        };
        let source = whole.ok_or(Obstacle::Unmapped)?.part(piece.offset, piece.length);
        let place = (Side::Theirs, source.ok_or(Obstacle::Outside)?);
        Ok(self.copy(gpu, (transfer, piece), message, place, imported))
    }

    /// The oldest copy, if it has ended.
    pub fn next_moved(&mut self, gpu: &mut GpuCopies) -> Option<Moved> {
        let result = match &self.copies.front()?.progress {
            Progress::Done(result) => result.clone(),
            // A sender that ends the link frees its device area, and what we read then is undefined.
            Progress::OnGpu(copy, imported) => match gpu.take(*copy)?.result {
                Ok(()) if imported.is_some() && self.has_peer_left() => {
                    Err(Error::new(ErrorKind::PeerLost, "the peer closed the link by force"))
                }
                result => result,
            },
        };
        let Copy { transfer, piece, .. } = self.copies.pop_front()?;
        self.reported += 1;
        self.free_refused_area();
        Some(Moved { transfer, piece, result })
    }

    /// Whether any copy has yet to be [reported](Self::next_moved).
    #[inline]
    pub fn is_copying(&self) -> bool {
        !self.copies.is_empty()
    }

    /// Whether `copy` has been reported, and so have all before it.
    #[inline]
    pub fn has_ended(&self, PieceCopy(copy): PieceCopy) -> bool {
        copy < self.reported
    }

    /// Frees the piece at `offset` of our `area`, if there is one.
    pub fn free(&mut self, area: Area, offset: usize) {
        match area {
            Area::Host => self.host.free(offset),
            Area::Device => self.device.free(offset),
        }
        self.free_refused_area();
    }

    /// Tells the peer that our device area may now be freed, even while it is reading it.
    pub fn leave(&self) {
        if let Some(areas) = &self.areas {
            areas.segment.departure(Side::Ours).store(1, SeqCst);
        }
    }

    pub(crate) fn new(
        remote: WorkerId,
        segment: Segment,
        peer: Arc<LocalPeer>,
        allows_gpu_ipc: bool,
    ) -> Self {
        Self {
            _listing: Listing::new(remote.to_bits(), segment.clone(), peer.clone()),
            areas: Some(Areas { pins: Default::default(), segment, device: None }),
            host: Arena::default(),
            device: Arena::default(),
            is_device_refused: false,
            their_device_area: None,
            copies: VecDeque::new(),
            reported: 0,
            remote,
            peer,
            allows_gpu_ipc,
        }
    }

    /// Starts copying a piece to its `place` in our area, or from that in theirs.
    fn copy(
        &mut self,
        gpu: &mut GpuCopies,
        (transfer, piece): (u64, Piece),
        message: Message<impl Iterator<Item = Region>>,
        (side, place): (Side, Region),
        imported: Option<Imported>,
    ) -> PieceCopy {
        let directed =
            |(part, place)| if side == Side::Ours { (part, place) } else { (place, part) };
        let (is_on_host, mut parts) = (piece.area == Area::Host, message.parts.peekable());
        let progress = if message.near.memory_type().is_host() && is_on_host {
            let mut copies = beside(parts, place).map(directed);
            if message.is_streamed {
                copies.for_each(|(from, to)| memory::copy_streaming(from, to));
                Progress::Done(Ok(()))
            } else {
                Progress::Done(copies.try_for_each(|(from, to)| memory::copy(from, to)))
            }
        } else {
            let copy = match parts.peek().filter(|part| is_on_host && part.len() >= place.len()) {
                Some(part) => {
                    let (from, to) = directed((part.take(place.len()), place));
                    gpu.submit_staged(transfer, from, to)
                }
                None if side == Side::Ours => gpu.gather(parts, place),
                None => gpu.scatter(place, parts),
            };
            // A batch completes as one, so the pieces of a message go alone, and the two sides overlap.
            if is_on_host && message.length > HOST_PIECE_BYTES {
                gpu.launch(piece.position + piece.length == message.length);
            }
            Progress::OnGpu(copy, imported)
        };
        self.copies.push_back(Copy { transfer, piece, progress });
        PieceCopy(self.reported + self.copies.len() as u64 - 1)
    }

    /// The host area of `side`, pinned for `near`'s GPU if it has one. Unpinned, it is only slower.
    fn host_area(&mut self, side: Side, near: Region) -> Option<Region> {
        let areas = self.areas.as_mut()?;
        // SAFETY: the segment outlives the pins, and every copy: see `drop`.
        let area = unsafe { areas.segment.relay(side) }?;
        if !near.memory_type().is_host() {
            areas.pins[side as usize].get_or_insert_with(|| Pinned::new(area, near).ok());
        }
        Some(area)
    }

    #[inline]
    fn free_refused_area(&mut self) {
        if self.is_device_refused
            && self.device.is_empty()
            && !self.is_copying()
            && let Some(area) = self.areas.as_mut().and_then(|areas| areas.device.take())
        {
            blocking::discard(area);
        }
    }

    fn device_area(&self) -> Option<Region> {
        // SAFETY: the area outlives every copy: see `drop`.
        self.areas.as_ref()?.device.as_ref().map(|area| unsafe { area.region() })
    }

    /// If the peer has not [left](Self::leave), all that we have read of its area so far was whole.
    fn has_peer_left(&self) -> bool {
        // Our reads must not move below this look.
        fence(SeqCst);
        self.areas.as_ref().is_none_or(|it| it.segment.departure(Side::Theirs).load(SeqCst) != 0)
    }
}

impl Drop for Staging {
    /// A GPU may still be making the copies that have not been reported.
    fn drop(&mut self) {
        if self.is_copying() {
            return std::mem::forget((self.areas.take(), std::mem::take(&mut self.copies)));
        }
        match self.areas.take() {
            Some(areas @ Areas { device: Some(_), .. }) => blocking::discard(areas),
            Some(areas) if areas.pins.iter().flatten().any(Option::is_some) => {
                blocking::discard_later(areas, 2 * RELAY_BYTES)
            }
            _ => {}
        }
    }
}
