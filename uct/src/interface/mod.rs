//! All of one worker's links: making them, polling them, sleeping on them and ending them.

mod accept;
mod connect;
mod conversation;
mod listen;
mod loss;
mod news;
mod poller;
mod progress;
mod sleep;

use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Weak;
use std::time::{Duration, Instant};

use mio::net::{TcpListener, UnixListener, UnixStream};
use rustc_hash::FxHashMap;
use slab::Slab;
use tagwire_ucs::Result;
use tagwire_ucs::config::Config;
use tagwire_ucs::sys::Process;

use self::conversation::Conversation;
use self::poller::{Event, Poller, Source};
use self::progress::Pace;
use self::sleep::Sleep;
use crate::link::{Fault, Link, State};
use crate::zcopy::SameHostPeers;
use crate::{Address, Frame, LinkId, Sent, WorkerId, tcp};

/// One worker's door to every transport.
///
/// Nothing here blocks. Frames sent on one link arrive in order; so do frames on successive links
/// to one worker, if each link [is delivered](Self::is_delivered) before the next is made.
/// Dropping it only closes descriptors, which is all that a forked child may do.
pub struct Interface {
    links: Slab<Link>,
    /// The links that were lately busy.
    active: Vec<LinkId>,
    /// TCP links that were sent to since the last flush, or still hold bytes.
    unflushed: Vec<LinkId>,
    /// The TCP link that is read without asking epoll first.
    hot: Option<LinkId>,
    by_remote: FxHashMap<WorkerId, Vec<LinkId>>,
    /// Links that are to end, once their peers' other links have been read.
    faulty: Vec<(LinkId, Fault)>,
    tcp_links: usize,
    pace: Pace,
    conversation: Conversation,
    sleep: Sleep,
    events: Vec<Event>,
    scratch: Vec<u8>,
    poller: Poller,
    same_host: SameHostPeers,
    address: Address,
    config: Config,
    unix_listener: Option<UnixListener>,
    tcp_listeners: Vec<TcpListener>,
    /// Why callers on this host must use TCP, if the system refuses us shared memory.
    detour: Option<&'static str>,
    /// Callers on this host that have not been admitted, and when they came, in that order.
    unix_guests: Vec<(UnixStream, Instant)>,
    tcp_guests: Slab<tcp::Guest>,
    /// Our own shared-memory links whose hello has not been sent.
    calling: Vec<LinkId>,
    /// One descriptor serves all links to a process.
    processes: FxHashMap<i32, Weak<Process>>,
    /// Whether one of them has no pidfd, so that no event reports its exit.
    has_polled_process: bool,
    /// Whether a caller is waiting because we are short of descriptors or memory.
    is_stalled: bool,
    next_liveness_check: Instant,
}

impl Interface {
    /// Makes a new identity and listens for peers on the transports that `config` allows.
    pub fn new(config: &Config) -> Result<Self> {
        let address = Address::random()?;
        let mut interface = Self {
            links: Slab::new(),
            active: Vec::new(),
            unflushed: Vec::new(),
            hot: None,
            by_remote: FxHashMap::default(),
            faulty: Vec::new(),
            tcp_links: 0,
            pace: Pace::default(),
            conversation: Conversation::default(),
            sleep: Sleep::default(),
            events: Vec::new(),
            scratch: Vec::new(),
            poller: Poller::new()?,
            same_host: SameHostPeers::new(address.id(), config.transports),
            address,
            config: config.clone(),
            unix_listener: None,
            tcp_listeners: Vec::new(),
            detour: None,
            unix_guests: Vec::new(),
            tcp_guests: Slab::new(),
            calling: Vec::new(),
            processes: FxHashMap::default(),
            has_polled_process: false,
            is_stalled: false,
            next_liveness_check: Instant::now(),
        };
        interface.listen()?;
        Ok(interface)
    }

    /// How peers reach us.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Every link to `remote`, oldest first, including those that have ended.
    pub fn links_to(&self, remote: WorkerId) -> &[LinkId] {
        self.by_remote.get(&remote).map_or(&[], Vec::as_slice)
    }

    /// Sends a frame whose body is `head` and then `frame.body`, within the link's
    /// [limits](crate::LinkInfo).
    #[inline(always)]
    pub fn send(&mut self, id: LinkId, head: &[u8], frame: Frame<'_>) -> Sent {
        match self.links.get_mut(id.index()) {
            Some(Link { state: State::Shm(link), .. }) => {
                link.send(head, frame, std::mem::take(&mut self.conversation.is_our_turn))
            }
            // A copy made here keeps the frame in registers on the other arm.
            _ => self.send_tcp(
                id,
                head,
                Frame { kind: frame.kind, word: frame.word, body: frame.body.take(usize::MAX) },
            ),
        }
    }

    /// As [`send`](Self::send) with no call and no spill, if the frame is tiny and its link is a ring
    /// with room. Returns whether it was, and so has left.
    #[inline(always)]
    pub fn send_tiny(&mut self, id: LinkId, frame: Frame<'_>) -> bool {
        let Some(Link { state: State::Shm(link), .. }) = self.links.get_mut(id.index()) else {
            return false;
        };
        let is_sent = link.send_tiny(frame);
        if is_sent {
            self.conversation.last_tiny = Some(id);
        }
        is_sent
    }

    /// Writes what the sends since the last call have gathered. Returns whether any bytes left.
    #[inline]
    pub fn flush(&mut self) -> bool {
        !self.unflushed.is_empty() && self.flush_tcp()
    }

    /// The mark up to which [gathered](Sent::Gathered) frames have left.
    pub fn written(&self, id: LinkId) -> u64 {
        match &self.links[id.index()].state {
            State::Tcp(link) => link.written(),
            State::Ended { written, .. } => *written,
            _ => 0,
        }
    }

    /// The mark after the last frame that was sent and that a flush answers for.
    pub fn mark(&self, id: LinkId) -> u64 {
        match &self.links[id.index()].state {
            State::Tcp(link) => link.vital_end(),
            State::Ended { mark, .. } => *mark,
            _ => 0,
        }
    }

    /// Whether all that was sent is with the peer's host, so that it arrives even if we now exit.
    /// For a link that has ended, whether it all got as far as the peer.
    pub fn is_delivered(&self, id: LinkId) -> bool {
        self.is_delivered_until(id, self.mark(id))
    }

    /// The same, for what was sent before `mark`.
    pub fn is_delivered_until(&self, id: LinkId, mark: u64) -> bool {
        match &self.links[id.index()].state {
            State::Shm(_) | State::Dialling(_) => true,
            State::Tcp(link) => link.is_acknowledged(mark),
            State::Ended { was_delivered, .. } => *was_delivered,
        }
    }

    /// Ends a link at once, without telling the [`Sink`](crate::Sink).
    pub fn end(&mut self, id: LinkId) {
        let (written, mark) = (self.written(id), self.mark(id));
        let link = &mut self.links[id.index()];
        let state =
            std::mem::replace(&mut link.state, State::Ended { was_delivered: true, written, mark });
        // A forked child may hold these sockets too, so closing ours would not be enough.
        let was_delivered = match state {
            State::Shm(shm) => {
                if let Some(socket) = shm.socket() {
                    self.poller.forget(socket);
                    let _ = socket.shutdown(Shutdown::Both);
                }
                shm.was_read()
            }
            State::Tcp(tcp) => {
                let was_delivered = tcp.is_acknowledged(tcp.vital_end());
                self.tcp_links -= 1;
                self.poller.forget(&tcp.stream);
                tcp.close();
                was_delivered
            }
            State::Dialling(_) => {
                self.tcp_links -= 1;
                true
            }
            State::Ended { was_delivered, .. } => was_delivered,
        };
        link.state = State::Ended { was_delivered, written, mark };
        for list in [&mut self.active, &mut self.unflushed, &mut self.calling] {
            list.retain(|&other| other != id);
        }
        self.faulty.retain(|&(other, _)| other != id);
        self.hot.take_if(|hot| *hot == id);
    }

    /// Ends a link and frees its number.
    pub fn remove(&mut self, id: LinkId) {
        self.end(id);
        let remote = self.links.remove(id.index()).remote;
        let others = self.by_remote.entry(remote).or_default();
        others.retain(|&other| other != id);
        if others.is_empty() {
            self.by_remote.remove(&remote);
        }
    }

    fn insert(&mut self, remote: WorkerId, state: State) -> LinkId {
        self.tcp_links += usize::from(!matches!(state, State::Shm(_)));
        let link = Link { remote, state, is_active: true, was_busy: true, needs_flush: false };
        let id = LinkId(self.links.insert(link) as u32);
        self.active.push(id);
        self.by_remote.entry(remote).or_default().push(id);
        id
    }

    /// The number that the next link will get.
    fn next_id(&self) -> LinkId {
        LinkId(self.links.vacant_key() as u32)
    }

    fn has_tcp(&self) -> bool {
        self.tcp_links + self.tcp_guests.len() > 0
    }

    /// Whether a peer could be lost without any event.
    fn needs_liveness_checks(&self) -> bool {
        self.has_tcp() || self.has_polled_process
    }

    fn liveness_interval(&self) -> Duration {
        self.config.link_timeout / tcp::silence::CHECKS
    }

    #[inline(never)]
    fn send_tcp(&mut self, id: LinkId, head: &[u8], frame: Frame<'_>) -> Sent {
        let Some(Link { state: State::Tcp(link), needs_flush, .. }) =
            self.links.get_mut(id.index())
        else {
            return Sent::Full;
        };
        if !std::mem::replace(needs_flush, true) {
            self.unflushed.push(id);
        }
        link.send(head, frame)
    }

    fn flush_tcp(&mut self) -> bool {
        let mut wrote = false;
        self.unflushed.retain(|id| {
            let Link { state: State::Tcp(link), needs_flush, .. } = &mut self.links[id.index()]
            else {
                return false;
            };
            let before = link.written();
            *needs_flush = !link.flush();
            wrote |= link.written() != before;
            *needs_flush
        });
        wrote
    }
}

impl AsFd for Interface {
    /// Readable when an [armed](Self::arm) interface needs progress.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
