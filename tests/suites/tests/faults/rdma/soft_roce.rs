//! What only a kernel shows: lost packets, a cut cable, pinned pages and the limit on them.

use std::process::Command;

use nix::sys::resource::Resource;
use tagwire::buffer::RawBuffer;
use tagwire::{ErrorKind, Match, Path, Transport};
use tagwire_tests::{Adapter, Case, Rank, assert_same, cases, pattern, sandbox};

use super::{Ends, alone_on, wake_ups_in_vain};
use crate::common::{LARGE, finish, warnings_of};

/// Short, but with room for a guest that stalls.
const TIMEOUT: (&str, &str) = ("TAGWIRE_LINK_TIMEOUT", "8s");
const FAR: (&str, &str) = ("TAGWIRE_RDMA_DEVICES", "rxe1:1");

pub(super) fn cases() -> Vec<Case> {
    let all = cases![
        every_size_crosses_the_cable_by_its_path,
        other_pages_at_the_same_address_are_the_ones_sent,
        a_flood_at_a_stalled_receiver_waits_in_order,
        a_waiting_receiver_sleeps,
        nothing_is_lost_when_two_packets_in_a_hundred_are,
        a_cut_of_rdma_alone_fails_the_transfer_at_both_ends,
        a_cut_of_both_networks_is_noticed_while_idle,
        a_wrong_gid_leaves_the_link_on_tcp,
        a_user_with_little_locked_memory_is_told_what_to_raise,
    ];
    alone_on(Adapter::SoftRoce, all.map(Case::alone))
}

/// Ends on `rxe0` and `rxe1`.
fn across(timeout: &[(&str, &str)]) -> Ends {
    let ends = Ends::with(timeout, &[timeout, &[FAR]].concat());
    assert_eq!((ends.route().transport, ends.route().path), (Transport::Rdma, Path::Dma));
    ends
}

/// Drops a share of the packets that leave some interfaces, for as long as it lives.
struct Loss(&'static [&'static str]);

impl Loss {
    fn on(interfaces: &'static [&'static str], share: &str) -> Self {
        interfaces
            .iter()
            .for_each(|it| _ = tc(&format!("qdisc add dev {it} root netem loss {share}")));
        Self(interfaces)
    }
}

impl Drop for Loss {
    fn drop(&mut self) {
        self.0.iter().for_each(|interface| _ = tc(&format!("qdisc del dev {interface} root")));
    }
}

fn tc(arguments: &str) -> String {
    let output = Command::new("tc").args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "tc {arguments}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn bytes_sent_on(interface: &str) -> usize {
    let path = format!("/sys/class/net/{interface}/statistics/tx_bytes");
    std::fs::read_to_string(path).unwrap().trim().parse().unwrap()
}

fn every_size_crosses_the_cable_by_its_path(_: &Rank) {
    let ends = across(&[]);
    let before = ["net0", "lo"].map(bytes_sent_on);
    let edges = [48, 8 << 10, 128 << 10, LARGE].map(|edge| [edge - 1, edge, edge + 1]);
    let lengths = [edges.as_flattened(), &[0, 9 * LARGE + 1]].concat();
    lengths.iter().for_each(|&length| ends.pass(length));
    let received =
        [Path::Eager, Path::Stream, Path::Dma].map(|it| ends.receiver.statistics().received(it));
    assert_eq!(received, [7, 3, 5]);
    assert!(bytes_sent_on("net0") - before[0] > lengths.iter().sum(), "RDMA did not carry it");
    assert!(bytes_sent_on("lo") - before[1] < 4096, "TCP carried more than its probes");
}

/// A registration that was kept by address would send the old pages.
fn other_pages_at_the_same_address_are_the_ones_sent(_: &Rank) {
    let (ends, mut start) = (across(&[]), std::ptr::null_mut());
    for seed in 0..3 {
        let fixed = if seed == 0 { 0 } else { libc::MAP_FIXED };
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: it replaces only its own earlier pages, whose send is over.
        let source = unsafe {
            start = libc::mmap(start, LARGE, access, flags | fixed, -1, 0);
            start.cast::<u8>().copy_from(pattern(seed, LARGE).as_ptr(), LARGE);
            // A source need not be writable.
            libc::mprotect(start, LARGE, libc::PROT_READ);
            RawBuffer::new(start.cast::<u8>(), LARGE)
        };
        let receive = ends.receiver.irecv(1, vec![0u8; LARGE]);
        finish(&ends.both(), ends.peer.isend(1, source)).unwrap();
        assert_same(&finish(&ends.both(), receive).unwrap(), &pattern(seed, LARGE), seed);
    }
    assert_eq!(ends.receiver.statistics().received(Path::Dma), 3);
}

/// Its receive queue runs dry for longer than any retries would last. It is only computing.
fn a_flood_at_a_stalled_receiver_waits_in_order(_: &Rank) {
    let ends = across(&[TIMEOUT]);
    let pinned = || {
        std::fs::read_to_string("/proc/self/status")
            .unwrap()
            .lines()
            .find(|it| it.starts_with("VmPin"))
            .map(String::from)
    };
    let before = pinned().unwrap();
    let mut sends: Vec<_> = (0..1000u64).map(|tag| ends.peer.isend(tag, vec![tag])).collect();
    assert!(!sends[999].wait_timeout(std::time::Duration::from_secs(9)));
    assert_eq!(pinned().unwrap(), before);
    for tag in 0..1000 {
        assert_eq!(
            finish(&ends.both(), ends.receiver.irecv(Match::ANY, vec![0u64])).unwrap(),
            [tag]
        );
    }
    finish(&ends.both(), ends.peer.iflush()).unwrap();
}

fn a_waiting_receiver_sleeps(_: &Rank) {
    let ends = across(&[]);
    let mut receive = ends.receiver.irecv(2, vec![0u8; 8]);
    // A receiver that polled would never sleep, and one on a timer would do so thousands of times.
    assert!((1..50).contains(&wake_ups_in_vain(&mut receive)));
    let send = ends.peer.isend(2, pattern(2, 8));
    assert_same(&receive.wait().unwrap().buffer, &pattern(2, 8), "the message");
    send.wait().unwrap();
}

fn nothing_is_lost_when_two_packets_in_a_hundred_are(_: &Rank) {
    let (ends, _loss) = (across(&[TIMEOUT]), Loss::on(&["net0", "net1"], "2%"));
    let length = |tag: usize| [8, 5000, 30_000, 8, 8, 8, 8, 8, 8, 132_000][tag % 10] + tag;
    let receives: Vec<_> =
        (0..100).map(|tag| ends.receiver.irecv(Match::ANY, vec![0u8; length(tag)])).collect();
    let sends: Vec<_> = (0..100).map(|tag| ends.peer.isend(1, pattern(tag, length(tag)))).collect();
    for (tag, (send, receive)) in sends.into_iter().zip(receives).enumerate() {
        assert_same(
            &finish(&ends.both(), receive).unwrap(),
            &finish(&ends.both(), send).unwrap(),
            tag,
        );
    }
    assert_eq!(ends.receiver.statistics().received(Path::Dma), 10);
    // Chance may have spared them all.
    while tc("-s qdisc show dev net0").contains("dropped 0,") {
        ends.pass(132_000);
    }
}

fn a_cut_of_rdma_alone_fails_the_transfer_at_both_ends(_: &Rank) {
    let ends = across(&[TIMEOUT]);
    let send = ends.peer.isend(1, vec![1u8; 16 * LARGE]);
    let receive = ends.receiver.claim(1).unwrap().irecv(vec![0u8; 16 * LARGE]);
    // The sender has yet to act on the first grants, and no more are coming.
    let _loss = Loss::on(&["net0", "net1"], "100%");
    let errors =
        [finish(&ends.both(), send), finish(&ends.both(), receive)].map(Result::unwrap_err);
    assert!(errors.iter().all(|error| error.kind() == ErrorKind::PeerLost), "{errors:?}");
    let names_it = |error: &tagwire::Error| {
        ["RDMA from rxe", "192.0.2.1", "192.0.2.2", "TAGWIRE_LINK_TIMEOUT"]
            .iter()
            .all(|it| error.to_string().contains(it))
    };
    assert!(errors.iter().any(names_it), "{errors:?}");
}

/// An idle queue pair hears nothing, so it is the socket's silence that tells.
fn a_cut_of_both_networks_is_noticed_while_idle(_: &Rank) {
    let (ends, _loss) = (across(&[TIMEOUT]), Loss::on(&["net0", "net1", "lo"], "100%"));
    let error = ends.peer.worker().probe(Match::ANY.from(&ends.peer)).unwrap_err();
    assert!(error.to_string().contains("silent for 8s (TAGWIRE_LINK_TIMEOUT)"), "{error}");
}

/// GID 0 is link-local IPv6, and the peer's is IPv4.
fn a_wrong_gid_leaves_the_link_on_tcp(_: &Rank) {
    let warnings = warnings_of(|_| {
        let ends = Ends::with(&[TIMEOUT, ("TAGWIRE_RDMA_GID_INDEX", "0")], &[TIMEOUT, FAR]);
        let route = ends.route();
        assert!(route.transport == Transport::Tcp, "{route}");
        assert!(route.refusal.unwrap().contains("TAGWIRE_RDMA_GID_INDEX"), "{route}");
        ends.pass(LARGE);
    });
    assert!(warnings.contains("a link stays on TCP: RDMA from rxe"), "{warnings}");
}

/// Root is exempt from the limit.
fn a_user_with_little_locked_memory_is_told_what_to_raise(_: &Rank) {
    nix::unistd::setuid(65534.into()).unwrap();
    sandbox::limit(Resource::RLIMIT_MEMLOCK, 8 << 20);
    // Two workers in one process share the limit, so the receiver's pieces may crowd out the sender's.
    warnings_of(|_| across(&[]).pass(10 * LARGE));

    sandbox::limit(Resource::RLIMIT_MEMLOCK, 64 << 10);
    let route = Ends::with(&[], &[FAR]).route();
    assert!(
        route.transport == Transport::Tcp && route.refusal.unwrap().contains("ulimit -l"),
        "{route}"
    );
}
