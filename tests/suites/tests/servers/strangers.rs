//! Callers that say nothing or nonsense, and the handshake on any bytes.

#[allow(unreachable_pub, reason = "the fuzz targets use it as a library")]
#[path = "../../../fuzz/handshake.rs"]
mod checks;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use nix::sys::resource::Resource;
use tagwire::engine::{Engine, Event, Flush};
use tagwire::{ErrorKind, Worker};
use tagwire_tests::{Case, Link, Rank, cases, sandbox};
use tagwire_uct::cm::handshake::{Challenge, Hello, Key, Terms};

use crate::{SECRET, listen};

/// Several times the strangers that a listener keeps.
const CROWD: usize = 600;

pub(crate) fn cases() -> Vec<Case> {
    let apart = cases![
        a_crowd_is_bounded_and_keeps_nobody_out,
        strangers_cannot_take_the_last_descriptors,
        a_burst_of_real_callers_all_get_in
    ];
    let alone = cases![no_bytes_pass_for_a_signature, what_is_no_listener_is_named];
    let all = apart.into_iter().chain(alone.map(|case| case.ranks(1)));
    all.flat_map(|case| case.over(&[Link::Tcp])).collect()
}

/// Of every three, one is silent, one talks nonsense, and one replays a real hello.
fn crowd(address: SocketAddr) -> Vec<TcpStream> {
    sandbox::limit(Resource::RLIMIT_NOFILE, u64::MAX);
    let terms = Terms { client_id: 0, timeout_seconds: 0, takes_shm: 1, takes_tcp: 1 };
    let hello = Hello::new(&Key::new(SECRET.as_bytes()), terms, [7; 16]);
    let words: [&[u8]; 3] = [b"", &[0xAB; 100], bytemuck::bytes_of(&hello)];
    let call = |index: usize| {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(words[index % 3]).unwrap();
        stream
    };
    (0..CROWD).map(call).collect()
}

fn a_crowd_is_bounded_and_keeps_nobody_out(rank: &Rank) {
    let worker = rank.context().worker().unwrap();
    let before = open_descriptors();
    get_in_past_a_crowd(rank, &worker, || assert!(open_descriptors() <= before + 2 * 128 + 3));
}

fn strangers_cannot_take_the_last_descriptors(rank: &Rank) {
    let worker = rank.context().worker().unwrap();
    if rank.index() == 0 {
        sandbox::leave_descriptors(20);
    }
    get_in_past_a_crowd(rank, &worker, || {});
}

/// They all call before any of them answers its challenge.
fn a_burst_of_real_callers_all_get_in(rank: &Rank) {
    sandbox::limit(Resource::RLIMIT_NOFILE, u64::MAX);
    let context = rank.context();
    let worker = context.worker().unwrap();
    let (listener, address) = listen(rank, &worker);
    if let Some(listener) = listener {
        let _peers: Vec<_> = (0..CROWD).map(|_| listener.accept().unwrap()).collect();
        return rank.barrier_with(&worker);
    }
    let mut engine = Engine::new(&context).unwrap();
    for token in 0..CROWD {
        let peer = engine.dial(address, SECRET.as_bytes(), 0).unwrap();
        let _ = engine.flush(peer, Flush::Departed, token);
    }
    let mut accepted = 0;
    while accepted < CROWD {
        engine.progress();
        if let Some(Event::Done(_, outcome)) = engine.next_event() {
            assert!(outcome.error.is_none(), "{outcome:?}");
            accepted += 1;
        }
    }
    rank.barrier_with(&worker);
}

fn get_in_past_a_crowd(rank: &Rank, worker: &Worker, check_server: impl Fn()) {
    match listen(rank, worker) {
        (Some(listener), _) => {
            let _peer = listener.accept().unwrap();
            assert_eq!(worker.recv_vec::<u8>(1).unwrap().0, b"real");
            assert!(listener.try_request().unwrap().is_none(), "a stranger got in");
            check_server();
            rank.barrier_with(worker);
        }
        (None, address) => {
            let _crowd = crowd(address);
            worker.connect_to(address, SECRET).unwrap().send(1, "real").unwrap();
            rank.barrier_with(worker);
        }
    }
}

fn no_bytes_pass_for_a_signature(_: &Rank) {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        // Mostly zeros, so that many messages are a bit or two from the real ones.
        let mut damage = [0; checks::BYTES];
        for _ in 0..random.usize(..3) {
            damage[random.usize(..checks::BYTES)] ^= 1 << random.u8(..8);
        }
        checks::handshake(&damage);
        random.fill(&mut damage);
        checks::handshake(&damage);
    }
}

fn what_is_no_listener_is_named(rank: &Rank) {
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let (mut stream, _) = other.accept().unwrap();
            stream.read_exact(&mut [0; size_of::<Hello>()]).unwrap();
            stream.write_all(&[b'?'; size_of::<Challenge>()]).unwrap();
        });
        let worker = rank.context().worker().unwrap();
        let error = worker.connect_to(other.local_addr().unwrap(), SECRET).unwrap_err();
        assert!(error.kind() == ErrorKind::Refused && error.to_string().contains("no Tagwire"));
    });
}

fn open_descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}
