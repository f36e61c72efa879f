//! The one protocol engine, under both the Rust API and the C ABI.
//!
//! It never blocks and never calls its user's code. An operation either finishes at once or is
//! reported later as an [`Event`], which the caller acts on after letting go of the engine.

mod accept;
mod access;
mod buffer;
mod cancel;
mod connection;
mod event;
mod events;
mod farewell;
mod flush;
mod homes;
mod inbox;
mod issuer;
mod key;
mod lent;
mod message;
mod outbox;
mod partner;
mod peer;
mod quick;
mod receive;
mod relay;
mod send;
mod statistics;
mod store;
mod stream;
#[cfg(test)]
mod tests;
mod transfer;
mod window;

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use slab::Slab;
use tagwire_ucs::Result;
use tagwire_ucs::gpu::Device;
use tagwire_ucs::sys::fork::Origin;
use tagwire_uct::gpu::{Copied, Copier};
use tagwire_uct::{Address, Interface, LinkId, WorkerId};

pub use self::buffer::Buffer;
pub use self::cancel::Withdrawal;
pub use self::event::{Arrival, ClaimId, Envelope, Event, Handle, Outcome, PeerId, Started, Token};
use self::events::Events;
pub use self::flush::Flush;
use self::homes::Homes;
pub use self::key::RemoteKey;
use self::message::{Message, Payloads};
use self::partner::Partners;
use self::peer::Peers;
pub use self::quick::Quick;
use self::receive::Receive;
pub use self::send::SendMode;
pub use self::statistics::Statistics;
use self::transfer::{GpuCopy, Transfer};
pub use self::window::Registration;
pub(crate) use self::window::Windows;
use crate::Context;
use crate::credit::Pool;
use crate::matcher::{Posted, Stamp, Unexpected};

/// How soon a sleeper looks again at what no descriptor reports, such as the GPU.
const POLL_AGAIN: Duration = Duration::from_micros(100);
/// The longest that it leaves between looks at a peer that has stalled.
const LONGEST_POLL_DELAY: Duration = Duration::from_secs(1);

/// A worker without the safe wrapper: no lock, no waiting, and raw [`Buffer`]s.
///
/// Every buffer must stay valid until its operation has been reported done, or until
/// [`shut_down`](Self::shut_down) has returned true.
pub struct Engine {
    core: Core,
    io: Interface,
    origin: Origin,
    is_shut_down: bool,
    /// Since when a sleeper has been polling for a peer's acknowledgement or the end of its copy.
    stalled_since: Option<Instant>,
}

/// All but the transports, so that they can hand it frames while they are borrowed.
struct Core {
    /// First, so that the GPU has stopped copying before anything else is dropped.
    copier: Copier,
    posted: Posted<Receive>,
    unexpected: Unexpected<Message>,
    claimed: Slab<(Stamp, Message)>,
    transfers: Slab<Transfer>,
    peers: Peers,
    partners: Partners,
    /// Links with something to send or to wait for.
    attention: Vec<LinkId>,
    /// Transfers with something to copy or to poll, by number.
    runnable: VecDeque<u64>,
    /// GPU receives that their senders are to copy, by number, and when we stop waiting for that.
    left_to_senders: VecDeque<(Instant, u64)>,
    /// Links that have ended since the last progress call.
    ended: Vec<WorkerId>,
    events: Events,
    pool: Pool,
    payloads: Payloads,
    /// The buffers of posted receives that are more than a plain region.
    stashed: Slab<Buffer>,
    gpu_copies: Slab<GpuCopy>,
    copied: Vec<Copied>,
    homes: Homes,
    /// Where the head of a frame is put together.
    head: Vec<u8>,
    serial: u32,
    statistics: Statistics,
    id: WorkerId,
    context: Context,
}

impl Engine {
    /// Makes a worker with an address of its own.
    pub fn new(context: &Context) -> Result<Self> {
        let io = Interface::new(context.config())?;
        let core = Core {
            copier: Copier::default(),
            posted: Posted::default(),
            unexpected: Unexpected::default(),
            claimed: Slab::new(),
            transfers: Slab::new(),
            peers: Peers::default(),
            partners: Partners::default(),
            attention: Vec::new(),
            runnable: VecDeque::new(),
            left_to_senders: VecDeque::new(),
            ended: Vec::new(),
            events: Events::default(),
            pool: Pool::new(context.config().unmatched_budget),
            payloads: Payloads::default(),
            stashed: Slab::new(),
            gpu_copies: Slab::new(),
            copied: Vec::new(),
            homes: Homes::default(),
            head: Vec::new(),
            serial: 0,
            statistics: Statistics::default(),
            id: io.address().id(),
            context: context.clone(),
        };
        Ok(Self { core, io, origin: Origin::here(), is_shut_down: false, stalled_since: None })
    }

    /// How peers reach this worker.
    pub fn address(&self) -> &Address {
        self.io.address()
    }

    /// What this worker has carried so far.
    pub fn statistics(&self) -> Statistics {
        self.core.statistics
    }

    /// Fails in a forked child, where no operation of this engine will ever complete.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.origin.check()
    }

    /// Moves everything on as far as it can go now. Returns whether anything happened, or an
    /// [event](Self::next_event) is waiting.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        if !self.origin.is_here() {
            return false;
        }
        let mut worked = self.io.progress(&mut self.core);
        if self.core.has_chores() {
            worked |= self.do_chores();
        }
        self.io.flush();
        worked || self.has_events()
    }

    /// Prepares to sleep, making progress once. If it returns true, nothing can happen until this
    /// engine's [descriptor](AsFd) is readable or another call makes [`is_armed`](Self::is_armed) false.
    pub fn arm(&mut self) -> bool {
        if !self.origin.is_here() {
            return false;
        }
        self.io.arm();
        // That progress may have been the first to find a ring full.
        if self.progress() || (self.core.has_chores() && self.io.arm()) {
            self.io.disarm();
        }
        self.is_armed()
    }

    /// Whether whoever sleeps on the descriptor may go on sleeping.
    #[inline]
    pub fn is_armed(&self) -> bool {
        self.io.is_armed()
    }

    /// Whether the GPU is copying for us. It takes microseconds, so a waiter should not sleep.
    #[inline]
    pub(crate) fn is_copying(&self) -> bool {
        !self.core.copier.is_idle()
    }

    /// Loads what copies in the GPU context of `near` need. That waits for the kernels running
    /// there, so doing it early spares the first transfer.
    pub fn warm_up(&mut self, near: &Buffer) -> Result<()> {
        self.check()?;
        near.gpu_regions().try_for_each(|region| self.core.copier.warm_up(Device::near(region)?))
    }

    #[inline(never)]
    fn do_chores(&mut self) -> bool {
        let (core, io) = (&mut self.core, &mut self.io);
        core.fail_orphaned_receives(io);
        // Peers first, so that they can start on their share of a copy while we do ours.
        let mut worked = core.pump_links(io);
        if core.has_copies() {
            core.claim_overdue();
            let copied = core.run_transfers() | core.run_copier();
            worked |= copied && (core.pump_links(io) | true);
        }
        if io.flush() {
            worked = true;
            core.pump_links(io);
        }
        if worked {
            io.disarm();
            self.stalled_since = None;
        } else if io.is_armed() && core.needs_polling() {
            // Not only in `arm`: this call may have taken the timer that a sleeper was to wake by.
            io.wake_within(if core.waits_for_gpu() {
                POLL_AGAIN
            } else {
                poll_delay(*self.stalled_since.get_or_insert_with(Instant::now))
            });
        }
        worked
    }

    /// Sends at once what a call has just queued for `link`.
    fn kick(&mut self, link: LinkId) {
        self.stalled_since = None;
        self.core.attend(link);
        self.core.pump(&mut self.io, link);
        self.io.disarm();
    }
}

impl Core {
    #[inline(always)]
    fn has_chores(&self) -> bool {
        !self.attention.is_empty() || self.has_copies()
    }

    #[inline(always)]
    fn has_copies(&self) -> bool {
        !(self.runnable.is_empty() && self.left_to_senders.is_empty() && self.copier.is_idle())
    }

    fn needs_polling(&self) -> bool {
        let is_polled = |&link| self.peers.get(link).is_some_and(|peer| peer.needs_polling);
        self.has_copies() || self.attention.iter().any(is_polled)
    }

    fn waits_for_gpu(&self) -> bool {
        let has_fence = |key: usize| self.transfers[key].buffer.has_fences();
        let first_send = |&link| match self.peers.get(link)?.sends.front()? {
            &peer::Queued::Transfer(id) => Some(id),
            _ => None,
        };
        let waiting =
            self.runnable.iter().copied().chain(self.attention.iter().filter_map(first_send));
        !(self.copier.is_idle() && self.left_to_senders.is_empty())
            || waiting.filter_map(|id| self.key_of(id)).any(has_fence)
    }
}

/// How long to sleep before the next look at a peer that has been stalled `since` then.
fn poll_delay(since: Instant) -> Duration {
    (since.elapsed() / 2).clamp(POLL_AGAIN, LONGEST_POLL_DELAY)
}

impl AsFd for Engine {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.io.as_fd()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if !self.is_shut_down {
            self.shut_down();
        }
    }
}
