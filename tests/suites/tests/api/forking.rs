//! Forking while other threads are inside the library.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tagwire::{ErrorKind, MemoryType, Window};
use tagwire_tests::{Case, Link, Rank, cases, in_forked_child};

use crate::Refusal;

pub(crate) fn cases() -> Vec<Case> {
    let [case] = cases![a_child_never_waits_for_a_lock_of_its_parent];
    case.ranks(1).over(&[Link::ShmCma, Link::Tcp])
}

fn a_child_never_waits_for_a_lock_of_its_parent(rank: &Rank) {
    let context = rank.context();
    let worker = context.shared_worker().unwrap();
    let peer = worker.connect(&worker.address()).unwrap();
    let window = Window::new(&context, MemoryType::Host, 1 << 16).unwrap();
    let (is_over, bytes) = (AtomicBool::new(false), vec![1u8; 1 << 16]);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                peer.put(window.key(), 0, &bytes).unwrap();
                window.write(0, &bytes).unwrap();
                drop(Window::new(&context, MemoryType::Host, 1).unwrap());
            }
        });
        for _ in 0..50 {
            let (endpoint, receive) = (peer.clone(), worker.irecv(1, vec![0u8]));
            let status = in_forked_child(|| {
                assert_eq!(endpoint.send(1, "").refusal(), ErrorKind::Forked);
                assert_eq!(receive.wait().refusal(), ErrorKind::Forked);
                assert_eq!(window.write(0, &[1u8]).refusal(), ErrorKind::Forked);
                drop(endpoint);

                let own = context.worker().unwrap();
                let own_window = Window::new(&context, MemoryType::Host, bytes.len()).unwrap();
                let itself = own.connect(&own.address()).unwrap();
                itself.put(own_window.key(), 0, &bytes).unwrap();
                let send = itself.isend(1, bytes.clone());
                assert_eq!(own.recv_vec::<u8>(1).unwrap().0, send.wait().unwrap().buffer);
            });
            assert_eq!(status, 0);
        }
        is_over.store(true, Relaxed);
    });
}
