//! Two engines in one thread, doing every kind of operation in a seeded order.
//!
//! Each operation must end exactly once, and what is delivered must be whole and in order. An
//! engine that has been armed runs again only when its descriptor says so.

mod ledger;
mod player;
mod proxy;

use std::time::{Duration, Instant};

use fastrand::Rng;
use tagwire_tests::{Case, Link, Rank, cases};

use self::player::Player;
use self::proxy::Proxy;
use crate::common::{alone, context_with, for_seeds, magnitude};

const WATCHDOG: Duration = Duration::from_secs(60);

pub(crate) fn cases() -> Vec<Case> {
    let proxied = cases![over_a_link_that_splits_and_stalls, over_a_link_that_dies_at_any_byte];
    let proxied = proxied.into_iter().flat_map(|case| case.ranks(1).over(&[Link::Tcp]));
    let all = proxied.chain(alone(cases![with_endpoints_that_come_and_go, with_a_close_by_force]));
    // Otherwise most of the time goes on page faults in buffers that were just given back.
    const KEEP_MEMORY: &str = "glibc.malloc.arena_max=1:glibc.malloc.top_pad=0x8000000";
    all.map(|case| case.prepare(|_, command| _ = command.env("GLIBC_TUNABLES", KEEP_MEMORY)))
        .collect()
}

fn over_a_link_that_splits_and_stalls(_: &Rank) {
    for_seeds(40, |random| play(random, Trouble::Proxy(Proxy::new(usize::MAX))));
}

fn over_a_link_that_dies_at_any_byte(_: &Rank) {
    for_seeds(300, |random| {
        let life = magnitude(random, 22);
        play(random, Trouble::Proxy(Proxy::new(life)))
    });
}

fn with_endpoints_that_come_and_go(_: &Rank) {
    for_seeds(100, |random| play(random, Trouble::Reconnecting));
}

fn with_a_close_by_force(_: &Rank) {
    for_seeds(100, |random| {
        let step = random.usize(..600);
        play(random, Trouble::AbortAt(step))
    });
}

enum Trouble {
    Proxy(Proxy),
    Reconnecting,
    AbortAt(usize),
}

fn play(random: &mut Rng, mut trouble: Trouble) {
    let mut players = [(); 2].map(|()| {
        let budget = ("TAGWIRE_UNMATCHED_BUDGET", random.choice(["0", "256k", "256m"]).unwrap());
        // Without `self`, large messages go in pieces through the ring.
        let transports = std::env::var("TAGWIRE_TLS").unwrap();
        let streams = transports.starts_with('^') && random.bool();
        let transports = ("TAGWIRE_TLS", if streams { "shm" } else { &transports });
        Player::new(&context_with(&[budget, transports]), random.fork())
    });
    for index in 0..2 {
        let (mut address, key) = players[1 - index].card();
        if let Trouble::Proxy(proxy) = &mut trouble {
            address = proxy.front(&address);
        }
        players[index].introduce(address, key);
    }

    let (started, mut is_cut, mut index) = (Instant::now(), false, 0);
    for step in 0.. {
        match &mut trouble {
            Trouble::Proxy(proxy) => {
                proxy.step(random);
                is_cut = proxy.is_dead();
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
}
