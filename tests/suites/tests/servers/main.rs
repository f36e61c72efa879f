//! Listeners, connections, streams, and what an async service needs.

mod connections;
mod services;
mod strangers;
mod streams;

use std::net::SocketAddr;

use tagwire::{Endpoint, Listener, Mode, Worker};
use tagwire_tests::{Case, Link, Rank};

const SECRET: &str = "open sesame";
/// Long enough to wait for its receive on every link.
const LARGE: usize = 1 << 20;

fn main() {
    let suites = [connections::cases(), strangers::cases(), streams::cases(), services::cases()];
    tagwire_tests::run(OVER_RDMA.added_to(suites.concat()));
}

fn on_both_links(cases: impl IntoIterator<Item = Case>) -> Vec<Case> {
    cases.into_iter().flat_map(|case| case.over(&[Link::ShmCma, Link::Tcp])).collect()
}

/// Rank 0's listener, and for every rank its address.
fn listen<M: Mode>(rank: &Rank, worker: &Worker<M>) -> (Option<Listener<M>>, SocketAddr) {
    let listener = (rank.index() == 0).then(|| worker.listen("127.0.0.1:0", SECRET).unwrap());
    let text = listener.as_ref().map(|it| it.local_addr().to_string()).unwrap_or_default();
    let address = str::from_utf8(&rank.gather(text.as_bytes())[0]).unwrap().parse().unwrap();
    (listener, address)
}

/// One end of a connection from rank 1 to rank 0.
fn connection<M: Mode>(rank: &Rank, worker: &Worker<M>) -> Endpoint<M> {
    match listen(rank, worker) {
        (Some(listener), _) => listener.accept().unwrap(),
        (None, address) => worker.connect_to(address, SECRET).unwrap(),
    }
}

const OVER_RDMA: tagwire_tests::OverRdma = tagwire_tests::OverRdma {
    both: &[
        "a_close_delivers_everything_and_is_then_heard",
        "both_sides_may_write_before_either_reads",
    ],
    double: &[
        "another_worker_can_take_the_connection",
        "both_ends_can_put_and_get",
        "writes_and_reads_of_any_lengths_agree",
    ],
    soft_roce: &["a_lost_writer_is_an_error_and_no_end"],
};
