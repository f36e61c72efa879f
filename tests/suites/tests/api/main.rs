//! The Rust API, call by call, on each link.

mod abandoning;
mod absence;
mod active;
mod calls;
mod closing;
mod direct;
mod forking;
mod futures;
mod huge;
mod layouts;
mod matching;
mod one_sided;
mod replying;
mod reporting;
mod send_modes;
mod threads;
mod withdrawing;

use tagwire::{Error, ErrorKind, Failed};

/// An eager message, one that is eager only over TCP, and one that is copied in several chunks.
const LENGTHS: [usize; 3] = [100, 40_000, (3 << 20) + 1];

fn main() {
    let suites = [
        calls::cases(),
        layouts::cases(),
        matching::cases(),
        abandoning::cases(),
        withdrawing::cases(),
        closing::cases(),
        send_modes::cases(),
        replying::cases(),
        reporting::cases(),
        forking::cases(),
        huge::cases(),
        futures::cases(),
        threads::cases(),
        active::cases(),
        one_sided::cases(),
        absence::cases(),
        direct::cases(),
    ];
    tagwire_tests::run(suites.concat());
}

/// Each of `cases` on each link.
fn over_all_links<const N: usize>(cases: [tagwire_tests::Case; N]) -> Vec<tagwire_tests::Case> {
    cases.into_iter().flat_map(|case| case.over(&tagwire_tests::Link::ALL)).collect()
}

/// The kind of error of a call that must fail.
trait Refusal {
    fn refusal(self) -> ErrorKind;
}

impl<T> Refusal for Result<T, Error> {
    #[track_caller]
    fn refusal(self) -> ErrorKind {
        self.err().expect("it fails").kind()
    }
}

impl<T, B> Refusal for Result<T, Failed<B>> {
    #[track_caller]
    fn refusal(self) -> ErrorKind {
        self.map_err(Error::from).refusal()
    }
}
