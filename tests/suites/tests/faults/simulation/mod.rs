//! Two engines in one thread, doing every kind of operation in a seeded order.
//!
//! Each operation must end exactly once, and what is delivered must be whole and in order. An
//! engine that has been armed runs again only when its descriptor says so.
//!
//! Over real sockets and rings, the kernel and the clock have a say in the order too. On the test
//! double of a transport they have none, and a seed fixes the whole schedule.

mod ledger;
mod player;
mod proxy;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fastrand::Rng;
use tagwire::Path;
use tagwire::engine::{Engine, Statistics};
use tagwire_tests::{Adapter, Case, Link, Rank, cases};
use tagwire_transport_double::Network;

use self::player::Player;
use self::proxy::Proxy;
use crate::common::{alone, context_with, for_seeds, magnitude};

const WATCHDOG: Duration = Duration::from_secs(60);

pub(crate) fn cases() -> Vec<Case> {
    let proxied = cases![over_a_link_that_splits_and_stalls, over_a_link_that_dies_at_any_byte];
    let proxied = proxied.into_iter().flat_map(|case| case.ranks(1).over(&[Link::Tcp]));
    let simulated = cases![
        on_the_double_with_delays_stalls_and_failing_copies,
        on_the_double_with_a_cut,
        on_the_double_with_endpoints_that_come_and_go,
        on_the_double_with_a_close_by_force,
        on_the_double_a_seed_fixes_the_whole_schedule,
    ];
    let over_rdma = cases![
        over_rdma_with_endpoints_that_come_and_go,
        over_rdma_with_a_close_by_force,
        over_rdma_with_a_cut,
    ];
    // A cut in mid-handshake, and a refused registration, each bring a warning.
    let over_rdma = over_rdma.map(|case| case.ranks(1).may_print().on_adapter(Adapter::Double));
    let all = proxied
        .chain(over_rdma)
        .chain(alone(cases![with_endpoints_that_come_and_go, with_a_close_by_force]))
        .chain(simulated.into_iter().map(|case| case.ranks(1)));
    // Otherwise most of the time goes on page faults in buffers that were just given back.
    const KEEP_MEMORY: &str = "glibc.malloc.arena_max=1:glibc.malloc.top_pad=0x8000000";
    all.map(|case| case.prepare(|_, command| _ = command.env("GLIBC_TUNABLES", KEEP_MEMORY)))
        .collect()
}

fn over_a_link_that_splits_and_stalls(_: &Rank) {
    for_seeds(40, |random| _ = play(random, None, Trouble::Proxy(Proxy::new(usize::MAX))));
}

fn over_a_link_that_dies_at_any_byte(_: &Rank) {
    for_seeds(300, |random| {
        let life = magnitude(random, 22);
        play(random, None, Trouble::Proxy(Proxy::new(life)));
    });
}

fn with_endpoints_that_come_and_go(_: &Rank) {
    for_seeds(100, |random| _ = play(random, None, Trouble::Reconnecting));
}

fn with_a_close_by_force(_: &Rank) {
    for_seeds(100, |random| {
        let step = random.usize(..600);
        play(random, None, Trouble::AbortAt(step));
    });
}

fn on_the_double_with_delays_stalls_and_failing_copies(_: &Rank) {
    for_seeds(200, |random| _ = play_on_the_double(random, Trouble::None));
}

fn on_the_double_with_a_cut(_: &Rank) {
    for_seeds(200, |random| {
        let step = random.usize(..1500);
        play_on_the_double(random, Trouble::CutAt(step));
    });
}

fn on_the_double_with_endpoints_that_come_and_go(_: &Rank) {
    for_seeds(200, |random| _ = play_on_the_double(random, Trouble::Reconnecting));
}

fn on_the_double_with_a_close_by_force(_: &Rank) {
    for_seeds(200, |random| {
        let step = random.usize(..600);
        play_on_the_double(random, Trouble::AbortAt(step));
    });
}

fn on_the_double_a_seed_fixes_the_whole_schedule(_: &Rank) {
    let run = |seed| {
        let troubles = [Trouble::Reconnecting, Trouble::CutAt(500), Trouble::AbortAt(300)];
        troubles.map(|trouble| play_on_the_double(&mut Rng::with_seed(seed), trouble))
    };
    let runs: Vec<_> = (0..10).map(run).collect();
    for (seed, first) in runs.iter().enumerate() {
        for (first, again) in first.iter().zip(run(seed as u64)) {
            assert_eq!(first.endings, again.endings, "seed {seed} took another course");
        }
        let is_repeated = runs[..seed].iter().any(|other| other[0].endings == first[0].endings);
        assert!(!is_repeated, "seed {seed} took the course of another");
    }
    // The schedules must hold zero-copy transfers, and the fragments that follow a failed one.
    for path in [Path::Eager, Path::Cma, Path::Stream] {
        let traces = runs.iter().flatten();
        assert!(traces.flat_map(|it| it.statistics).any(|it| it.received(path) > 0), "no {path}");
    }
}

fn over_rdma_with_endpoints_that_come_and_go(_: &Rank) {
    play_over_rdma(|_| Trouble::Reconnecting);
}

fn over_rdma_with_a_close_by_force(_: &Rank) {
    play_over_rdma(|random| Trouble::AbortAt(random.usize(..600)));
}

fn over_rdma_with_a_cut(_: &Rank) {
    play_over_rdma(|random| Trouble::CutAt(random.usize(..1500)));
}

/// On adapters with and without shared queues, some of which have little room for registrations.
fn play_over_rdma(trouble: fn(&mut Rng) -> Trouble) {
    let uncopied = AtomicU64::new(0);
    for_seeds(100, |random| {
        tagwire_verbs_double::control(|controls| {
            (controls.seed, controls.is_cut) = (Some(random.u64(..)), false);
            (controls.is_basic, controls.longest_message) = (random.u8(..4) == 0, Some(16 << 10));
            let pools = if controls.is_basic { 1950 << 10 } else { 4150 << 10 };
            controls.lockable = (random.u8(..4) == 0).then(|| pools + random.usize(..100 << 10));
        });
        let trouble = trouble(random);
        for statistics in play(random, None, trouble).statistics {
            uncopied.fetch_add(statistics.received(Path::Dma), Relaxed);
        }
        assert_eq!(tagwire_verbs_double::counts().objects, 0, "something was left behind");
    });
    assert!(uncopied.into_inner() > 0);
}

/// What happened in one game.
struct Trace {
    /// How each operation ended, and in which step, at which simulated time and for which player.
    endings: Vec<(usize, Option<Duration>, usize, String)>,
    statistics: [Statistics; 2],
}

enum Trouble {
    None,
    /// The test double's network, or that of the verbs double, is cut at this step.
    CutAt(usize),
    Proxy(Proxy),
    Reconnecting,
    AbortAt(usize),
}

fn play_on_the_double(random: &mut Rng, trouble: Trouble) -> Trace {
    let network = Network::new(random.u64(..));
    play(random, Some(&network), trouble)
}

/// Plays on `network`, or without one, on the transports of the variant.
fn play(random: &mut Rng, network: Option<&Network>, mut trouble: Trouble) -> Trace {
    let mut players = [(); 2].map(|()| {
        let budget = ("TAGWIRE_UNMATCHED_BUDGET", random.choice(["0", "256k", "256m"]).unwrap());
        // Without `self`, large messages go in pieces through the ring.
        let transports = std::env::var("TAGWIRE_TLS").unwrap();
        let streams = transports.starts_with('^') && random.bool();
        let transports = ("TAGWIRE_TLS", if streams { "shm" } else { &transports });
        let context = context_with(&[budget, transports, ("TAGWIRE_RDMA_COPY_LIMIT", "10k")]);
        let engine = match network {
            Some(it) => Engine::with_interface(&context, it.interface(context.config()).unwrap()),
            None => Engine::new(&context).unwrap(),
        };
        Player::new(&context, engine, random.fork())
    });
    for index in 0..2 {
        let (mut address, key) = players[1 - index].card();
        if let Trouble::Proxy(proxy) = &mut trouble {
            address = proxy.front(&address);
        }
        players[index].introduce(address, key);
    }

    let (started, mut is_cut, mut index) = (Instant::now(), false, 0);
    let mut endings = Vec::new();
    for step in 0.. {
        if let Some(network) = network {
            network.advance(Duration::from_micros(magnitude(random, 6) as u64));
        }
        match &mut trouble {
            Trouble::Proxy(proxy) => {
                proxy.step(random);
                is_cut = proxy.is_dead();
            }
            Trouble::CutAt(when) if step == *when => {
                match network {
                    Some(network) => network.cut(),
                    None => tagwire_verbs_double::control(|controls| controls.is_cut = true),
                }
                is_cut = true;
            }
            Trouble::Reconnecting if random.u8(..) < 32 => players[index].release(),
            Trouble::AbortAt(when) if step >= *when && players.iter().all(Player::is_connected) => {
                // Also the links of which it had not heard, and which the peer may be using.
                players[0].abort();
                is_cut = true;
            }
            _ => {}
        }
        index ^= usize::from(random.u8(..) < 64);
        players[index].step();
        let time = network.map(Network::elapsed);
        endings.extend(players[index].take_endings().into_iter().map(|it| (step, time, index, it)));
        let [first, second] = &players;
        if first.is_done(second) && second.is_done(first) {
            break;
        }
        assert!(started.elapsed() < WATCHDOG, "hung with {first:?} and {second:?}");
    }
    players.iter_mut().for_each(Player::stop);
    let [first, second] = &players;
    first.audit(second, is_cut);
    second.audit(first, is_cut);
    // The proxy goes first, as a worker's end waits until its last bytes are taken.
    drop(trouble);
    Trace { endings, statistics: players.each_ref().map(Player::statistics) }
}
