//! Which protocol each frame that arrives goes to.

use tagwire_ucs::memory::{Region, Span};
use tagwire_ucs::{Error, Result};
use tagwire_uct::cm::{ListenerId, Sockets};
use tagwire_uct::{Frame, LinkId, LinkInfo, Path, Sink};

use super::protocols::Protocols;
use crate::completion::Awaited;
use crate::conn::{self, Connections, HEADER_LIMIT, Kind};
use crate::inbox::{Held, Incoming};
use crate::matcher::Stamp;
use crate::rma::Direct;
use crate::rndv::Fragment;
use crate::stream::Below;
use crate::wire::{self, Addressee, Body, Control, Label, Packet, Position};

impl Sink for Protocols {
    fn opened(&mut self, link: LinkId, info: LinkInfo) {
        self.add_link(link, info, false);
    }

    fn connected(&mut self, link: LinkId, info: LinkInfo, sockets: Sockets) {
        self.conns[link].on_accepted(sockets, info.transport, info.caps);
        self.rndv.set_paths(link, info.zero_copy, info.staging);
        // It had no direct access until now, so nothing is pending there.
        self.direct.insert(link, Direct::new(link, info.direct));
    }

    fn upgraded(&mut self, link: LinkId, outcome: Result<LinkInfo, &'static str>) {
        match outcome {
            Ok(info) => {
                self.conns[link].set_carrier(info.transport, info.caps);
                self.rndv.set_paths(link, info.zero_copy, info.staging);
            }
            Err(reason) => self.rndv.set_paths(link, Err(reason), None),
        }
    }

    fn copied(&mut self, link: LinkId) {
        self.conns.mark_dirty(link);
    }

    fn called(&mut self, listener: ListenerId) {
        self.end_waits(Awaited::Caller(listener), None);
        self.events.push_call(listener);
    }

    #[inline(always)]
    fn frame(&mut self, link: LinkId, frame: Frame<'_>) -> Result<()> {
        let Frame { kind, word: tag, body } = frame;
        match kind {
            wire::EAGER => {}
            wire::ACTIVE => return self.on_small_active(link, tag, body),
            wire::STREAM => return self.on_small_piece(link, Position::from_word(tag), body),
            _ => return self.on_other(link, kind, tag, body),
        }
        let Self { tags, inbox, conns, events, .. } = self;
        let (sender, is_low) = conns.admit_eager(link, conn::cost(body.len()))?;
        if !tags.try_eager((inbox, conns, events), link, Stamp { tag, sender }, body) {
            self.match_eager(link, tag, body);
        }
        if is_low {
            self.conns.refill(link);
        }
        Ok(())
    }

    fn window(&mut self, link: LinkId, word: u64) -> Option<Region> {
        self.rndv.window(&mut self.conns, link, word)
    }

    fn filled(&mut self, link: LinkId, word: u64, length: usize) -> Result<()> {
        self.rndv.on_filled(&mut self.conns, link, word, length);
        Ok(())
    }

    fn ended(&mut self, link: LinkId, cause: Error) {
        self.fail_link(link, cause, true);
    }
}

impl Protocols {
    /// Gives an eager message to a receive that is too short, is not one piece of host memory, or is
    /// a probe.
    #[inline(never)]
    fn match_eager(&mut self, link: LinkId, tag: u64, bytes: Span<'_>) {
        let Self { tags, inbox, rndv, conns, events, .. } = self;
        let (cost, body) = (conn::cost(bytes.len()), Body::Inline(bytes));
        tags.on_message((inbox, rndv, conns, events), tag, Incoming { link, id: 0, cost, body });
    }

    #[inline(never)]
    fn on_small_active(&mut self, link: LinkId, word: u64, body: Span<'_>) -> Result<()> {
        let label = Addressee::from_word(word).filter(|&(_, length)| length <= body.len());
        let (to, length) = label.ok_or_else(|| wire::malformed(wire::ACTIVE))?;
        let (Self { tags, arrivals, inbox, conns, events, .. }, cost) =
            (self, conn::cost(body.len()));
        let (_, is_low) = conns.admit_eager(link, cost)?;
        let payload = Held::new(link, 0, body.len() - length, cost);
        let payload =
            arrivals.push((inbox, conns), (to, body.take(length)), payload, tags.latest().1);
        inbox.keep(conns, payload, body.skip(length));
        events.push_active();
        if is_low {
            conns.refill(link);
        }
        Ok(())
    }

    /// It takes the frame's parts, so that the fast path need not put the whole on the stack.
    #[inline(never)]
    fn on_other(&mut self, link: LinkId, kind: u8, word: u64, body: Span<'_>) -> Result<()> {
        if let Some(fragment) = Fragment::of(kind, body) {
            return self.rndv.on_fragment(&mut self.conns, link, word, fragment);
        }
        // An honest peer stays under the limit for each sort of thing that these count.
        if self.rndv.inbound_count(link) + self.conns[link].queued_answers() > 8 * HEADER_LIMIT {
            return Err(Error::protocol("more requests than it may have outstanding"));
        }
        match kind {
            wire::SYNCHRONOUS => self.on_synchronous(link, word, body),
            wire::RECEIVED if body.is_empty() => {
                self.rndv.on_received(&mut self.conns, link, word);
                Ok(())
            }
            wire::FETCHED if let Some(old) = wire::read_word(body) => {
                self.initiators[link].on_fetched(&mut self.conns, word, old)
            }
            _ => self.on_packet(link, Frame { kind, word, body }),
        }
    }

    #[inline(never)]
    fn on_synchronous(&mut self, link: LinkId, tag: u64, mut body: Span<'_>) -> Result<()> {
        let id = body.read().ok_or_else(|| wire::malformed(wire::SYNCHRONOUS))?;
        self.on_message(link, id, Label::Tag(tag), Body::Inline(body))
    }

    #[inline(never)]
    fn on_packet(&mut self, link: LinkId, frame @ Frame { word, .. }: Frame<'_>) -> Result<()> {
        match Packet::decode(frame)? {
            Packet::Message(label, body) => self.on_message(link, word, label, body),
            Packet::Control(control) => self.on_control(link, control),
            Packet::Request(request) => {
                let Self { responder, rndv, conns, .. } = self;
                responder.on_request((rndv, conns), link, word, request);
                Ok(())
            }
        }
    }

    #[inline(never)]
    fn on_small_piece(&mut self, link: LinkId, position: Position, bytes: Span<'_>) -> Result<()> {
        let cost = conn::cost(bytes.len());
        let (_, is_low) = self.conns.admit_eager(link, cost)?;
        let (streams, below) = &mut self.streams();
        streams.on_piece(
            below,
            position,
            Incoming { link, id: 0, cost, body: Body::Inline(bytes) },
        )?;
        if is_low {
            self.conns.refill(link);
        }
        Ok(())
    }

    #[inline(always)]
    fn on_message(&mut self, link: LinkId, id: u64, label: Label, body: Body<'_>) -> Result<()> {
        let Self {
            tags, arrivals, streams, initiators, responder, inbox, rndv, conns, events, ..
        } = self;
        let is_withdrawn = !rndv.admit(link, id, &body)?;
        let cost = match body {
            Body::Rts(_) => 0,
            _ => Connections::cost_of(&label, body.len()),
        };
        let is_low = conns.admit(link, cost)?;
        if matches!(body, Body::Inline(_)) {
            conns.statistics_mut().count_received(Path::Eager);
        }
        let incoming = Incoming { link, id, cost, body };
        match label {
            _ if is_withdrawn => {}
            Label::Tag(tag) => tags.on_message((inbox, rndv, conns, events), tag, incoming),
            Label::Active { id, flags, origin, header } => {
                let label = (Addressee { id, flags, origin }, Span::new(&header));
                let payload = inbox.hold(conns, &incoming);
                rndv.hold(conns, link, (incoming.id, cost), incoming.body, None);
                arrivals.push((inbox, conns), label, payload, tags.latest().1);
                events.push_active();
            }
            Label::Stream(position) => {
                streams.on_piece(&mut Below { inbox, rndv, conns, events }, position, incoming)?
            }
            Label::Put { key, offset } => responder.on_put((rndv, conns), (key, offset), incoming),
            Label::Reply(get) => initiators[link].on_reply((rndv, conns), get, incoming)?,
        }
        if is_low {
            conns.refill(link);
        }
        Ok(())
    }

    fn on_control(&mut self, link: LinkId, control: Control) -> Result<()> {
        let Self { tags, initiators, inbox, rndv, conns, .. } = self;
        match control {
            Control::Fetched(id, old) => initiators[link].on_fetched(conns, id, old)?,
            Control::Decline(id, reason) if id == 0 || Kind::of(id) == Kind::Request => {
                initiators[link].on_decline(conns, id, reason)
            }
            Control::EndOfStream(position) => {
                let (streams, below) = &mut self.streams();
                streams.on_end(below, link, position)?
            }
            Control::Credit(_)
            | Control::NoCredit
            | Control::NoRoom
            | Control::Ping
            | Control::Pong
            | Control::CloseRequest
            | Control::CloseAck(_)
            | Control::Reopen => conns[link].on_control(&control),
            _ => {
                let withdrawn = rndv.on_control(conns, link, control)?;
                if let Some(message) = withdrawn.and_then(|place| tags.remove(place)) {
                    inbox.drop_message((rndv, conns), message, None);
                }
            }
        }
        Ok(())
    }
}
