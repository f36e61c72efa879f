//! Many workers in few descriptors, where the links to one worker share a socket.

use std::fs::File;
use std::time::Duration;

use nix::sys::resource::Resource;
use tagwire::{Address, Endpoint, ErrorKind, Match, Worker};
use tagwire_tests::{Case, Link, Rank, cases, sandbox};

use crate::common::{assert_carries, drive, finish, manual_workers, open_descriptors};

pub(crate) fn cases() -> Vec<Case> {
    // Its hellos take all the descriptors that an ordinary user may have in flight.
    let [greedy] = cases![two_dozen_workers_a_side_join_all_to_all];
    let apart = [greedy.alone()].into_iter().chain(cases![a_death_ends_every_link]);
    let alone = cases![
        one_link_ends_and_the_others_go_on,
        a_link_that_ends_before_it_is_accepted_delivers,
        each_ring_wakes_the_thread_that_it_is_for,
    ];
    let all = apart.chain(alone.map(|case| case.ranks(1)));
    all.flat_map(|case| case.over(&[Link::ShmCma])).collect()
}

/// Takes a quarter of the descriptors, until the result is dropped.
fn crowd() -> Vec<File> {
    sandbox::limit(Resource::RLIMIT_NOFILE, 256);
    (0..64).map(|_| File::open("/dev/null").unwrap()).collect()
}

fn two_dozen_workers_a_side_join_all_to_all(rank: &Rank) {
    sandbox::limit(Resource::RLIMIT_NOFILE, 1024);
    let workers = manual_workers::<24>();
    let addresses: Vec<Address> = workers.iter().flat_map(|it| rank.addresses(it)).collect();
    let mut requests = Vec::new();
    let mut peers = Vec::new();
    for worker in &workers {
        for address in addresses.iter().filter(|address| address.id() != worker.id()) {
            let peer = worker.connect(address).unwrap();
            requests.push(peer.isend_sync(1, vec![7u8]));
            requests.push(worker.irecv(Match::tag(1).from(&peer), vec![0u8]));
            peers.push(peer);
        }
    }
    let all: Vec<_> = workers.iter().collect();
    for request in requests {
        assert_eq!(finish(&all, request).unwrap(), [7]);
    }
    rank.tell(1 - rank.index(), b"");
    drive(&all, || rank.can_hear(1 - rank.index()));
}

fn a_death_ends_every_link(rank: &Rank) {
    let (_crowd, workers) = (crowd(), manual_workers::<3>());
    let hub = rank.addresses(&workers[0]).swap_remove(1);
    if rank.index() == 1 {
        workers[0].wait_until(None, || false);
    }
    let peers = workers.each_ref().map(|worker| worker.connect(&hub).unwrap());
    rank.kill(1);
    for peer in &peers {
        assert_lost(peer);
    }
}

fn one_link_ends_and_the_others_go_on(_: &Rank) {
    let (_crowd, [hub, first, second, third]) = (crowd(), manual_workers());
    let before = open_descriptors();
    // One at a time: a socket is shared only once its hello has gone, and other processes of
    // our user delay that if they have many descriptors in flight.
    let peers = [&first, &second, &third].map(|worker| {
        let peer = worker.connect(&hub.address()).unwrap();
        assert_carries(&peer, &hub);
        peer
    });
    // The two ends of one socket, and a pidfd for each worker.
    assert_eq!(open_descriptors(), before + 2 + 4);

    let backs = [&first, &second].map(|it| hub.connect(&it.address()).unwrap());
    peers[0].abort();
    assert_lost(&backs[0]);
    backs[1].abort();
    assert_lost(&peers[1]);
    assert_carries(&peers[2], &hub);

    drop((peers, backs));
    drive(&[&hub, &first, &second, &third], || open_descriptors() == before);
    let peer = first.connect(&hub.address()).unwrap();
    assert_carries(&peer, &hub);
    drop(hub);
    assert_lost(&peer);
}

fn a_link_that_ends_before_it_is_accepted_delivers(_: &Rank) {
    let (_crowd, [hub, stays, leaves]) = (crowd(), manual_workers());
    let lasting = stays.connect(&hub.address()).unwrap();
    assert_carries(&lasting, &hub);
    let before = open_descriptors();
    let brief = leaves.connect(&hub.address()).unwrap();
    brief.send(1, "last words").unwrap();
    brief.abort();
    let message = hub.claim(1).unwrap();
    assert_lost(&message.reply_endpoint().unwrap());
    drop((message, brief));
    drive(&[&hub, &leaves], || open_descriptors() == before);
}

/// Far more rings than a socket holds, for sleepers that all read it.
fn each_ring_wakes_the_thread_that_it_is_for(rank: &Rank) {
    const THREADS: usize = 3;
    const ROUNDS: usize = 200;
    let (_crowd, [hub]) = (crowd(), manual_workers());
    let (address, context) = (hub.address(), rank.manual_context());
    std::thread::scope(|scope| {
        let mut peers = Vec::new();
        for _ in 0..THREADS {
            scope.spawn(|| echo(&context.worker().unwrap(), &address, ROUNDS));
            let (_, greeting) = hub.recv_vec::<u8>(0).unwrap();
            peers.push(hub.reply_endpoint(&greeting).unwrap());
        }
        for peer in peers.iter().cycle().take(THREADS * ROUNDS) {
            // Long enough for the others to fall asleep.
            hub.wait_until(Some(Duration::from_micros(300)), || false);
            peer.send(1, "").unwrap();
            hub.recv_vec::<u8>(Match::tag(1).from(peer)).unwrap();
        }
    });
}

fn echo(worker: &Worker, hub: &Address, rounds: usize) {
    let peer = worker.connect(hub).unwrap();
    peer.send(0, "").unwrap();
    for _ in 0..rounds {
        worker.recv_vec::<u8>(1).unwrap();
        peer.send(1, "").unwrap();
    }
}

#[track_caller]
fn assert_lost(peer: &Endpoint) {
    let receive = peer.worker().recv_vec::<u8>(Match::tag(9).from(peer));
    assert_eq!(receive.unwrap_err().kind(), ErrorKind::PeerLost);
}
