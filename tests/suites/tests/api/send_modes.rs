//! The engine's prompt and immediate sends, which the C interface offers.

use tagwire::buffer::List;
use tagwire::engine::{Buffer, EndpointId, Engine, Event, Flush, SendMode, Started, Token};
use tagwire::{Address, ErrorKind, SendBuffer, Worker};
use tagwire_tests::{Case, Link, Memory, Rank, assert_same, cases, pattern};

pub(crate) fn cases() -> Vec<Case> {
    let [prompt] = cases![a_prompt_send_does_not_wait_for_its_receive];
    let mut all = prompt.across(&Link::APART, &Memory::ALL);
    all.extend(crate::over_all_links(cases![
        a_prompt_message_meets_any_receive_at_any_moment,
        an_immediate_send_is_done_or_has_not_happened,
    ]));
    all.extend(crate::over_all_links(cases![middle_sizes_meet_any_receive_at_any_moment]));
    all
}

const LENGTHS: [usize; 5] = [9_000, 70_000, 250_000, 256 << 10, 200_000];

fn a_prompt_send_does_not_wait_for_its_receive(rank: &Rank) {
    let sender = |sender: &mut Sender| {
        for length in LENGTHS {
            sender.send(&rank.allocate(&pattern(length, length)), SendMode::Prompt).unwrap();
        }
        let flush = sender.engine.flush(sender.peer, Flush::Departed, 0);
        sender.finish(flush).unwrap();
        rank.tell(0, &[]);
    };
    run(rank, sender, |worker| {
        rank.progress_until(worker, || rank.can_hear(1));
        assert!(rank.join(1).success());
        for length in LENGTHS {
            assert_same(&worker.recv_vec(1).unwrap().0, &pattern(length, length), length);
        }
    });
}

fn a_prompt_message_meets_any_receive_at_any_moment(rank: &Rank) {
    meet_any_receive(rank, SendMode::Prompt, LENGTHS);
}

/// On both sides of each length at which the path through a ring changes.
fn middle_sizes_meet_any_receive_at_any_moment(rank: &Rank) {
    meet_any_receive(rank, SendMode::Standard, [8194, 20 << 10, (20 << 10) + 2, 40_000, 128 << 10]);
}

fn meet_any_receive(rank: &Rank, mode: SendMode, lengths: [usize; 5]) {
    let rounds = || (0..60).map(|round| (round, pattern(round, lengths[round % 5])));
    let sender = |sender: &mut Sender| {
        rounds().for_each(|(_, bytes)| sender.send(&bytes, mode).unwrap());
    };
    run(rank, sender, |worker| {
        for (round, bytes) in rounds() {
            (0..round % 4).for_each(|_| _ = worker.progress());
            let room = [bytes.len(), bytes.len() + 2, 1000][round % 3];
            let mut halves = List(vec![vec![0u8; room / 2]; 2]);
            let outcome = worker.recv(1, &mut halves).map_err(|error| error.kind());
            let truncation = ErrorKind::Truncated { tag: 1, length: bytes.len() };
            assert_eq!(outcome.err(), (room < bytes.len()).then_some(truncation));
            let length = room.min(bytes.len());
            assert_same(&halves.0.concat()[..length], &bytes[..length], round);
        }
    });
}

fn an_immediate_send_is_done_or_has_not_happened(rank: &Rank) {
    let sender = |sender: &mut Sender| {
        sender.send(&[0u64], SendMode::Synchronous).unwrap();
        let too_long = sender.send(&vec![0u8; 1 << 20], SendMode::Immediate);
        assert_eq!(too_long, Err(ErrorKind::WouldBlock));
        // With no progress, its credit or the link's room must run out.
        let count = (1u64..).find(|&n| sender.send(&[n], SendMode::Immediate).is_err()).unwrap();
        assert!(count > 100);
        sender.send(&[count, count], SendMode::Synchronous).unwrap();
    };
    run(rank, sender, |worker| {
        for expected in 0u64.. {
            let (values, _) = worker.recv_vec::<u64>(1).unwrap();
            assert_eq!(values[0], expected);
            if values.len() == 2 {
                return;
            }
        }
    });
}

/// Rank 1 sends by a bare engine, and rank 0 receives.
fn run(rank: &Rank, sender: impl FnOnce(&mut Sender), receiver: impl FnOnce(&Worker)) {
    if rank.index() == 0 {
        let worker = rank.context().worker().unwrap();
        rank.tell(1, &worker.address().to_bytes());
        return receiver(&worker);
    }
    let mut engine = Engine::new(&rank.context()).unwrap();
    let peer = engine.connect(&Address::from_bytes(&rank.hear(0)).unwrap()).unwrap();
    sender(&mut Sender { engine, peer });
}

struct Sender {
    engine: Engine,
    peer: EndpointId,
}

impl Sender {
    fn send(&mut self, buffer: &impl SendBuffer, mode: SendMode) -> Result<(), ErrorKind> {
        // SAFETY: the send is over before this returns.
        let buffer: Buffer = unsafe { buffer.source() }.unwrap();
        let started = self.engine.send(self.peer, 1, buffer, mode, Token::MAX);
        assert!(mode != SendMode::Immediate || matches!(started, Started::Done(_)));
        self.finish(started)
    }

    fn finish(&mut self, mut started: Started) -> Result<(), ErrorKind> {
        loop {
            if let Started::Done(outcome) = started {
                return outcome.error.map_or(Ok(()), |error| Err(error.kind()));
            }
            if !self.engine.progress() {
                std::thread::yield_now();
            }
            if let Some(Event::Done(_, outcome)) = self.engine.next_event() {
                started = Started::Done(outcome);
            }
        }
    }
}
