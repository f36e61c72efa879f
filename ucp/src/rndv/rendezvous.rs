//! The entry points of this folder. Each finds the link's channel, and leaves the rest to that.

use tagwire_ucs::config::Config;
use tagwire_ucs::gpu::blocking;
use tagwire_ucs::memory::{MemoryType, Region, Span};
use tagwire_ucs::{Error, Result};
use tagwire_uct::gpu_copy::{self, GpuCopies, Staging};
use tagwire_uct::zcopy::{self, Role, ZeroCopy};
use tagwire_uct::{Interface, LinkId};

use super::channel::{Channel, Open};
use super::fragments::Fragment;
use super::inbound::Holder;
use super::select::{self, Access, End};
use super::send;
use super::transfer::Paths;
use super::{Outgoing, Route, Target};
use crate::completion::{EndpointId, Token, Withdrawal, cancelled};
use crate::conn::{ByLink, Connection, Connections, Kind, Wait};
use crate::datatype::{Buffer, Pin};
use crate::matcher::Place;
use crate::report::Survey;
use crate::wire::{Body, Control, Reason};

/// One worker's transfers.
pub(crate) struct Rendezvous {
    /// First, so that the GPU has stopped copying before anything else is dropped.
    gpu: GpuCopies,
    channels: ByLink<Channel>,
    zero_copy_events: Vec<zcopy::Event>,
    /// What keeps the latest [window](Self::window) mapped, if that lies in a registered region.
    window_pin: Option<Pin>,
    /// Last, so that it comes after the links.
    _flush: FlushOnDrop,
}

/// Has the pinned memory that a worker's links leave behind go with the worker.
struct FlushOnDrop;

impl Drop for FlushOnDrop {
    fn drop(&mut self) {
        blocking::flush();
    }
}

/// Links.
impl Rendezvous {
    pub(crate) fn new(config: &Config) -> Self {
        let gpu = GpuCopies::new(config);
        Self {
            gpu,
            channels: ByLink::default(),
            zero_copy_events: Vec::new(),
            window_pin: None,
            _flush: FlushOnDrop,
        }
    }

    pub(crate) fn add_link(
        &mut self,
        link: LinkId,
        zero_copy: Result<Box<dyn ZeroCopy>, &'static str>,
        staging: Option<Staging>,
    ) {
        self.channels.insert(link, Channel::new(Paths { zero_copy, staging }));
    }

    /// Replaces the paths of a link that has only now opened.
    pub(crate) fn set_paths(
        &mut self,
        link: LinkId,
        zero_copy: Result<Box<dyn ZeroCopy>, &'static str>,
        staging: Option<Staging>,
    ) {
        self.channels[link].set_paths(Paths { zero_copy, staging });
    }

    /// Fails all that needs `link`, which has ended.
    pub(crate) fn fail_link(&mut self, conns: &mut Connections, link: LinkId, cause: &Error) {
        if let Some(staging) = &self.channels[link].paths().staging {
            staging.leave();
        }
        self.open(conns, link).fail_all(cause, true);
    }

    /// Ends every transfer of `link`, and leaves the link as it is.
    pub(crate) fn stop_all(&mut self, conns: &mut Connections, link: LinkId, cause: &Error) {
        self.open(conns, link).fail_all(cause, false);
    }

    /// Ends every transfer of one endpoint, and leaves those of the others.
    pub(crate) fn stop_endpoint(&mut self, conns: &mut Connections, of: EndpointId, cause: &Error) {
        let Open { sends, receives, mut cx } = self.open(conns, of.link);
        sends.give_up_all(&mut cx, of.number, cause);
        receives.give_up_all(&mut cx, of.number, cause);
    }

    /// Frees what an ended link holds, once nothing is in flight. Its waiting messages stay.
    pub(crate) fn drop_paths(&mut self, link: LinkId) {
        self.channels[link].drop_paths();
    }

    pub(crate) fn remove_link(&mut self, link: LinkId) {
        self.channels.remove(link);
    }

    /// The route that `buffer` would take to a plain allocation of `target` memory at the peer.
    pub(crate) fn route(&self, conn: &Connection, buffer: &Buffer, target: MemoryType) -> Route {
        let memory = buffer.memory_type();
        let paths = self.channels[conn.link()].paths();
        let reach = paths.reach(memory, buffer.len(), Role::Receiver);
        let sender = move || {
            let access = match buffer.contiguous() {
                None if select::large_parts(reach, buffer, buffer.len()).is_some() => Access::Open,
                None => Access::Scattered,
                Some(region) if memory.is_host() || gpu_copy::is_exportable(region) => Access::Open,
                Some(_) => Access::Private,
            };
            End { memory, access }
        };
        let is_mapped = paths.is_mappable(buffer.contiguous());
        let reach = reach.with_mappings([is_mapped, false], buffer.len());
        let reach = reach.beside_kernels([memory, target], buffer.len(), self.gpu.longest_detour());
        let source = (buffer.len(), paths.pull(buffer));
        let (path, refusal) = select::predict(conn.caps(), reach, source, sender, (memory, target));
        Route { transport: conn.transport(), path, refusal }
    }

    /// See [`select::piece_bytes`].
    pub(crate) fn piece_bytes(conn: &Connection) -> usize {
        select::piece_bytes(conn.caps())
    }

    pub(crate) fn survey(&self, conns: &Connections, link: LinkId, survey: &mut Survey<'_>) {
        self.channels[link].survey((conns, link), survey);
    }

    /// Whether both ends of `link` reach an area through which GPU memory can be staged.
    pub(crate) fn has_staging(&self, link: LinkId) -> bool {
        self.channels[link].paths().staging.is_some()
    }

    /// The worker's GPU copies, which direct accesses share.
    #[inline]
    pub(crate) fn gpu(&mut self) -> &mut GpuCopies {
        &mut self.gpu
    }

    pub(crate) fn warm_up(&mut self, near: &Buffer) -> Result<()> {
        near.gpu_regions().try_for_each(|region| self.gpu.warm_up(region))
    }

    #[inline]
    fn open<'a>(&'a mut self, conns: &'a mut Connections, link: LinkId) -> Open<'a> {
        self.channels[link].open(link, conns, &mut self.gpu)
    }
}

/// Sending.
impl Rendezvous {
    /// Books a send, which the caller must queue or [announce](Self::announce). Returns its id.
    #[inline]
    pub(crate) fn add_send(
        &mut self,
        conns: &mut Connections,
        link: LinkId,
        message: Outgoing,
    ) -> u64 {
        let Open { sends, mut cx, .. } = self.open(conns, link);
        sends.add(&mut cx, message)
    }

    /// Whether `message` is over the eager limit of `conn`, and yet best sent as one frame.
    pub(crate) fn is_one_frame(&self, conn: &Connection, message: &Outgoing) -> bool {
        send::is_one_frame(conn, self.channels[conn.link()].paths(), message)
    }

    /// Sends a synchronous message that may go at once, and books it. Gives its id, unless the link
    /// is full.
    #[inline(never)]
    pub(crate) fn send_synchronous(
        &mut self,
        (io, conns): (&mut Interface, &mut Connections),
        EndpointId { link, number }: EndpointId,
        message: (u64, Region),
        token: Token,
    ) -> Option<u64> {
        let Open { sends, mut cx, .. } = self.open(conns, link);
        sends.send_synchronous(io, &mut cx, message, (number, token))
    }

    /// Sends the first frame of the send `id`, whose turn it is. Returns false if it has to wait.
    #[inline]
    pub(crate) fn announce(
        &mut self,
        io: &mut Interface,
        conns: &mut Connections,
        link: LinkId,
        id: u64,
    ) -> bool {
        let Open { sends, mut cx, .. } = self.open(conns, link);
        sends.announce(io, &mut cx, id)
    }

    /// Stops the send `id` if the peer has not heard of it, or if `may_withdraw`, not matched it.
    pub(crate) fn stop(
        &mut self,
        conns: &mut Connections,
        (link, id): (LinkId, u64),
        may_withdraw: bool,
    ) -> Withdrawal {
        let Open { sends, mut cx, .. } = self.open(conns, link);
        sends.stop(&mut cx, id, may_withdraw)
    }

    /// Has the transfer `id` go on, now that the owner of its pipe has acted.
    pub(crate) fn resume(&mut self, conns: &mut Connections, (link, id): (LinkId, u64)) {
        let Open { sends, receives, mut cx } = self.open(conns, link);
        match Kind::of(id) {
            Kind::Send => sends.resume(&mut cx, id),
            _ => receives.resume(&mut cx, id),
        }
    }

    /// Ends a send that the peer has been [asked](Withdrawal::Asked) to drop, without its answer.
    pub(crate) fn abandon(&mut self, conns: &mut Connections, (link, id): (LinkId, u64)) {
        let Open { sends, mut cx, .. } = self.open(conns, link);
        sends.fail(&mut cx, id, cancelled());
    }
}

/// Receiving. `message` is the sender's id for a message.
impl Rendezvous {
    /// Checks the header of a message that has just arrived. Returns false if its sender has already
    /// taken it back. An error is the peer's fault.
    #[inline]
    pub(crate) fn admit(&self, link: LinkId, message: u64, body: &Body<'_>) -> Result<bool> {
        let channel = &self.channels[link];
        let is_fresh = match message {
            0 => matches!(body, Body::Inline(_)),
            _ => channel.receives().inbound().holder(message).is_none(),
        };
        if !is_fresh {
            return Err(Error::protocol("a message without an id of its own"));
        }
        Ok(match (body, &channel.paths().zero_copy) {
            (Body::Rts(rts), Ok(zero_copy)) if rts.grant != 0 => !zero_copy.is_revoked(rts.grant),
            _ => true,
        })
    }

    /// How many of the peer's frames we are keeping something for.
    #[inline]
    pub(crate) fn inbound_count(&self, link: LinkId) -> usize {
        self.channels[link].kept_for_peer()
    }

    /// Receives a message that has just arrived, having spent `cost` of its sender's credit.
    #[inline]
    pub(crate) fn receive(
        &mut self,
        conns: &mut Connections,
        link: LinkId,
        target: Target,
        (message, cost): (u64, usize),
        body: Body<'_>,
    ) {
        let Open { receives, mut cx, .. } = self.open(conns, link);
        receives.start(&mut cx, target, (message, cost), body);
    }

    /// Records a message that has to wait for its receive: at `place`, or else claimed.
    pub(crate) fn hold(
        &mut self,
        conns: &mut Connections,
        link: LinkId,
        (message, cost): (u64, usize),
        body: Body<'_>,
        place: Option<Place>,
    ) {
        let Open { receives, mut cx, .. } = self.open(conns, link);
        let (inbound, holder) = (receives.inbound_mut(), Holder::Inbox(place));
        match body {
            Body::Inline(_) if message == 0 => {}
            Body::Inline(_) => inbound.add_waiting(message, None, holder),
            Body::Rts(rts) => inbound.add_waiting(message, Some(rts), holder),
            Body::Following(length) => {
                inbound.add_following(&mut cx, message, (length, cost), holder)
            }
        }
    }

    /// Receives a message that was [held](Self::hold). `inline` is whatever came with its header.
    pub(crate) fn receive_held(
        &mut self,
        conns: &mut Connections,
        link: LinkId,
        target: Target,
        message: u64,
        inline: Span<'_>,
    ) {
        let Open { receives, mut cx, .. } = self.open(conns, link);
        receives.start_waiting(&mut cx, target, message, inline);
    }

    /// Has a held message stored when the budget has room, which lets its sender complete.
    pub(crate) fn offer_storage(&mut self, conns: &mut Connections, link: LinkId, message: u64) {
        let Open { receives, mut cx, .. } = self.open(conns, link);
        receives.inbound_mut().on_hand_over(&mut cx, message, false);
    }

    /// Has it stored now, outside the budget. Returns false if there is no memory for it.
    pub(crate) fn store_now(
        &mut self,
        conns: &mut Connections,
        link: LinkId,
        message: u64,
    ) -> bool {
        let Open { receives, mut cx, .. } = self.open(conns, link);
        receives.inbound_mut().ask_for(&mut cx, message, 0, false)
    }

    /// Its bytes, if they are all stored. It fails if its sender has withdrawn it.
    pub(crate) fn stored(&self, link: LinkId, message: u64) -> Result<Option<&[u8]>> {
        self.channels[link].receives().inbound().stored(message)
    }

    /// The places in the unexpected queue of the messages whose bytes are not all here.
    pub(crate) fn unfinished_places(&self, link: LinkId) -> Vec<Place> {
        self.channels[link].receives().inbound().unfinished_places().collect()
    }

    /// Forgets a message that was held, and if there is a `reason`, declines it with that.
    pub(crate) fn drop_held(
        &mut self,
        conns: &mut Connections,
        link: LinkId,
        message: u64,
        reason: Option<Reason>,
    ) {
        let Open { receives, mut cx, .. } = self.open(conns, link);
        if receives.inbound_mut().remove(&mut cx, message)
            && let Some(reason) = reason
        {
            cx.conn().send_control(Control::Decline(message, reason));
        }
    }

    /// Acts on a frame about a transfer. If the sender has withdrawn a message that waits in the
    /// unexpected queue, gives its place. An error is the peer's fault.
    #[inline]
    pub(crate) fn on_control(
        &mut self,
        conns: &mut Connections,
        link: LinkId,
        control: Control,
    ) -> Result<Option<Place>> {
        self.open(conns, link).on_control(control)
    }

    /// The same for a receipt, which is the commonest.
    #[inline(never)]
    pub(crate) fn on_received(&mut self, conns: &mut Connections, link: LinkId, id: u64) {
        let Open { sends, mut cx, .. } = self.open(conns, link);
        sends.on_received(&mut cx, id);
    }

    pub(crate) fn on_fragment(
        &mut self,
        conns: &mut Connections,
        link: LinkId,
        message: u64,
        fragment: Fragment<'_>,
    ) -> Result<()> {
        let Open { receives, mut cx, .. } = self.open(conns, link);
        receives.on_fragment(&mut cx, message, fragment)
    }

    /// The host memory in which the link may put the next fragment of `message` itself.
    pub(crate) fn window(
        &mut self,
        conns: &mut Connections,
        link: LinkId,
        message: u64,
    ) -> Option<Region> {
        let window;
        (window, self.window_pin) = self.open(conns, link).receives.window(message)?;
        if self.window_pin.is_some() {
            // The link may leave the window unused. `copy` then drops the pin, in this progress call.
            conns.mark_dirty(link);
        }
        Some(window)
    }

    pub(crate) fn on_filled(
        &mut self,
        conns: &mut Connections,
        link: LinkId,
        message: u64,
        length: usize,
    ) {
        self.window_pin = None;
        let Open { receives, mut cx, .. } = self.open(conns, link);
        receives.on_filled(&mut cx, message, length);
    }
}

/// Progress. Each returns whether anything moved.
impl Rendezvous {
    /// Does what leads to control frames on `link`, so it comes before they are sent.
    #[inline]
    pub(crate) fn prepare_output(&mut self, conns: &mut Connections, link: LinkId) -> bool {
        self.channels[link].has_output() && self.open(conns, link).prepare_output()
    }

    /// Sends fragments on `link`, so it comes after the queued operations have had their turn.
    #[inline]
    pub(crate) fn send_output(
        &mut self,
        io: &mut Interface,
        conns: &mut Connections,
        link: LinkId,
    ) -> bool {
        let has_new_close = conns[link].has_new_close();
        if !has_new_close && !self.channels[link].has_output() {
            return false;
        }
        let Open { sends, mut cx, .. } = self.open(conns, link);
        if has_new_close {
            sends.hand_over_closing(&mut cx);
        }
        sends.send_fragments(io, &mut cx)
    }

    /// Makes the copies of every dirty link, and looks at those in progress. Those on the GPU may
    /// wait for the frames that are still unread, if a ring `has_backlog`.
    #[inline]
    pub(crate) fn copy(&mut self, conns: &mut Connections, has_backlog: bool) -> bool {
        self.window_pin = None;
        self.gpu.poll();
        let (mut worked, mut index) = (false, 0);
        while let Some(&link) = conns.dirty().get(index) {
            if let Some(channel) = self.channels.get_mut(link).filter(|it| it.wait().is_some()) {
                worked |= channel.open(link, conns, &mut self.gpu).poll(&mut self.zero_copy_events);
            }
            index += 1;
        }
        self.gpu.launch_if_due(has_backlog);
        worked
    }

    /// Whether `link` must stay dirty.
    #[inline]
    pub(crate) fn is_busy(&self, link: LinkId) -> bool {
        self.has_output(link) || self.wait(link).is_some()
    }

    #[inline]
    pub(crate) fn has_output(&self, link: LinkId) -> bool {
        self.channels[link].has_output()
    }

    /// What `link` is waiting for that no descriptor reports.
    #[inline]
    pub(crate) fn wait(&self, link: LinkId) -> Option<Wait> {
        self.channels[link].wait()
    }

    /// Whether the peer still waits for us to do anything about a message on `link`.
    pub(crate) fn is_owed(&self, link: LinkId) -> bool {
        self.channels[link].receives().inbound().is_owed()
    }

    /// Whether the GPU is copying for us.
    #[inline]
    pub(crate) fn is_copying(&self) -> bool {
        !self.gpu.is_idle()
    }
}
