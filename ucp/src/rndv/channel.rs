//! One link's transfers, and the routing of frames and copies to them.

use tagwire_ucs::{Error, Result};
use tagwire_uct::LinkId;
use tagwire_uct::gpu_copy::{Bounced, Bounces, GpuCopies, Staging};
use tagwire_uct::zcopy::Event;

use super::receive::Receives;
use super::send::Sends;
use super::transfer::{Context, Endings, Paths};
use crate::conn::{Connections, Kind, Wait};
use crate::matcher::Place;
use crate::report::Survey;
use crate::wire::Control;

pub(super) struct Channel {
    sends: Sends,
    receives: Receives,
    endings: Endings,
    bounces: Bounces,
    paths: Paths,
}

/// A channel, taken apart so that either half can work with all the rest.
pub(super) struct Open<'a> {
    pub(super) sends: &'a mut Sends,
    pub(super) receives: &'a mut Receives,
    pub(super) cx: Context<'a>,
}

impl Channel {
    pub(super) fn new(paths: Paths) -> Self {
        Self {
            sends: Sends::new(),
            receives: Receives::new(),
            endings: Endings::default(),
            bounces: Bounces::default(),
            paths,
        }
    }

    #[inline]
    pub(super) fn open<'a>(
        &'a mut self,
        link: LinkId,
        conns: &'a mut Connections,
        gpu: &'a mut GpuCopies,
    ) -> Open<'a> {
        let Self { sends, receives, endings, bounces, paths } = self;
        Open { sends, receives, cx: Context { link, conns, gpu, paths, bounces, endings } }
    }

    pub(super) fn paths(&self) -> &Paths {
        &self.paths
    }

    /// How many of the peer's messages and gets we are keeping something for.
    #[inline]
    pub(super) fn kept_for_peer(&self) -> usize {
        self.receives.inbound().len() + self.sends.answers()
    }

    #[inline]
    pub(super) fn receives(&self) -> &Receives {
        &self.receives
    }

    /// Whether it has bytes or answers that wait for room.
    #[inline]
    pub(super) fn has_output(&self) -> bool {
        self.sends.has_output() || self.receives.inbound().has_handovers()
    }

    /// What [`Open::poll`] is waiting for, if it has anything to do.
    #[inline]
    pub(super) fn wait(&self) -> Option<Wait> {
        let is_copying = self.paths.zero_copy.as_ref().is_ok_and(|it| it.is_busy())
            || self.paths.staging.as_ref().is_some_and(Staging::is_copying)
            || self.bounces.is_copying();
        if is_copying || self.receives.has_fenced() {
            return Some(Wait::Device);
        }
        // A hand-over waits for budget, which a receive on any link may free without waking us.
        let is_stalled = !self.endings.is_empty() || self.receives.inbound().has_handovers();
        is_stalled.then_some(Wait::Peer)
    }

    pub(super) fn survey(&self, link: (&Connections, LinkId), survey: &mut Survey<'_>) {
        self.sends.survey(link, survey);
        self.receives.survey(link, survey);
        self.endings.survey(link, survey);
    }

    /// Replaces the paths of a link on which nothing has been announced.
    pub(super) fn set_paths(&mut self, paths: Paths) {
        self.paths = paths;
    }

    /// Frees the memory and descriptors of a link on which nothing is in flight.
    pub(super) fn drop_paths(&mut self) {
        self.paths = Paths { zero_copy: Err("the link has ended"), staging: None };
    }
}

impl Open<'_> {
    /// Acts on a frame about a transfer. If the sender has withdrawn a message that waits in the
    /// unexpected queue, gives its place. An error is the peer's fault.
    pub(super) fn on_control(self, control: Control) -> Result<Option<Place>> {
        let Self { sends, receives, cx: mut context } = self;
        let cx = &mut context;
        match control {
            Control::Cts(id, cts) => sends.on_cts(cx, id, cts)?,
            Control::Store(id) => sends.on_store(cx, id)?,
            Control::Pause(id) => sends.set_paused(cx, id, true),
            Control::Resume(id) => sends.set_paused(cx, id, false),
            Control::Received(id) => sends.on_received(cx, id),
            Control::Decline(id, reason) => sends.on_decline(cx, id, reason),
            Control::Pushed(message) => receives.on_senders_part(cx, message, true),
            Control::TakeOver(message) => receives.on_senders_part(cx, message, false),
            Control::Staged(message, piece) => receives.on_staged(cx, message, piece)?,
            Control::Withdraw(message, why) => return Ok(receives.on_withdraw(cx, message, why)),
            Control::HandOver(message, wants_receipt) => {
                receives.inbound_mut().on_hand_over(cx, message, wants_receipt)
            }
            Control::Unstaged(area, offset) if let Some(staging) = &mut cx.paths.staging => {
                staging.free(area, offset)
            }
            Control::DeviceArea(export) if let Some(staging) = &mut cx.paths.staging => {
                staging.set_their_device_area(export)
            }
            Control::NoDeviceArea if let Some(staging) = &mut cx.paths.staging => {
                staging.refuse_device_area()
            }
            Control::YourTurn if let Ok(zero_copy) = &mut cx.paths.zero_copy => {
                zero_copy.take_turn()
            }
            _ => {}
        }
        Ok(None)
    }

    /// Does what leads to control frames: staging, and accepting hand-overs. Returns whether
    /// anything moved.
    pub(super) fn prepare_output(&mut self) -> bool {
        let is_staged = self.sends.stage(&mut self.cx);
        if is_staged {
            self.collect_pieces();
        }
        is_staged | self.receives.inbound_mut().accept_handovers(&mut self.cx)
    }

    /// Makes copies and looks at those in progress. Returns whether anything moved.
    pub(super) fn poll(&mut self, events: &mut Vec<Event>) -> bool {
        let mut worked = self.receives.has_fenced() && self.receives.poll_fences(&mut self.cx);
        if let Ok(zero_copy) = &mut self.cx.paths.zero_copy {
            worked |= zero_copy.poll(self.cx.gpu, events);
        }
        for event in events.drain(..) {
            match event {
                Event::Finished(id) => self.on_zero_copy(id, true),
                Event::Failed(id) => self.on_zero_copy(id, false),
                Event::PassTurn => self.cx.conn().send_control(Control::YourTurn),
            }
        }
        worked |= self.collect_pieces() | self.collect_bounces();
        worked | (!self.cx.endings.is_empty() && Endings::poll(&mut self.cx))
    }

    /// Ends every transfer with `cause`, or if `spares_whole`, all that still need the peer.
    pub(super) fn fail_all(&mut self, cause: &Error, spares_whole: bool) {
        self.sends.fail_all(&mut self.cx, cause);
        self.receives.fail_all(&mut self.cx, cause, spares_whole);
    }

    fn on_zero_copy(&mut self, id: u64, is_finished: bool) {
        match Kind::of(id) {
            Kind::Send => self.sends.on_zero_copy(&mut self.cx, id, is_finished),
            _ => self.receives.on_zero_copy(&mut self.cx, id, is_finished),
        }
    }

    fn collect_bounces(&mut self) -> bool {
        let mut worked = false;
        while let Some(Bounced { transfer: id, result }) = self.cx.bounces.next_done(self.cx.gpu) {
            match (Kind::of(id), result) {
                (Kind::Send, result) => self.sends.on_downloaded(&mut self.cx, id, result),
                (_, Err(error)) => self.receives.on_failed_upload(&mut self.cx, id, error),
                (_, Ok(_)) => {}
            }
            worked = true;
        }
        worked
    }

    fn collect_pieces(&mut self) -> bool {
        let mut worked = false;
        while let Some(staging) = &mut self.cx.paths.staging
            && let Some(moved) = staging.next_moved(self.cx.gpu)
        {
            match Kind::of(moved.transfer) {
                Kind::Send => self.sends.on_moved(&mut self.cx, moved),
                _ => self.receives.on_moved(&mut self.cx, moved),
            }
            worked = true;
        }
        worked
    }
}
