//! Making progress, going to sleep, and shutting down.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use tagwire_ucs::sys::exit;
use tagwire_ucs::{Error, ErrorKind};
use tagwire_uct::{Heartbeat, LinkId};

use super::protocols::Protocols;
use super::{Engine, closed_by_force};
use crate::conn::{Connection, Wait};
use crate::rma::shortcut::{self, DIRECT_BUDGET};

/// How soon a sleeper looks again at what no descriptor reports, such as the GPU.
const SHORTEST_POLL: Duration = Duration::from_micros(100);
/// The longest that it leaves between looks at a peer that has stalled.
const LONGEST_POLL: Duration = Duration::from_secs(1);
/// How long [`Engine::shut_down`] waits for a peer to take our answers, or to finish a copy.
const GRACE: Duration = Duration::from_secs(1);

/// Since when a sleeper has been polling for a peer's acknowledgement, or the end of its copy.
#[derive(Default)]
pub(super) struct Stall(Option<Instant>);

impl Stall {
    /// How long to sleep before the next look: half as long again as the stall has lasted.
    fn next_delay(&mut self, now: Instant) -> Duration {
        ((now - *self.0.get_or_insert(now)) / 2).clamp(SHORTEST_POLL, LONGEST_POLL)
    }
}

impl Engine {
    /// Moves everything on, reading a batch of frames from each link. Returns whether anything
    /// happened, or an [event](Self::next_event) is waiting.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        self.origin.is_here() && (self.advance() || self.has_events())
    }

    /// Whether the last progress call's batch left frames waiting.
    #[inline(always)]
    pub(crate) fn has_backlog(&self) -> bool {
        self.io.has_backlog()
    }

    /// Prepares to sleep, making progress once. If it returns true, nothing can happen until this
    /// engine's [descriptor](AsFd) is readable or another call makes [`is_armed`](Self::is_armed) false.
    pub fn arm(&mut self) -> bool {
        if !self.origin.is_here() {
            return false;
        }
        if self.arm_unattended() && self.has_events() {
            self.io.disarm();
        }
        self.is_armed()
    }

    /// As [`progress`](Self::progress), for a caller that leaves the events to the owner.
    #[inline(never)]
    pub(crate) fn progress_unattended(&mut self) -> bool {
        self.advance()
    }

    /// The same for a caller that comes only now and then, and must miss nothing.
    pub(crate) fn look_unattended(&mut self) -> bool {
        self.io.poll_everything();
        self.progress_unattended()
    }

    /// Whether a frame could complete an operation, ours or a peer's, and so should not wait.
    pub(crate) fn is_expecting(&self) -> bool {
        let Protocols { tags, conns, responder, .. } = &self.protocols;
        tags.has_posted()
            || self.has_pending_work()
            || responder.has_regions()
            || conns.iter().any(Connection::has_operations)
    }

    /// As [`arm`](Self::arm), for such a caller.
    pub(crate) fn arm_unattended(&mut self) -> bool {
        self.note_time();
        self.io.arm();
        // That progress may have been the first to find a ring full.
        if self.progress_unattended() || (self.has_pending_work() && self.io.arm()) {
            self.io.disarm();
        }
        self.is_armed()
    }

    /// Undoes that caller's arming, as the owner is back. If it `has_worked`, the owner's next
    /// progress or arming says so, whatever calls come first. Otherwise the owner, or another thread
    /// that shares the engine, could sleep on a probe that is out of date.
    pub(crate) fn resume_attended(&mut self, has_worked: bool) {
        self.io.disarm();
        if has_worked {
            self.io.report_work();
        }
    }

    /// Shows another thread whether anyone is making progress.
    pub(crate) fn heartbeat(&self) -> Heartbeat {
        self.io.heartbeat()
    }

    /// Counts a direct access of `length` bytes, which took as long as `weight` small ones.
    ///
    /// A program may spin on such accesses and make no other call. So now and then we make the
    /// progress that its peers are waiting for, and that would show their deaths.
    #[inline(always)]
    pub(super) fn count_direct(&mut self, weight: usize, length: usize) {
        self.direct_budget -= shortcut::cost(weight, length);
        if self.direct_budget < 0 {
            self.progress_in_passing();
        }
    }

    /// Makes progress inside a call that the owner did not make for that.
    #[inline(never)]
    pub(super) fn progress_in_passing(&mut self) {
        self.direct_budget = DIRECT_BUDGET;
        if self.advance() {
            self.resume_attended(true);
        }
    }

    /// Whether whoever sleeps on the descriptor may go on sleeping.
    #[inline]
    pub fn is_armed(&self) -> bool {
        self.io.is_armed()
    }

    /// Whether the GPU is copying for us. It takes microseconds, so a waiter should not sleep.
    #[inline]
    pub(crate) fn is_copying(&self) -> bool {
        self.protocols.rndv.is_copying()
    }

    /// Whether a sleeper keeps waking to look at a GPU stream or copy.
    pub(crate) fn polls_gpu(&self) -> bool {
        self.protocols.wait() == Some(Wait::Device)
    }

    /// Cancels what is unfinished, waits until every completed send is with its peer's host, and
    /// ends every link. Returns whether all buffers are back; a peer that is stopped in the middle
    /// of a copy keeps one, and then this can be called again.
    pub fn shut_down(&mut self) -> bool {
        self.is_shut_down = true;
        if !self.origin.is_here() {
            return true;
        }
        self.io.stop_listening();
        // We wait to deliver our receipts only on links with no unfinished send. On the others they
        // could be queued behind bytes that the peer never reads.
        let mut answered = self.protocols.conns.live_links();
        answered.retain(|&link| !self.protocols.conns[link].has_undelivered());
        self.protocols.stop_all(&Error::new(ErrorKind::Cancelled, "the worker was shut down"));

        exit::with_peers_served(|| {
            self.wait_until_delivered(
                self.protocols.conns.live_links(),
                Duration::MAX,
                |engine, link| engine.protocols.conns[link].completed_mark(),
            );
        });
        self.wait_until_delivered(answered, GRACE, |engine, link| engine.io.mark(link));
        self.abort_all();
        let is_in_flight =
            |engine: &mut Self| engine.protocols.conns.iter().any(Connection::has_operations);
        self.wait_while(GRACE, is_in_flight);
        !is_in_flight(self)
    }

    /// Sends at once what a call has just queued for `link`.
    pub(super) fn send_now(&mut self, link: LinkId) {
        self.protocols.pump(&mut self.io, link);
        self.note_activity();
    }

    /// Tells a sleeper that what it went to sleep on has changed.
    #[inline]
    pub(super) fn note_activity(&mut self) {
        self.stall = Stall::default();
        self.io.disarm();
    }

    /// Ends `link` by force.
    pub(super) fn cut(&mut self, link: LinkId) {
        if self.is_live(link) {
            self.io.end(link);
            self.protocols.fail_link(link, closed_by_force(), false);
            self.protocols.fail_orphaned_receives();
            self.send_now(link);
        }
    }

    #[inline(always)]
    fn advance(&mut self) -> bool {
        let mut worked = self.io.progress(&mut self.protocols);
        if self.has_pending_work() {
            worked |= self.do_pending_work();
        }
        self.io.flush();
        worked
    }

    #[inline(always)]
    fn has_pending_work(&self) -> bool {
        !self.protocols.conns.dirty().is_empty()
    }

    #[inline(never)]
    fn do_pending_work(&mut self) -> bool {
        let (protocols, io) = (&mut self.protocols, &mut self.io);
        // Frames first, so that peers can start on their share of a copy while we do ours.
        let mut worked = protocols.attend_all(io);
        protocols.fail_orphaned_receives();
        if protocols.rndv.copy(&mut protocols.conns, io.has_backlog()) {
            worked = true;
            protocols.attend_all(io);
        }
        if io.flush() {
            worked = true;
            protocols.attend_all(io);
        }
        let (streams, below) = &mut protocols.streams();
        worked |= streams.attend(below);
        if worked {
            self.note_activity();
        } else if io.is_armed() {
            // Not only in `arm`: this call may have taken the timer that a sleeper was to wake by.
            match protocols.wait() {
                Some(Wait::Device) => io.wake_within(SHORTEST_POLL),
                Some(Wait::Peer) => io.wake_within(self.stall.next_delay(io.now())),
                None => {}
            }
        }
        worked
    }

    /// Waits for at most `limit`, until each of `links` has ended or has all before its `mark`.
    fn wait_until_delivered(
        &mut self,
        links: Vec<LinkId>,
        limit: Duration,
        mark: impl Fn(&Self, LinkId) -> u64,
    ) {
        let live = links.into_iter().filter(|&link| self.is_live(link));
        let mut marks: Vec<_> = live.map(|link| (link, mark(self, link))).collect();
        self.wait_while(limit, |engine| {
            marks.retain(|&(link, mark)| {
                engine.is_live(link)
                    && !engine.protocols.conns[link].is_delivered_until(&engine.io, mark)
            });
            !marks.is_empty()
        });
    }

    fn wait_while(&mut self, limit: Duration, mut is_unfinished: impl FnMut(&mut Self) -> bool) {
        let (start, mut stall) = (self.io.now(), Stall::default());
        while is_unfinished(self)
            && let Some(left) = limit.checked_sub(self.io.now() - start)
        {
            // Nobody is left to hear of these, and while any wait we could not sleep.
            self.protocols.events = Default::default();
            if self.arm() {
                self.io.sleep(stall.next_delay(self.io.now()).min(left));
            }
        }
    }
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
