//! What every transport must do, run on each: `self`, shared memory, TCP over IPv4 and IPv6, and the
//! test double whose sends and copies complete later.

mod cases;
mod pair;
mod zero_copy;

use std::net::{Ipv6Addr, TcpListener};

use libtest_mimic::{Arguments, Trial};
use pair::{Carrier, Pair};

fn main() {
    let has_ipv6 = TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
    let mut trials = Vec::new();
    for (group, carrier) in [
        ("self", Carrier::Itself),
        ("shm", Carrier::Shm),
        ("tcp_ipv4", Carrier::Ipv4),
        ("tcp_ipv6", Carrier::Ipv6),
        ("double", Carrier::Double),
    ] {
        let between_two = if carrier == Carrier::Itself { &[] } else { cases::BETWEEN_TWO };
        let zero_copy = if carrier.has_zero_copy() { zero_copy::CASES } else { &[] };
        for &(name, case) in [cases::EVERYWHERE, between_two, zero_copy].into_iter().flatten() {
            let trial = Trial::test(format!("{group}::{name}"), move || {
                case(Pair::new(carrier));
                Ok(())
            });
            trials.push(trial.with_ignored_flag(carrier == Carrier::Ipv6 && !has_ipv6));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
