//! The contract between an [`Interface`](crate::Interface) and its transports.
//!
//! A [`Transport`] listens, connects and owns every unfinished handshake. Each finished one is a
//! [`Link`], which the interface owns from then on. A transport may instead [upgrade](Transport::upgrade)
//! the links that others have opened. `uct/tests/conformance` checks what follows.
//!
//! No method may block, or panic on what a peer sent. A forked child drops both too, and there
//! that may only close descriptors and unmap memory.

use std::collections::VecDeque;
use std::{fmt, io};

use tagwire_ucs::memory::Region;
use tagwire_ucs::{Error, ErrorKind, Result, config};

use crate::cm::{ListenerId, Sockets};
use crate::direct::DirectAccess;
use crate::events::{Event, LinkWatcher, Watcher};
use crate::gpu_copy::Staging;
use crate::zcopy::ZeroCopy;
use crate::{Address, Frame, LinkId, Sent, WorkerId};

/// One worker's way of making links.
///
/// A worker has a list of these, most preferred first. One that is on by default stays in the list if
/// its settings turn it off: it then listens nowhere, and declines every peer.
pub trait Transport: Send {
    /// Starts listening, and adds what peers need to the address. The list is started from its end,
    /// so the address already shows whether callers have another transport to fall back on.
    fn listen(&mut self, cx: &mut Context<'_>) -> Result<()>;

    /// Refuses all later callers, even if a forked child holds our listeners.
    fn stop_listening(&mut self);

    /// Starts the link `id` to `to`, for a worker that already has `links` links. An error is final;
    /// to let the next transport try, [decline](Connect::Declined).
    fn connect(
        &mut self,
        cx: &mut Context<'_>,
        id: LinkId,
        to: &Address,
        links: usize,
    ) -> Result<Connect>;

    /// Takes in every caller that is waiting, and reports each finished handshake as
    /// [accepted](Context::accepted), in the order in which one peer made them.
    ///
    /// After an error it is called again once a clock tick. If that is a [shortage](ErrorKind::Limit),
    /// callers must keep their place and all that they sent.
    fn accept(&mut self, cx: &mut Context<'_>) -> Result<()>;

    /// Acts on an event of the descriptor [watched](Watcher::watch) under `key`, which may have been
    /// closed since. The events of one batch come lowest key first.
    fn on_event(&mut self, _cx: &mut Context<'_>, _key: u64) {}

    /// Is offered each link to `remote` as it opens, before it is [watched](Link::watch). If that
    /// [may be upgraded](Link::upgrade_wishes), it can give a link that wraps it, counts as full until
    /// the two ends have agreed on a carrier, and then [says which](Sink::upgraded).
    fn upgrade(
        &mut self,
        _cx: &mut Context<'_>,
        _remote: WorkerId,
        link: Box<dyn Link>,
    ) -> Box<dyn Link> {
        link
    }

    /// Forgets the handshake of the [opening](Connect::Opening) link `id`, if it still has one.
    fn cancel(&mut self, cx: &mut Context<'_>, id: LinkId);

    /// Which of the next two methods it needs called. A sleeping worker is woken for them.
    fn timers(&self) -> Timers {
        Timers::default()
    }

    /// Tries again the steps that failed for a shortage. Called once a clock tick.
    fn retry(&mut self, _cx: &mut Context<'_>) {}

    /// Ends the handshakes whose peers are silent. Called [`CHECKS_PER_TIMEOUT`] times in each link
    /// time-out.
    fn check_handshakes(&mut self, _cx: &mut Context<'_>) {}

    /// Why callers have to use a later transport, if the system refuses this one to us.
    fn detour(&self) -> Option<&'static str> {
        None
    }
}

/// One end of an open connection, which carries [`Frame`]s both ways, whole and in order.
///
/// A *mark* is a position in what the link has sent, in any unit that only grows. A link whose sends
/// are always [`Sent::Done`] and delivered at once needs none, and keeps the defaults.
pub trait Link: std::any::Any + Send {
    /// [Takes over](LinkWatcher::take_over) its descriptors. Called once, before any other method.
    fn watch(&mut self, watcher: LinkWatcher<'_>);

    /// Takes all of a frame whose body is `head` and then `frame.body`, within its [`Caps`], or none
    /// of it. It keeps no pointer to either. A broken link counts as [full](Sent::Full), or never
    /// writes the frame: only receiving reports the fault, after what the peer had sent.
    fn send(&mut self, head: &[u8], frame: Frame<'_>) -> Sent;

    /// Ends a burst of sends. Returns whether all have left; if not, every progress call asks again.
    fn flush(&mut self) -> bool {
        true
    }

    /// The mark up to which frames have left, and so arrive even if this process exits.
    fn written(&self) -> u64 {
        0
    }

    /// The mark after the last frame that is not [advisory](Frame::FIRST_ADVISORY).
    fn mark(&self) -> u64 {
        0
    }

    /// Whether all before `mark` is with the peer's host, where [`receive`](Self::receive) would find
    /// it. No event need report a change.
    fn is_delivered_until(&self, _mark: u64) -> bool {
        true
    }

    /// Hands `sink` a bounded amount of what has arrived, by [`frame`](Sink::frame) or through a
    /// [`window`](Sink::window). `scratch` is a buffer that all of a worker's links share.
    ///
    /// It is called after each event, for as long as there [may be more](Received::may_have_more),
    /// and at any other time, but never after an error.
    fn receive(
        &mut self,
        id: LinkId,
        scratch: &mut Vec<u8>,
        sink: &mut dyn Sink,
    ) -> Result<Received, Fault>;

    /// Acts on an event of its descriptor. Returns whether that alone is progress, as when sends have
    /// left or there is room for more. After an error, what has arrived is still read.
    fn on_event(&mut self, event: Event) -> Result<bool, Fault>;

    /// The keys of the [shared](Watcher::watch_shared) descriptors that concern it. They never change.
    fn shared_keys(&self) -> Vec<u64> {
        Vec::new()
    }

    /// Acts on an event of one of those, after its transport has. It is read next.
    fn on_shared_event(&mut self, _key: u64) -> Result<(), Fault> {
        Ok(())
    }

    /// Sees to it that an event follows each of these: a frame arrives, a send leaves, a full link has
    /// room, the link ends. Returns true if this is a new request, which the peer could miss just now.
    /// The link is then read again after [`SECOND_LOOK`].
    fn arm(&mut self) -> bool {
        false
    }

    /// Says that those events are no longer needed.
    fn disarm(&mut self) {}

    /// Which ends have asked that another transport [take it over](Transport::upgrade).
    fn upgrade_wishes(&self) -> Wishes {
        Wishes::None
    }

    /// Whether it says that it [may have more](Received::may_have_more) only in order to be polled.
    fn is_polled(&self) -> bool {
        false
    }

    /// Whether its peer could be lost without any event. Asked once.
    fn needs_checks(&self) -> bool {
        false
    }

    /// Fails if the peer is lost. Called when a link is accepted, and if it
    /// [needs checks](Self::needs_checks), [`CHECKS_PER_TIMEOUT`] times in each link time-out.
    fn check_peer(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    /// Ends the link for both sides, even if a forked child holds its descriptors. Returns whether all
    /// before its [mark](Self::mark) reached the peer. It is dropped next.
    fn close(&mut self, watcher: LinkWatcher<'_>) -> bool;
}

/// How many times in each link time-out silent peers are looked for.
pub const CHECKS_PER_TIMEOUT: u32 = 16;

/// How long after [arming](Link::arm) a sleeper reads its links once more.
pub const SECOND_LOOK: std::time::Duration = std::time::Duration::from_millis(1);

/// The layer above, as progress sees it. An error from any method ends that link.
pub trait Sink {
    /// A peer has connected to us.
    fn opened(&mut self, link: LinkId, info: LinkInfo);

    /// A [dialled](crate::Interface::dial) link has been accepted. This replaces what was known of it.
    fn connected(&mut self, _link: LinkId, _info: LinkInfo, _sockets: Sockets) {}

    /// An [upgrade](Transport::upgrade) has ended, before the link's first frame. This replaces what was
    /// known of the link, or says why it stays as it was.
    fn upgraded(&mut self, _link: LinkId, _outcome: Result<LinkInfo, &'static str>) {}

    /// The link's [`ZeroCopy`] has become [busy](ZeroCopy::is_busy) with no call to it.
    fn copied(&mut self, _link: LinkId) {}

    /// A listener has a new [request](crate::Interface::take_request).
    fn called(&mut self, _listener: ListenerId) {}

    /// A frame, or a piece of a bulk frame, has arrived.
    fn frame(&mut self, link: LinkId, frame: Frame<'_>) -> Result<()>;

    /// The host memory in which the next bytes of bulk frames with this `word` belong, if any.
    fn window(&mut self, link: LinkId, word: u64) -> Option<Region>;

    /// The first `length` bytes of the window just given have been filled.
    fn filled(&mut self, link: LinkId, word: u64, length: usize) -> Result<()>;

    /// The link has ended, and everything that its peer had sent us has been handed over.
    fn ended(&mut self, link: LinkId, cause: Error);
}

/// What the layer above needs to know of a new link.
pub struct LinkInfo {
    /// The worker at the other end.
    pub remote: WorkerId,
    /// What carries the frames.
    pub transport: config::Transport,
    /// Its limits, and how it behaves.
    pub caps: Caps,
    /// How it copies straight between two buffers, or why it cannot.
    pub zero_copy: Result<Box<dyn ZeroCopy>, &'static str>,
    /// Memory that both ends reach, if there is any.
    pub staging: Option<Staging>,
    /// How it gets at the peer's registered regions without the peer's help, if it may.
    pub direct: Option<Box<DirectAccess>>,
}

/// What a link can do. The layer above asks this, and never which transport it is.
#[derive(Clone, Copy, Debug)]
pub struct Caps {
    /// The longest message that is better sent with its header than by a rendezvous. At most
    /// 64 KiB, which is what the credit scheme always has room for.
    pub eager_limit: usize,
    /// The longest body of a frame.
    pub max_body: usize,
    /// The longest body of a bulk frame.
    pub max_bulk: usize,
    /// Whether a send may be [gathered](crate::Sent::Gathered), and so complete later.
    pub defers_sends: bool,
    /// Whether the receiver copies one frame out while the sender copies the next in, so that even a
    /// short message gains from going in several.
    pub overlaps_copies: bool,
    /// Whether a link that has ended counts as [delivered](crate::Interface::is_delivered) only if
    /// the peer has read it all. Otherwise that says only that it reached the peer's host.
    pub sees_reads: bool,
}

/// Which ends of a link asked, in its handshake, that it be [upgraded](Transport::upgrade).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wishes {
    /// Not this end.
    None,
    /// Only this end, so frames go on it as it is.
    Ours,
    /// Both ends, so its first frames are the upgrading transport's own.
    Both,
}

impl Wishes {
    pub(crate) fn of(ours: bool, theirs: bool) -> Self {
        match (ours, theirs) {
            (false, _) => Self::None,
            (true, false) => Self::Ours,
            (true, true) => Self::Both,
        }
    }
}

/// What came of [`Transport::connect`].
pub enum Connect {
    /// The link can be used at once.
    Open(LinkInfo, Box<dyn Link>),
    /// The transport will report it [opened](Context::opened) or [failed](Context::failed). Until
    /// then it counts as full, so the handshake may take any number of steps, on any carrier.
    Opening(LinkInfo),
    /// This transport does not reach that peer.
    Declined(Decline),
}

/// Why a transport does not reach a peer.
pub struct Decline {
    /// A clause for the error that says that none does.
    pub reason: &'static str,
    /// A failure of our own, to be reported in place of that error.
    pub error: Option<Error>,
    /// What a route says if a later transport carries the link, and has no zero-copy.
    pub detour: Option<&'static str>,
}

impl Decline {
    /// Nothing has failed: the transport is off, or the peer is out of its range.
    pub fn because(reason: &'static str) -> Self {
        Self { reason, error: None, detour: None }
    }
}

/// What came of [`Link::receive`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Received {
    /// Whether anything had arrived.
    pub is_any: bool,
    /// Whether more could be there with no further event. A link that must be polled always says so.
    pub may_have_more: bool,
}

/// The periodic calls that a transport needs just now.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timers {
    /// [`Transport::retry`].
    pub retry: bool,
    /// [`Transport::check_handshakes`].
    pub check_handshakes: bool,
}

/// Why a link ends.
#[derive(Debug)]
pub enum Fault {
    /// The peer has exited, or closed it.
    Closed,
    /// It has failed, or its peer is silent.
    Broken(io::Error),
    /// The peer could not take the link, for this reason.
    Unreachable(&'static str),
    /// We refuse it or one of its frames, and the user is told this as it stands.
    Refused(Error),
}

impl Fault {
    pub(crate) fn into_error(self, remote: WorkerId) -> Error {
        let lost = |why: &dyn fmt::Display| {
            Error::new(ErrorKind::PeerLost, format!("lost worker {remote}: {why}"))
        };
        match self {
            Self::Closed => lost(&"it exited, or closed the link"),
            Self::Broken(error) => lost(&error),
            Self::Unreachable(why) => {
                Error::new(ErrorKind::Unreachable, format!("cannot reach worker {remote}: {why}"))
            }
            Self::Refused(error) => error,
        }
    }
}

/// What a transport is lent during a call. What it reports here takes effect afterwards, in order.
pub struct Context<'a> {
    address: &'a mut Address,
    watcher: Watcher<'a>,
    transport: u8,
    reports: &'a mut VecDeque<Report>,
}

impl<'a> Context<'a> {
    /// How peers reach this worker.
    pub fn address(&self) -> &Address {
        self.address
    }

    /// The same, for a transport to change its own part.
    pub fn address_mut(&mut self) -> &mut Address {
        self.address
    }

    /// The worker's epoll set.
    pub fn watcher(&self) -> Watcher<'a> {
        self.watcher
    }

    /// Reports a link that a peer made.
    pub fn accepted(&mut self, info: LinkInfo, link: Box<dyn Link>) {
        self.reports.push_back(Report::Accepted(self.transport, Box::new(info), link));
    }

    /// Reports that the [opening](Connect::Opening) link `id` is now `link`.
    pub fn opened(&mut self, id: LinkId, link: Box<dyn Link>) {
        self.reports.push_back(Report::Opened(id, link));
    }

    /// Reports that a link has failed. One that is opening may still open, until it is
    /// [cancelled](Transport::cancel).
    pub fn failed(&mut self, id: LinkId, fault: Fault) {
        self.reports.push_back(Report::Failed(id, fault));
    }

    /// As [`opened`](Self::opened), for a link whose transport was not known at its start.
    pub(crate) fn connected(
        &mut self,
        id: LinkId,
        info: LinkInfo,
        sockets: Sockets,
        link: Box<dyn Link>,
    ) {
        self.reports.push_back(Report::Connected(id, Box::new((info, sockets)), link));
    }

    pub(crate) fn called(&mut self, listener: ListenerId) {
        self.reports.push_back(Report::Called(listener));
    }

    pub(crate) fn new(
        address: &'a mut Address,
        (registry, transport): (&'a mio::Registry, u8),
        reports: &'a mut VecDeque<Report>,
    ) -> Self {
        Self { address, watcher: Watcher::new(registry, transport), transport, reports }
    }
}

/// What a transport has told its [`Context`].
pub(crate) enum Report {
    /// With the transport's place in the list.
    Accepted(u8, Box<LinkInfo>, Box<dyn Link>),
    Opened(LinkId, Box<dyn Link>),
    Failed(LinkId, Fault),
    Connected(LinkId, Box<(LinkInfo, Sockets)>, Box<dyn Link>),
    Called(ListenerId),
}
