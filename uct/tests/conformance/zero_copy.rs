//! The contract of [`ZeroCopy`], one clause a case. The test plays the part of the rendezvous.

use tagwire_ucs::memory::{MemoryType, Region};
use tagwire_uct::Path;
use tagwire_uct::gpu_copy::GpuCopies;
use tagwire_uct::zcopy::Role::{self, Receiver, Sender};
use tagwire_uct::zcopy::{Event, Exposure, Key, ZeroCopy};

use crate::cases::{Cases, bytes, named};
use crate::pair::Pair;

pub(crate) const CASES: Cases = named![
    a_copy_fills_its_target_and_is_reported_once,
    an_untouched_buffer_that_is_revoked_is_never_copied,
    a_revoked_source_is_read_no_more,
    a_revoked_target_is_written_no_more,
    a_grant_that_was_never_made_copies_nothing,
];

/// The caller's numbers for the two halves of a transfer.
const SEND: u64 = 11;
const RECEIVE: u64 = 22;
/// Several chunks, so that a copy can be stopped half way.
const LONG: usize = 9 << 20;
/// What a target holds at first, and what a source holds once it is back. No message has either.
const BLANK: u8 = 0;
const SCRIBBLE: u8 = 0xFF;

fn a_copy_fills_its_target_and_is_reported_once(pair: Pair) {
    let (mut ends, mut finished) = (Ends::new(pair), 0);
    for length in [1, 4095, 4096, 65_537, 1 << 20, LONG] {
        for room in [length, length.div_ceil(3)] {
            let mut transfer = ends.expose(length, room);
            ends.start(&mut transfer);
            // A failed copy is allowed, if the receiver is told.
            if ends.until_reported(&transfer) {
                assert!(transfer.target[..room] == transfer.source[..room]);
                finished += 1;
            }
            assert_eq!(transfer.target[room], BLANK);
            assert_eq!(ends.settle(), []);
            ends.revoke_both(&mut transfer);
        }
    }
    assert!(finished >= 6, "only {finished} of 12 copies worked");
}

fn an_untouched_buffer_that_is_revoked_is_never_copied(pair: Pair) {
    let mut ends = Ends::new(pair);
    for _ in 0..8 {
        let mut transfer = ends.expose(70_000, 70_000);
        assert!(!ends.side(Receiver).is_revoked(transfer.exposure.grant));
        assert!(ends.side(Sender).revoke_untouched(transfer.key(Sender)));
        ends.assert_seen_revoked(&transfer);
        ends.start(&mut transfer);
        ends.assert_copies_nothing(transfer);
    }
}

fn a_revoked_source_is_read_no_more(pair: Pair) {
    let mut ends = Ends::new(pair);
    for polls in 0..8 {
        let mut transfer = ends.stopped_after(polls, Sender);
        transfer.source.fill(SCRIBBLE);
        ends.settle();
        ends.revoke_both(&mut transfer);
        assert!(!transfer.target.contains(&SCRIBBLE));
    }
}

fn a_revoked_target_is_written_no_more(pair: Pair) {
    let mut ends = Ends::new(pair);
    for polls in 0..8 {
        let mut transfer = ends.stopped_after(polls, Receiver);
        transfer.target.fill(BLANK);
        ends.assert_copies_nothing(transfer);
    }
}

fn a_grant_that_was_never_made_copies_nothing(pair: Pair) {
    let mut ends = Ends::new(pair);
    for _ in 0..8 {
        let mut transfer = ends.expose(70_000, 70_000);
        transfer.exposure.grant ^= 1 << 50;
        ends.assert_seen_revoked(&transfer);
        ends.start(&mut transfer);
        ends.assert_copies_nothing(transfer);
    }
}

/// The zero-copy of the caller, which sends, and of the listener. A link to oneself has only one.
struct Ends {
    sides: Vec<Box<dyn ZeroCopy>>,
    gpu: GpuCopies,
    path: Path,
    pair: Pair,
}

struct Transfer {
    source: Vec<u8>,
    /// With one more byte than it offers.
    target: Vec<u8>,
    exposure: Exposure,
    /// By role, until each is spent.
    keys: [Option<Key>; 2],
}

impl Transfer {
    fn key(&self, role: Role) -> &Key {
        self.keys[role as usize].as_ref().unwrap()
    }
}

impl Ends {
    fn new(mut pair: Pair) -> Self {
        let mut sides = vec![std::mem::replace(&mut pair.info.zero_copy, Err("taken")).unwrap()];
        if pair.caller().io.address().id() != pair.address.id() {
            pair.until(|pair| !pair.listener().log.opened.is_empty());
            sides.push(pair.listener().log.opened.remove(0).1.zero_copy.unwrap());
        }
        let path = sides[0].method(MemoryType::Host, LONG, Sender).unwrap();
        assert_eq!(sides.last().unwrap().method(MemoryType::Host, LONG, Receiver), Ok(path));
        Self { sides, gpu: GpuCopies::new(&Default::default()), path, pair }
    }

    fn side(&mut self, role: Role) -> &mut dyn ZeroCopy {
        let index = role as usize % self.sides.len();
        &mut *self.sides[index]
    }

    fn expose(&mut self, length: usize, room: usize) -> Transfer {
        let mut source = bytes(length as u64, length);
        source.iter_mut().for_each(|byte| *byte = (*byte).clamp(BLANK + 1, SCRIBBLE - 1));
        let exposed = self.sides[0].expose(&mut self.gpu, SEND, self.path, region(&mut source));
        let (key, exposure) = exposed.unwrap();
        assert_ne!(exposure.grant, 0);
        Transfer { source, target: vec![BLANK; room + 1], exposure, keys: [Some(key), None] }
    }

    fn start(&mut self, transfer: &mut Transfer) {
        let (room, path) = (transfer.target.len() - 1, self.path);
        let (source, target) = (transfer.exposure.clone(), region(&mut transfer.target).take(room));
        let receiver = self.sides.last_mut().unwrap();
        let (key, help) = receiver.start_receive(&mut self.gpu, RECEIVE, path, source, target);
        transfer.keys[Receiver as usize] = Some(key);
        if let Some(locator) = help {
            let target = (MemoryType::Host, locator);
            assert!(self.side(Sender).start_send(transfer.key(Sender), path, room, target));
        }
    }

    /// A long transfer that `role` has revoked after so many `polls`.
    fn stopped_after(&mut self, polls: usize, role: Role) -> Transfer {
        let mut transfer = self.expose(LONG, LONG);
        self.start(&mut transfer);
        for _ in 0..polls {
            self.poll();
        }
        self.revoke(&mut transfer, role);
        transfer
    }

    /// Polls both sides once, and lets a little time pass.
    fn poll(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        for side in &mut self.sides {
            side.poll(&mut self.gpu, &mut events);
        }
        self.pair.step();
        events
    }

    /// Polls until neither side is busy, and once more. Gives all that they reported.
    fn settle(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        while self.sides.iter().any(|side| side.is_busy()) {
            events.extend(self.poll());
        }
        events.extend(self.poll());
        events
    }

    /// Passes on each side's reports to the other. Returns whether the transfer finished.
    fn until_reported(&mut self, transfer: &Transfer) -> bool {
        loop {
            let is_busy = self.sides.iter().any(|side| side.is_busy());
            if self.pair.is_rdma() {
                let has_copied = std::mem::take(&mut self.pair.listener().log.has_copied);
                assert!(has_copied || !is_busy, "nobody would poll it");
            } else {
                assert!(is_busy, "a sleeper would never wake");
            }
            match self.poll()[..] {
                [] => {}
                [Event::Failed(SEND)] => self.side(Receiver).take_over(transfer.key(Receiver)),
                [Event::Failed(RECEIVE)] => return false,
                [Event::Finished(id @ (SEND | RECEIVE))] => {
                    let other = if id == SEND { Receiver } else { Sender };
                    self.side(other).peer_finished(transfer.key(other));
                    return true;
                }
                ref events => panic!("it reported {events:?}"),
            }
        }
    }

    fn revoke(&mut self, transfer: &mut Transfer, role: Role) {
        if let Some(key) = transfer.keys[role as usize].take() {
            while !self.side(role).revoke(&key) {
                self.poll();
            }
        }
    }

    fn revoke_both(&mut self, transfer: &mut Transfer) {
        self.revoke(transfer, Sender);
        self.revoke(transfer, Receiver);
    }

    /// Only a receiver on another host has to ask.
    #[track_caller]
    fn assert_seen_revoked(&mut self, transfer: &Transfer) {
        let is_revoked = self.side(Receiver).is_revoked(transfer.exposure.grant);
        assert_eq!(is_revoked, !self.pair.is_rdma());
    }

    #[track_caller]
    fn assert_copies_nothing(&mut self, mut transfer: Transfer) {
        self.settle();
        self.revoke_both(&mut transfer);
        assert!(transfer.target.iter().all(|&byte| byte == BLANK));
    }
}

fn region(bytes: &mut [u8]) -> Region {
    // SAFETY: every case keeps its vectors, and touches them only once their side has revoked them or
    // the transfer has been reported.
    unsafe { Region::new(bytes.as_mut_ptr(), bytes.len(), MemoryType::Host) }
}
