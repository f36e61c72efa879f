//! A test double for a faulty peer: a bare interface that sends a real worker whatever it likes.
//!
//! The worker may drop that link. It must not panic, allocate much, write outside its buffers or
//! fail its other peer.

use fastrand::Rng;
use tagwire::buffer::Part;
use tagwire::memory::{Region, Span};
use tagwire::{AtomicOp, Error, ErrorKind, Match, MemoryType, Result, Window};
use tagwire_tests::{Case, Rank, cases};
use tagwire_uct::{Frame, Interface, LinkId, LinkInfo, Sent, Sink};

use crate::common::{alone, assert_carries, context_with, for_seeds, magnitude};
use crate::parsers::checks::allocating_at_most;

const EAGER: u8 = 2;
const OFFER: u8 = 3;
const REQUEST: u8 = 4;
const STREAM: u8 = 5;
const ACTIVE: u8 = 6;
const SYNCHRONOUS: u8 = 7;
const PIECE: u8 = 31;
const PARTS: u8 = 16;
const GUARD: usize = 64;
/// The lengths of the worker's buffers.
const LENGTHS: [usize; 4] = [0, 8, 5000, 70_000];

pub(crate) fn cases() -> Vec<Case> {
    alone(cases![any_frames_harm_only_their_own_link, ignoring_credit_ends_the_link])
}

fn any_frames_harm_only_their_own_link(_: &Rank) {
    for_seeds(8, |random| {
        let context = context_with(&[]);
        let (worker, friend) = (context.worker().unwrap(), context.worker().unwrap());
        let friend = friend.connect(&worker.address()).unwrap();
        let window = Window::new(&context, MemoryType::Host, 70_000).unwrap();
        let secret = bytemuck::pod_read_unaligned(&window.key().to_bytes()[4..12]);
        worker.on_message(0, drop);
        for _ in 0..150 {
            let mut mock = Mock::new(Interface::new(context.config()).unwrap());
            let peer = worker.connect(mock.io.address()).unwrap();
            let from_it = Match::ANY.from(&peer);
            let guarded = |length| Part(vec![0xEEu8; length + 2 * GUARD], GUARD..GUARD + length);
            let mut requests = Vec::new();
            for buffer in LENGTHS.map(guarded) {
                requests.push(worker.irecv(from_it, buffer.clone()));
                requests.push(peer.isend_sync(1, buffer.clone()));
                requests.push(peer.iput(window.key(), 0, buffer.clone()));
                requests.push(peer.iget(window.key(), 0, buffer));
            }
            let atomic = peer.iatomic(window.key(), 0, AtomicOp::Add(1u32));
            while mock.heard.numbers.len() < 3 * LENGTHS.len() {
                mock.io.progress(&mut mock.heard);
                worker.progress();
            }
            allocating_at_most(1 << 20, || {
                for _ in (0..60).take_while(|_| peer.status().is_ok()) {
                    mock.send_any(random, secret);
                    (0..3).for_each(|_| _ = worker.progress());
                }
                drop(mock);
                for request in requests {
                    let Part(bytes, inside) =
                        request.wait().map_or_else(|failed| failed.buffer, |done| done.buffer);
                    let mut guards = bytes[..inside.start].iter().chain(&bytes[inside.end..]);
                    assert!(guards.all(|&byte| byte == 0xEE));
                }
                let _ = atomic.wait();
                while let Ok(message) = worker.claim(from_it) {
                    let _ = message.recv(&mut [0u8; 16]);
                }
            });
            let lost = peer.status().unwrap_err().kind();
            assert!(matches!(lost, ErrorKind::Protocol | ErrorKind::PeerLost), "{lost:?}");
        }
        assert_carries(&friend, &worker);
    });
}

fn ignoring_credit_ends_the_link(_: &Rank) {
    let context = context_with(&[("TAGWIRE_UNMATCHED_BUDGET", "1m")]);
    let worker = context.worker().unwrap();
    let mut mock = Mock::new(Interface::new(context.config()).unwrap());
    let peer = worker.connect(mock.io.address()).unwrap();
    let mut taken = 0;
    while peer.status().is_ok() {
        mock.send(EAGER, 1, &[0; 4096]);
        worker.progress();
    }
    assert_eq!(peer.status().unwrap_err().kind(), ErrorKind::Protocol);
    while let Ok((bytes, _)) = worker.recv_vec::<u8>(Match::ANY.from(&peer)) {
        taken += bytes.len();
    }
    assert!((1 << 19..=(1 << 20) + (256 << 10)).contains(&taken), "it kept {taken} bytes");
}

struct Mock {
    io: Interface,
    heard: Heard,
}

#[derive(Default)]
struct Heard {
    link: Option<LinkId>,
    /// The numbers of the worker's transfers, so that frames can name real ones.
    numbers: Vec<u64>,
}

impl Mock {
    fn new(io: Interface) -> Self {
        Self { io, heard: Heard::default() }
    }

    fn send(&mut self, kind: u8, word: u64, body: &[u8]) {
        self.io.progress(&mut self.heard);
        let frame = Frame { kind, word, body: Span::new(body) };
        let _: Option<Sent> = self.heard.link.map(|link| self.io.send(link, &[], frame));
        self.io.flush();
    }

    /// Sends a frame with the right fields and any values in them, now and then damaged.
    fn send_any(&mut self, random: &mut Rng, key: u64) {
        let (theirs, ours) = (*random.choice(&self.heard.numbers).unwrap(), random.u64(..5));
        let mut body = Body { bytes: Vec::new(), random };
        let (kind, word) = match body.random.u8(..28) {
            0 => (EAGER, body.payload().random.u64(..)),
            1..4 => (Frame::BULK, body.payload().random.u64(..5)),
            4..9 => (OFFER, body.offer(key, theirs).random.u64(..12)),
            9 => (
                REQUEST,
                body.word(key).number().number().number().number().below(7).random.u64(..),
            ),
            10..13 => (body.number().below(7).below(5).site().kind(8), theirs),
            13 => (9, theirs),
            14 => (body.below(3).kind(10), theirs),
            15 => (body.random.u8(11..=12), ours),
            16 => (body.below(3).kind(13), ours),
            17 => (body.below(2).number().number().number().kind(14), ours),
            18 => (body.below(2).kind(15), ours),
            19 => (body.noise(size_of::<tagwire_uct::gpu_copy::Export>()).kind(16), 0),
            20 => (body.number().kind(17), theirs),
            22 => (body.payload().kind(STREAM), ours),
            23 => (body.payload().kind(ACTIVE), body.random.u64(..1 << 13) << 24),
            24 => (body.word(ours).payload().kind(SYNCHRONOUS), ours),
            25 => (body.payload().kind(PIECE), ours),
            26 => (body.random.u8(32..=35), theirs),
            21 => (Frame::FIRST_ADVISORY, body.random.u64(..)),
            _ => (Frame::FIRST_ADVISORY + body.random.u8(1..4), body.random.u64(..6)),
        };
        let Body { mut bytes, random } = body;
        match random.u8(..100) {
            0 => bytes.truncate(random.usize(..=bytes.len())),
            1 => random.fill(&mut bytes),
            2 => return self.send(random.u8(1..), random.u64(..), &bytes),
            _ => {}
        }
        self.send(kind, word, &bytes);
    }
}

/// Builds a frame's body field by field.
struct Body<'r> {
    bytes: Vec<u8>,
    random: &'r mut Rng,
}

impl Body<'_> {
    fn kind(&self, kind: u8) -> u8 {
        kind
    }

    fn word(&mut self, word: u64) -> &mut Self {
        self.bytes.extend(word.to_ne_bytes());
        self
    }

    fn below(&mut self, limit: u8) -> &mut Self {
        self.bytes.push(self.random.u8(..limit));
        self
    }

    /// A length or an offset: one of the worker's own, next to one, or enormous.
    fn number(&mut self) -> &mut Self {
        let near = self.random.choice(LENGTHS).unwrap() as u64;
        let choices = [near, near, near, near + 1, near / 2, 1 << 40, i64::MAX as u64];
        let number = self.random.choice(choices).unwrap();
        self.word(number)
    }

    fn noise(&mut self, length: usize) -> &mut Self {
        self.bytes.extend(std::iter::repeat_with(|| self.random.u8(..)).take(length));
        self
    }

    fn payload(&mut self) -> &mut Self {
        let any = magnitude(self.random, 13);
        let length = self.random.choice([8, 2500, 5000, any]).unwrap();
        self.noise(length)
    }

    /// Any site but the inline one.
    fn site(&mut self) -> &mut Self {
        let site = self.random.choice([1, 2, 3, 4, 5, PARTS]).unwrap();
        self.bytes.push(site);
        match site {
            3 | 4 => self.number(),
            PARTS => self.below(3).number().number().number().number(),
            5 => self.noise(size_of::<tagwire_uct::gpu_copy::Export>()),
            _ => self,
        }
    }

    fn offer(&mut self, key: u64, get: u64) -> &mut Self {
        let label = self.random.choice([0, 0, 1, 2, 3, 4]).unwrap();
        self.bytes.push(label);
        match label {
            0 | 4 => self.number(),
            1 => self.word(4).below(1).below(1).noise(1 + 4 + 4),
            2 => self.word(key).number(),
            _ => self.word(get),
        };
        if self.random.bool() {
            let loan = self.random.choice([0, 1 << 16, u64::MAX]).unwrap();
            return self.number().site().below(5).word(loan);
        }
        let length = self.random.choice(&LENGTHS[..3]).unwrap();
        self.word(*length as u64).below(1).noise(*length)
    }
}

impl Sink for Heard {
    fn opened(&mut self, link: LinkId, _: LinkInfo) {
        self.link = Some(link);
    }

    fn frame(&mut self, _: LinkId, mut frame: Frame<'_>) -> Result<()> {
        self.numbers.extend(match frame.kind {
            OFFER | REQUEST => Some(frame.word),
            SYNCHRONOUS => frame.body.read(),
            _ => None,
        });
        Ok(())
    }

    fn window(&mut self, _: LinkId, _: u64) -> Option<Region> {
        None
    }

    fn filled(&mut self, _: LinkId, _: u64, _: usize) -> Result<()> {
        Ok(())
    }

    fn ended(&mut self, _: LinkId, _: Error) {}
}
