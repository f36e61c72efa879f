//! The two ends of a link in one thread, each with a record of what it was handed.

use std::time::{Duration, Instant};

use tagwire_transport_double::Network;
use tagwire_ucs::config::{Config, Transport};
use tagwire_ucs::memory::{MemoryType, Region, Span};
use tagwire_ucs::{Error, Result};
use tagwire_uct::{Address, Frame, Interface, LinkId, LinkInfo, Sent, Sink};

/// Long enough for an emulated guest on a busy machine.
const WATCHDOG: Duration = Duration::from_secs(300);

/// A frame that the sink refuses.
pub(crate) const POISON: u8 = 99;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Carrier {
    Itself,
    Shm,
    Ipv4,
    Ipv6,
    Double,
    VerbsDouble,
    SoftRoce,
}

impl Carrier {
    pub(crate) fn is_rdma(self) -> bool {
        matches!(self, Self::VerbsDouble | Self::SoftRoce)
    }

    pub(crate) fn has_zero_copy(self) -> bool {
        !matches!(self, Self::Ipv4 | Self::Ipv6)
    }
}

/// A caller and a listener. A worker that calls itself is both.
pub(crate) struct Pair {
    ends: Vec<End>,
    carrier: Carrier,
    started: Instant,
    pub(crate) transport: Transport,
    pub(crate) address: Address,
    pub(crate) link: LinkId,
    pub(crate) info: LinkInfo,
}

pub(crate) struct End {
    pub(crate) io: Interface,
    pub(crate) log: Log,
}

#[derive(Default)]
pub(crate) struct Log {
    pub(crate) opened: Vec<(LinkId, LinkInfo)>,
    /// The kind, word and body of every frame but the bulk ones.
    pub(crate) frames: Vec<(u8, u64, Vec<u8>)>,
    /// Room for the bulk bytes, which is offered as a window, and how many have come.
    pub(crate) bulk: (Vec<u8>, usize),
    /// Each cause, and how many frames had come before it.
    pub(crate) ended: Vec<(Error, usize)>,
    /// What has become of the links that this end made.
    upgraded: Vec<LinkInfo>,
    /// Whether a link has said that its zero-copy is busy.
    pub(crate) has_copied: bool,
}

impl Pair {
    pub(crate) fn new(carrier: Carrier) -> Self {
        let mut config = Config::default();
        // With the longest time-out, no timer hides a missed wake-up.
        config
            .set("TAGWIRE_NET_DEVICES", "lo")
            .and(config.set("TAGWIRE_LINK_TIMEOUT", "24h"))
            .unwrap();
        let count = if carrier == Carrier::Itself { 1 } else { 2 };
        let network = (carrier == Carrier::Double).then(|| Network::new(1));
        if carrier.is_rdma() {
            config.set("TAGWIRE_TLS", "rdma").unwrap();
        }
        if carrier == Carrier::VerbsDouble {
            tagwire_verbs_double::load();
        }
        let end = |index| {
            if carrier == Carrier::SoftRoce {
                config.set("TAGWIRE_RDMA_DEVICES", &format!("rxe{index}")).unwrap();
            }
            let io = network
                .as_ref()
                .map_or_else(|| Interface::new(&config), |it| it.interface(&config));
            End { io: io.unwrap(), log: Log::default() }
        };
        let mut ends: Vec<_> = (0..count).map(end).collect();
        let whole = ends[count - 1].io.address().clone();
        let (transport, address) = match carrier {
            Carrier::Itself | Carrier::Double => (Transport::Loopback, whole),
            Carrier::Shm => (Transport::Shm, whole),
            Carrier::VerbsDouble | Carrier::SoftRoce => (Transport::Rdma, whole),
            Carrier::Ipv4 | Carrier::Ipv6 => {
                let socket =
                    whole.sockets().iter().find(|it| it.is_ipv6() == (carrier == Carrier::Ipv6));
                (Transport::Tcp, whole.via(&[*socket.unwrap()]).unwrap())
            }
        };
        let (link, info) = ends[0].io.connect(&address).unwrap();
        let mut pair =
            Self { ends, carrier, started: Instant::now(), transport, address, link, info };
        if carrier.is_rdma() {
            assert_eq!(pair.try_send(2, 0, &[], b""), Sent::Full);
            pair.until(|pair| {
                let listeners = pair.listener().log.opened.first().map(|(_, info)| info.transport);
                listeners == Some(transport) && !pair.caller().log.upgraded.is_empty()
            });
            pair.info = pair.caller().log.upgraded.remove(0);
        }
        assert_eq!(pair.info.zero_copy.is_ok(), carrier.has_zero_copy());
        pair
    }

    pub(crate) fn is_rdma(&self) -> bool {
        self.carrier.is_rdma()
    }

    pub(crate) fn caller(&mut self) -> &mut End {
        &mut self.ends[0]
    }

    pub(crate) fn listener(&mut self) -> &mut End {
        self.ends.last_mut().unwrap()
    }

    /// As if the caller's process had exited.
    pub(crate) fn drop_caller(&mut self) {
        self.ends.remove(0);
        // Each of these keeps the link's socket open.
        (self.info.zero_copy, self.info.staging) = (Err("it has exited"), None);
        self.info.direct = None;
    }

    /// Tries to send one frame from the caller.
    pub(crate) fn try_send(&mut self, kind: u8, word: u64, head: &[u8], body: &[u8]) -> Sent {
        self.ends[0].io.send(self.link, head, Frame { kind, word, body: Span::new(body) })
    }

    /// Sends one frame from the caller, making progress while there is no room.
    pub(crate) fn send(&mut self, kind: u8, word: u64, head: &[u8], body: &[u8]) {
        self.until(|pair| pair.try_send(kind, word, head, body) != Sent::Full);
    }

    /// Makes progress on both ends until `is_done`.
    pub(crate) fn until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        while !is_done(self) {
            self.step();
        }
    }

    /// Makes progress on both ends once.
    pub(crate) fn step(&mut self) {
        self.ends.iter_mut().for_each(|end| _ = end.progress());
        assert!(self.started.elapsed() < WATCHDOG, "it hangs");
    }

    /// A lone frame leaves at once, except on the double and over RDMA, where none ever does.
    #[track_caller]
    pub(crate) fn assert_prompt(&self, sent: Sent) {
        match self.carrier {
            Carrier::Double | Carrier::VerbsDouble | Carrier::SoftRoce => {
                assert!(matches!(sent, Sent::Gathered(_)), "{sent:?}")
            }
            _ => assert_eq!(sent, Sent::Done),
        }
    }
}

impl End {
    pub(crate) fn progress(&mut self) -> bool {
        self.io.progress(&mut self.log) | self.io.flush()
    }

    /// Arms until there is nothing to do and the second look has been taken.
    pub(crate) fn fall_asleep(&mut self) {
        loop {
            self.io.arm();
            if !self.progress() && !self.is_woken_within(Duration::from_millis(20)) {
                return;
            }
        }
    }

    pub(crate) fn assert_woken(&self) {
        assert!(self.is_woken_within(WATCHDOG), "nothing woke it");
    }

    fn is_woken_within(&self, limit: Duration) -> bool {
        let started = self.io.now();
        self.io.sleep(limit);
        self.io.now() - started < limit
    }
}

impl Sink for Log {
    fn opened(&mut self, link: LinkId, info: LinkInfo) {
        self.opened.push((link, info));
    }

    fn upgraded(&mut self, link: LinkId, outcome: Result<LinkInfo, &'static str>) {
        let info = outcome.expect("no link stays on TCP");
        match self.opened.iter_mut().rfind(|(opened, _)| *opened == link) {
            Some((_, known)) => *known = info,
            None => self.upgraded.push(info),
        }
    }

    fn copied(&mut self, _: LinkId) {
        self.has_copied = true;
    }

    fn frame(&mut self, _: LinkId, Frame { kind, word, body }: Frame<'_>) -> Result<()> {
        match kind {
            POISON => return Err(Error::protocol("poison")),
            Frame::BULK => {
                body.copy_to_slice(&mut self.bulk.0[self.bulk.1..]);
                self.bulk.1 += body.len();
            }
            _ => self.frames.push((kind, word, body.to_vec())),
        }
        Ok(())
    }

    fn window(&mut self, _: LinkId, word: u64) -> Option<Region> {
        let rest = &mut self.bulk.0[self.bulk.1..];
        // SAFETY: the vector is left alone until `filled`.
        (word == 1).then(|| unsafe { Region::new(rest.as_mut_ptr(), rest.len(), MemoryType::Host) })
    }

    fn filled(&mut self, _: LinkId, _: u64, length: usize) -> Result<()> {
        self.bulk.1 += length;
        Ok(())
    }

    fn ended(&mut self, _: LinkId, cause: Error) {
        self.ended.push((cause, self.frames.len()));
    }
}
