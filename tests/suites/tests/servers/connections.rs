//! Making, refusing and ending connections.

use tagwire::{
    Config, Context, ErrorKind, Match, MemoryType, Path, RemoteKey, Transport, Window, Worker,
};
use tagwire_tests::{Case, Link, Memory, Rank, assert_same, cases, pattern};

use crate::{LARGE, SECRET, connection, listen, on_both_links};

pub(crate) fn cases() -> Vec<Case> {
    let mut all = on_both_links(cases![
        each_failure_to_connect_has_its_kind,
        two_connections_have_their_own_names_and_ends,
        a_close_delivers_everything_and_is_then_heard,
        a_message_outlasts_a_close_by_force,
        another_worker_can_take_the_connection,
        both_ends_can_put_and_get,
        what_departed_clients_leave_stays_within_the_budget,
        what_a_client_without_credit_hands_over_is_kept,
    ]);
    let [paths, other_user] = cases![one_host_takes_its_fastest_path, another_user_gets_tcp];
    all.extend(paths.across(&[Link::ShmCma, Link::Tcp], &Memory::ALL));
    let other_user = other_user.prepare(|_, command| _ = command.env("TAGWIRE_TLS", "all"));
    all.push(other_user.needs("namespaces", || nix::unistd::geteuid().is_root()));
    all
}

fn one_host_takes_its_fastest_path(rank: &Rank) {
    let worker = rank.context().worker().unwrap();
    let (peer, mut buffer) =
        (connection(rank, &worker), rank.allocate(&pattern(rank.index(), LARGE)));
    assert_eq!(peer.route(&buffer, MemoryType::Host).unwrap().transport, rank.link().transport());
    if rank.index() == 0 {
        worker.recv(Match::ANY.from(&peer), &mut buffer).unwrap();
        assert_same(&buffer.to_vec().unwrap(), &pattern(1, LARGE), "the message");
        let expected = match (rank.link(), rank.memory()) {
            (Link::Tcp, _) => Some(Path::Stream),
            (_, Memory::Host) => Some(Path::Mapped),
            (_, Memory::Device(_)) => Some(Path::GpuIpc),
            (_, Memory::Managed(_)) => None,
        };
        assert!(expected.is_none_or(|path| worker.statistics().received(path) == 1));
    } else {
        peer.send(1, &buffer).unwrap();
    }
    rank.barrier_with(&worker);
}

fn another_user_gets_tcp(rank: &Rank) {
    if rank.index() == 1 {
        nix::unistd::setuid(65534.into()).unwrap();
    }
    let worker = rank.context().worker().unwrap();
    let peer = connection(rank, &worker);
    assert_eq!(peer.route("", MemoryType::Host).unwrap().transport, Transport::Tcp);
    peer.send(1, "hello").unwrap();
    assert_eq!(worker.recv_vec::<u8>(1).unwrap().0, b"hello");
    rank.barrier_with(&worker);
}

fn each_failure_to_connect_has_its_kind(rank: &Rank) {
    let worker = rank.context().worker().unwrap();
    let (listener, address) = listen(rank, &worker);
    let failure = |secret| worker.connect_to(address, secret).unwrap_err().kind();
    if let Some(listener) = listener {
        assert_eq!(worker.listen(address, SECRET).unwrap_err().kind(), ErrorKind::InUse);
        assert_eq!(worker.listen("127.0.0.1:0", "").unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_eq!(worker.connect_to("no port", "").unwrap_err().kind(), ErrorKind::InvalidInput);
        let request = listener.request().unwrap();
        assert!(request.peer_addr().ip().is_loopback());
        request.reject();
        assert!(listener.try_request().unwrap().is_none(), "a wrong secret made a request");
        drop(listener);
        rank.barrier();
    } else {
        assert_eq!([failure("a guess"), failure("")], [ErrorKind::AccessDenied; 2]);
        assert_eq!(failure(SECRET), ErrorKind::Rejected { code: 0 });
        rank.barrier();
        assert_eq!(failure(SECRET), ErrorKind::Refused);
    }
}

fn two_connections_have_their_own_names_and_ends(rank: &Rank) {
    let worker = rank.context().worker().unwrap();
    let (first, second) = (connection(rank, &worker), connection(rank, &worker));
    let their_id = rank.addresses(&worker)[1 - rank.index()].id();
    assert!(first.id() != second.id() && first.id() != their_id && second.id() != their_id);
    if rank.index() == 0 {
        let envelope = worker.recv(Match::ANY.from(&second), &mut [0u8; 8]).unwrap();
        assert_eq!(envelope.tag, 2);
        assert_eq!(worker.recv_vec::<u8>(Match::ANY.from(&first)).unwrap().1.tag, 1);
        let lost = worker.recv_vec::<u8>(Match::ANY.from(&first)).unwrap_err();
        assert_eq!(lost.kind(), ErrorKind::PeerLost);
        worker.reply_endpoint(&envelope).unwrap().send(3, "reply").unwrap();
    } else {
        first.send(1, "first").unwrap();
        second.send(2, "second").unwrap();
        drop(first);
        assert_eq!(worker.recv_vec::<u8>(3).unwrap().1.sender, second.id());
    }
    rank.barrier_with(&worker);
}

fn a_close_delivers_everything_and_is_then_heard(rank: &Rank) {
    let worker = rank.context().worker().unwrap();
    let peer = connection(rank, &worker);
    if rank.index() == 0 {
        worker.wait_until(None, || peer.status().is_err());
        assert_eq!(peer.send(1, "late").unwrap_err().kind(), ErrorKind::PeerLost);
        peer.close().unwrap();
        assert_same(&worker.recv_vec(1).unwrap().0, &pattern(1, LARGE), "the message");
    } else {
        let send = peer.isend(1, pattern(1, LARGE));
        peer.close().unwrap();
        send.wait().unwrap();
    }
    rank.barrier_with(&worker);
}

fn a_message_outlasts_a_close_by_force(rank: &Rank) {
    let worker = rank.context().worker().unwrap();
    let peer = connection(rank, &worker);
    if rank.index() == 0 {
        peer.send(1, "goodbye").unwrap();
        peer.abort();
    } else {
        worker.wait_until(None, || peer.status().is_err());
        assert_eq!(worker.recv_vec::<u8>(1).unwrap().0, b"goodbye");
    }
    rank.barrier();
}

fn another_worker_can_take_the_connection(rank: &Rank) {
    let (front, back) = (rank.context().worker().unwrap(), rank.context().worker().unwrap());
    let peer = match listen(rank, &front) {
        (Some(listener), _) => listener.request().unwrap().accept_on(&back).unwrap(),
        (None, address) => back.connect_to(("localhost", address.port()), SECRET).unwrap(),
    };
    drop(front);
    peer.send(1, "hello").unwrap();
    assert_eq!(back.recv_vec::<u8>(1).unwrap().0, b"hello");
    rank.barrier_with(&back);
}

fn both_ends_can_put_and_get(rank: &Rank) {
    let context = rank.context();
    let worker = context.worker().unwrap();
    let (peer, window) =
        (connection(rank, &worker), Window::new(&context, MemoryType::Host, LARGE));
    let window = window.unwrap();
    peer.send(1, &window.key().to_bytes()).unwrap();
    let key = RemoteKey::from_bytes(&worker.recv_vec(1).unwrap().0).unwrap();
    let (sent, mut fetched) = (pattern(rank.index(), LARGE), vec![0u8; LARGE]);
    peer.put(key, 0, &sent).unwrap();
    peer.get(key, 0, &mut fetched).unwrap();
    assert_same(&fetched, &sent, "the window");
    rank.barrier_with(&worker);
}

/// Each client starts sends that nobody receives, and leaves with those that completed.
fn what_departed_clients_leave_stays_within_the_budget(rank: &Rank) {
    const CLIENTS: usize = 40;
    const BUDGET: usize = 1 << 20;
    const LENGTH: usize = 4000;
    const SENDS: usize = 50;
    let worker = worker_with_budget(BUDGET);
    let (listener, address) = listen(rank, &worker);
    if let Some(listener) = listener {
        for _ in 0..CLIENTS {
            let client = listener.accept().unwrap();
            worker.recv_vec::<u8>(2).unwrap();
            worker.wait_until(None, || client.status().is_err());
        }
        let completed = usize::from_le_bytes(rank.hear(1).try_into().unwrap());
        assert!((BUDGET / 2..2 * BUDGET).contains(&(completed * LENGTH)), "{completed} were kept");
        for _ in 0..completed {
            assert_same(&worker.recv_vec(1).unwrap().0, &pattern(1, LENGTH), "a message");
        }
        assert!(worker.try_probe(Match::ANY).unwrap().is_none());
        rank.barrier();
        // With room again, a small send does not wait for its receive.
        let _client = listener.accept().unwrap();
        return rank.barrier_with(&worker);
    }
    let mut completed = 0usize;
    for _ in 0..CLIENTS {
        let server = worker.connect_to(address, SECRET).unwrap();
        let sends: Vec<_> = (0..SENDS).map(|_| server.isend(1, pattern(1, LENGTH))).collect();
        server.send_sync(2, "").unwrap();
        server.abort();
        completed += sends.into_iter().filter_map(|send| send.wait().ok()).count();
    }
    rank.tell(0, &completed.to_le_bytes());
    rank.barrier();
    let server = worker.connect_to(address, SECRET).unwrap();
    server.send(1, "").unwrap();
    rank.barrier_with(&worker);
}

/// The first client overdraws the budget. The second's close waits until the server has worked that off.
fn what_a_client_without_credit_hands_over_is_kept(rank: &Rank) {
    const SENDS: usize = 40;
    let (worker, bytes) = (worker_with_budget(64 << 10), pattern(1, 4000));
    let (listener, address) = listen(rank, &worker);
    if let Some(listener) = listener {
        let first = listener.accept().unwrap();
        worker.wait_until(None, || first.status().is_err());
        drop(first);
        worker.progress();
        let second = listener.accept().unwrap();
        worker.probe(2).unwrap();
        (0..SENDS).for_each(|_| assert_same(&worker.recv_vec(1).unwrap().0, &bytes, "the backlog"));
        worker.wait_until(None, || second.status().is_err());
        return assert_same(&worker.recv_vec(2).unwrap().0, &bytes, "the late message");
    }
    let server = worker.connect_to(address, SECRET).unwrap();
    (0..SENDS).for_each(|_| server.send(1, &bytes).unwrap());
    server.close().unwrap();
    let server = worker.connect_to(address, SECRET).unwrap();
    let send = server.isend(2, bytes);
    server.close().unwrap();
    send.wait().unwrap();
}

fn worker_with_budget(bytes: usize) -> Worker {
    let mut config = Config::from_env().unwrap();
    config.set("TAGWIRE_UNMATCHED_BUDGET", &bytes.to_string()).unwrap();
    Context::with_config(config).unwrap().worker().unwrap()
}
