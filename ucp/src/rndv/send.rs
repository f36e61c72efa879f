//! One link's sends, from their turn in its queue to their end.

use std::collections::VecDeque;

use tagwire_ucs::memory::{Region, Span};
use tagwire_ucs::{Error, Result};
use tagwire_uct::gpu_copy::Moved;
use tagwire_uct::zcopy::{Locator, Role};
use tagwire_uct::{Frame, Interface, LinkId, Path, Sent};

use super::fragments::Fragmenter;
use super::select::{self, Access, Departure, Protocol, SendMode};
use super::staged::StagedSend;
use super::transfer::{Context, Paths, Report, Step, Transfer};
use crate::completion::{EndpointId, Envelope, Token, Withdrawal, cancelled};
use crate::conn::{self, Connection, Connections, Kind, Operations, Wait};
use crate::datatype::Buffer;
use crate::report::{Direction, List, Stage, Subject, Survey};
use crate::wire::{self, Body, Control, Cts, Label, Reason, Rts};

/// How many bytes of fragments one round sends, so that the worker's links are not left unread.
const BYTES_PER_ROUND: usize = 4 << 20;

/// A message to be sent.
pub(crate) struct Outgoing {
    pub(crate) label: Label,
    pub(crate) buffer: Buffer,
    pub(crate) mode: SendMode,
    /// The number of our user's endpoint, and its token. Absent if the engine sends it, to answer a get.
    pub(crate) owner: Option<(u32, Token)>,
}

pub(super) struct Sends {
    all: Operations<Send>,
    /// Those that have pieces to stage, and those that have fragments to send, each in order.
    staging: VecDeque<u64>,
    fragmenting: VecDeque<u64>,
    /// How many are answers to the peer's gets.
    answers: usize,
    /// How many large messages the worker had received, when one of ours last asked about a burst.
    received_before: u64,
}

struct Send {
    transfer: Transfer,
    state: State,
    /// For reports, as the label does not outlast the first frame.
    subject: Subject,
    /// What the peer must do before it is over, even if all its bytes have left.
    receipt: Option<Receipt>,
}

enum State {
    /// The peer has not heard of it.
    Queued(Label, SendMode),
    /// Its RTS has left. The receiver may copy it without a word.
    AwaitingCts {
        path: Path,
        may_hand_over: bool,
    },
    ZeroCopy(Path),
    Staged(StagedSend),
    Fragments(Fragmenter),
    /// All its bytes have left, by this path.
    AwaitingReceipt(Path),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Receipt {
    /// Match a synchronous send. Only a CTS shows that otherwise.
    Match,
    /// Apply a put, which it may yet refuse.
    Apply,
}

impl Outgoing {
    pub(crate) fn envelope(&self, conns: &Connections) -> Envelope {
        let tag = if let Label::Tag(tag) = self.label { tag } else { 0 };
        Envelope { tag, length: self.buffer.len(), sender: conns.local() }
    }
}

/// Starting.
impl Sends {
    pub(super) fn new() -> Self {
        let (staging, fragmenting) = (VecDeque::new(), VecDeque::new());
        Self {
            all: Operations::new(Kind::Send),
            staging,
            fragmenting,
            answers: 0,
            received_before: 0,
        }
    }

    #[inline]
    pub(super) fn answers(&self) -> usize {
        self.answers
    }

    /// Books a send, which must then be [announced](Self::announce) in its turn. Returns its id.
    #[inline]
    pub(super) fn add(&mut self, cx: &mut Context<'_>, message: Outgoing) -> u64 {
        let envelope = message.envelope(cx.conns);
        let Outgoing { label, buffer, mode, owner } = message;
        let (booking, token) = match owner {
            Some((endpoint, token)) => {
                let endpoint = EndpointId::new(cx.link, endpoint);
                (cx.conns.book_outgoing(endpoint, buffer.len()), Some(token))
            }
            None => (cx.conn().book(), None),
        };
        self.answers += usize::from(token.is_none());
        let receipt = match label {
            Label::Put { .. } => Some(Receipt::Apply),
            _ => (mode == SendMode::Synchronous).then_some(Receipt::Match),
        };
        let subject = match label {
            Label::Tag(tag) => Subject::Tag(tag),
            Label::Active { id, .. } => Subject::Active(id),
            Label::Put { .. } => Subject::Put,
            Label::Reply(_) => Subject::Get,
            Label::Stream(_) => Subject::Stream,
        };
        self.all.insert(cx.conns.next_serial(), |id| Send {
            subject,
            transfer: Transfer::new(id, buffer, envelope, token, booking),
            state: State::Queued(label, mode),
            receipt,
        })
    }

    /// Sends a synchronous message that [may go at once](crate::conn::Connection::may_send_eager), and
    /// books it. Gives its id, unless the link is full.
    #[inline]
    pub(super) fn send_synchronous(
        &mut self,
        io: &mut Interface,
        cx: &mut Context<'_>,
        (tag, region): (u64, Region),
        (endpoint, token): (u32, Token),
    ) -> Option<u64> {
        let (serial, length) = (cx.conns.next_serial(), region.len());
        let frame = Frame { kind: wire::SYNCHRONOUS, word: tag, body: Span::of(region)? };
        let id = self.all.next_id(serial).to_ne_bytes();
        if cx.conns.send_paid(io, cx.link, &id, frame, conn::cost(length)) == Sent::Full {
            return None;
        }
        let mut booking = cx.conns.book_outgoing(EndpointId::new(cx.link, endpoint), length);
        let conn = cx.conn();
        conn.announce(&mut booking, 0);
        conn.deliver(&mut booking);
        let envelope = Envelope { tag, length, sender: cx.conns.local() };
        Some(self.all.insert(serial, |id| Send {
            subject: Subject::Tag(tag),
            transfer: Transfer::new(id, region.into(), envelope, Some(token), booking),
            state: State::AwaitingReceipt(Path::Eager),
            receipt: Some(Receipt::Match),
        }))
    }

    /// Sends the first frame of a queued send. Returns false if it has to wait.
    pub(super) fn announce(&mut self, io: &mut Interface, cx: &mut Context<'_>, id: u64) -> bool {
        let Some(Send { transfer, state: State::Queued(label, mode), .. }) = self.all.get_mut(id)
        else {
            return true;
        };
        if transfer.is_users() && !cx.conn().may_announce() {
            return false;
        }
        match transfer.prepare(cx.gpu) {
            Ok(true) => {}
            Ok(false) => {
                cx.conn().wait_for(Wait::Device);
                return false;
            }
            Err(error) => {
                self.give_up(cx, id, error);
                return true;
            }
        }
        let is_downloaded = is_downloaded(cx, transfer);
        let conn = &cx.conns[cx.link];
        let (is_closing, buffer) = (conn.is_closing(transfer.booking()), transfer.buffer());
        let backlog = || backlog(io, cx, buffer, &mut self.received_before);
        let is_pushed = is_pushed((conn, cx.paths), label, buffer, backlog);
        let departure = Departure {
            mode: *mode,
            memory: buffer.memory_type(),
            length: buffer.len(),
            header_length: label.header_length(),
            is_matched: label.may_wait(),
            has_staging: cx.paths.staging.is_some(),
            has_credit: conn.has_credit(Connections::cost_of(label, buffer.len())),
            is_credit_refused: conn.is_credit_refused(),
            is_closing,
            is_downloaded,
            is_pushed,
        };
        match select::protocol(conn.caps(), &departure) {
            Protocol::Eager => self.send_eager(io, cx, id),
            Protocol::EagerLater => false,
            Protocol::Following => self.send_following(io, cx, id),
            Protocol::Rendezvous => self.send_rts(io, cx, id),
            Protocol::HandOver => {
                let is_sent = self.send_rts(io, cx, id);
                self.hand_over(cx, id);
                is_sent
            }
        }
    }

    fn send_eager(&mut self, io: &mut Interface, cx: &mut Context<'_>, id: u64) -> bool {
        let Some(send) = self.all.get_mut(id) else { return true };
        let State::Queued(label, mode) = &send.state else { return true };
        let receipt_id = if *mode == SendMode::Synchronous { id } else { 0 };
        match cx.conns.send_eager(io, cx.link, (label, receipt_id), send.transfer.buffer()) {
            Ok(Sent::Full) => return false,
            Ok(_) if receipt_id != 0 => {
                send.announced(cx, State::AwaitingReceipt(Path::Eager));
                send.await_receipt(cx, Path::Eager);
            }
            Ok(Sent::Gathered(mark)) => self.succeed(cx, id, Report::AtMark(mark)),
            Ok(Sent::Done) => {
                if send.transfer.is_users() {
                    let mark = io.mark(cx.link);
                    cx.conn().note_completed(mark);
                }
                self.succeed(cx, id, Report::Now);
            }
            Err(error) => self.give_up(cx, id, error),
        }
        true
    }

    fn send_following(&mut self, io: &mut Interface, cx: &mut Context<'_>, id: u64) -> bool {
        let Some(send) = self.all.get_mut(id) else { return true };
        let State::Queued(label, _) = &send.state else { return true };
        let length = send.transfer.buffer().len();
        let encode = |head: &mut _| Body::Following(length).encode(label, head);
        if !cx.conns.send_header(io, cx.link, (wire::MESSAGE, id), encode) {
            return false;
        }
        cx.conn().spend_credit(Connections::cost_of(label, length));
        let is_matched = label.may_wait();
        // A burst from the GPU then shares one launch.
        let mut fragmenter = Fragmenter::new(length);
        fragmenter.prefetch(cx, &mut send.transfer);
        send.announced(cx, State::Fragments(fragmenter));
        if is_matched {
            // A flush waits for it as it does for a put, since no receive holds it up.
            cx.conn().begin_access(send.transfer.booking());
        }
        self.fragmenting.push_back(id);
        true
    }

    fn send_rts(&mut self, io: &mut Interface, cx: &mut Context<'_>, id: u64) -> bool {
        let Some(send) = self.all.get_mut(id) else { return true };
        let State::Queued(label, _) = &send.state else { return true };
        let buffer = send.transfer.buffer();
        let (region, memory) = (buffer.contiguous(), buffer.memory_type());
        let locator = region.map(|_| Locator::Private);
        let (mut rts, mut path) =
            (Rts { length: buffer.len(), memory, locator, grant: 0 }, Path::Eager);
        let reach = cx.senders_reach([memory; 2], buffer.len());
        if let (Ok(method), Ok(zero_copy)) = (reach.zero_copy, &mut cx.paths.zero_copy)
            && let Some((key, exposure)) = match region {
                Some(region) => zero_copy.expose(cx.gpu, id, method, region),
                None => select::large_parts(reach, buffer, buffer.len())
                    .and_then(|parts| zero_copy.expose_list(id, parts)),
            }
        {
            send.transfer.set_zero_copy(key);
            path = if let Locator::Mapped(..) = exposure.locator { Path::Mapped } else { method };
            (rts.locator, rts.grant) = (Some(exposure.locator), exposure.grant);
        }
        let encode = |head: &mut _| Body::Rts(rts).encode(label, head);
        if !cx.conns.send_header(io, cx.link, (wire::MESSAGE, id), encode) {
            // Nobody has heard of it, so it comes back at once.
            send.transfer.revoke(cx.paths);
            return false;
        }
        let may_hand_over = label.may_wait();
        send.announced(cx, State::AwaitingCts { path, may_hand_over });
        true
    }
}

/// Moving the bytes.
impl Sends {
    /// Starts our part of a transfer that the receiver has matched, or moves it to another path.
    pub(super) fn on_cts(&mut self, cx: &mut Context<'_>, id: u64, cts: Cts) -> Result<()> {
        let Some(send) = self.announced(id) else { return Ok(()) };
        let is_open =
            matches!(send.state, State::AwaitingCts { .. } | State::ZeroCopy(_) | State::Staged(_));
        if !is_open || cts.length == 0 || cts.length > send.transfer.buffer().len() {
            return Err(Error::protocol("a CTS for something that had no RTS"));
        }
        let (path, length) = (cts.path, cts.length);
        let state = match path {
            Path::Stream => Some(State::Fragments(Fragmenter::new(length))),
            Path::DeviceRelay | Path::HostRelay => {
                StagedSend::start(cx, &send.transfer, &cts).map(State::Staged)
            }
            _ => send.transfer.zero_copy(cx.paths).and_then(|(zero_copy, key)| {
                let target = (cts.memory, cts.locator);
                zero_copy.start_send(key, path, length, target).then_some(State::ZeroCopy(path))
            }),
        };
        let not_offered = || Error::protocol(format_args!("a CTS for {path}, which is not open"));
        send.state = state.ok_or_else(not_offered)?;
        send.receipt.take_if(|receipt| *receipt == Receipt::Match);
        match send.state {
            State::Fragments(_) => self.fragmenting.push_back(id),
            State::Staged(_) => self.staging.push_back(id),
            _ => {}
        }
        cx.conns.mark_dirty(cx.link);
        Ok(())
    }

    /// Sends all of a message that the peer has agreed to store.
    pub(super) fn on_store(&mut self, cx: &mut Context<'_>, id: u64) -> Result<()> {
        let Some(send) = self.announced(id) else { return Ok(()) };
        if !matches!(send.state, State::AwaitingCts { .. }) {
            return Err(Error::protocol("a request for a message that had no RTS"));
        }
        send.state = State::Fragments(Fragmenter::new(send.transfer.buffer().len()));
        self.fragmenting.push_back(id);
        cx.conns.mark_dirty(cx.link);
        Ok(())
    }

    /// Acts on the receiver's request to stop sending fragments, or to go on.
    pub(super) fn set_paused(&mut self, cx: &mut Context<'_>, id: u64, is_paused: bool) {
        if let Some(Send { state: State::Fragments(fragmenter), .. }) = self.all.get_mut(id) {
            fragmenter.set_paused(is_paused);
            self.resume(cx, id);
        }
    }

    /// Gives a send that was parked another try.
    pub(super) fn resume(&mut self, cx: &mut Context<'_>, id: u64) {
        if let Some(Send { state: State::Fragments(fragmenter), .. }) = self.all.get_mut(id)
            && fragmenter.unpark()
        {
            self.fragmenting.push_back(id);
            cx.conns.mark_dirty(cx.link);
        }
    }

    /// Asks the peer to store every message that waits for its receive, and for which a close waits.
    pub(super) fn hand_over_closing(&mut self, cx: &mut Context<'_>) {
        cx.conn().take_new_close();
        let mut ids = self.all.ids();
        ids.sort_unstable();
        for id in ids {
            let conn = &cx.conns[cx.link];
            if self.all.get_mut(id).is_some_and(|send| conn.is_closing(send.transfer.booking())) {
                self.hand_over(cx, id);
            }
        }
    }

    #[inline]
    pub(super) fn has_output(&self) -> bool {
        !self.staging.is_empty() || !self.fragmenting.is_empty()
    }

    /// Copies pieces into our staging areas while they have room. Returns whether any were started.
    pub(super) fn stage(&mut self, cx: &mut Context<'_>) -> bool {
        let mut worked = false;
        while let Some(&id) = self.staging.front() {
            let step = match self.all.get_mut(id) {
                Some(Send { transfer, state: State::Staged(staged), .. }) => {
                    staged.stage(cx, transfer)
                }
                _ => Step::Done,
            };
            match step {
                Step::Wait => break,
                Step::Again(0) => worked = true,
                // The CPU has copied it. Let the receiver hear of that before we copy the next.
                Step::Again(_) => return true,
                _ => _ = self.staging.pop_front(),
            }
        }
        worked
    }

    /// Passes on a piece that has been copied into our area.
    pub(super) fn on_moved(
        &mut self,
        cx: &mut Context<'_>,
        Moved { transfer: id, piece, result }: Moved,
    ) {
        let is_staged = self.all.get_mut(id).is_some_and(|it| matches!(it.state, State::Staged(_)));
        if is_staged && result.is_ok() {
            return cx.conn().send_control(Control::Staged(id, piece));
        }
        if let Some(staging) = &mut cx.paths.staging {
            staging.free(piece.area, piece.offset);
        }
        if let Err(error) = result {
            self.give_up(cx, id, error);
        }
    }

    /// Takes the bytes that have been copied from the GPU for the next fragments.
    pub(super) fn on_downloaded(&mut self, cx: &mut Context<'_>, id: u64, bytes: Result<Vec<u8>>) {
        match (self.all.get_mut(id).map(|send| &mut send.state), bytes) {
            (Some(State::Fragments(fragmenter)), Ok(bytes)) => fragmenter.on_downloaded(bytes),
            (_, Err(error)) => self.give_up(cx, id, error),
            _ => {}
        }
    }

    /// Sends fragments while the link takes them. Returns whether anything moved.
    pub(super) fn send_fragments(&mut self, io: &mut Interface, cx: &mut Context<'_>) -> bool {
        let (mut worked, mut bytes) = (false, 0);
        while let Some(&id) = self.fragmenting.front().filter(|_| bytes < BYTES_PER_ROUND) {
            let Some(send) = self.all.get_mut(id) else {
                self.fragmenting.pop_front();
                continue;
            };
            let State::Fragments(fragmenter) = &mut send.state else {
                self.fragmenting.pop_front();
                continue;
            };
            match fragmenter.send(io, cx, &mut send.transfer) {
                Step::Wait if fragmenter.is_parked() => _ = self.fragmenting.pop_front(),
                Step::Wait | Step::FallBack(_) => break,
                Step::Again(length) => bytes += length,
                Step::Failed(error) => self.give_up(cx, id, error),
                Step::Done if send.receipt.is_some() => send.await_receipt(cx, Path::Stream),
                Step::Done => {
                    let report = fragmenter.gathered().map_or(Report::Now, Report::AtMark);
                    if matches!(report, Report::Now) && send.transfer.is_users() {
                        let mark = io.mark(cx.link);
                        cx.conn().note_completed(mark);
                    }
                    self.succeed(cx, id, report);
                }
            }
            worked = true;
        }
        worked
    }

    /// Acts on the end of our part of a zero-copy: we have copied the last bytes, or cannot copy.
    pub(super) fn on_zero_copy(&mut self, cx: &mut Context<'_>, id: u64, is_finished: bool) {
        match self.all.get_mut(id).map(|send| &send.state) {
            Some(State::ZeroCopy(_)) if is_finished => {
                self.succeed(cx, id, Report::After(Control::Pushed(id)))
            }
            Some(State::ZeroCopy(_)) => cx.conn().send_control(Control::TakeOver(id)),
            _ => {}
        }
    }

    fn hand_over(&mut self, cx: &mut Context<'_>, id: u64) {
        if let Some(Send { state: State::AwaitingCts { may_hand_over, .. }, receipt, .. }) =
            self.all.get_mut(id)
            && std::mem::take(may_hand_over)
        {
            cx.conn().hand_over(id, receipt.is_some());
        }
    }
}

/// Ending.
impl Sends {
    pub(super) fn on_received(&mut self, cx: &mut Context<'_>, id: u64) {
        let Some(send) = self.announced(id) else { return };
        if let Some((zero_copy, key)) = send.transfer.zero_copy(cx.paths) {
            zero_copy.peer_finished(key);
        }
        self.succeed(cx, id, Report::Now);
    }

    pub(super) fn on_decline(&mut self, cx: &mut Context<'_>, id: u64, reason: Reason) {
        if self.announced(id).is_some()
            && let Some(send) = self.remove(id)
        {
            send.transfer.end(cx, Some(reason.to_error()), Report::Now);
        }
    }

    /// Stops a send of which the peer has not heard; if `may_withdraw`, also one that the peer has
    /// not been seen to match.
    pub(super) fn stop(&mut self, cx: &mut Context<'_>, id: u64, may_withdraw: bool) -> Withdrawal {
        let Some(send) = self.all.get_mut(id) else { return Withdrawal::TooLate };
        let withdrawal = match send.state {
            State::Queued(..) => Withdrawal::Stopped,
            _ if !may_withdraw => Withdrawal::TooLate,
            State::AwaitingReceipt(_) => Withdrawal::Asked,
            // An empty message that is being handed over gets no answer but the request to store it.
            State::AwaitingCts { may_hand_over: false, .. }
                if send.transfer.buffer().is_empty() && send.receipt.is_none() =>
            {
                Withdrawal::TooLate
            }
            // A receive needs nothing more of an empty message.
            State::AwaitingCts { .. } if send.transfer.buffer().is_empty() => Withdrawal::Asked,
            State::AwaitingCts { .. } => {
                let exposed = send.transfer.zero_copy(cx.paths);
                let is_untouched = exposed.is_none_or(|(it, key)| it.revoke_untouched(key));
                if is_untouched { Withdrawal::Stopped } else { Withdrawal::TooLate }
            }
            _ => Withdrawal::TooLate,
        };
        match withdrawal {
            Withdrawal::Stopped => self.give_up(cx, id, cancelled()),
            Withdrawal::Asked => cx.conn().send_control(Control::Withdraw(id, Reason::Cancelled)),
            Withdrawal::TooLate => {}
        }
        withdrawal
    }

    /// Ends every send of `endpoint` with `cause`, however far it has come, and tells the peer.
    pub(super) fn give_up_all(&mut self, cx: &mut Context<'_>, endpoint: u32, cause: &Error) {
        for id in self.all.ids() {
            if self.all.get_mut(id).is_some_and(|send| send.transfer.is_of(endpoint)) {
                self.give_up(cx, id, cause.clone());
            }
        }
    }

    /// Ends a send with `cause`, and tells nobody.
    pub(super) fn fail(&mut self, cx: &mut Context<'_>, id: u64, cause: Error) {
        if let Some(send) = self.remove(id) {
            send.transfer.end(cx, Some(cause), Report::Now);
        }
    }

    pub(super) fn fail_all(&mut self, cx: &mut Context<'_>, cause: &Error) {
        self.staging.clear();
        self.fragmenting.clear();
        self.all.ids().into_iter().for_each(|id| self.fail(cx, id, cause.clone()));
    }

    #[inline]
    fn succeed(&mut self, cx: &mut Context<'_>, id: u64, report: Report) {
        let Some(Send { transfer, state, .. }) = self.remove(id) else { return };
        transfer.succeed(cx, Role::Sender, state.path(), report);
    }

    /// Ends a send for a reason of our own, and tells the peer if it is waiting.
    fn give_up(&mut self, cx: &mut Context<'_>, id: u64, error: Error) {
        let Some(Send { transfer, state, .. }) = self.remove(id) else { return };
        let reason = Reason::of(&error);
        let report = match state {
            State::Queued(Label::Reply(get), _) => Report::Telling(Control::Decline(get, reason)),
            State::Queued(..) => Report::Now,
            _ => Report::Telling(Control::Withdraw(id, reason)),
        };
        transfer.end(cx, Some(error), report);
    }

    #[inline]
    fn remove(&mut self, id: u64) -> Option<Send> {
        let send = self.all.remove(id)?;
        self.answers -= usize::from(!send.transfer.is_users());
        Some(send)
    }

    /// The send `id`, if the peer has heard of it and so may answer.
    #[inline]
    fn announced(&mut self, id: u64) -> Option<&mut Send> {
        self.all.get_mut(id).filter(|send| !matches!(send.state, State::Queued(..)))
    }
}

/// Reporting.
impl Sends {
    pub(super) fn survey(&self, (conns, link): (&Connections, LinkId), survey: &mut Survey<'_>) {
        let is_at_limit = conns[link].is_at_header_limit();
        for (_, Send { transfer, state, subject, .. }) in self.all.iter() {
            let needs_receive =
                matches!(subject, Subject::Tag(_) | Subject::Active(_) | Subject::Stream);
            let (list, stage) = match state {
                State::Queued(..) if needs_receive && is_at_limit => {
                    (List::Unreceived, Stage::Queued)
                }
                State::Queued(..) => (List::Transfers, Stage::Queued),
                State::AwaitingCts { .. } | State::AwaitingReceipt(_) if needs_receive => {
                    (List::Unreceived, Stage::Unmatched)
                }
                State::AwaitingCts { .. } | State::AwaitingReceipt(_) => {
                    (List::Transfers, Stage::Asked)
                }
                State::ZeroCopy(_) | State::Staged(_) | State::Fragments(_) => {
                    (List::Transfers, Stage::Moving(state.path()))
                }
            };
            survey.add(list, transfer.finding((conns, link), Direction::Out, *subject, stage));
        }
    }
}

impl State {
    /// The path that the bytes take, unless the receiver chooses another.
    #[inline]
    fn path(&self) -> Path {
        match self {
            Self::Queued(..) => Path::Eager,
            Self::AwaitingCts { path, .. } | Self::ZeroCopy(path) | Self::AwaitingReceipt(path) => {
                *path
            }
            Self::Staged(staged) => select::relay_through(staged.area()),
            Self::Fragments(_) => Path::Stream,
        }
    }
}

impl Send {
    /// Books that the peer has heard of it.
    #[inline]
    fn announced(&mut self, cx: &mut Context<'_>, next: State) {
        let State::Queued(label, _) = std::mem::replace(&mut self.state, next) else { return };
        let conn = cx.conn();
        conn.announce(self.transfer.booking(), label.header_length());
        if self.receipt == Some(Receipt::Apply) {
            conn.begin_access(self.transfer.booking());
        }
    }

    fn await_receipt(&mut self, cx: &mut Context<'_>, path: Path) {
        self.state = State::AwaitingReceipt(path);
        if self.receipt == Some(Receipt::Match) {
            cx.conn().deliver(self.transfer.booking());
        }
    }
}

/// The bytes of other messages that the peer has yet to take before `buffer`, or zero in an exchange.
/// `received_before` is how many large messages had come when this was last asked.
fn backlog(io: &Interface, cx: &Context<'_>, buffer: &Buffer, received_before: &mut u64) -> usize {
    let counts = cx.conns.counts();
    let received =
        [Path::Stream, Path::Cma, Path::Mapped].map(|it| counts.received(it)).iter().sum();
    if std::mem::replace(received_before, received) != received {
        return 0;
    }
    cx.conns[cx.link].outgoing_bytes() - buffer.len() + io.unread(cx.link).unwrap_or(0)
}

/// See [`select::is_pushed`].
#[inline]
fn is_pushed(
    (conn, paths): (&Connection, &Paths),
    label: &Label,
    buffer: &Buffer,
    backlog: impl FnOnce() -> usize,
) -> bool {
    let (caps, length) = (conn.caps(), buffer.len() + label.header_length());
    let pull = || paths.pull(buffer);
    let is_piece = matches!(label, Label::Stream(_));
    label.may_wait()
        && buffer.is_immediate()
        && ((is_piece && select::is_pushed_piece(caps, length, pull))
            || select::is_pushed(caps, length, pull, backlog))
}

/// Whether `message` [is pushed](is_pushed) even in a burst, and fits one frame.
pub(super) fn is_one_frame(conn: &Connection, paths: &Paths, message: &Outgoing) -> bool {
    let Outgoing { label, buffer, .. } = message;
    select::is_one_frame(conn.caps(), buffer.len() + label.header_length())
        && is_pushed((conn, paths), label, buffer, || usize::MAX)
}

/// See [`select::is_downloaded`].
#[inline]
fn is_downloaded(cx: &mut Context<'_>, send: &Transfer) -> bool {
    let buffer = send.buffer();
    if !buffer.needs_copier() {
        return false;
    }
    let (memory, length) = (buffer.memory_type(), buffer.len());
    let reach = cx.senders_reach([memory; 2], length);
    let access = || match buffer.contiguous() {
        None => Access::Scattered,
        Some(region) if cx.gpu.is_exportable(send.id(), region) => Access::Open,
        Some(_) => Access::Private,
    };
    select::is_downloaded(cx.conns[cx.link].caps(), reach, (memory, length), access)
}
