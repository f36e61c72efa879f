//! What every transport must do, run on each: `self`, shared memory, and TCP over IPv4 and IPv6.

mod cases;
mod pair;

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
    ] {
        let between_two = if carrier == Carrier::Itself { &[] } else { cases::BETWEEN_TWO };
        for &(name, case) in cases::EVERYWHERE.iter().chain(between_two) {
            let trial = Trial::test(format!("{group}::{name}"), move || {
                case(Pair::new(carrier));
                Ok(())
            });
            trials.push(trial.with_ignored_flag(carrier == Carrier::Ipv6 && !has_ipv6));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
