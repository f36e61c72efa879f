//! Any operation that does not finish in one step: its state, its turn to run, and its one way out.

use tagwire_ucs::{Error, Result};
use tagwire_uct::LinkId;
use tagwire_uct::gpu::Imported;

use super::lent::Lending;
use super::peer::{Inbound, Parked};
use super::stream::Staging;
use super::{Buffer, Core, Envelope, Outcome, SendMode, Token};
use crate::Path;
use crate::wire::{Area, Control, Label, Offer, Piece, Reason, Request};

/// How many bytes the CPU copies in one progress call before it looks at the links again.
pub(super) const BYTES_PER_CALL: usize = 4 << 20;

pub(super) struct Transfer {
    /// Our number for it: a serial above its key, so that a late frame finds no successor.
    pub(super) id: u64,
    pub(super) link: LinkId,
    /// Absent if the engine started it, to serve a peer.
    pub(super) token: Option<Token>,
    pub(super) buffer: Buffer,
    pub(super) envelope: Envelope,
    pub(super) stage: Stage,
    pub(super) path: Path,
    /// The sender's number for it, if we receive and the sender waits.
    pub(super) offer: u64,
    /// The bytes to move, which truncation may make fewer than the message's.
    pub(super) length: usize,
    pub(super) moved: usize,
    /// Our GPU copies in flight.
    pub(super) copies: u32,
    /// The mark that the link must have written before the completion is reported.
    pub(super) mark: u64,
    /// For an access that the peer has heard of: the number of the flush that waits for it.
    pub(super) next_flush: u32,
    pub(super) traits: Traits,
    pub(super) lending: Option<Lending>,
    pub(super) imported: Option<Imported>,
    pub(super) staging: Staging,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Traits {
    /// The bytes flow to our buffer.
    pub(super) is_receive: bool,
    /// Counted as [outgoing](super::peer::Counts), and in turn as announced and as an access.
    pub(super) is_outgoing: bool,
    pub(super) announced: u8,
    pub(super) is_access: bool,
    /// Even a stream ends with a receipt: the target may yet refuse it, or has yet to match it.
    pub(super) awaits_receipt: bool,
    pub(super) is_sync: bool,
    /// Counted as [unmatched](super::peer::Counts).
    pub(super) is_unmatched: bool,
    /// The peer could be asked to keep it, and has not been.
    pub(super) may_hand_over: bool,
    pub(super) is_runnable: bool,
}

pub(super) enum Stage {
    /// A message that the peer has not heard of.
    Queued(Label, SendMode),
    /// A request that the peer has not heard of.
    Unasked(Request),
    /// Waiting for the answer to a request.
    Asked(Request),
    /// Waiting for the receiver, whose answer may be to accept it.
    Offered,
    /// All is sent, and only the receipt is missing.
    Sent,
    /// A receive that has its message, and waits for its buffer's fences.
    Matched(Offer, Vec<u8>),
    /// A receive whose message is still arriving in memory of our own.
    Storing,
    /// One side or both copy straight between the two buffers.
    Lent,
    /// The bytes go over the link.
    Streaming,
    /// The bytes go through the sender's area. A receiver takes pieces from the host area too.
    Relaying(Area),
    /// Over, but the buffer is not back yet.
    Ending(Option<Error>, Option<Control>),
}

/// What one of our GPU copies is for.
pub(super) struct GpuCopy {
    key: usize,
    /// Absent for the chunk of a loan.
    piece: Option<Piece>,
}

/// What a transfer did with its turn.
pub(super) enum Turn {
    /// It has nothing to do until a frame or a copy says so.
    Idle,
    /// It has nothing to do yet.
    Waiting,
    /// It copied this many bytes, or otherwise moved on.
    Worked(usize),
}

impl Core {
    #[inline(always)]
    pub(super) fn start_transfer(
        &mut self,
        link: LinkId,
        token: Option<Token>,
        buffer: Buffer,
        envelope: Envelope,
        stage: Stage,
    ) -> usize {
        self.serial = self.serial.checked_add(1).unwrap_or(1);
        self.peers[link].counts.transfers += 1;
        self.transfers.insert(Transfer {
            id: u64::from(self.serial) << 32 | self.transfers.vacant_key() as u64,
            link,
            token,
            length: buffer.len(),
            buffer,
            envelope,
            stage,
            path: Path::Eager,
            offer: 0,
            moved: 0,
            copies: 0,
            mark: 0,
            next_flush: 0,
            traits: Traits::default(),
            lending: None,
            imported: None,
            staging: Staging::default(),
        })
    }

    /// The key of the transfer with our number `id`, if it still exists.
    #[inline]
    pub(super) fn key_of(&self, id: u64) -> Option<usize> {
        let key = id as u32 as usize;
        self.transfers.get(key).filter(|transfer| transfer.id == id).map(|_| key)
    }

    /// The key of the receive that has the peer's message `offer`.
    pub(super) fn receive_of(&self, link: LinkId, offer: u64) -> Option<usize> {
        match self.peers[link].offers.get(&offer) {
            Some(&Inbound::Moving(key)) => Some(key),
            _ => None,
        }
    }

    pub(super) fn make_runnable(&mut self, key: usize) {
        let transfer = &mut self.transfers[key];
        if !std::mem::replace(&mut transfer.traits.is_runnable, true) {
            self.runnable.push_back(transfer.id);
        }
    }

    /// Gives each runnable transfer a turn. Returns whether any moved on.
    pub(super) fn run_transfers(&mut self) -> bool {
        let (mut worked, mut bytes) = (false, 0);
        for _ in 0..self.runnable.len() {
            let Some(key) = self.runnable.pop_front().and_then(|id| self.key_of(id)) else {
                continue;
            };
            self.transfers[key].traits.is_runnable = false;
            let turn = match self.transfers[key].stage {
                Stage::Matched(..) => self.begin_receive(key),
                Stage::Lent => self.copy_chunk(key),
                Stage::Ending(..) => {
                    if self.retire(key) {
                        Turn::Worked(0)
                    } else {
                        Turn::Waiting
                    }
                }
                _ => Turn::Idle,
            };
            match turn {
                Turn::Idle => {}
                Turn::Waiting => self.make_runnable(key),
                Turn::Worked(copied) => (worked, bytes) = (true, bytes + copied),
            }
            if bytes >= BYTES_PER_CALL {
                break;
            }
        }
        worked
    }

    /// Books a GPU copy of a relay's `piece` of a transfer, or else of the chunk of its loan.
    /// Returns the ticket to submit it with.
    pub(super) fn book_copy(&mut self, key: usize, piece: Option<Piece>) -> u64 {
        self.transfers[key].copies += 1;
        self.gpu_copies.insert(GpuCopy { key, piece }) as u64
    }

    /// Launches the GPU copies that have been submitted, and acts on those that are done.
    pub(super) fn run_copier(&mut self) -> bool {
        if self.copier.is_idle() {
            return false;
        }
        let mut copied = std::mem::take(&mut self.copied);
        self.copier.poll(&mut copied);
        self.copier.launch_if_due();
        let worked = !copied.is_empty();
        for copy in copied.drain(..) {
            let GpuCopy { key, piece } = self.gpu_copies.remove(copy.ticket as usize);
            self.transfers[key].copies -= 1;
            match piece {
                Some(piece) => self.piece_copied(key, piece, copy.result),
                None => {
                    copy.took.into_iter().for_each(|took| self.note_copy_time(key, took));
                    self.chunk_copied(key, copy.result.is_ok());
                }
            }
        }
        self.copied = copied;
        worked
    }

    /// Ends a transfer whose bytes have all moved, with a frame that the peer waits for.
    pub(super) fn succeed(&mut self, key: usize, notice: Option<Control>) {
        let transfer = &self.transfers[key];
        let counts = if transfer.traits.is_receive {
            &mut self.statistics.received
        } else {
            &mut self.statistics.sent
        };
        // Eager messages were counted when their frame passed.
        counts[transfer.path as usize] += u64::from(transfer.path != Path::Eager);
        let truncation = transfer.envelope.truncation(transfer.buffer.len());
        self.conclude(key, truncation, notice);
    }

    /// Ends a transfer for a reason of our own, and tells the peer if it is waiting.
    pub(super) fn give_up(&mut self, key: usize, error: Error) {
        let (transfer, reason) = (&self.transfers[key], Reason::of(&error));
        let notice = match &transfer.stage {
            _ if transfer.offer != 0 => Some(Control::Decline(transfer.offer, reason)),
            Stage::Queued(Label::Reply(get), _) => Some(Control::Decline(*get, reason)),
            Stage::Queued(..) | Stage::Unasked(_) | Stage::Asked(_) => None,
            _ if transfer.traits.is_receive => None,
            _ => Some(Control::Withdraw(transfer.id, reason)),
        };
        self.conclude(key, Some(error), notice);
    }

    /// Ends a transfer, unless it has ended. Its buffer goes back once nobody is copying.
    pub(super) fn conclude(&mut self, key: usize, error: Option<Error>, notice: Option<Control>) {
        let stage = &mut self.transfers[key].stage;
        if !matches!(stage, Stage::Ending(..)) {
            *stage = Stage::Ending(error, notice);
            if !self.retire(key) {
                self.make_runnable(key);
            }
        }
    }

    /// [`give_up`](Self::give_up) on an error. Returns the value otherwise.
    pub(super) fn or_give_up<T>(&mut self, key: usize, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.give_up(key, error)).ok()
    }

    fn retire(&mut self, key: usize) -> bool {
        let transfer = &self.transfers[key];
        let (link, peer) = (transfer.link, &mut self.peers[transfer.link]);
        if transfer.copies > 0 {
            return false;
        }
        if let Some((lending, neighbour)) = transfer.lending.as_ref().zip(peer.neighbour.as_mut())
            && !neighbour.recall(&lending.loan)
        {
            return false;
        }
        let Transfer { token, buffer, envelope, stage, offer, mark, next_flush, traits, .. } =
            self.transfers.remove(key);
        peer.counts.transfers -= 1;
        peer.counts.outgoing -= usize::from(traits.is_outgoing);
        peer.counts.unmatched -= usize::from(traits.is_unmatched);
        let partner = &mut self.partners[peer.partner];
        partner.outgoing_bytes -= if traits.is_outgoing { buffer.len() } else { 0 };
        partner.incoming -= usize::from(traits.is_receive);
        peer.counts.announced -= usize::from(traits.announced);
        if traits.announced > 0 && traits.is_access {
            peer.counts.accesses -= 1;
            peer.flushes.end_access(next_flush);
        }
        if offer != 0 {
            self.forget_offer(link, offer);
        }
        let peer = &mut self.peers[link];

        let Stage::Ending(error, notice) = stage else { return true };
        let mut parked = token.map(|token| Parked {
            token,
            outcome: Outcome { envelope, error },
            needs_link: !traits.is_receive,
        });
        if peer.failure.is_none() {
            match notice {
                // Our user may stop making progress once told, and the peer is waiting for this.
                Some(notice @ (Control::Received(_) | Control::Pushed(_))) => {
                    peer.control.push_back((notice, parked.take()))
                }
                Some(notice) => peer.control.push_back((notice, None)),
                None if mark != 0 => {
                    peer.unwritten.extend(parked.take().map(|parked| (mark, parked)))
                }
                None => {}
            }
        }
        self.events.release(parked);
        self.attend(link);
        true
    }
}
