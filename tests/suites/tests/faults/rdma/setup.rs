//! Choosing a port, and staying on TCP with a reason whenever RDMA cannot be set up.

use tagwire::{Match, MemoryType, Path, Transport};
use tagwire_tests::{Adapter, Case, Link, Rank, cases};
use tagwire_verbs_double::{Controls, control, counts};

use super::{Ends, Settings, alone_on, worker_with};
use crate::common::{LARGE, drive, finish, warnings_of};

pub(super) fn cases() -> Vec<Case> {
    let on_the_double = cases![
        each_obstacle_leaves_the_link_on_tcp_and_is_named_at_both_ends,
        a_wrong_gid_is_found_by_the_test_message,
        settings_reach_the_queue_pairs,
        infiniband_and_an_adapter_without_shared_queues_work,
        an_old_kernel_with_a_fork_guard_has_large_messages_copied,
        a_connection_through_a_listener_moves_only_if_both_ends_ask,
    ];
    let [absent] = cases![without_libibverbs_a_link_stays_on_tcp];
    // The loader takes the first file of that name, and gives up if it is no library.
    let absent = absent.ranks(1).prepare(|_, command| {
        let folder = std::env::temp_dir().join(format!("tagwire-no-verbs-{}", std::process::id()));
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join("libibverbs.so.1"), "").unwrap();
        command.env("LD_LIBRARY_PATH", folder);
    });
    let [unused] = cases![a_worker_that_does_not_name_rdma_loads_nothing];
    let plain = [absent, unused.ranks(1)].map(|case| case.over(&[Link::Tcp])).concat();
    [alone_on(Adapter::Double, on_the_double), plain].concat()
}

/// Checks that the link carries messages over TCP, and gives the reasons of its two ends.
#[track_caller]
fn reasons(ends: &Ends) -> [&'static str; 2] {
    ends.pass(LARGE);
    let route = ends.route();
    assert_eq!((route.transport, route.path), (Transport::Tcp, Path::Stream));
    [route.refusal, ends.receiver.statistics().last_refusal()].map(Option::unwrap)
}

fn each_obstacle_leaves_the_link_on_tcp_and_is_named_at_both_ends(_: &Rank) {
    type Hindrance = fn(&mut Controls);
    let devices = |names| ("TAGWIRE_RDMA_DEVICES", names);
    let table: [(Settings<'_>, Hindrance, _); 6] = [
        (&[], |it| it.is_fork_guarded = Some(false), "RDMAV_FORK_SAFE"),
        (&[], |it| it.lacks_devices = true, "/dev/infiniband"),
        (&[], |it| it.lockable = Some(it.counts.pinned + (64 << 10)), "ulimit -l"),
        (&[devices("mlx5_0:1")], |_| (), "TAGWIRE_RDMA_DEVICES"),
        (&[devices("down0")], |_| (), "is active"),
        (&[("TAGWIRE_RDMA_GID_INDEX", "9")], |_| (), "TAGWIRE_RDMA_GID_INDEX"),
    ];
    for (settings, hinder, words) in table {
        let receiver = worker_with(&[]);
        control(hinder);
        let sender = worker_with(settings);
        control(|it| (it.lacks_devices, it.lockable, it.is_fork_guarded) = (false, None, None));
        let [here, there] = reasons(&Ends::from(&sender, receiver));
        assert!(here.starts_with("no RDMA here") && here.contains(words), "{here}");
        assert!(there.starts_with("no RDMA at the peer") && there.contains(words), "{there}");
    }

    let unlike = reasons(&Ends::with(&[devices("ib0:1")], &[devices("^ib0")]));
    assert!(unlike.iter().all(|reason| reason.contains("InfiniBand and the other RoCE")));
    let (plain, unnamed) =
        ([("TAGWIRE_TLS", "tcp")], "no RDMA at the peer: TAGWIRE_TLS does not name rdma");
    assert_eq!(reasons(&Ends::with(&[], &plain)), [unnamed, "the link is TCP"]);
    assert_eq!(reasons(&Ends::with(&plain, &[])), ["the link is TCP", unnamed]);
    assert_eq!(counts().objects, 0);
}

fn a_wrong_gid_is_found_by_the_test_message(_: &Rank) {
    let warnings = warnings_of(|_| {
        let found = reasons(&Ends::with(&[("TAGWIRE_RDMA_GID_INDEX", "1")], &[]));
        assert!(found.iter().all(|reason| reason.contains("a test message did not get through")));
    });
    let route = [
        "from roce0:1, GID 1 (fe80::1, RoCE v2), to 192.0.2.1",
        "GID 3 (192.0.2.1, RoCE v2), to fe80::1",
    ];
    assert!(route.iter().any(|words| warnings.contains(words)), "{warnings}");
}

fn settings_reach_the_queue_pairs(_: &Rank) {
    // Seven tries of 4.096 us times two to the last number fit in the time-out.
    for (timeout, power) in [("2s", 16), ("30s", 19), ("24h", 20)] {
        let settings = [
            ("TAGWIRE_RDMA_SERVICE_LEVEL", "3"),
            ("TAGWIRE_RDMA_TRAFFIC_CLASS", "106"),
            ("TAGWIRE_LINK_TIMEOUT", timeout),
        ];
        let (sender, receiver) = (worker_with(&settings), worker_with(&settings));
        let _peer = sender.connect(&receiver.address()).unwrap();
        drive(&[&sender, &receiver], || control(|controls| controls.last_path) == [3, 106, power]);
    }
}

fn infiniband_and_an_adapter_without_shared_queues_work(_: &Rank) {
    control(|controls| controls.is_basic = true);
    let infiniband = [("TAGWIRE_RDMA_DEVICES", "ib0")];
    let ends = Ends::with(&infiniband, &infiniband);
    [0, 8 << 10, 100_000, 5 * LARGE].repeat(4).into_iter().for_each(|length| ends.pass(length));
    assert_eq!((ends.route().transport, ends.route().path), (Transport::Rdma, Path::Dma));
    assert_eq!(ends.receiver.statistics().received(Path::Dma), 4);
}

fn an_old_kernel_with_a_fork_guard_has_large_messages_copied(_: &Rank) {
    let sender = worker_with(&[]);
    control(|controls| controls.is_fork_guarded = Some(true));
    let ends = Ends::from(&sender, worker_with(&[]));
    let (before, route) = (counts().registrations, ends.route());
    ends.pass(LARGE);
    assert_eq!((route.transport, route.path), (Transport::Rdma, Path::Stream));
    assert!(route.refusal.unwrap().contains("fork") && counts().registrations == before);
}

fn a_connection_through_a_listener_moves_only_if_both_ends_ask(_: &Rank) {
    for names in [["rdma", "rdma"], ["rdma", "tcp"], ["tcp", "rdma"]] {
        let [client, server] = names.map(|name| {
            crate::common::context_with(&[("TAGWIRE_TLS", name)]).shared_worker().unwrap()
        });
        let listener = server.listen("127.0.0.1:0", "secret").unwrap();
        let (address, bytes) = (listener.local_addr(), vec![7u8; LARGE]);
        let ends = std::thread::scope(|scope| {
            let dialled = scope.spawn(|| client.connect_to(address, "secret").unwrap());
            [listener.accept().unwrap(), dialled.join().unwrap()]
        });
        let send = ends[0].isend(1, bytes.clone());
        assert_eq!(client.recv_vec::<u8>(Match::ANY).unwrap().0, send.wait().unwrap().buffer);
        let expected = if names == ["rdma"; 2] { Transport::Rdma } else { Transport::Tcp };
        let routes = ends.each_ref().map(|end| end.route(&bytes, MemoryType::Host).unwrap());
        assert_eq!(routes.map(|route| route.transport), [expected; 2]);
    }
}

fn without_libibverbs_a_link_stays_on_tcp(_: &Rank) {
    let named = [("TAGWIRE_TLS", "rdma")];
    let ends = Ends::with(&named, &named);
    std::fs::remove_dir_all(std::env::var("LD_LIBRARY_PATH").unwrap()).unwrap();
    assert!(reasons(&ends).iter().all(|reason| reason.contains("libibverbs.so.1 is missing")));
}

fn a_worker_that_does_not_name_rdma_loads_nothing(_: &Rank) {
    let all = [("TAGWIRE_TLS", "^shm")];
    let ends = Ends::with(&all, &all);
    finish(&ends.both(), ends.peer.iflush()).unwrap();
    assert_eq!(reasons(&ends), ["the link is TCP"; 2]);
    assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("ibverbs"));
}
