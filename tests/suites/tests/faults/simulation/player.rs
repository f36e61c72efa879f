//! One engine, and a user who does things at random.

use std::collections::HashSet;
use std::fmt;
use std::os::fd::AsFd;

use fastrand::Rng;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tagwire::engine::{
    Action, Block, Buffer, ClaimId, EndpointId, Engine, Event, Flush, SendMode, Started,
    Statistics, Token, Withdrawal,
};
use tagwire::{Address, AtomicOp, Context, Match, MemoryType, RemoteKey, Window};
use tagwire_tests::{assert_same, pattern};

use super::ledger::{ACTIVE, Kind, LANES, Operation, audit_endings, audit_messages};
use crate::common::magnitude;

/// The most bytes of one operation.
const LONGEST: usize = 1 << 18;
/// A window holds a counter, the pattern that gets read, and from here on the room for puts.
const PUTS: usize = 8 + LONGEST;
const WINDOW_BYTES: usize = 4 << 20;

pub(super) struct Player {
    /// Before the operations, whose buffers must outlive it.
    engine: Engine,
    window: Window,
    random: Rng,
    operations: Vec<Operation>,
    other: Option<(Address, RemoteKey)>,
    peer: Option<EndpointId>,
    /// How many operations it has yet to start, receives aside.
    to_start: usize,
    next_put: usize,
    is_asleep: bool,
    /// Whether a receive has been refused because nothing more can come, by lane.
    is_exhausted: [bool; ACTIVE as usize],
    /// How its operations have ended since this was last taken.
    endings: Vec<String>,
}

impl Player {
    pub(super) fn new(context: &Context, engine: Engine, mut random: Rng) -> Self {
        let window = Window::new(context, MemoryType::Host, WINDOW_BYTES).unwrap();
        window.write(8, &pattern(0, LONGEST)).unwrap();
        Self {
            engine,
            window,
            to_start: random.usize(1..120),
            random,
            operations: Vec::new(),
            other: None,
            peer: None,
            next_put: PUTS,
            is_asleep: false,
            is_exhausted: Default::default(),
            endings: Vec::new(),
        }
    }

    pub(super) fn card(&self) -> (Address, RemoteKey) {
        (self.engine.address().clone(), self.window.key())
    }

    pub(super) fn introduce(&mut self, address: Address, key: RemoteKey) {
        self.other = Some((address, key));
    }

    pub(super) fn take_endings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.endings)
    }

    pub(super) fn statistics(&self) -> Statistics {
        self.engine.statistics()
    }

    pub(super) fn is_connected(&self) -> bool {
        self.peer.is_some()
    }

    pub(super) fn release(&mut self) {
        if let Some(peer) = self.peer.take() {
            self.engine.release(peer);
        }
    }

    pub(super) fn abort(&mut self) {
        self.engine.abort_all();
    }

    pub(super) fn step(&mut self) {
        match self.random.u8(..16) {
            0..6 if self.to_start > 0 => self.start_any(),
            // While it has more to send it receives seldom, so that messages pile up.
            6 if self.to_start == 0 || self.random.u8(..4) == 0 => self.receive(),
            7 if self.to_start > 0 => self.cancel_any(),
            _ if self.is_asleep && self.engine.is_armed() && !self.is_woken() => {}
            8..11 => self.is_asleep = self.engine.arm(),
            _ => self.is_asleep &= !self.engine.progress(),
        }
        self.take_events();
    }

    /// Whether only idle receives are left, and all that `other` sent has come or never will.
    pub(super) fn is_done(&self, other: &Self) -> bool {
        let is_idle = |operation: &Operation| {
            operation.outcome.is_some()
                || matches!(operation.kind, Kind::Receive { lane } if lane != ACTIVE)
        };
        let has_all = || {
            let sender = other.engine.address().id();
            let met: HashSet<_> = self.operations.iter().filter_map(|it| it.met(sender)).collect();
            other.operations.iter().filter_map(Operation::owed).all(|tag| met.contains(&tag))
        };
        self.to_start == 0
            && self.operations.iter().all(is_idle)
            && (self.is_exhausted == [true; ACTIVE as usize] || has_all())
    }

    /// Cancels the idle receives, and waits for any that had met a withdrawn message.
    pub(super) fn stop(&mut self) {
        (0..self.operations.len()).for_each(|token| self.cancel(token));
        self.abort();
        while self.operations.iter().any(|operation| operation.outcome.is_none()) {
            self.engine.progress();
            self.take_events();
        }
    }

    pub(super) fn audit(&self, other: &Self, is_cut: bool) {
        audit_endings(&self.operations, is_cut);
        audit_messages((other.engine.address().id(), &other.operations), &self.operations, is_cut);
        let mut counted = Vec::new();
        for operation in self.operations.iter().filter(|operation| operation.error().is_none()) {
            let mut there = vec![0u8; operation.bytes.len()];
            match operation.kind {
                // Only a flush would show that a standard put had been applied.
                Kind::Put { .. } if is_cut => {}
                Kind::Put { offset } | Kind::Get { offset } => {
                    other.window.read(offset, &mut there).unwrap();
                    assert_same(&operation.bytes, &there, operation.kind);
                }
                Kind::Add => counted.push(bytemuck::pod_read_unaligned::<u64>(&operation.bytes)),
                _ => {}
            }
        }
        assert!(counted.iter().copied().eq(0..counted.len() as u64), "adds gave {counted:?}");
    }

    fn start_any(&mut self) {
        let (address, key) = self.other.clone().unwrap();
        let peer = *self.peer.get_or_insert_with(|| self.engine.connect(&address).unwrap());
        let random = &mut self.random;
        let modes =
            [SendMode::Standard, SendMode::Prompt, SendMode::Synchronous, SendMode::Rendezvous];
        let mode = modes[random.usize(..9).saturating_sub(5)];
        let length = match random.u8(..4) {
            // Around the longest message that is sent at once, on each transport.
            0 => random.choice([8 << 10, 64 << 10]).unwrap() + random.usize(..3) - 1,
            _ => magnitude(random, LONGEST.ilog2()),
        };
        let tag = self.operations.len() as u64 * LANES + random.u64(..LANES);
        let bytes = pattern(tag as usize, length);
        let send = Kind::Send { tag, is_synchronous: mode == SendMode::Synchronous };
        self.to_start -= 1;
        match self.random.u8(..20) {
            // The last is a flush, so that every put has been applied by the end.
            _ if self.to_start == 0 => self.flush(peer, Flush::Completed),
            0 if tag.is_multiple_of(LANES) => self.flush(peer, Flush::Completed),
            0 => self.flush(peer, Flush::Departed),
            1 => self.engine.fence(peer),
            2 | 3 if self.next_put + length <= WINDOW_BYTES => {
                let offset = self.next_put;
                self.next_put += length;
                self.start(Kind::Put { offset }, &bytes, |engine, buffer, token| {
                    engine.access(
                        peer,
                        Action::Put(mode),
                        Block { key, offset: offset as u64, buffer },
                        token,
                    )
                });
            }
            4 | 5 => {
                let offset = self.random.usize(8..=PUTS - length);
                self.start(Kind::Get { offset }, &bytes, |engine, buffer, token| {
                    engine.access(
                        peer,
                        Action::Get,
                        Block { key, offset: offset as u64, buffer },
                        token,
                    )
                });
            }
            6 => self.start(Kind::Add, &[0; 8], |engine, old, token| {
                engine.access(
                    peer,
                    Action::Atomic(8, AtomicOp::Add(1)),
                    Block { key, offset: 0, buffer: old },
                    token,
                )
            }),
            7 => {
                let key = self.window.key();
                self.start(Kind::Forbidden, &bytes, |engine, buffer, token| {
                    engine.access(
                        peer,
                        Action::Put(SendMode::Synchronous),
                        Block { key, offset: 0, buffer },
                        token,
                    )
                });
            }
            _ if tag % LANES == ACTIVE => self.start(send, &bytes, |engine, buffer, token| {
                engine.send_active(peer, (tag as u16, 0), &header(tag), buffer, mode, token)
            }),
            _ => self.start(send, &bytes, |engine, buffer, token| {
                engine.send(peer, tag, buffer, mode, token)
            }),
        }
    }

    fn flush(&mut self, peer: EndpointId, flush: Flush) {
        self.start(Kind::Flush, &[], |engine, _, token| engine.flush(peer, flush, token));
    }

    fn receive(&mut self) {
        let lane = self.random.u64(..ACTIVE);
        let kind = Kind::Receive { lane };
        let wanted = Match::masked(lane, LANES - 1).from(&self.other.as_ref().unwrap().0);
        let posted = self.operations.iter().filter(|it| it.kind == kind && it.outcome.is_none());
        if posted.count() > 2 || self.is_exhausted[lane as usize] {
            return;
        }
        match if self.random.bool() { self.engine.claim(wanted) } else { Ok(None) } {
            Ok(Some((claim, envelope))) => self.receive_claimed(claim, lane, envelope.length),
            Ok(None) => {
                let room = vec![0; self.capacity(LONGEST)];
                self.start(kind, &room, |engine, buffer, token| engine.recv(wanted, buffer, token));
            }
            Err(_) => self.is_exhausted[lane as usize] = true,
        }
    }

    fn receive_claimed(&mut self, claim: ClaimId, lane: u64, length: usize) {
        let room = vec![0; self.capacity(length)];
        self.start(Kind::Receive { lane }, &room, |engine, buffer, token| {
            engine.recv_claimed(claim, buffer, token)
        });
    }

    /// Usually `enough`.
    fn capacity(&mut self, enough: usize) -> usize {
        if self.random.u8(..6) == 0 { magnitude(&mut self.random, 17) } else { enough }
    }

    fn cancel_any(&mut self) {
        let Some(token) = self.operations.len().checked_sub(self.random.usize(1..8)) else {
            return;
        };
        self.cancel(token);
        let operation = &mut self.operations[token];
        if matches!(operation.kind, Kind::Send { .. }) && self.random.bool() {
            let withdrawal = self.engine.withdraw(operation.handle);
            operation.was_withdrawn |= withdrawal == Withdrawal::Stopped;
            operation.was_recalled |= withdrawal == Withdrawal::Asked;
        }
    }

    fn cancel(&mut self, token: Token) {
        let operation = &mut self.operations[token];
        operation.was_cancelled |= self.engine.cancel(operation.handle);
    }

    fn start(
        &mut self,
        kind: Kind,
        bytes: &[u8],
        call: impl FnOnce(&mut Engine, Buffer, Token) -> Started,
    ) {
        let (mut operation, buffer) = Operation::new(kind, bytes, &mut self.random);
        match call(&mut self.engine, buffer, self.operations.len()) {
            Started::Done(outcome) => {
                self.endings.push(format!("at once: {outcome:?}"));
                operation.end(outcome)
            }
            Started::Pending(handle) => operation.handle = handle,
        }
        self.operations.push(operation);
    }

    fn take_events(&mut self) {
        while let Some(event) = self.engine.next_event() {
            match event {
                Event::Called(_) => unreachable!("no player listens on a port"),
                Event::Done(token, outcome) => {
                    self.endings.push(format!("operation {token}: {outcome:?}"));
                    self.operations[token].end(outcome)
                }
                Event::Arrived(arrival) => {
                    assert_eq!(arrival.header, header(arrival.id.into()));
                    self.receive_claimed(arrival.claim, ACTIVE, arrival.envelope.length);
                }
                Event::PeerLost(..) | Event::Stalled(_) | Event::HeldUp(_) => {}
            }
        }
    }

    fn is_woken(&self) -> bool {
        poll(&mut [PollFd::new(self.engine.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
    }
}

/// The header of the active message with `tag`.
fn header(tag: u64) -> Vec<u8> {
    pattern(tag as usize, (tag * tag) as usize % (Engine::MAX_ACTIVE_HEADER + 1))
}

impl fmt::Debug for Player {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let open = self.operations.iter().filter(|operation| operation.outcome.is_none());
        let open: Vec<_> = open.map(|operation| operation.kind).collect();
        write!(f, "{open:?} (asleep: {})", self.is_asleep)
    }
}
