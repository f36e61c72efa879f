//! One link's receives, from their match to their end.

use tagwire_ucs::memory::{MemoryType, Region, Span};
use tagwire_ucs::{Error, Result};
use tagwire_uct::gpu_copy::{Moved, Piece};
use tagwire_uct::zcopy::{Exposure, Locator, Role};
use tagwire_uct::{LinkId, Path};

use super::fragments::{Fragment, Reassembler};
use super::inbound::{Holder, Inbound, Taken};
use super::select::{self, Access, Choice, End};
use super::staged::{self, StagedReceive};
use super::transfer::{Context, Report, Step, Transfer};
use crate::completion::{Envelope, Token};
use crate::conn::{Booking, Connections, Kind, Operations};
use crate::datatype::{Buffer, Pin};
use crate::matcher::Place;
use crate::report::{Direction, List, Stage, Subject, Survey};
use crate::wire::{Body, Control, Cts, Reason, Rts};

/// Where a message is to go.
pub(crate) struct Target {
    buffer: Buffer,
    envelope: Envelope,
    token: Option<Token>,
    booking: Option<Booking>,
    subject: Subject,
}

pub(super) struct Receives {
    all: Operations<Receive>,
    inbound: Inbound,
    /// Those that wait for their buffers' fences.
    fenced: Vec<u64>,
}

struct Receive {
    transfer: Transfer,
    state: State,
    /// The sender's id for the message, or zero if the sender has finished with it.
    message: u64,
    subject: Subject,
}

enum State {
    /// It waits for its buffer's fences.
    Fenced(Source),
    /// Its message is still arriving in memory of our own.
    Storing,
    /// With the sender's memory, in case the copy fails.
    ZeroCopy(Path, MemoryType),
    Staged(Path, StagedReceive),
    Fragments(Reassembler),
}

enum Source {
    Here(Vec<u8>),
    WithSender(Rts),
}

impl Target {
    /// A receive of our user's, or without a token, a message to be discarded.
    #[inline]
    pub(crate) fn receive(buffer: Buffer, envelope: Envelope, token: Option<Token>) -> Self {
        Self { buffer, envelope, token, booking: None, subject: Subject::Tag(envelope.tag) }
    }

    /// The buffer of a get, which keeps the booking of its request.
    pub(crate) fn get(buffer: Buffer, envelope: Envelope, token: Token, booking: Booking) -> Self {
        Self {
            booking: Some(booking),
            subject: Subject::Get,
            ..Self::receive(buffer, envelope, Some(token))
        }
    }

    /// Part of a registered region, for the peer's put.
    pub(crate) fn put(buffer: Buffer, envelope: Envelope) -> Self {
        Self { subject: Subject::Put, ..Self::receive(buffer, envelope, None) }
    }
}

/// Matching.
impl Receives {
    pub(super) fn new() -> Self {
        Self {
            all: Operations::new(Kind::Receive),
            inbound: Inbound::default(),
            fenced: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn inbound(&self) -> &Inbound {
        &self.inbound
    }

    pub(super) fn inbound_mut(&mut self) -> &mut Inbound {
        &mut self.inbound
    }

    /// Receives the peer's message `message`, which has just arrived having spent `cost` of credit.
    pub(super) fn start(
        &mut self,
        cx: &mut Context<'_>,
        target: Target,
        (message, cost): (u64, usize),
        body: Body<'_>,
    ) {
        // The buffer of a put or a get is always ready, and as long as the message.
        let is_direct = matches!(target.subject, Subject::Put | Subject::Get)
            || (target.buffer.is_immediate() && body.len() <= target.buffer.len());
        let id = self.add(cx, target, message);
        match body {
            Body::Following(length) if !is_direct => {
                self.inbound.add_following(cx, message, (length, cost), Holder::Receive(id))
            }
            Body::Following(length) => {
                self.inbound.add_matched(message, id);
                self.set(id, State::Fragments(Reassembler::new(length)));
            }
            Body::Inline(bytes) => {
                if self.land(cx, id, bytes) && message != 0 {
                    self.inbound.add_matched(message, id);
                }
            }
            Body::Rts(rts) => {
                self.inbound.add_matched(message, id);
                self.ask(cx, id, rts);
            }
        }
    }

    /// Receives the peer's message `message`, which has been waiting. `inline` is whatever came with
    /// its header.
    pub(super) fn start_waiting(
        &mut self,
        cx: &mut Context<'_>,
        target: Target,
        message: u64,
        inline: Span<'_>,
    ) {
        let id = self.add(cx, target, message);
        if message == 0 {
            self.land(cx, id, inline);
        } else {
            self.take(cx, id, message, inline);
        }
    }

    #[inline]
    pub(super) fn has_fenced(&self) -> bool {
        !self.fenced.is_empty()
    }

    /// Starts those whose fences have been reached. Returns whether there were any.
    pub(super) fn poll_fences(&mut self, cx: &mut Context<'_>) -> bool {
        let before = self.fenced.len();
        for id in std::mem::take(&mut self.fenced) {
            let Some(receive) = self.all.get_mut(id) else { continue };
            if matches!(receive.transfer.prepare(cx.gpu), Ok(false)) {
                self.fenced.push(id);
                continue;
            }
            match std::mem::replace(&mut receive.state, State::Storing) {
                State::Fenced(Source::Here(bytes)) => _ = self.land(cx, id, Span::new(&bytes)),
                State::Fenced(Source::WithSender(rts)) => self.ask(cx, id, rts),
                other => receive.state = other,
            }
        }
        self.fenced.len() != before
    }

    #[inline]
    fn add(&mut self, cx: &mut Context<'_>, target: Target, message: u64) -> u64 {
        let Target { buffer, envelope, token, booking, subject } = target;
        let booking = booking.unwrap_or_else(|| cx.conn().book());
        self.all.insert(cx.conns.next_serial(), |id| Receive {
            transfer: Transfer::new(id, buffer, envelope, token, booking),
            state: State::Storing,
            message,
            subject,
        })
    }

    fn take(&mut self, cx: &mut Context<'_>, id: u64, message: u64, inline: Span<'_>) {
        match self.inbound.take(cx, message, id) {
            Taken::Inline => _ = self.land(cx, id, inline),
            Taken::WithSender(rts) => self.ask(cx, id, rts),
            Taken::Stored(bytes, wants_receipt) => {
                if let Some(receive) = self.all.get_mut(id).filter(|_| !wants_receipt) {
                    self.inbound.remove(cx, std::mem::take(&mut receive.message));
                }
                self.land(cx, id, Span::new(&bytes));
            }
            Taken::Arriving => match cx.conns[cx.link].check() {
                Ok(()) => self.divert(cx, id, message),
                Err(failure) => self.fail(cx, id, failure),
            },
            Taken::Withdrawn => self.fail(cx, id, Reason::Cancelled.to_error()),
        }
    }

    /// Spares the rest of a message that is being stored its second copy, if the receive is ready.
    fn divert(&mut self, cx: &mut Context<'_>, id: u64, message: u64) {
        if let Some(Receive { transfer, state, .. }) = self.all.get_mut(id)
            && transfer.buffer().is_immediate()
            // The bytes so far may or may not end with one of the sender's pieces.
            && transfer.buffer().pipe().is_none()
            && let Some(bytes) = self.inbound.divert(cx, message, transfer.buffer().len())
        {
            let mut reassembler = Reassembler::new(transfer.length());
            let step = reassembler.take(cx, transfer, Fragment::bulk(Span::new(&bytes)));
            *state = State::Fragments(reassembler);
            self.act(cx, id, step.unwrap_or_else(Step::Failed));
        }
    }

    /// Copies a whole message into a receive. Returns true if that has to wait for a fence.
    fn land(&mut self, cx: &mut Context<'_>, id: u64, bytes: Span<'_>) -> bool {
        let Some(receive) = self.all.get_mut(id) else { return false };
        match receive.transfer.prepare(cx.gpu) {
            Ok(false) => {
                self.wait_for_fence(cx, id, Source::Here(bytes.to_vec()));
                return true;
            }
            ready => match ready.and_then(|_| receive.transfer.write(cx, 0, bytes)) {
                Ok(()) => self.succeed(cx, id, Path::Eager, true),
                Err(error) => self.give_up(cx, id, error),
            },
        }
        false
    }

    /// Chooses the path of a message whose bytes are with its sender, and starts on it.
    fn ask(&mut self, cx: &mut Context<'_>, id: u64, mut rts: Rts) {
        let Some(Receive { transfer, state, message, subject }) = self.all.get_mut(id) else {
            return;
        };
        if let Err(failure) = cx.conns[cx.link].check() {
            return self.fail(cx, id, failure);
        }
        match transfer.prepare(cx.gpu) {
            Ok(true) => {}
            Ok(false) => return self.wait_for_fence(cx, id, Source::WithSender(rts)),
            Err(error) => return self.give_up(cx, id, error),
        }
        let length = transfer.length();
        if length == 0 {
            return self.succeed(cx, id, Path::Eager, true);
        }
        let region = transfer.buffer().contiguous().map(|whole| whole.take(length));
        if let Some((ours, Locator::Exported(theirs))) = region.zip(rts.locator.as_ref())
            && cx.gpu.lacks_descriptor(id, ours, (cx.conns[cx.link].remote(), theirs))
        {
            rts.locator = Some(Locator::Private);
        }
        let (sender, memory) = (sender_of(&rts, *subject), transfer.buffer().memory_type());
        // Ours is exported only if that is the one way to a single copy.
        let is_needed =
            |ours: &Region| sender.access == Access::Private && !ours.memory_type().is_host();
        let is_open =
            region.filter(is_needed).is_some_and(|ours| cx.gpu.export(id, ours).is_some());
        let reach = cx.receivers_reach(transfer, rts.memory);
        let parts = match region {
            None => select::large_parts(reach, transfer.buffer(), length),
            Some(_) => None,
        };
        let access = match region {
            None if transfer.buffer().is_guarded() => Access::Locked,
            None if parts.is_none() => Access::Scattered,
            Some(_) if !is_open => Access::Private,
            _ => Access::Open,
        };
        let are_whole = region.is_some() && !matches!(rts.locator, Some(Locator::Parts(_)));
        let are_mapped = match are_whole {
            true => [cx.paths.can_map(&rts), rts.memory.is_host() && cx.paths.is_mappable(region)],
            false => [false; 2],
        };
        let reach = reach.with_mappings(are_mapped, length);
        let choice @ (path, refusal) = select::rendezvous(reach, sender, End { memory, access });
        let (None, Some(locator), Ok(zero_copy)) = (refusal, rts.locator, &mut cx.paths.zero_copy)
        else {
            return self.fall_back(cx, id, choice);
        };
        let source = Exposure { memory: rts.memory, locator, grant: rts.grant };
        let started = match region {
            Some(region) => Some(zero_copy.start_receive(cx.gpu, id, path, source, region)),
            None => parts.and_then(|parts| zero_copy.start_list_receive(id, source, parts)),
        };
        let Some((key, for_sender)) = started else {
            return self.fall_back(cx, id, select::after_zero_copy(reach, [rts.memory, memory]));
        };
        transfer.set_zero_copy(key);
        *state = State::ZeroCopy(path, rts.memory);
        cx.conns.statistics_mut().note_refusal(None);
        let conn = cx.conn();
        if let Some(locator) = for_sender {
            conn.send_control(Control::Cts(*message, Cts { length, path, memory, locator }));
        }
    }

    /// Asks the sender for the bytes by a path that needs no access to either buffer.
    fn fall_back(&mut self, cx: &mut Context<'_>, id: u64, (path, refusal): Choice) {
        let Some(Receive { transfer, state, message, .. }) = self.all.get_mut(id) else { return };
        let (buffer, length, locator) = (transfer.buffer(), transfer.length(), Locator::Private);
        *state = match path {
            Path::Stream => State::Fragments(Reassembler::new(length)),
            _ => State::Staged(path, StagedReceive::new(path, length)),
        };
        cx.conns.note_refusal(cx.link, path, refusal);
        let cts = Cts { length, path, memory: buffer.memory_type(), locator };
        cx.conn().send_control(Control::Cts(*message, cts));
    }

    fn wait_for_fence(&mut self, cx: &mut Context<'_>, id: u64, source: Source) {
        self.set(id, State::Fenced(source));
        self.fenced.push(id);
        cx.conns.mark_dirty(cx.link);
    }

    fn set(&mut self, id: u64, state: State) {
        if let Some(receive) = self.all.get_mut(id) {
            receive.state = state;
        }
    }
}

/// Moving the bytes. A frame about a message that has ended here is normal, and is ignored.
impl Receives {
    pub(super) fn on_fragment(
        &mut self,
        cx: &mut Context<'_>,
        message: u64,
        fragment: Fragment<'_>,
    ) -> Result<()> {
        if let Some((id, Receive { transfer, state: State::Fragments(reassembler), .. })) =
            self.of(message)
        {
            let step = reassembler.take(cx, transfer, fragment)?;
            if transfer.buffer().pipe().is_some_and(|pipe| pipe.park_if_full((cx.link, id))) {
                cx.conn().send_control(Control::Pause(message));
            }
            self.act(cx, id, step);
        } else if let Some(id) = self.inbound.store(cx, message, fragment.bytes)? {
            self.take(cx, id, message, Span::EMPTY);
        }
        Ok(())
    }

    /// Has the sender of a receive that was parked go on.
    pub(super) fn resume(&mut self, cx: &mut Context<'_>, id: u64) {
        if let Some(receive) = self.all.get_mut(id) {
            cx.conn().send_control(Control::Resume(receive.message));
        }
    }

    /// The host memory in which the link may put the next bytes of `message` itself.
    pub(super) fn window(&mut self, message: u64) -> Option<(Region, Option<Pin>)> {
        let (_, Receive { transfer, state, .. }) = self.of(message)?;
        let State::Fragments(reassembler) = state else { return None };
        reassembler.window(transfer.buffer())
    }

    pub(super) fn on_filled(&mut self, cx: &mut Context<'_>, message: u64, length: usize) {
        if let Some((id, Receive { state: State::Fragments(reassembler), .. })) = self.of(message) {
            let step = reassembler.filled(length);
            self.act(cx, id, step);
        }
    }

    pub(super) fn on_staged(
        &mut self,
        cx: &mut Context<'_>,
        message: u64,
        piece: Piece,
    ) -> Result<()> {
        let receives = self.all.len();
        let Some((id, Receive { transfer, state: State::Staged(path, staged), .. })) =
            self.of(message)
        else {
            staged::hand_back(cx, piece);
            return Ok(());
        };
        *path = select::relay_through(piece.area);
        let step = staged.unstage(cx, transfer, (piece, receives))?;
        self.act(cx, id, step);
        Ok(())
    }

    /// Hands back a piece that has been copied out of the sender's area.
    pub(super) fn on_moved(
        &mut self,
        cx: &mut Context<'_>,
        Moved { transfer: id, piece, result }: Moved,
    ) {
        staged::hand_back(cx, piece);
        if let Some(Receive { state: State::Staged(_, staged), .. }) = self.all.get_mut(id) {
            let step = result.map_or_else(Step::Failed, |()| staged.arrive(piece));
            self.act(cx, id, step);
        }
    }

    /// Fails the receive `id`, even if it has ended and waits only for this copy.
    pub(super) fn on_failed_upload(&mut self, cx: &mut Context<'_>, id: u64, error: Error) {
        self.give_up(cx, id, error.clone());
        cx.endings.fail(id, error);
    }

    /// Acts on the end of our part of a zero-copy: we have copied the last bytes, or cannot copy.
    pub(super) fn on_zero_copy(&mut self, cx: &mut Context<'_>, id: u64, is_finished: bool) {
        let Some(Receive { transfer, state: State::ZeroCopy(_, theirs), .. }) =
            self.all.get_mut(id)
        else {
            return;
        };
        let step = if is_finished {
            Step::Done
        } else {
            let reach = cx.receivers_reach(transfer, *theirs);
            Step::FallBack(select::after_zero_copy(
                reach,
                [*theirs, transfer.buffer().memory_type()],
            ))
        };
        self.act(cx, id, step);
    }

    /// Acts on the same from the sender.
    pub(super) fn on_senders_part(
        &mut self,
        cx: &mut Context<'_>,
        message: u64,
        is_finished: bool,
    ) {
        if let Some((id, Receive { transfer, state: State::ZeroCopy(path, _), .. })) =
            self.of(message)
            && let Some((zero_copy, key)) = transfer.zero_copy(cx.paths)
        {
            if is_finished {
                zero_copy.peer_finished(key);
                let path = *path;
                self.succeed(cx, id, path, false);
            } else {
                zero_copy.take_over(key);
                cx.conns.mark_dirty(cx.link);
            }
        }
    }

    #[inline]
    fn act(&mut self, cx: &mut Context<'_>, id: u64, step: Step) {
        if matches!(step, Step::Wait | Step::Again(_)) {
            return;
        }
        let Some(receive) = self.all.get_mut(id) else { return };
        match (step, &receive.state) {
            (Step::Failed(error), _) => self.give_up(cx, id, error),
            (Step::FallBack(choice), _) => self.fall_back(cx, id, choice),
            (_, &(State::ZeroCopy(path, _) | State::Staged(path, _))) => {
                self.succeed(cx, id, path, true)
            }
            // The sender has finished with a message once it has sent the last fragment, unless it
            // is a put, which we might yet have refused.
            _ => {
                let is_put = receive.subject == Subject::Put;
                self.succeed(cx, id, Path::Stream, is_put);
            }
        }
    }

    /// The receive that has the peer's `message`, and our id for it.
    #[inline]
    fn of(&mut self, message: u64) -> Option<(u64, &mut Receive)> {
        let Holder::Receive(id) = self.inbound.holder(message)? else { return None };
        Some((id, self.all.get_mut(id)?))
    }
}

/// Ending.
impl Receives {
    /// Acts on the sender's withdrawal of `message`. If that waits in the unexpected queue, gives
    /// its place; the caller must remove it from there and from [`inbound`](Self::inbound).
    pub(super) fn on_withdraw(
        &mut self,
        cx: &mut Context<'_>,
        message: u64,
        reason: Reason,
    ) -> Option<Place> {
        match self.inbound.holder(message)? {
            Holder::Receive(id) => {
                // A receive that has the whole message goes on, and its receipt is the answer.
                if !self.all.get_mut(id)?.has_whole_message() {
                    self.fail(cx, id, reason.to_error());
                }
                None
            }
            Holder::Inbox(place) => {
                self.inbound.withdraw(cx, message);
                // A sender whose whole message is here cannot know otherwise whether it was in time.
                cx.conn().send_control(Control::Decline(message, Reason::Cancelled));
                place
            }
        }
    }

    /// Ends every receive with `cause`, or if `spares_whole`, all that still need their sender.
    pub(super) fn fail_all(&mut self, cx: &mut Context<'_>, cause: &Error, spares_whole: bool) {
        self.inbound.forget_handovers();
        for id in self.all.ids() {
            if !(spares_whole && self.all.get_mut(id).is_some_and(|it| it.has_whole_message())) {
                self.fail(cx, id, cause.clone());
            }
        }
    }

    /// Ends the answers to the gets of `endpoint` with `cause`, and tells the peer.
    pub(super) fn give_up_all(&mut self, cx: &mut Context<'_>, endpoint: u32, cause: &Error) {
        for id in self.all.ids() {
            if self.all.get_mut(id).is_some_and(|receive| receive.transfer.is_of(endpoint)) {
                self.give_up(cx, id, cause.clone());
            }
        }
    }

    #[inline]
    fn succeed(&mut self, cx: &mut Context<'_>, id: u64, path: Path, sends_receipt: bool) {
        let Some(Receive { transfer, message, .. }) = self.remove(cx, id) else { return };
        let is_awaited = sends_receipt && message != 0;
        let report =
            if is_awaited { Report::After(Control::Received(message)) } else { Report::Now };
        transfer.succeed(cx, Role::Receiver, path, report);
    }

    /// Ends a receive for a reason of our own, and tells the sender if it is waiting.
    fn give_up(&mut self, cx: &mut Context<'_>, id: u64, error: Error) {
        let Some(Receive { transfer, message, .. }) = self.remove(cx, id) else { return };
        let decline = Control::Decline(message, Reason::of(&error));
        let report = if message == 0 { Report::Now } else { Report::Telling(decline) };
        transfer.end(cx, Some(error), report);
    }

    /// Ends a receive with `cause`, and tells nobody.
    fn fail(&mut self, cx: &mut Context<'_>, id: u64, cause: Error) {
        if let Some(receive) = self.remove(cx, id) {
            receive.transfer.end(cx, Some(cause), Report::Now);
        }
    }

    #[inline]
    fn remove(&mut self, cx: &mut Context<'_>, id: u64) -> Option<Receive> {
        let receive = self.all.remove(id)?;
        if receive.message != 0 {
            self.inbound.remove(cx, receive.message);
        }
        Some(receive)
    }
}

/// Reporting.
impl Receives {
    pub(super) fn survey(&self, link: (&Connections, LinkId), survey: &mut Survey<'_>) {
        for (_, Receive { transfer, state, subject, .. }) in self.all.iter() {
            let stage = match *state {
                State::Fenced(_) => Stage::Fenced,
                State::ZeroCopy(path, _) | State::Staged(path, _) => Stage::Moving(path),
                State::Storing | State::Fragments(_) => Stage::Moving(Path::Stream),
            };
            survey.add(List::Transfers, transfer.finding(link, Direction::In, *subject, stage));
        }
    }
}

impl Receive {
    /// Whether it needs nothing more of its sender, and waits only for a fence.
    fn has_whole_message(&self) -> bool {
        matches!(
            self.state,
            State::Fenced(Source::Here(_) | Source::WithSender(Rts { length: 0, .. }))
        )
    }
}

fn sender_of(rts: &Rts, subject: Subject) -> End {
    let access = match rts.locator {
        None if subject == Subject::Get => Access::Locked,
        None => Access::Scattered,
        Some(_) if rts.grant == 0 => Access::Withheld,
        Some(Locator::Private) => Access::Private,
        Some(_) => Access::Open,
    };
    End { memory: rts.memory, access }
}
