//! What every send and receive has, whatever its path, and the one way in which it ends.

use tagwire_ucs::memory::{MemoryType, Region, Span};
use tagwire_ucs::{Error, Result};
use tagwire_uct::gpu_copy::{BounceCopy, Bounces, GpuCopies, PieceCopy, Staging};
use tagwire_uct::zcopy::{Key, Role, ZeroCopy};
use tagwire_uct::{LinkId, Path};

use super::select::{self, Choice, Pull, Reach};
use crate::completion::{Completion, Envelope, Outcome, Token, is_landing};
use crate::conn::{Booking, Connection, Connections, Kind};
use crate::datatype::Buffer;
use crate::report::{Direction, Finding, List, Stage, Subject, Survey};
use crate::wire::{Control, Reason, Rts};

/// What a link offers beside frames.
pub(super) struct Paths {
    /// Or why there is none.
    pub(super) zero_copy: Result<Box<dyn ZeroCopy>, &'static str>,
    pub(super) staging: Option<Staging>,
}

/// What the transfers of one link work with.
pub(super) struct Context<'a> {
    pub(super) link: LinkId,
    pub(super) conns: &'a mut Connections,
    pub(super) gpu: &'a mut GpuCopies,
    pub(super) paths: &'a mut Paths,
    pub(super) bounces: &'a mut Bounces,
    pub(super) endings: &'a mut Endings,
}

/// What a path tells the owner of a transfer.
pub(super) enum Step {
    /// Nothing more can be done until the link has room, or a frame or a copy says so.
    Wait,
    /// It can go on. The CPU has copied this many bytes: none, if it only started a GPU copy.
    Again(usize),
    /// This path cannot carry the message. Nothing of it has been moved.
    FallBack(Choice),
    /// Our part is over.
    Done,
    Failed(Error),
}

/// A buffer in flight, and whatever may be touching it.
///
/// It ends only through [`end`](Self::end), which holds its completion back until nothing is.
pub(super) struct Transfer {
    id: u64,
    buffer: Buffer,
    envelope: Envelope,
    /// Absent if the engine started it, to serve a peer.
    token: Option<Token>,
    booking: Booking,
    /// Kept even if the message moves to another path, as the peer may still be copying.
    zero_copy: Option<Key>,
    last_staged: Option<PieceCopy>,
    last_bounce: Option<BounceCopy>,
}

/// When the end of a transfer is reported, once its buffer is free.
pub(super) enum Report {
    Now,
    /// Now, and the peer is told too.
    Telling(Control),
    /// Once this frame, for which the peer is waiting, has left.
    After(Control),
    /// Once the link has written up to this mark.
    AtMark(u64),
}

/// The transfers that are over, but whose buffers the peer or a GPU is still copying.
#[derive(Default)]
pub(super) struct Endings(Vec<(Transfer, Option<Error>, Report)>);

impl Paths {
    /// Whether the peer could map our buffer, which is this `region` if it is contiguous.
    #[inline]
    pub(super) fn is_mappable(&self, region: Option<Region>) -> bool {
        region.zip(self.zero_copy.as_ref().ok()).is_some_and(|(region, it)| it.is_mappable(region))
    }

    /// How the peer would take `buffer`, which is host memory, by a rendezvous.
    pub(super) fn pull(&self, buffer: &Buffer) -> Pull {
        let Some(whole) = buffer.contiguous() else { return Pull::Other };
        match self.reach(MemoryType::Host, whole.len(), Role::Sender).zero_copy {
            Ok(Path::LocalCopy) => Pull::Local,
            _ if self.is_mappable(Some(whole)) => Pull::Mapped,
            _ => Pull::Other,
        }
    }

    /// Whether we can map the buffer that `rts` offers.
    #[inline]
    pub(super) fn can_map(&mut self, rts: &Rts) -> bool {
        let (Some(locator), Ok(zero_copy)) = (&rts.locator, &mut self.zero_copy) else {
            return false;
        };
        zero_copy.can_map(locator, rts.length)
    }

    pub(super) fn reach(&self, memory: MemoryType, length: usize, role: Role) -> Reach {
        let staging = self.staging.as_ref();
        Reach {
            zero_copy: self
                .zero_copy
                .as_ref()
                .map_err(|why| *why)
                .and_then(|it| it.method(memory, length, role)),
            has_host_area: staging.map(Staging::has_host_area),
            may_map_gpu_memory: staging.is_some_and(Staging::may_map_gpu_memory),
        }
    }
}

impl Context<'_> {
    #[inline]
    pub(super) fn conn(&mut self) -> &mut Connection {
        &mut self.conns[self.link]
    }

    /// Whether the peer's GPU memory is known to be out of reach of the transfer `id`'s buffer.
    #[inline]
    pub(super) fn cannot_map_peer(&mut self, id: u64, buffer: Region) -> bool {
        !buffer.memory_type().is_host()
            && self.gpu.is_refused(id, buffer, self.conns[self.link].remote())
    }

    /// What the link offers the send of `length` bytes from `memories[0]` to `memories[1]`.
    #[inline]
    pub(super) fn senders_reach(&self, memories: [MemoryType; 2], length: usize) -> Reach {
        let reach = self.paths.reach(memories[0], length, Role::Sender);
        reach.beside_kernels(memories, length, self.gpu.longest_detour())
    }

    /// What it offers `receive`, for a message from `memory`.
    #[inline]
    pub(super) fn receivers_reach(&mut self, receive: &Transfer, memory: MemoryType) -> Reach {
        let reach = self.paths.reach(memory, receive.length(), Role::Receiver);
        let buffer = receive.buffer();
        if memory.is_host() {
            reach
        } else if buffer.contiguous().is_some_and(|it| self.cannot_map_peer(receive.id, it)) {
            reach.without_mappings(select::NO_MAPPING)
        } else {
            let memories = [memory, buffer.memory_type()];
            reach.beside_kernels(memories, receive.length(), self.gpu.longest_detour())
        }
    }
}

impl Transfer {
    #[inline]
    pub(super) fn new(
        id: u64,
        buffer: Buffer,
        envelope: Envelope,
        token: Option<Token>,
        booking: Booking,
    ) -> Self {
        Self {
            id,
            buffer,
            envelope,
            token,
            booking,
            zero_copy: None,
            last_staged: None,
            last_bounce: None,
        }
    }

    #[inline]
    pub(super) fn id(&self) -> u64 {
        self.id
    }

    #[inline]
    pub(super) fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    /// The bytes to move, which a short receive makes fewer than the message has.
    pub(super) fn length(&self) -> usize {
        self.envelope.length.min(self.buffer.len())
    }

    pub(super) fn is_users(&self) -> bool {
        self.token.is_some()
    }

    /// Tells the owner of its pipe to act.
    pub(super) fn stall(&self, cx: &mut Context<'_>) {
        if let Some(token) = self.token {
            cx.conn().stall(token);
        }
    }

    /// Whether our user started it on `endpoint`.
    pub(super) fn is_of(&self, endpoint: u32) -> bool {
        self.booking.endpoint() == Some(endpoint)
    }

    /// What a report says of it.
    pub(super) fn finding(
        &self,
        (conns, link): (&Connections, LinkId),
        direction: Direction,
        subject: Subject,
        stage: Stage,
    ) -> Finding {
        let (sequence, peer) = (conns.sequence_of(self.id), Some(conns[link].remote()));
        let (token, length) = (self.token, self.envelope.length);
        let subject = if token.is_some_and(is_landing) { Subject::Stream } else { subject };
        Finding { sequence, token, direction, peer, subject, length, stage }
    }

    pub(super) fn booking(&mut self) -> &mut Booking {
        &mut self.booking
    }

    /// Whether the buffer may be touched yet: its fences have been reached, and its GPU is ready.
    #[inline]
    pub(super) fn prepare(&mut self, gpu: &mut GpuCopies) -> Result<bool> {
        if self.buffer.is_immediate() {
            return Ok(true);
        }
        if !self.buffer.is_ready()? {
            return Ok(false);
        }
        // A registered region may be freed before its transfer ends, so nothing may be cached for it.
        let first: Option<Region> =
            self.buffer.gpu_regions().next().filter(|_| !self.buffer.is_behind_lock());
        first.map_or(Ok(true), |region| gpu.prepare(self.id, region))
    }

    pub(super) fn set_zero_copy(&mut self, key: Key) {
        self.zero_copy = Some(key);
    }

    /// The link's zero-copy and our key in it, if the buffer has been given to that.
    #[inline]
    pub(super) fn zero_copy<'a>(
        &'a self,
        paths: &'a mut Paths,
    ) -> Option<(&'a mut dyn ZeroCopy, &'a Key)> {
        Some((paths.zero_copy.as_mut().ok()?.as_mut(), self.zero_copy.as_ref()?))
    }

    /// Takes the buffer back from the link's zero-copy. Returns false if it is still being copied.
    #[inline]
    pub(super) fn revoke(&mut self, paths: &mut Paths) -> bool {
        let is_back = self.zero_copy(paths).is_none_or(|(zero_copy, key)| zero_copy.revoke(key));
        if is_back {
            self.zero_copy = None;
        }
        is_back
    }

    pub(super) fn note_staged(&mut self, copy: PieceCopy) {
        self.last_staged = Some(copy);
    }

    /// Starts copying `length` bytes from `offset` of a buffer that [needs that](Buffer::needs_copier).
    pub(super) fn download(&mut self, cx: &mut Context<'_>, offset: usize, length: usize) {
        let parts = self.buffer.regions(offset, length);
        self.last_bounce = Some(cx.bounces.download(cx.gpu, self.id, parts, length));
        cx.conns.mark_dirty(cx.link);
    }

    /// Copies as much of `bytes` as fits to `offset`. GPU memory gets them by an [upload](Self::upload).
    #[inline]
    pub(super) fn write(
        &mut self,
        cx: &mut Context<'_>,
        offset: usize,
        bytes: Span<'_>,
    ) -> Result<()> {
        if self.buffer.needs_copier() && !bytes.is_empty() {
            return self.upload(cx, offset, bytes.to_vec());
        }
        self.buffer.write(offset, bytes)
    }

    /// The same for a buffer that [needs the copier](Buffer::needs_copier). The copy shares a launch
    /// with others, and the transfer is not reported before its end.
    pub(super) fn upload(
        &mut self,
        cx: &mut Context<'_>,
        offset: usize,
        bytes: Vec<u8>,
    ) -> Result<()> {
        // The peer takes a put to be applied once we have read its frames.
        if !self.is_users() {
            return self.buffer.write(offset, Span::new(&bytes));
        }
        let parts = self.buffer.regions(offset, bytes.len());
        self.last_bounce = Some(cx.bounces.upload(cx.gpu, self.id, bytes, parts));
        cx.conns.mark_dirty(cx.link);
        Ok(())
    }

    /// Ends a transfer whose bytes have all moved by `path`. A receive may yet be too short.
    #[inline]
    pub(super) fn succeed(self, cx: &mut Context<'_>, role: Role, path: Path, report: Report) {
        // An eager message is counted when its frame passes.
        match (role, path) {
            (_, Path::Eager) => {}
            (Role::Sender, _) => cx.conns.statistics_mut().count_sent(path),
            (Role::Receiver, _) => cx.conns.statistics_mut().count_received(path),
        }
        let truncation = self.envelope.truncation(self.buffer.len());
        self.end(cx, truncation, report);
    }

    /// Ends a transfer. It is reported as soon as its buffer is free.
    #[inline]
    pub(super) fn end(mut self, cx: &mut Context<'_>, error: Option<Error>, report: Report) {
        if self.is_free(cx) {
            self.retire(cx, error, report);
        } else {
            cx.conns.mark_dirty(cx.link);
            cx.endings.0.push((self, error, report));
        }
    }

    #[inline]
    fn is_free(&mut self, cx: &mut Context<'_>) -> bool {
        let is_bounced = self.last_bounce.is_none_or(|copy| cx.bounces.has_ended(copy));
        let staged = self.last_staged.zip(cx.paths.staging.as_ref());
        let is_staged = staged.is_none_or(|(copy, staging)| staging.has_ended(copy));
        self.revoke(cx.paths) && is_staged && is_bounced
    }

    #[inline]
    fn retire(self, cx: &mut Context<'_>, error: Option<Error>, report: Report) {
        cx.gpu.release(self.id);
        let conn = cx.conn();
        conn.unbook(self.booking);
        let outcome = Outcome { envelope: self.envelope, error };
        match (self.token.map(|token| Completion { token, outcome }), report) {
            (None, Report::Now | Report::AtMark(_)) => {}
            (None, Report::Telling(notice) | Report::After(notice)) => conn.send_control(notice),
            (Some(completion), Report::Now) => conn.complete(completion),
            (Some(completion), Report::Telling(notice)) => {
                conn.send_control(notice);
                conn.complete(completion);
            }
            (Some(completion), Report::After(notice)) => conn.complete_after(notice, completion),
            (Some(completion), Report::AtMark(mark)) => conn.complete_at(mark, completion),
        }
    }
}

impl Endings {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn survey(&self, link: (&Connections, LinkId), survey: &mut Survey<'_>) {
        for (transfer, ..) in &self.0 {
            let is_send = Kind::of(transfer.id) == Kind::Send;
            let direction = if is_send { Direction::Out } else { Direction::In };
            let subject = Subject::Tag(transfer.envelope.tag);
            survey.add(List::Transfers, transfer.finding(link, direction, subject, Stage::Ending));
        }
    }

    /// Notes that a last copy of the transfer `id` has failed.
    pub(super) fn fail(&mut self, id: u64, cause: Error) {
        if let Some((_, error, report)) = self.0.iter_mut().find(|it| it.0.id == id) {
            if let Report::After(Control::Received(message)) = *report {
                *report = Report::Telling(Control::Decline(message, Reason::of(&cause)));
            }
            *error = Some(cause);
        }
    }

    /// Reports those whose buffers have become free. Returns whether there were any.
    pub(super) fn poll(cx: &mut Context<'_>) -> bool {
        let mut endings = std::mem::take(&mut cx.endings.0);
        let free: Vec<_> = endings.extract_if(.., |(transfer, ..)| transfer.is_free(cx)).collect();
        cx.endings.0 = endings;
        let is_any = !free.is_empty();
        for (transfer, error, report) in free {
            transfer.retire(cx, error, report);
        }
        is_any
    }
}
