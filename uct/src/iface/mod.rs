//! All of one worker's links: making them, polling them, sleeping on them and ending them.
//!
//! Nothing here names a transport. This file and `sockets` have the entry points, `progress` the polling loop, and
//! each other file one type that owns its state.

mod awake;
mod links;
mod pace;
mod placeholder;
mod poller;
mod progress;
mod reply_prefetch;
mod sharers;
mod sleep;
mod sockets;
mod transports;

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use tagwire_ucs::Result;
use tagwire_ucs::config::Config;
use tagwire_ucs::sys::clock::{Clock, SystemClock};

use self::links::Links;
pub use self::pace::Heartbeat;
use self::pace::Pace;
use self::poller::Poller;
use self::reply_prefetch::ReplyPrefetch;
use self::sleep::Sleep;
use self::transports::Transports;
use crate::cm::ConnectionManager;
use crate::transport::{CHECKS_PER_TIMEOUT, Link, Transport};
use crate::{Address, Frame, LinkId, LinkInfo, Sent, WorkerId, registry};

/// One worker's links, over every transport.
///
/// Only [`sleep`](Self::sleep) blocks. Frames sent on one link arrive in order; so do frames on
/// successive links to one worker, if each link [is delivered](Self::is_delivered) before the next is
/// made. Dropping it only closes descriptors, which is all that a forked child may do.
pub struct Interface {
    links: Links,
    pace: Pace,
    reply_prefetch: ReplyPrefetch,
    sleep: Sleep,
    poller: Poller,
    transports: Transports,
}

impl Interface {
    /// Makes a new identity and listens for peers on the transports that `config` allows.
    pub fn new(config: &Config) -> Result<Self> {
        let id = WorkerId::random()?;
        let transports = registry::transports(config, id);
        Self::with_transports(config, id, transports, Box::new(SystemClock::new()?))
    }

    /// The same with a given identity, transports (most preferred first) and clock.
    pub fn with_transports(
        config: &Config,
        id: WorkerId,
        transports: Vec<Box<dyn Transport>>,
        clock: Box<dyn Clock>,
    ) -> Result<Self> {
        let poller = Poller::new(clock)?;
        Ok(Self {
            links: Links::default(),
            pace: Pace::new(config.link_timeout / CHECKS_PER_TIMEOUT, poller.clock().now()),
            reply_prefetch: ReplyPrefetch::default(),
            sleep: Sleep::default(),
            transports: Transports::listen(
                transports,
                ConnectionManager::new(config),
                Address::new(id)?,
                &poller,
            )?,
            poller,
        })
    }

    /// How peers reach us.
    pub fn address(&self) -> &Address {
        self.transports.address()
    }

    /// Makes a new link on the first transport that reaches `to`, without waiting for the peer.
    pub fn connect(&mut self, to: &Address) -> Result<(LinkId, LinkInfo)> {
        let id = self.links.next_id();
        let connected = self.transports.connect(&self.poller, id, to, self.links.len());
        self.note_reports();
        let (transport, info, link) = connected?;
        self.links.insert(transport, info.remote);
        if let Some(link) = link {
            self.open(id, link);
        }
        Ok((id, info))
    }

    /// Turns away all later callers, even if a forked child holds our listeners.
    pub fn stop_listening(&mut self) {
        self.transports.stop_listening(&self.poller);
    }

    /// Sends a frame whose body is `head` and then `frame.body`, within the link's
    /// [limits](crate::Caps).
    #[inline(always)]
    pub fn send(&mut self, id: LinkId, head: &[u8], frame: Frame<'_>) -> Sent {
        match self.links.inline_mut(id) {
            Some(link) => {
                let sent = link.write(head, frame, self.reply_prefetch.take_is_reply());
                if sent == Sent::Full {
                    std::hint::cold_path();
                    self.rouse(id);
                }
                sent
            }
            // A copy made here keeps the frame in registers on the other arm.
            None => self.send_dynamic(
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
        let Some(link) = self.links.inline_mut(id) else { return false };
        let is_sent = link.write_tiny(frame);
        if is_sent {
            self.reply_prefetch.note_tiny_send(id);
        }
        is_sent
    }

    /// The bytes that we have put in a link's ring and that its peer has yet to read, if it is a
    /// ring. Asking costs a cache miss.
    pub fn unread(&self, id: LinkId) -> Option<usize> {
        self.links.inline(id).map(|link| link.unread())
    }

    /// Writes what the sends since the last call have gathered. Returns whether any bytes left.
    #[inline]
    pub fn flush(&mut self) -> bool {
        self.links.flush()
    }

    /// The mark up to which [gathered](Sent::Gathered) frames have left.
    pub fn written(&self, id: LinkId) -> u64 {
        self.links.link(id).written()
    }

    /// The mark after the last frame that was sent and that a flush waits for.
    pub fn mark(&self, id: LinkId) -> u64 {
        self.links.link(id).mark()
    }

    /// Whether all that was sent is with the peer's host, so that it arrives even if we now exit.
    /// For a link that has ended, whether it all got as far as the peer.
    pub fn is_delivered(&self, id: LinkId) -> bool {
        self.is_delivered_until(id, self.mark(id))
    }

    /// The same, for what was sent before `mark`.
    pub fn is_delivered_until(&self, id: LinkId, mark: u64) -> bool {
        self.links.link(id).is_delivered_until(mark)
    }

    /// Ends a link at once, without telling the [`Sink`](crate::Sink).
    pub fn end(&mut self, id: LinkId) {
        if let Some(transport) = self.links.opening_on(id) {
            self.transports.cancel(&self.poller, transport, id);
            self.note_reports();
        }
        self.links.end(id, &self.poller);
    }

    /// Ends a link and frees its number.
    pub fn remove(&mut self, id: LinkId) {
        self.end(id);
        self.links.remove(id);
    }

    /// Asks peers to wake us. If the next [`progress`](Self::progress) finds nothing, it is safe
    /// to sleep until this descriptor is readable.
    ///
    /// Returns whether it asked for anything new: for room, say, after a send has found none.
    pub fn arm(&mut self) -> bool {
        self.pace.hurry();
        self.sleep.arm(&mut self.links, self.poller.clock())
    }

    /// Whether nothing has happened since the last [`arm`](Self::arm).
    #[inline]
    pub fn is_armed(&self) -> bool {
        self.sleep.is_armed()
    }

    /// Spares peers the cost of waking us, until the next [`arm`](Self::arm).
    #[inline(always)]
    pub fn disarm(&mut self) {
        if self.sleep.is_armed() {
            self.sleep.disarm(&mut self.links);
        }
    }

    /// Has the next progress call say that something happened, for a caller that has missed it.
    pub fn report_work(&mut self) {
        self.pace.report_work();
    }

    /// Shows another thread whether anyone is making progress.
    pub fn heartbeat(&self) -> Heartbeat {
        self.pace.heartbeat()
    }

    /// The time, by the clock that this interface's timers use.
    pub fn now(&self) -> Instant {
        self.poller.clock().now()
    }

    /// Sleeps until the descriptor is readable, or for at most `limit`.
    pub fn sleep(&self, limit: Duration) {
        self.poller.clock().sleep(self.as_fd(), limit);
    }

    /// Makes the descriptor readable after `delay` at the latest.
    pub fn wake_within(&mut self, delay: Duration) {
        self.poller.wake_by(self.now() + delay);
    }

    /// Opens the link `id`, which a transport may first upgrade.
    fn open(&mut self, id: LinkId, link: Box<dyn Link>) {
        let link = self.transports.upgrade(&self.poller, self.links.remote(id), link);
        self.links.open(id, link, &self.poller);
    }

    #[inline(never)]
    fn send_dynamic(&mut self, id: LinkId, head: &[u8], frame: Frame<'_>) -> Sent {
        self.rouse(id);
        self.links.send(id, head, frame)
    }

    /// Has a dormant link polled again, as what it was armed for leaves out its sends. That disarms
    /// it, so nobody may stay asleep.
    fn rouse(&mut self, id: LinkId) {
        if self.links.rouse(id) {
            self.disarm();
        }
    }

    /// Has the next progress call poll every link and descriptor.
    pub fn poll_everything(&mut self) {
        self.pace.restart();
    }

    /// Has the next progress call act on what a transport reported while there was no sink to tell.
    fn note_reports(&mut self) {
        if self.transports.has_reports() {
            self.disarm();
            self.pace.restart();
        }
    }
}

impl AsFd for Interface {
    /// Readable when an [armed](Self::arm) interface needs progress.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
