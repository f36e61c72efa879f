//! Peers that die, leave, or are cut off in the middle of a copy.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use tagwire::{Endpoint, ErrorKind, Match, Request, Worker};
use tagwire_tests::{Case, Link, Rank, assert_same, cases, in_forked_child, pattern};

use crate::common::{LARGE, apart, assert_next, greet};

/// Long enough that a copy of it can be interrupted.
const HUGE: usize = 32 << 20;

pub(crate) fn cases() -> Vec<Case> {
    let deaths = cases![killed_while_idle, killed_in_mid_message, killed_with_its_queue_full];
    let mut all = apart(deaths.map(|case| case.ranks(3)));
    all.extend(apart(cases![
        a_flush_succeeds_if_a_dead_peer_had_taken_everything,
        what_a_killed_peer_had_flushed_arrives,
        a_thousand_sends_outlive_their_sender,
        sends_that_arrived_succeed_though_the_peer_has_gone,
        nothing_writes_to_a_buffer_after_a_close_by_force,
        nothing_touches_a_buffer_after_its_scope_unwinds,
    ]));
    all.extend(
        cases![a_death_is_noticed_though_a_child_holds_the_socket]
            .into_iter()
            .flat_map(|case| case.over(&[Link::ShmCma])),
    );
    all
}

fn killed_while_idle(rank: &Rank) {
    with_a_victim(rank, |_, _| (), |_, _| Vec::new());
}

fn killed_in_mid_message(rank: &Rank) {
    let victim = |worker: &Worker, peer: &Endpoint| {
        // It answers the offers, and then stops with both copies barely begun.
        worker.probe(2).unwrap();
        std::mem::forget((peer.isend(1, vec![1u8; HUGE]), worker.irecv(2, vec![0u8; HUGE])));
    };
    with_a_victim(rank, victim, |worker, peer| {
        let send = peer.isend(2, vec![2u8; HUGE]);
        worker.probe(1).unwrap();
        // Its send never completed, so its bytes are not owed; ours it never took.
        let receive = worker.irecv(1, vec![0u8; HUGE]);
        vec![send, receive]
    });
}

fn killed_with_its_queue_full(rank: &Rank) {
    with_a_victim(
        rank,
        |_, _| (),
        |_, peer| {
            let sends = std::iter::repeat_with(|| peer.isend(1, vec![0u8; 4096]));
            sends.skip(1000).take(100).collect()
        },
    );
}

/// Rank 1 does `victim` and is killed. Exactly the requests that involve it fail, and rank 2 goes on.
///
/// Ranks 0 and 1 move only inside their calls, so that what is unfinished stays so until the kill.
fn with_a_victim(
    rank: &Rank,
    victim: impl FnOnce(&Worker, &Endpoint),
    start: impl FnOnce(&Worker, &Endpoint) -> Vec<Request<Vec<u8>>>,
) {
    let worker =
        if rank.index() < 2 { rank.manual_worker() } else { rank.context().worker().unwrap() };
    let addresses = rank.addresses(&worker);
    let others = if rank.index() == 0 { &addresses[1..] } else { &addresses[..1] };
    let peers: Vec<_> = others.iter().map(|address| worker.connect(address).unwrap()).collect();
    peers.iter().for_each(greet);
    assert_no_named_files();
    rank.barrier();
    match rank.index() {
        0 => {
            let [dying, living] = &peers[..] else { unreachable!() };
            let mut doomed = start(&worker, dying);
            doomed.push(worker.irecv(Match::tag(3).from(dying), vec![0]));
            doomed.push(dying.isend_sync(4, vec![0]));
            // Its bytes never leave, so the flush below has a loss to report on every link.
            doomed.push(dying.isend(4, vec![0; LARGE]));
            let from_anyone = worker.irecv(3, vec![0u8; LARGE]);
            rank.hear(1);
            rank.kill(1);
            for request in doomed {
                assert_eq!(request.wait().unwrap_err().error.kind(), ErrorKind::PeerLost);
            }
            assert_eq!(dying.send(1, "").unwrap_err().kind(), ErrorKind::PeerLost);
            assert_eq!(dying.flush().unwrap_err().kind(), ErrorKind::PeerLost);
            living.send(5, &pattern(5, LARGE)).unwrap();
            assert_same(&from_anyone.wait().unwrap().buffer, &pattern(3, LARGE), "the survivor's");
        }
        1 => {
            victim(&worker, &peers[0]);
            rank.tell(0, &[]);
            rank.hear(0);
        }
        _ => {
            assert_next(&worker, Match::ANY, 5, LARGE);
            peers[0].send(3, &pattern(3, LARGE)).unwrap();
        }
    }
}

/// Whatever has no name cannot be left behind.
fn assert_no_named_files() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    // An adapter's queues are mapped from its device.
    let is_shared = |line: &&str| line.contains(" rw-s ") && !line.contains("/dev/infiniband/");
    assert!(maps.lines().filter(is_shared).all(|line| line.contains("/memfd:")), "{maps}");
    for descriptor in std::fs::read_dir("/proc/self/fd").unwrap().map(Result::unwrap) {
        let number = descriptor.file_name().to_str().unwrap().parse().unwrap();
        // SAFETY: it only reads a descriptor's flags.
        if unsafe { libc::fcntl(number, libc::F_GETFD) } & libc::FD_CLOEXEC == 0 {
            // Whoever started the test passed this one down. All of ours close on exec.
            continue;
        }
        let target = std::fs::read_link(descriptor.path()).unwrap();
        assert!(!target.starts_with("/dev/shm") && !target.starts_with("/tmp"), "{target:?}");
    }
    let sockets = std::fs::read_to_string("/proc/net/unix").unwrap();
    assert!(sockets.lines().all(|line| !line.contains("tagwire-") || line.contains("@tagwire-")));
}

fn a_flush_succeeds_if_a_dead_peer_had_taken_everything(rank: &Rank) {
    let (worker, peer) = rank.pair();
    if rank.index() == 1 {
        assert_next(&worker, Match::ANY, 1, 8);
        rank.hear(0);
    }
    peer.send_sync(1, &pattern(1, 8)).unwrap();
    peer.flush().unwrap();
    rank.kill(1);
    assert_eq!(worker.probe(Match::ANY.from(&peer)).unwrap_err().kind(), ErrorKind::PeerLost);
    peer.flush().unwrap();
}

fn what_a_killed_peer_had_flushed_arrives(rank: &Rank) {
    let (worker, peer) = rank.manual_pair();
    greet(&peer);
    if rank.index() == 1 {
        (0..200).for_each(|tag| peer.send(tag, &pattern(tag as usize, 100)).unwrap());
        peer.flush().unwrap();
        rank.tell(0, &[]);
        rank.hear(0);
    }
    rank.hear(1);
    // Unread bytes make its kernel reset the connection.
    peer.send(1, "").unwrap();
    rank.kill(1);
    (0..200).for_each(|tag| assert_next(&worker, Match::ANY.from(&peer), tag, 100));
    assert_eq!(worker.probe(Match::ANY.from(&peer)).unwrap_err().kind(), ErrorKind::PeerLost);
}

/// The receiver posts only once the sender is closing. The last sends are small, so it may be gone.
fn a_thousand_sends_outlive_their_sender(rank: &Rank) {
    let length = |tag| if tag % 50 == 7 { LARGE + tag } else { tag };
    let (worker, peer) = rank.pair();
    if rank.index() == 1 {
        (0..1000).for_each(|tag| drop(peer.isend(tag as u64, pattern(tag, length(tag)))));
        rank.tell(0, &[]);
        peer.close().unwrap();
        std::process::exit(0);
    }
    rank.hear(1);
    (0..958).for_each(|tag| assert_next(&worker, Match::ANY, tag, length(tag)));
    rank.progress_until(&worker, || peer.status().is_err());
    assert!(rank.join(1).success());
    (958..1000).for_each(|tag| assert_next(&worker, Match::ANY, tag, length(tag)));
}

/// Over TCP the long message takes the gathered ones with it, before any progress reports them.
fn sends_that_arrived_succeed_though_the_peer_has_gone(rank: &Rank) {
    let last = if rank.link() == Link::Tcp { 40_000 } else { 8 };
    let length = |tag| if tag == 9 { last } else { 8 };
    let (worker, peer) = rank.manual_pair();
    greet(&peer);
    rank.barrier();
    if rank.index() == 1 {
        (0..10).for_each(|tag| assert_next(&worker, Match::ANY, tag, length(tag)));
        std::process::exit(0);
    }
    let sends: Vec<_> =
        (0..10).map(|tag| peer.isend(tag as u64, pattern(tag, length(tag)))).collect();
    assert!(rank.join(1).success());
    for send in sends {
        drop(send.wait().unwrap());
    }
    peer.close().unwrap();
}

fn nothing_writes_to_a_buffer_after_a_close_by_force(rank: &Rank) {
    for round in 0..8 {
        let (worker, peer) = rank.pair();
        if rank.index() == 1 {
            let _ = peer.send(1, &vec![1u8; HUGE]);
            rank.barrier();
            continue;
        }
        worker.probe(1).unwrap();
        let mut receive = worker.irecv(1, vec![0u8; HUGE]);
        receive.wait_timeout(Duration::from_micros(400 * round));
        peer.abort();
        let mut buffer = receive.wait().map_or_else(|failed| failed.buffer, |done| done.buffer);
        // From the back, which is where the sender writes.
        buffer.rchunks_mut(4096).for_each(|page| page.fill(7));
        rank.barrier();
        assert_same(&buffer, &vec![7; HUGE], round);
    }
}

/// The send is received whole or not at all, and the receive's buffer is left alone.
fn nothing_touches_a_buffer_after_its_scope_unwinds(rank: &Rank) {
    let (worker, peer) = rank.pair();
    for round in 0..8 {
        let (mut outgoing, mut incoming) = (vec![1u8; HUGE], vec![0u8; HUGE]);
        if rank.index() == 1 {
            let (send, mut receive) = (peer.isend(round, outgoing), worker.irecv(round, incoming));
            rank.barrier_with(&worker);
            send.wait().unwrap();
            receive.cancel();
            match receive.wait() {
                Ok(done) => assert_same(&done.buffer, &vec![1; HUGE], round),
                Err(failed) => assert_eq!(failed.error.kind(), ErrorKind::Cancelled),
            }
            continue;
        }
        worker.probe(round).unwrap();
        let scope = || {
            worker.scope(|scope| {
                scope.isend(&peer, round, &outgoing);
                scope.irecv(round, &mut incoming);
                worker.wait_until(Some(Duration::from_micros(400 * round)), || false);
                resume_unwind(Box::new(()))
            })
        };
        assert!(catch_unwind(AssertUnwindSafe(scope)).is_err());
        outgoing.fill(7);
        incoming.rchunks_mut(4096).for_each(|page| page.fill(7));
        rank.barrier_with(&worker);
        assert_same(&incoming, &outgoing, round);
    }
}

fn a_death_is_noticed_though_a_child_holds_the_socket(rank: &Rank) {
    let worker = rank.context().worker().unwrap();
    let address = &rank.addresses(&worker)[1 - rank.index()];
    let peer = worker.connect(address).unwrap();
    greet(&peer);
    if rank.index() == 1 {
        in_forked_child(|| {
            rank.tell(0, &[]);
            rank.hear(0);
        });
    }
    rank.hear(1);
    rank.kill(1);
    assert_eq!(worker.probe(Match::ANY.from(&peer)).unwrap_err().kind(), ErrorKind::PeerLost);

    // The child also holds the listener, which must not pass for a live worker.
    let late = rank.context().worker().unwrap().connect(address);
    assert!(late.and_then(|peer| peer.send_sync(1, "")).is_err());
    rank.tell(1, &[]);
}
