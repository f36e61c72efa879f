//! Peers in other namespaces, and a cable between two of them that is pulled.

use std::process::Command;
use std::time::Duration;

use nix::sched::{CloneFlags, unshare};
use tagwire::{Endpoint, ErrorKind, Match, MemoryType, Path, Transport, Worker};
use tagwire_tests::{Case, Rank, assert_same, cases, in_forked_child, pattern};

use crate::common::{LARGE, MANUAL, context_with, greet};
use crate::guest::exchange;

const TIMEOUT: Duration = Duration::from_secs(2);
const HUGE: usize = 64 << 20;

pub(crate) fn cases() -> Vec<Case> {
    let all = cases![
        another_pid_namespace_is_reached_without_its_pid,
        another_mount_namespace_changes_nothing,
        another_network_namespace_is_reached_over_ipv4,
        another_network_namespace_is_reached_over_ipv6,
        a_cut_is_noticed_while_idle,
        a_cut_is_noticed_in_mid_transfer,
        a_cut_is_noticed_with_a_full_window,
        a_cut_is_noticed_in_mid_handshake,
        a_peer_that_computes_is_not_dead,
    ];
    all.map(|case| case.needs("namespaces", can_make_namespaces)).into()
}

fn can_make_namespaces() -> bool {
    let mut probe = Command::new("unshare");
    probe.args(["--net", "--mount", "--pid", "--fork", "ip", "link", "add", "type", "veth"]);
    probe.output().is_ok_and(|output| output.status.success())
}

/// Rank 1 has a PID where rank 0 is, but not the reverse. Its own PID, 1, names a stranger there.
fn another_pid_namespace_is_reached_without_its_pid(rank: &Rank) {
    let talk = |path| {
        let (worker, peer) = rank.pair();
        assert_reaches(&peer, Transport::Shm, path);
        worker.statistics().last_refusal()
    };
    if rank.index() == 0 {
        // The sender does not lend its buffer to a process that it cannot see.
        return assert!(talk(Path::Stream).is_some());
    }
    unshare(CloneFlags::CLONE_NEWPID).unwrap();
    assert_eq!(in_forked_child(|| assert!(talk(Path::Stream).unwrap().contains("namespace"))), 0);
}

fn another_mount_namespace_changes_nothing(rank: &Rank) {
    if rank.index() == 1 {
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        run("mount --make-rprivate /");
        run("mount -t tmpfs none /dev/shm");
        run("mount -t tmpfs none /proc");
    }
    assert_reaches(&rank.pair().1, Transport::Shm, Path::Cma);
}

fn another_network_namespace_is_reached_over_ipv4(rank: &Rank) {
    assert_reaches(&rank.connect(&on_a_cable(rank, IPV4, AUTO)), Transport::Tcp, Path::Stream);
}

fn another_network_namespace_is_reached_over_ipv6(rank: &Rank) {
    let worker = on_a_cable(rank, ["fd00::1/64 nodad", "fd00::2/64 nodad"], AUTO);
    assert!(worker.address().sockets().iter().all(|socket| socket.is_ipv6()));
    assert_reaches(&rank.connect(&worker), Transport::Tcp, Path::Stream);
}

fn a_cut_is_noticed_while_idle(rank: &Rank) {
    let peer = rank.connect(&on_a_cable(rank, IPV4, AUTO));
    greet(&peer);
    cut(rank);
    assert_lost(rank, || peer.worker().probe(Match::ANY.from(&peer)).unwrap_err());
}

fn a_cut_is_noticed_in_mid_transfer(rank: &Rank) {
    let peer = rank.connect(&on_a_cable(rank, IPV4, MANUAL));
    let mut transfer = start_transfer(rank, &peer);
    (0..3).for_each(|_| assert!(!transfer.test()));
    cut(rank);
    assert_lost(rank, || transfer.wait().unwrap_err().error);
}

/// The sender's kernel then only probes the window, ever more rarely.
fn a_cut_is_noticed_with_a_full_window(rank: &Rank) {
    let peer = rank.connect(&on_a_cable(rank, IPV4, MANUAL));
    let mut transfer = start_transfer(rank, &peer);
    assert!(rank.index() == 1 || !transfer.wait_timeout(2 * TIMEOUT));
    cut(rank);
    assert_lost(rank, || transfer.wait().unwrap_err().error);
}

/// The listener's kernel takes the call, and its worker never answers.
fn a_cut_is_noticed_in_mid_handshake(rank: &Rank) {
    let worker = on_a_cable(rank, IPV4, MANUAL);
    let addresses = rank.addresses(&worker);
    if rank.index() == 1 {
        cut(rank);
        return rank.barrier();
    }
    let mut send = worker.connect(&addresses[1]).unwrap().isend(1, "");
    assert!(!send.wait_timeout(2 * TIMEOUT), "a listener that computes is not dead");
    cut(rank);
    assert_lost(rank, || send.wait().unwrap_err().error);
}

/// First the sender makes no progress, and then neither does, with bytes on their way.
fn a_peer_that_computes_is_not_dead(rank: &Rank) {
    let peer = rank.connect(&on_a_cable(rank, IPV4, MANUAL));
    let mut transfer = start_transfer(rank, &peer);
    assert!(rank.index() == 0 || !transfer.wait_timeout(2 * TIMEOUT));
    rank.barrier();
    assert!(rank.index() == 1 || !transfer.test());
    std::thread::sleep(2 * TIMEOUT);
    assert_same(&transfer.wait().unwrap().buffer, &pattern(1, HUGE), rank.index());
    peer.close().unwrap();
}

const AUTO: (&str, &str) = ("TAGWIRE_PROGRESS", "auto");
const IPV4: [&str; 2] = ["10.0.0.1/24", "10.0.0.2/24"];

/// A worker with every transport on, in a network namespace of its own whose only way out is a
/// cable to the other rank's.
fn on_a_cable(rank: &Rank, addresses: [&str; 2], progress: (&str, &str)) -> Worker {
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    rank.barrier();
    if rank.index() == 0 {
        run(&format!("ip link add cable type veth peer name cable netns {}", rank.pid(1)));
    }
    rank.barrier();
    run(&format!("ip address add {} dev cable", addresses[rank.index()]));
    run("ip link set cable up");
    rank.barrier();
    let timeout = format!("{TIMEOUT:?}");
    let all = [("TAGWIRE_TLS", "all"), ("TAGWIRE_NET_DEVICES", "all")];
    context_with(&[all[0], all[1], ("TAGWIRE_LINK_TIMEOUT", &timeout), progress]).worker().unwrap()
}

/// Rank 0's send to rank 1, which has been accepted and has barely begun.
fn start_transfer(rank: &Rank, peer: &Endpoint) -> tagwire::Request<Vec<u8>> {
    greet(peer);
    let request = match rank.index() {
        0 => peer.isend(1, pattern(1, HUGE)),
        _ => peer.worker().claim(1).unwrap().irecv(vec![0; HUGE]),
    };
    if rank.index() == 1 {
        peer.flush().unwrap();
    }
    rank.barrier();
    request
}

/// Rank 1's kernel stops hearing and sending, and neither kernel tells the other.
fn cut(rank: &Rank) {
    rank.barrier();
    if rank.index() == 1 {
        run("ip link set cable down");
    }
    rank.barrier();
}

/// The message shows that our own time-out ended the wait. The kernel's would take longer.
fn assert_lost(rank: &Rank, wait: impl FnOnce() -> tagwire::Error) {
    let error = wait();
    assert!(matches!(error.kind(), ErrorKind::PeerLost | ErrorKind::Unreachable), "{error}");
    assert!(error.to_string().contains("TAGWIRE_LINK_TIMEOUT"), "{error}");
    // An exit would take the cable with it.
    rank.barrier();
}

fn assert_reaches(peer: &Endpoint, transport: Transport, path: Path) {
    assert_eq!(peer.route("", MemoryType::Host).unwrap().transport, transport);
    for length in [8, 8 * LARGE] {
        exchange(peer, 1, length);
    }
    assert_eq!(peer.worker().statistics().received(path), 1);
}

fn run(line: &str) {
    let mut words = line.split(' ');
    assert!(Command::new(words.next().unwrap()).args(words).status().unwrap().success(), "{line}");
}
