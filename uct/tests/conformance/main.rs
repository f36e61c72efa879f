//! What every transport must do, run on each: `self`, shared memory, TCP over IPv4 and IPv6, the
//! test double whose sends and copies complete later, and RDMA on a test double of verbs and on Soft-RoCE.
//!
//! The last runs only in the guest of `tests/rdma/guest`.

mod cases;
mod header;
mod pair;
mod zero_copy;

use std::net::{Ipv6Addr, TcpListener};

use libtest_mimic::{Arguments, Trial};
use pair::{Carrier, Pair};

fn main() {
    let has_ipv6 = TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
    let is_in_guest = std::fs::exists("/run/tagwire-guest").unwrap_or(false);
    let mut trials = vec![header::trial()];
    for (group, carrier) in [
        ("self", Carrier::Itself),
        ("shm", Carrier::Shm),
        ("tcp_ipv4", Carrier::Ipv4),
        ("tcp_ipv6", Carrier::Ipv6),
        ("double", Carrier::Double),
        ("verbs_double", Carrier::VerbsDouble),
        ("softroce", Carrier::SoftRoce),
    ] {
        let between_two = if carrier == Carrier::Itself { &[] } else { cases::BETWEEN_TWO };
        let zero_copy = if carrier.has_zero_copy() { zero_copy::CASES } else { &[] };
        let rdma = if carrier.is_rdma() { cases::OVER_RDMA } else { &[] };
        let is_absent = match carrier {
            Carrier::Ipv6 => !has_ipv6,
            Carrier::SoftRoce => !is_in_guest,
            // A process has only one libibverbs.
            Carrier::VerbsDouble => is_in_guest,
            _ => false,
        };
        for &(name, case) in [cases::EVERYWHERE, between_two, zero_copy, rdma].into_iter().flatten()
        {
            let trial = Trial::test(format!("{group}::{name}"), move || {
                case(Pair::new(carrier));
                Ok(())
            });
            trials.push(trial.with_ignored_flag(is_absent));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
