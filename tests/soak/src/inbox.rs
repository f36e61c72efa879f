//! Receiving under random masks, and checking that nothing is damaged, doubled or out of order.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;
use tagwire::{Done, ErrorKind, Match, Request, Worker, WorkerId};

use crate::message::{self, LANES, LONGEST, TALLY};

const RECEIVES: usize = 8;

#[derive(Default)]
pub(crate) struct Inbox {
    /// Each with its turn in the order of posting. The first accepts any message.
    receives: Vec<(u64, Request<Vec<u8>>)>,
    turns: u64,
    senders: HashMap<WorkerId, [Lane; LANES]>,
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
}

/// Receives complete in any order, but one lane's messages must have met them in turn.
#[derive(Default)]
struct Lane {
    next: u64,
    last_turn: u64,
    /// The turns of messages that completed before an earlier one, by number.
    early: BTreeMap<u64, u64>,
}

impl Inbox {
    /// Checks the receives that are over, and posts others. Returns whether there were any.
    pub(crate) fn step(&mut self, worker: &Worker, senders: &[WorkerId], random: &mut Rng) -> bool {
        let before = self.turns;
        while self.receives.len() < RECEIVES {
            self.post(self.receives.len(), vec![0; LONGEST], worker, senders, random);
        }
        if random.u8(..16) == 0 {
            self.receives[random.usize(1..RECEIVES)].1.cancel();
        }
        for index in 0..RECEIVES {
            if !self.receives[index].1.is_complete() {
                continue;
            }
            let (turn, receive) = self.receives.remove(index);
            let buffer = match receive.wait() {
                Ok(done) => self.check(turn, done),
                Err(failed) => {
                    use ErrorKind::{Cancelled, PeerLost, Unreachable};
                    assert!(matches!(failed.error.kind(), Cancelled | PeerLost | Unreachable));
                    failed.buffer
                }
            };
            self.post(index, buffer, worker, senders, random);
        }
        self.turns != before
    }

    pub(crate) fn has_news(&mut self) -> bool {
        self.receives.iter_mut().any(|(_, receive)| receive.is_complete())
    }

    /// How many messages from `sender` have come in each lane, up to the first that has not.
    pub(crate) fn counts(&self, sender: WorkerId) -> [u64; LANES] {
        self.senders.get(&sender).map_or([0; LANES], |lanes| lanes.each_ref().map(|lane| lane.next))
    }

    fn post(
        &mut self,
        index: usize,
        buffer: Vec<u8>,
        worker: &Worker,
        senders: &[WorkerId],
        random: &mut Rng,
    ) {
        let mask = if index == 0 { 0 } else { random.u64(..LANES as u64) };
        let mut wanted = Match::masked(random.u64(..TALLY), mask | TALLY);
        if let Some(&sender) = random.choice(senders).filter(|_| index > 0 && random.bool()) {
            wanted = wanted.from(sender);
        }
        self.turns += 1;
        self.receives.insert(index, (self.turns, worker.irecv(wanted, buffer)));
    }

    fn check(&mut self, turn: u64, Done { buffer, envelope }: Done<Vec<u8>>) -> Vec<u8> {
        let expected = message::payload(envelope.sender, envelope.tag);
        assert!(buffer[..envelope.length] == expected, "{envelope:?} is damaged");
        let (lane, number) = message::parts(envelope.tag);
        let lane = &mut self.senders.entry(envelope.sender).or_default()[lane];
        let is_new = number >= lane.next && lane.early.insert(number, turn).is_none();
        assert!(is_new, "{envelope:?} came twice");
        while let Some(turn) = lane.early.remove(&lane.next) {
            assert!(turn > lane.last_turn, "a message near {envelope:?} overtook another");
            (lane.next, lane.last_turn) = (lane.next + 1, turn);
        }
        self.messages += 1;
        self.bytes += envelope.length as u64;
        buffer
    }
}
