//! One process of the soak.
//!
//! It prints its address. A line with everyone's addresses starts a round, and any next line ends
//! it. It then prints how many messages and bytes it checked, and the workers that it lost.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

use fastrand::Rng;
use tagwire::{Address, Context, Endpoint, Match, Request, Worker, WorkerId};

use crate::inbox::Inbox;
use crate::message::{self, LANES, TALLY};

const SENDS_IN_FLIGHT: usize = 64;
const LONGEST_ABSENCE: Duration = Duration::from_millis(50);

struct Member {
    worker: Worker,
    peers: HashMap<WorkerId, Peer>,
    sends: Vec<(WorkerId, Request<Vec<u8>>)>,
    inbox: Inbox,
    random: Rng,
    next_absence: Instant,
}

struct Peer {
    address: Address,
    endpoint: Option<Endpoint>,
    sent: [u64; LANES],
    is_lost: bool,
}

pub(crate) fn run(random: Rng) {
    let worker = Context::new().and_then(|context| context.worker()).unwrap();
    println!("{}", worker.address());
    let orders = crate::lines_of(std::io::stdin());
    let mut member = Member {
        worker,
        peers: HashMap::new(),
        sends: Vec::new(),
        inbox: Inbox::default(),
        random,
        next_absence: Instant::now(),
    };
    while let Some(addresses) = member.until_told(&orders, |_| false) {
        member.meet(addresses.split(' ').map(|text| text.parse().unwrap()).collect());
        member.until_told(&orders, Member::send_any);
        member.settle_up();
        let lost = member.peers.iter().filter(|(_, peer)| peer.is_lost);
        let lost: String = lost.map(|(id, _)| format!(" {id}")).collect();
        let Inbox { messages, bytes, .. } = &mut member.inbox;
        println!("{} {}{lost}", std::mem::take(messages), std::mem::take(bytes));
    }
}

impl Member {
    /// Receives, and does `work`, until the supervisor speaks or has gone.
    fn until_told(
        &mut self,
        orders: &Receiver<String>,
        work: impl Fn(&mut Self) -> bool,
    ) -> Option<String> {
        loop {
            match orders.try_recv() {
                Err(TryRecvError::Empty) => {
                    let worked = work(self);
                    self.maybe_go_away();
                    self.step(worked);
                }
                order => return order.ok(),
            }
        }
    }

    /// Now and then computes or sleeps, and leaves what is in flight to the helper thread.
    fn maybe_go_away(&mut self) {
        if Instant::now() < self.next_absence {
            return;
        }
        let end = Instant::now() + self.random_pause();
        match self.random.u8(..3) {
            0 => std::thread::sleep(end - Instant::now()),
            1 => while Instant::now() < end {},
            // These calls enter the worker, and make no progress.
            _ => {
                while Instant::now() < end {
                    self.worker.id();
                }
            }
        }
        self.next_absence = end + 2 * self.random_pause();
    }

    fn random_pause(&mut self) -> Duration {
        LONGEST_ABSENCE.mul_f64(self.random.f64())
    }

    fn meet(&mut self, addresses: Vec<Address>) {
        self.peers.retain(|_, peer| addresses.contains(&peer.address));
        for address in addresses.into_iter().filter(|address| address.id() != self.worker.id()) {
            let peer = Peer { address, endpoint: None, sent: [0; LANES], is_lost: false };
            self.peers.entry(peer.address.id()).or_insert(peer);
        }
    }

    /// Returns whether there was room for a send.
    fn send_any(&mut self) -> bool {
        if self.sends.len() >= SENDS_IN_FLIGHT {
            return false;
        }
        let (&id, peer) = self.random.choice(&mut self.peers).unwrap();
        let lane = self.random.usize(..LANES);
        let tag = message::tag(lane, peer.sent[lane]);
        peer.sent[lane] += 1;
        let Some(endpoint) = peer.endpoint(&self.worker) else { return true };
        let payload = message::payload(self.worker.id(), tag);
        let send = match self.random.u8(..8) {
            0 => endpoint.isend_sync(tag, payload),
            _ => endpoint.isend(tag, payload),
        };
        self.sends.push((id, send));
        if self.random.u8(..) == 0 {
            peer.endpoint = None;
        }
        true
    }

    /// Trades tallies with every peer, and waits until each is met or its sender is lost.
    fn settle_up(&mut self) {
        let mut waiting = Vec::new();
        for (&id, peer) in &mut self.peers {
            let tally = tagwire::bytemuck::cast_slice(&peer.sent).to_vec();
            if let Some(endpoint) = peer.endpoint(&self.worker) {
                self.sends.push((id, endpoint.isend(TALLY, tally)));
                waiting.push((id, self.worker.irecv(Match::tag(TALLY).from(id), vec![0; LANES])));
            }
        }
        let mut tallies = Vec::new();
        while !(waiting.is_empty() && tallies.is_empty() && self.sends.is_empty()) {
            self.maybe_go_away();
            self.step(false);
            for (id, tally) in waiting.extract_if(.., |(_, tally)| tally.is_complete()) {
                match tally.wait() {
                    Ok(done) => tallies.push((id, done.buffer)),
                    Err(_) => self.peers.get_mut(&id).unwrap().is_lost = true,
                }
            }
            tallies.retain(|(id, tally): &(_, Vec<u64>)| self.inbox.counts(*id) != tally[..]);
        }
    }

    fn step(&mut self, mut worked: bool) {
        let senders: Vec<_> = self.peers.keys().copied().collect();
        worked |=
            self.worker.progress() | self.inbox.step(&self.worker, &senders, &mut self.random);
        for (id, send) in self.sends.extract_if(.., |(_, send)| send.is_complete()) {
            self.peers.get_mut(&id).unwrap().is_lost |= send.wait().is_err();
            worked = true;
        }
        if !worked {
            let (inbox, sends) = (&mut self.inbox, &mut self.sends);
            self.worker.wait_until(Some(Duration::from_millis(20)), || {
                inbox.has_news() || sends.iter_mut().any(|(_, send)| send.is_complete())
            });
        }
    }
}

impl Peer {
    fn endpoint(&mut self, worker: &Worker) -> Option<&Endpoint> {
        if self.endpoint.is_none() && !self.is_lost {
            self.endpoint = worker.connect(&self.address).ok();
            self.is_lost = self.endpoint.is_none();
        }
        self.endpoint.as_ref().filter(|_| !self.is_lost)
    }
}
