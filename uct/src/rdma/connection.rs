//! One link's queues: acting on their completions, and their end.
//!
//! Destroying a queue pair is what proves that the adapter has let go of its buffers. So a connection
//! that fails destroys both at once, and only then gives any buffer back.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use tagwire_ucs::memory::Span;
use tagwire_ucs::sys::fork::Origin;
use tagwire_ucs::{Error, Result};

use super::adapter::Adapter;
use super::obstacle::Obstacle;
use super::receive_pool::{Arrival, ReceivePool};
use super::send_queue::SendQueue;
use super::sources::Sources;
use super::targets::Targets;
use super::verbs::sys::{self, ibv_wc};
use super::verbs::{CompletionQueue, Failure, QueuePair, Receives};
use super::wire::{GRANT, Header, Offer, PIECES, Work};
use crate::transport::Fault;
use crate::{Frame, random};

/// After so many idle polls a link is armed, and is not polled until its event. A poll takes some tens
/// of nanoseconds, and an event an interrupt and several system calls.
const IDLE_POLLS: u32 = 4096;

pub(super) struct Connection {
    /// First, so that they go before the memory that they name. Absent once it has been shut.
    pairs: Option<Pairs>,
    completions: Arc<CompletionQueue>,
    ours: Offer,
    /// Like our own until the peer's has come.
    theirs: Offer,
    send_queue: SendQueue,
    receive_pool: Arc<ReceivePool>,
    arrivals: Vec<Arrival>,
    sources: Sources,
    targets: Targets,
    /// The ticket and length of each posted piece that the send queue had no room to grant.
    grants: VecDeque<(u64, usize)>,
    /// How many of the two test messages, ours and the peer's, have got through.
    probes: u8,
    is_armed: bool,
    idle_polls: u32,
    fault: Option<Fault>,
    adapter: Arc<Adapter>,
    origin: Origin,
}

struct Pairs {
    frames: QueuePair,
    pieces: QueuePair,
}

/// Opening.
impl Connection {
    pub(super) fn new(adapter: &Arc<Adapter>) -> Result<Self, Obstacle> {
        let stamp = u64::from_ne_bytes(random().map_err(|_| Obstacle::Refused)?) >> 8 | 1;
        let (receive_pool, send_queue, port) =
            (adapter.receive_pool()?, adapter.send_queue()?, adapter.port().number);
        // When a queue pair fails, every request has a completion.
        let entries = receive_pool.count() + SendQueue::DEPTH + 2 * PIECES;
        let completions = CompletionQueue::new(adapter.device(), entries, stamp)?;
        let frames = QueuePair::new(&completions, port, SendQueue::DEPTH, receive_pool.receives())?;
        let pieces = QueuePair::new(&completions, port, PIECES, Receives::Own(PIECES))?;
        receive_pool.attach(&frames)?;
        pieces.receive(Work::Probe.id(), send_queue.probe_entries()[1])?;
        let offer = adapter.offer(stamp, [frames.number(), pieces.number()]);
        Ok(Self {
            pairs: Some(Pairs { frames, pieces }),
            completions,
            ours: offer,
            theirs: offer,
            send_queue,
            receive_pool,
            arrivals: Vec::new(),
            sources: Sources::default(),
            targets: Targets::default(),
            grants: VecDeque::new(),
            probes: 0,
            is_armed: false,
            idle_polls: 0,
            fault: None,
            adapter: adapter.clone(),
            origin: Origin::here(),
        })
    }

    pub(super) fn offer(&self) -> &Offer {
        &self.ours
    }

    /// Joins our queue pairs to the peer's.
    pub(super) fn join(&mut self, theirs: Offer) -> Result<(), Obstacle> {
        self.theirs = theirs;
        let route = self.adapter.route(&self.ours, &theirs)?;
        self.with_pairs(|Pairs { frames, pieces }, _| {
            frames.connect(&route, theirs.queue_pairs[0])?;
            pieces.connect(&route, theirs.queue_pairs[1])
        });
        Ok(())
    }

    /// Sends the test message. It is a whole slot, so it also finds a path that drops long packets.
    pub(super) fn probe(&mut self) {
        self.with_pairs(|pairs, send_queue| {
            pairs.pieces.send(Work::Probe.id(), &mut send_queue.probe_entries()[..1], None)
        });
    }

    pub(super) fn is_proven(&self) -> bool {
        self.probes == 2
    }

    pub(super) fn adapter(&self) -> &Arc<Adapter> {
        &self.adapter
    }

    pub(super) fn completions(&self) -> &CompletionQueue {
        &self.completions
    }

    pub(super) fn receive_pool(&self) -> &Arc<ReceivePool> {
        &self.receive_pool
    }
}

/// Frames.
impl Connection {
    #[inline]
    pub(super) fn send_queue(&self) -> &SendQueue {
        &self.send_queue
    }

    /// Copies a frame in, and gives its number, if there is room. It has yet to be [posted](Self::post).
    #[inline]
    pub(super) fn push(&mut self, head: &[u8], frame: Frame<'_>) -> Option<u64> {
        self.pairs.as_ref()?;
        self.send_queue.push(
            Header::new(self.theirs.stamp, frame.kind, frame.word),
            head,
            frame.body,
        )
    }

    /// Rings the doorbell for the frames that wait for it.
    #[inline]
    pub(super) fn post(&mut self) {
        self.with_pairs(|pairs, send_queue| send_queue.post(&pairs.frames));
    }

    #[inline]
    pub(super) fn has_arrivals(&self) -> bool {
        !self.arrivals.is_empty()
    }

    /// Fills the empty `batch` with what has arrived, all of which must be [recycled](Self::recycle).
    #[inline]
    pub(super) fn take_arrivals(&mut self, batch: &mut Vec<Arrival>) {
        std::mem::swap(&mut self.arrivals, batch);
    }

    #[inline]
    pub(super) fn recycle(&mut self, arrival: Arrival) {
        let recycled = self
            .receive_pool
            .recycle(arrival.posting, self.pairs.as_ref().map(|pairs| &pairs.frames));
        self.check(recycled);
    }
}

/// Pieces.
impl Connection {
    /// The longest piece, or zero if one end cannot register its user's memory.
    pub(super) fn piece_bytes(&self) -> usize {
        self.ours.piece_bytes.min(self.theirs.piece_bytes) as usize
    }

    pub(super) fn sources(&mut self) -> &mut Sources {
        &mut self.sources
    }

    #[inline]
    pub(super) fn targets(&mut self) -> &mut Targets {
        &mut self.targets
    }

    /// Acts on a [`GRANT`]. An error is the peer's fault.
    pub(super) fn on_grant(&mut self, Frame { word, mut body, .. }: Frame<'_>) -> Result<()> {
        let length = body.read::<u32>().map_or(0, |length| length as usize);
        if !(1..=self.piece_bytes()).contains(&length) {
            return Err(Error::protocol(format_args!("a grant for a piece of {length} bytes")));
        }
        self.sources.on_grant(word, length)?;
        self.move_pieces();
        Ok(())
    }

    /// Posts all the pieces that there is room for, in both directions.
    pub(super) fn move_pieces(&mut self) {
        let moved = self.try_move_pieces();
        self.check(moved);
    }

    fn try_move_pieces(&mut self) -> Result<(), Failure> {
        let (registrar, longest) = (self.adapter.registrar(), self.piece_bytes());
        let Some(Pairs { frames, pieces }) = &self.pairs else { return Ok(()) };
        self.sources.advance(pieces, registrar)?;
        loop {
            // Each grant leaves before the next piece is registered.
            while let Some(&(ticket, length)) = self.grants.front() {
                let header = Header::new(self.theirs.stamp, GRANT, ticket);
                let body = (length as u32).to_ne_bytes();
                let is_taken = self.send_queue.push(header, &body, Span::EMPTY).is_some();
                self.send_queue.post(frames)?;
                if !is_taken {
                    return Ok(());
                }
                self.grants.pop_front();
            }
            let Some(grant) = self.targets.post_next(pieces, registrar, longest)? else {
                return Ok(());
            };
            self.grants.push_back(grant);
        }
    }
}

/// Completions.
impl Connection {
    /// Acts on all that there are, and arms a link that has long had none. Returns whether there were any.
    #[inline]
    pub(super) fn poll(&mut self) -> bool {
        if self.idle_polls >= IDLE_POLLS {
            self.arm();
        }
        if !self.reap() {
            self.idle_polls += u32::from(!self.is_armed);
            return false;
        }
        self.idle_polls = 0;
        if self.fault.is_some() {
            self.shut();
        }
        self.move_pieces();
        true
    }

    /// Whether the next completion brings an event.
    #[inline]
    pub(super) fn is_armed(&self) -> bool {
        self.is_armed
    }

    /// It must be polled afterwards, for the completions that came before.
    pub(super) fn arm(&mut self) {
        if !std::mem::replace(&mut self.is_armed, true) {
            self.check(self.completions.arm());
        }
    }

    /// Returns whether the event was a completion's.
    pub(super) fn on_event(&mut self) -> bool {
        let is_ours = self.completions.take_events();
        if is_ours {
            (self.is_armed, self.idle_polls) = (false, 0);
        }
        is_ours
    }

    /// Empties the completion queue. It starts no sends and frees no slot that arrived whole, so a busy
    /// peer cannot keep it going.
    #[inline]
    fn reap(&mut self) -> bool {
        let (mut room, mut is_any) = ([ibv_wc::default(); 8], false);
        loop {
            let count = self.completions.poll(&mut room).unwrap_or_else(|failure| {
                self.note_failure(&failure);
                is_any = true;
                0
            });
            room[..count].iter().for_each(|completion| self.complete(completion));
            is_any |= count > 0;
            if count < room.len() {
                return is_any;
            }
        }
    }

    #[inline]
    fn complete(&mut self, completion: &ibv_wc) {
        let (work, length) = (Work::of(completion.wr_id), completion.byte_len as usize);
        if completion.status != sys::IBV_WC_SUCCESS {
            return self.on_error(work, completion.status);
        }
        match work {
            Work::FramesOut(number) => self.send_queue.acknowledge(number),
            Work::FrameIn(posting) => self.arrivals.push(Arrival { posting, length }),
            Work::PieceOut => self.sources.on_sent(),
            Work::PieceIn => {
                let has_immediate = completion.wc_flags & sys::IBV_WC_WITH_IMM != 0;
                let immediate = has_immediate.then(|| u32::from_be(completion.imm_data));
                if let Err(error) = self.targets.on_arrival(length, immediate) {
                    self.note_fault(Fault::Refused(error));
                }
            }
            Work::Probe => self.probes += 1,
        }
    }

    #[cold]
    fn on_error(&mut self, work: Work, status: u32) {
        if let Work::FrameIn(posting) = work {
            // If this fails too, the adapter is past use.
            let _ = self.receive_pool.recycle(posting, None);
        }
        if status == sys::IBV_WC_LOC_LEN_ERR {
            self.note_fault(Fault::Refused(Error::protocol("more than its receive holds")));
        }
        let is_silent = status == sys::IBV_WC_RETRY_EXC_ERR;
        let setting = if is_silent { " (TAGWIRE_LINK_TIMEOUT)" } else { "" };
        let words = self.adapter.device().verbs().describe(status);
        self.note_failure(&format_args!("{words}{setting}"));
    }
}

/// Ending.
impl Connection {
    /// Whether nothing more will arrive or leave, and the user's buffers are free.
    #[inline]
    pub(super) fn is_shut(&self) -> bool {
        self.pairs.is_none()
    }

    /// Why it has shut itself, if it has.
    pub(super) fn take_fault(&mut self) -> Option<Fault> {
        self.fault.take()
    }

    /// Destroys the queue pairs. What had arrived can still be read.
    pub(super) fn shut(&mut self) {
        let Some(pairs) = self.pairs.take() else { return };
        pairs.frames.halt();
        pairs.pieces.halt();
        // Some drivers drop a queue pair's completions with it, and others add its last ones.
        self.reap();
        drop(pairs);
        self.reap();
        self.sources.abandon();
        self.targets.abandon();
    }

    /// Shuts it, given that the peer has read `count` frames. Their acknowledgements may be lost.
    pub(super) fn on_peer_closed(&mut self, count: u64) {
        self.shut();
        self.send_queue.acknowledge(count);
    }

    /// Shuts it, and gives back all that it has of the worker's pools.
    pub(super) fn close(&mut self) {
        if !self.origin.is_here() {
            return;
        }
        self.adapter.alarms().leave(self.ours.stamp);
        self.shut();
        self.send_queue.abandon();
        for arrival in std::mem::take(&mut self.arrivals) {
            self.recycle(arrival);
        }
        self.check(self.receive_pool.recover(self.ours.stamp));
    }

    #[inline]
    fn with_pairs(&mut self, act: impl FnOnce(&Pairs, &mut SendQueue) -> Result<(), Failure>) {
        let outcome = self.pairs.as_ref().map_or(Ok(()), |pairs| act(pairs, &mut self.send_queue));
        self.check(outcome);
    }

    #[inline]
    fn check(&mut self, outcome: Result<(), Failure>) {
        if let Err(failure) = outcome {
            std::hint::cold_path();
            self.note_failure(&failure);
            self.shut();
        }
    }

    fn note_failure(&mut self, cause: &dyn std::fmt::Display) {
        let message = format!("{}: {cause}", self.adapter.describe(&self.theirs));
        if self.note_fault(Fault::Broken(io::Error::other(message.clone()))) {
            // A call that fails leaves no completion, and so no event that would have the link read.
            self.adapter.alarms().raise(Some(self.ours.stamp), &message);
        }
    }

    /// Only the first counts: the rest are the flushes that follow it, or that follow our own end.
    /// Returns whether this was it.
    fn note_fault(&mut self, fault: Fault) -> bool {
        let is_first = self.fault.is_none() && !self.is_shut();
        if is_first {
            self.fault = Some(fault);
        }
        is_first
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
    }
}
