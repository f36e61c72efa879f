//! Many TCP callers at one worker, of whom some may be strangers.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use nix::sys::resource::Resource;
use tagwire::{Match, Worker};
use tagwire_tests::{Case, Link, Rank, cases, sandbox};

use crate::common::{
    MANUAL, assert_carries, context_with, drive, manual_workers, open_descriptors, workers,
};

/// More than the strangers that a worker keeps.
const CROWD: usize = 800;

pub(crate) fn cases() -> Vec<Case> {
    let alone = cases![
        all_who_dial_a_computing_worker_get_in,
        strangers_cannot_crowd_out_a_caller_that_computes,
        a_replayed_hello_keeps_one_place,
    ];
    let apart = cases![strangers_cannot_take_the_last_descriptors];
    let all = alone.into_iter().map(|case| case.ranks(1)).chain(apart);
    all.flat_map(|case| case.over(&[Link::Tcp])).collect()
}

/// The listener computes while all the callers take their turns, or they compute while it answers each.
fn all_who_dial_a_computing_worker_get_in(_: &Rank) {
    sandbox::limit(Resource::RLIMIT_NOFILE, u64::MAX);
    let context = context_with(&[MANUAL]);
    let callers: Vec<Worker> = (0..CROWD).map(|_| context.worker().unwrap()).collect();
    for is_each_answered in [false, true] {
        let [listener] = manual_workers();
        let dial = |caller: &Worker| caller.connect(&listener.address()).unwrap().isend(1, "");
        let mut sends: Vec<_> = callers.iter().map(dial).collect();
        while !sends.iter_mut().all(|send| send.is_complete()) {
            for caller in &callers {
                take_turn(caller);
                if is_each_answered {
                    take_turn(&listener);
                }
            }
            take_turn(&listener);
        }
        for send in sends {
            send.wait().unwrap();
            listener.recv_vec::<u8>(Match::ANY).unwrap();
        }
    }
}

/// A crowd comes between any two of the caller's turns, and claims to know the worker.
fn strangers_cannot_crowd_out_a_caller_that_computes(_: &Rank) {
    sandbox::limit(Resource::RLIMIT_NOFILE, u64::MAX);
    let [caller, listener] = &manual_workers();
    let mut forged = overheard_hello(listener);
    *forged.last_mut().unwrap() ^= 1;
    let crowded = listener.address().via(&listener.address().sockets()[..1]).unwrap();
    let mut send = caller.connect(&crowded).unwrap().isend(1, "");
    while !send.is_complete() {
        let _strangers = crowd(listener, &forged);
        take_turn(listener);
        take_turn(caller);
    }
    send.wait().unwrap();
}

fn a_replayed_hello_keeps_one_place(_: &Rank) {
    sandbox::limit(Resource::RLIMIT_NOFILE, u64::MAX);
    let [caller, listener] = &workers();
    let before = open_descriptors();
    let _strangers = crowd(listener, &overheard_hello(listener));
    drive(&[listener], || {
        take_turn(listener);
        open_descriptors() <= before + CROWD + 1
    });
    assert_carries(&caller.connect(&listener.address()).unwrap(), listener);
}

fn strangers_cannot_take_the_last_descriptors(rank: &Rank) {
    // A time-out that the watchdog would not outlast: the strangers must not be waited out.
    let context = context_with(&[("TAGWIRE_LINK_TIMEOUT", "1h")]);
    let worker = context.worker().unwrap();
    let address = rank.addresses(&worker).swap_remove(0);
    if rank.index() == 0 {
        sandbox::limit(Resource::RLIMIT_NOFILE, 64);
        worker.recv_vec::<u8>(1).unwrap();
    } else {
        let call = |_| TcpStream::connect(address.sockets()[0]).unwrap();
        let _strangers: Vec<_> = (0..100).map(call).collect();
        worker.connect(&address).unwrap().send_sync(1, "").unwrap();
    }
}

/// Enough progress to act on all that the kernel has for `worker`.
fn take_turn(worker: &Worker) {
    for _ in 0..300 {
        worker.progress();
    }
}

/// Connections to `worker` that have each said `words`.
fn crowd(worker: &Worker, words: &[u8]) -> Vec<TcpStream> {
    let call = |_| {
        let mut stream = TcpStream::connect(worker.address().sockets()[0]).unwrap();
        stream.write_all(words).unwrap();
        stream
    };
    (0..CROWD).map(call).collect()
}

/// What a real caller says first to `worker`, as a wrong socket in the address would hear it.
fn overheard_hello(worker: &Worker) -> Vec<u8> {
    let ([caller], wrong) = (workers(), TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    let address = worker.address().via(&[wrong.local_addr().unwrap()]).unwrap();
    let _peer = caller.connect(&address).unwrap();
    let (mut stream, mut hello) = (wrong.accept().unwrap().0, [0; 256]);
    stream.set_nonblocking(true).unwrap();
    let mut length = 0;
    drive(&[&caller], || stream.read(&mut hello).map(|read| length = read).is_ok());
    hello[..length].to_vec()
}
