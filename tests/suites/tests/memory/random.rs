//! Seeded traffic that mixes every path on one link, and links that are closed in the middle of it.

use std::time::Duration;

use tagwire::buffer::{List, RawBuffer};
use tagwire::memory::Region;
use tagwire::{ErrorKind, Request};
use tagwire_tests::{Case, Link, Memory, Rank, assert_holds, cases, pattern, read, write};

use crate::common::*;

pub(crate) fn cases() -> Vec<Case> {
    let memories = [&[Memory::Host][..], &Memory::DEVICES].concat();
    let all = cases![every_path_at_once, a_forced_close_leaves_each_buffer_right_or_alone];
    all.into_iter().flat_map(|case| case.across(&Link::ALL, &memories)).collect()
}

const AREA: usize = 12 * MIB;
/// Each later close comes this much further into the traffic.
const STEP: Duration = Duration::from_micros(700);

/// Both ranks draw the same numbers.
struct Dice(std::vec::IntoIter<u32>);

impl Dice {
    fn new(seed: usize) -> Self {
        Self(bytemuck::pod_collect_to_vec(&pattern(seed, 64 * KIB)).into_iter())
    }

    fn below(&mut self, limit: usize) -> usize {
        self.0.next().unwrap() as usize % limit
    }
}

/// One message. The places are allocators, by index, and offsets in their areas.
#[derive(Clone, Copy, Debug)]
struct Plan {
    sender: usize,
    from: (usize, usize),
    to: (usize, usize),
    length: usize,
    room: usize,
    /// For the sender and the receiver, whether the buffer is a list.
    is_cut: [bool; 2],
    is_synchronous: bool,
}

/// One rank's memory: a source and a target area from each allocator.
struct Areas {
    bytes: Vec<u8>,
    sources: Vec<Region>,
    targets: Vec<Region>,
}

impl Areas {
    fn new(rank: &Rank) -> Self {
        let mut allocators: Vec<_> = pairs(rank).into_iter().map(|(from, _)| from).collect();
        allocators.dedup();
        allocators.extend(rank.memory().vendor().map(|_| tagwire_tests::gpu::Allocator::Managed));
        let [sources, targets]: [Vec<_>; 2] =
            [(); 2].map(|()| allocators.iter().map(|&it| allocate(rank, it, AREA)).collect());
        let bytes = pattern(1, AREA);
        sources.iter().for_each(|&source| write(source, &bytes));
        Self { bytes, sources, targets }
    }

    fn plan(&self, dice: &mut Dice) -> Vec<Plan> {
        let (mut plans, mut used) = (Vec::new(), 0);
        while used < AREA - 3 * MIB {
            let scale = [100, 20 * KIB, 20 * KIB, 100 * KIB, 600 * KIB, 3 * MIB][dice.below(6)];
            let length = 1 + dice.below(scale);
            let room = if dice.below(6) == 0 { dice.below(length) } else { length };
            plans.push(Plan {
                sender: dice.below(2),
                from: (dice.below(self.sources.len()), dice.below(AREA - length)),
                to: (dice.below(self.targets.len()), used),
                length,
                room,
                is_cut: [(); 2].map(|()| dice.below(8) == 0),
                is_synchronous: dice.below(4) == 0,
            });
            used += room;
        }
        plans
    }

    fn target(&self, plan: Plan) -> Region {
        self.targets[plan.to.0].part(plan.to.1, plan.room).unwrap()
    }

    /// Starts this rank's side of each plan, in an order of its own and with progress between.
    fn start(
        &self,
        (rank, peer): (&Rank, &tagwire::Endpoint),
        plans: &[Plan],
        seed: usize,
    ) -> Vec<(Plan, Request<List<RawBuffer>>)> {
        let (mut dice, mut order) = (Dice::new(2 * seed + rank.index()), Vec::new());
        (0..plans.len()).for_each(|tag| order.insert(dice.below(tag + 1), tag));
        let start = |tag: usize| {
            let (plan, worker) = (plans[tag], peer.worker());
            let is_send = plan.sender == rank.index();
            let source = self.sources[plan.from.0].part(plan.from.1, plan.length).unwrap();
            let whole = if is_send { source } else { self.target(plan) };
            let cut = if plan.is_cut[usize::from(is_send)] { whole.len() / 3 } else { 0 };
            let buffer = List(vec![raw(whole.take(cut)), raw(whole.skip(cut))]);
            (0..dice.below(3)).for_each(|_| _ = worker.progress());
            let request = match (is_send, plan.is_synchronous) {
                (true, true) => peer.isend_sync(tag as u64, buffer),
                (true, false) => peer.isend(tag as u64, buffer),
                (false, _) => worker.irecv(tagwire::Match::tag(tag as u64).from(peer), buffer),
            };
            (plan, request)
        };
        order.into_iter().map(start).collect()
    }

    /// Returns whether the operation was carried out, in which case a receive must hold its bytes.
    fn check(&self, rank: &Rank, plan: Plan, request: Request<List<RawBuffer>>) -> bool {
        let (is_send, error) = (plan.sender == rank.index(), request.wait().err());
        match error.map(|failed| failed.error.kind()) {
            None => assert!(is_send || plan.room == plan.length, "{plan:?}"),
            Some(ErrorKind::Truncated { length, .. }) => assert_eq!(length, plan.length),
            Some(ErrorKind::Cancelled | ErrorKind::PeerLost) => return false,
            Some(other) => panic!("{other:?} for {plan:?}"),
        }
        if !is_send {
            assert_holds(self.target(plan), &self.bytes[plan.from.1..][..plan.room], plan);
        }
        true
    }
}

fn every_path_at_once(rank: &Rank) {
    let (areas, (_worker, peer)) = (Areas::new(rank), rank.pair());
    for seed in 0..12 {
        let plans = areas.plan(&mut Dice::new(1000 + seed));
        for (plan, request) in areas.start((rank, &peer), &plans, seed) {
            assert!(areas.check(rank, plan, request), "{plan:?}");
        }
    }
}

/// A receive that fails gives its buffer back for good, though the peer may have been copying to it.
fn a_forced_close_leaves_each_buffer_right_or_alone(rank: &Rank) {
    let (areas, mut failures) = (Areas::new(rank), 0);
    for seed in 0..12 {
        let ((worker, peer), mut dice) = (rank.pair(), Dice::new(2000 + seed));
        // Over TCP, the link is made by now.
        pass((rank, &peer), 0, areas.targets[0].take(1), seed);
        let started = areas.start((rank, &peer), &areas.plan(&mut dice), seed);
        if rank.index() == seed % 2 {
            (0..seed / 2).for_each(|_| _ = worker.wait_until(Some(STEP), || false));
            peer.abort();
        }
        let mut given_back = Vec::new();
        for (plan, request) in started {
            if !areas.check(rank, plan, request) && plan.sender != rank.index() {
                given_back.push((areas.target(plan), read(areas.target(plan))));
            }
        }
        rank.barrier_with(&worker);
        failures += given_back.len();
        given_back.iter().for_each(|(region, bytes)| assert_holds(*region, bytes, seed));
    }
    assert!(failures > 0, "no close came in time to stop anything");
}
