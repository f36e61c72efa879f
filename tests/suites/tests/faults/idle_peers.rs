//! A worker with more idle peers than it polls.

use std::time::Duration;

use tagwire::{Endpoint, ErrorKind, Match, Worker};
use tagwire_tests::{Case, Rank, cases};

use crate::common::{alone, assert_carries, drive, finish, manual_workers};

const PEERS: usize = 80;
/// Enough clock ticks for all but a few links to become dormant.
const LULL: Duration = Duration::from_millis(60);

pub(crate) fn cases() -> Vec<Case> {
    alone(cases![
        each_is_heard_by_a_worker_that_polls,
        each_wakes_a_worker_that_sleeps,
        a_flood_to_one_waits_for_room,
        a_death_fails_only_the_receives_that_name_it,
    ])
}

/// The endpoints of many workers to `hub`, which has stopped polling most of their links.
fn idle_peers(hub: &Worker) -> Vec<Endpoint> {
    let connect = |worker: Worker| {
        let peer = worker.connect(&hub.address()).unwrap();
        finish(&[hub, &worker], peer.isend_sync(0, "")).map(|_| peer).unwrap()
    };
    let greetings: Vec<_> = (0..PEERS).map(|_| hub.irecv(0, vec![0u8])).collect();
    let peers = manual_workers::<PEERS>().into_iter().map(connect).collect();
    drop(greetings);
    let since = std::time::Instant::now();
    drive(&[hub], || since.elapsed() > LULL);
    peers
}

fn each_is_heard_by_a_worker_that_polls(_: &Rank) {
    let [hub] = &manual_workers();
    for peer in idle_peers(hub) {
        peer.send(1, "news").unwrap();
        while hub.try_claim(1).unwrap().is_none() {}
        assert_carries(&peer, hub);
    }
}

fn each_wakes_a_worker_that_sleeps(_: &Rank) {
    let [hub] = &manual_workers();
    let peers = idle_peers(hub);
    for peer in peers.iter().chain(&peers) {
        assert!(!hub.wait_until(Some(Duration::from_millis(2)), || false));
        peer.send(1, "news").unwrap();
        assert_eq!(hub.recv_vec::<u8>(1).unwrap().1.sender, peer.worker().id());
    }
}

/// The hub sleeps while the link is full, and only the reader's doorbell can wake it.
fn a_flood_to_one_waits_for_room(rank: &Rank) {
    const MESSAGES: usize = 2000;
    let [hub] = &manual_workers();
    let reader = rank.context().shared_worker().unwrap();
    let first = hub.connect(&reader.address()).unwrap();
    let _others = idle_peers(hub);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..MESSAGES {
                reader.recv(1, &mut [0u8; 8000]).unwrap();
            }
        });
        for _ in 0..MESSAGES {
            first.send(1, &[1u8; 8000]).unwrap();
        }
        first.flush().unwrap();
    });
}

fn a_death_fails_only_the_receives_that_name_it(_: &Rank) {
    let [hub] = &manual_workers();
    let peers = idle_peers(hub);
    let back: Vec<_> =
        peers.iter().map(|it| hub.connect(&it.worker().address()).unwrap()).collect();
    let post = |peer| hub.irecv(Match::ANY.from(peer), vec![0u8]);
    let (early, mut unnamed) = (back.iter().map(post).collect::<Vec<_>>(), hub.irecv(1, vec![0u8]));
    for ((peer, back), mut early) in peers.into_iter().zip(&back).zip(early) {
        let late = post(back);
        assert!(!early.test());
        drop(peer);
        for receive in [early, late] {
            assert_eq!(receive.wait().unwrap_err().error.kind(), ErrorKind::PeerLost);
        }
    }
    assert!(!unnamed.test());
}
