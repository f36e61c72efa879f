//! Connecting when callers are strangers, addresses are wrong or descriptors run out.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{Uid, geteuid, setuid};
use tagwire::{Address, ErrorKind, Match, Worker};
use tagwire_tests::{Case, Link, Rank, cases};
use tagwire_ucs::sys::socket;
use tagwire_uct::WIRE_VERSION;

use crate::common::{
    MANUAL, alone, apart, assert_carries, assert_next, context_with, drive, finish, warnings_of,
    workers,
};

pub(crate) fn cases() -> Vec<Case> {
    let mut all = alone(cases![
        a_worker_without_descriptors_names_the_limit,
        a_wrong_secret_does_not_get_in,
        a_stranger_loses_only_its_own_connection,
    ]);
    all.extend(apart(cases![
        a_caller_without_descriptors_names_the_limit,
        a_listener_without_descriptors_warns_and_loses_nothing,
    ]));
    let shm = cases![
        a_full_backlog_only_delays_a_caller,
        too_many_descriptors_in_flight_only_delay_a_caller,
    ];
    all.extend(shm.into_iter().flat_map(|case| case.ranks(1).over(&[Link::ShmOnly])));
    let tcp = cases![
        the_right_socket_is_found_behind_wrong_ones,
        another_wire_version_is_refused,
        a_caller_that_computes_in_mid_handshake_gets_in,
    ];
    all.extend(tcp.into_iter().flat_map(|case| case.ranks(1).over(&[Link::Tcp])));
    all
}

/// Takes all descriptors but `spare`, until the result is dropped.
fn leave_only(spare: usize) -> Vec<File> {
    setrlimit(Resource::RLIMIT_NOFILE, 128, getrlimit(Resource::RLIMIT_NOFILE).unwrap().1).unwrap();
    let mut taken: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
    taken.truncate(taken.len() - spare);
    taken
}

/// Tries `step` with ever more descriptors, until it succeeds.
fn with_ever_more<T>(step: impl Fn() -> tagwire::Result<T>) -> T {
    for spare in 0.. {
        let _taken = leave_only(spare);
        match step() {
            Ok(made) if spare > 0 => return made,
            Ok(_) => panic!("it needed no descriptor"),
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::Limit, "{error}");
                assert!(error.to_string().contains("RLIMIT_NOFILE"), "{error}");
            }
        }
    }
    unreachable!()
}

/// The first worker that can be made has none left for the helper thread, and says so.
fn a_worker_without_descriptors_names_the_limit(rank: &Rank) {
    let ([other], mut worker) = (workers(), None);
    let warnings = warnings_of(|_| worker = Some(with_ever_more(|| rank.context().worker())));
    assert!(warnings.contains("RLIMIT_NOFILE"), "{warnings}");
    let worker = worker.unwrap();
    assert_carries(&other.connect(&worker.address()).unwrap(), &worker);
}

fn a_caller_without_descriptors_names_the_limit(rank: &Rank) {
    let [worker] = workers();
    let addresses = rank.addresses(&worker);
    match rank.index() {
        0 => with_ever_more(|| worker.connect(&addresses[1])).send_sync(1, "").unwrap(),
        _ => assert_next(&worker, Match::ANY, 1, 0),
    }
}

/// However few descriptors it has, the listener either takes the message or says why it waits.
fn a_listener_without_descriptors_warns_and_loses_nothing(rank: &Rank) {
    for spare in 0..4 {
        let [worker] = workers();
        let addresses = rank.addresses(&worker);
        if rank.index() == 1 {
            rank.barrier();
            let peer = worker.connect(&addresses[0]).unwrap();
            peer.send_sync(1, "").unwrap();
            continue;
        }
        let mut receive = worker.irecv(1, Vec::<u8>::new());
        let warnings = warnings_of(|has_warned| {
            let _taken = leave_only(spare);
            rank.barrier();
            drive(&[&worker], || has_warned() || receive.is_complete());
        });
        assert!(
            warnings.contains("RLIMIT_NOFILE") || spare > 0 && warnings.is_empty(),
            "{warnings}"
        );
        receive.wait().unwrap();
    }
}

fn a_full_backlog_only_delays_a_caller(rank: &Rank) {
    let ([caller], listener) = (&workers(), &rank.manual_worker());
    let name = socket2::SockAddr::unix(format!("\0tagwire-{}", listener.id())).unwrap();
    // A caller that has hung up keeps its place until it is accepted.
    let call = || {
        let kind = socket2::Type::STREAM.nonblocking();
        socket2::Socket::new(socket2::Domain::UNIX, kind, None).unwrap().connect(&name).err()
    };
    let refusal = std::iter::repeat_with(call).flatten().next().unwrap();
    assert_eq!(refusal.kind(), io::ErrorKind::WouldBlock);
    assert_is_delayed(caller, listener, || {});
}

/// The kernel counts them for each user but root, against the sender's own limit.
fn too_many_descriptors_in_flight_only_delay_a_caller(_: &Rank) {
    if geteuid().is_root() {
        setuid(Uid::from_raw(65534)).unwrap();
    }
    let [caller, listener] = &workers();
    drop(leave_only(0));
    let (full, cargo) = (UnixStream::pair().unwrap(), File::open("/dev/null").unwrap());
    let send = || socket::send_descriptor(&full.0, &[0], cargo.as_fd()).err();
    let refusal = std::iter::repeat_with(send).flatten().next().unwrap();
    assert_eq!(refusal.raw_os_error(), Some(libc::ETOOMANYREFS));
    assert_is_delayed(caller, listener, || drop(full));
}

/// A first send stays pending until `make_way` and the listener's progress, and then arrives.
fn assert_is_delayed(caller: &Worker, listener: &Worker, make_way: impl FnOnce()) {
    let mut send = caller.connect(&listener.address()).unwrap().isend(1, "");
    assert!(!send.wait_timeout(Duration::from_millis(30)));
    make_way();
    finish(&[caller, listener], send).unwrap();
    assert_next(listener, Match::ANY, 1, 0);
}

fn a_wrong_secret_does_not_get_in(rank: &Rank) {
    let [caller, listener] = &workers();
    let mut bytes = listener.address().to_bytes();
    bytes[Address::PREFIX_LENGTH + 8] ^= 1;
    let peer = caller.connect(&Address::from_bytes(&bytes).unwrap()).unwrap();
    let error = finish(&[caller, listener], peer.isend_sync(1, "")).unwrap_err();
    assert!(rank.link() != Link::Tcp || error.to_string().contains("secret"), "{error}");
    assert_eq!(listener.try_probe(Match::ANY).unwrap(), None);
    assert_carries(&caller.connect(&listener.address()).unwrap(), listener);
}

fn a_stranger_loses_only_its_own_connection(rank: &Rank) {
    let context = context_with(&[("TAGWIRE_LINK_TIMEOUT", "2s")]);
    let (friend, listener) = (context.worker().unwrap(), context.worker().unwrap());
    let peer = friend.connect(&listener.address()).unwrap();
    assert_carries(&peer, &listener);
    let http = b"GET / HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n";
    let words: [&[u8]; 4] = [http, &[0xFF; 4096], &hello(WIRE_VERSION, &listener)[..20], b""];
    let mut strangers = words.map(|words| call(rank.link(), &listener, words));
    assert_carries(&peer, &listener);
    // A silent caller on the Unix socket is our own user, perhaps waiting to send its descriptor.
    let count = if rank.link() == Link::Tcp { 4 } else { 3 };
    for stranger in &mut strangers[..count] {
        drive(&[&friend, &listener], || is_dropped(stranger));
    }
    assert_carries(&peer, &listener);
    assert_eq!(listener.try_probe(Match::ANY).unwrap(), None);
}

fn the_right_socket_is_found_behind_wrong_ones(rank: &Rank) {
    // A time-out that the watchdog would not outlast: the wrong ones must not be waited for.
    let caller = context_with(&[("TAGWIRE_LINK_TIMEOUT", "1h")]).worker().unwrap();
    let (asleep, [awake, right]) = (&rank.manual_worker(), &workers());
    // Bound but not listening, so that nothing else can take the port.
    let closed = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    closed.bind(&std::net::SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
    let mute = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let [asleep_at, awake_at, right_at] =
        [asleep, awake, right].map(|it| it.address().sockets()[0]);
    let closed_at = closed.local_addr().unwrap().as_socket().unwrap();

    let wrong = caller.connect(&right.address().via(&[closed_at, awake_at]).unwrap()).unwrap();
    let error = finish(&[&caller, awake], wrong.isend(1, "")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    assert!([closed_at, awake_at].iter().all(|at| error.to_string().contains(&at.to_string())));

    let sockets = [closed_at, mute.local_addr().unwrap(), asleep_at, awake_at, right_at];
    let peer = caller.connect(&right.address().via(&sockets).unwrap()).unwrap();
    finish(&[&caller, awake, right], peer.isend(1, "")).unwrap();
    assert_carries(&peer, right);
    assert_eq!(awake.try_probe(Match::ANY).unwrap(), None);
}

fn another_wire_version_is_refused(_: &Rank) {
    let [worker] = workers();
    let mut bytes = worker.address().to_bytes();
    bytes[2..4].copy_from_slice(&(WIRE_VERSION + 1).to_le_bytes());
    let error = Address::from_bytes(&bytes).unwrap_err().to_string();
    assert!(error.contains(&format!("wire version {}", WIRE_VERSION + 1)), "{error}");

    let mut ours = call(Link::Tcp, &worker, &hello(WIRE_VERSION, &worker));
    let mut theirs = call(Link::Tcp, &worker, &hello(WIRE_VERSION + 1, &worker));
    drive(&[&worker], || ours.read(&mut [0; 64]).is_ok_and(|length| length > 0));
    drive(&[&worker], || is_dropped(&mut theirs));
}

/// The listener drops it for its silence, and it calls again.
fn a_caller_that_computes_in_mid_handshake_gets_in(_: &Rank) {
    let context = context_with(&[("TAGWIRE_LINK_TIMEOUT", "2s"), MANUAL]);
    let (caller, listener) = (context.worker().unwrap(), context.worker().unwrap());
    let peer = caller.connect(&listener.address()).unwrap();
    let mut silent = call(Link::Tcp, &listener, b"");
    drive(&[&listener], || is_dropped(&mut silent));
    assert_carries(&peer, &listener);
}

/// The first message of the TCP handshake, unsigned.
fn hello(version: u16, to: &Worker) -> Vec<u8> {
    let (timeout, from, to) = (30u32.to_le_bytes(), [1; 8], to.id().to_bits().to_le_bytes());
    [b"TW", &version.to_le_bytes()[..], &timeout, &from, &to, &[0; 40]].concat()
}

/// Connects to `worker`'s own listener, and says `words`.
fn call(link: Link, worker: &Worker, words: &[u8]) -> socket2::Socket {
    let mut socket: socket2::Socket = if link == Link::Tcp {
        TcpStream::connect(worker.address().sockets()[0]).unwrap().into()
    } else {
        let name = SocketAddr::from_abstract_name(format!("tagwire-{}", worker.id())).unwrap();
        UnixStream::connect_addr(&name).unwrap().into()
    };
    socket.write_all(words).and(socket.set_nonblocking(true)).unwrap();
    socket
}

/// It must have been told nothing.
fn is_dropped(stranger: &mut impl Read) -> bool {
    match stranger.read(&mut [0]) {
        Ok(length) => assert_eq!(length, 0),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => return false,
        Err(_) => {}
    }
    true
}
