//! `Worker::report`: what each kind of unfinished operation looks like.

use std::time::{Duration, Instant};

use tagwire::report::{Direction, Entry, Peer, Section, Stage, Subject};
use tagwire::{Match, MemoryType, Path, RemoteKey, Report, Window};
use tagwire_tests::{Case, Link, Rank, cases};

const LARGE: usize = 1 << 20;

pub(crate) fn cases() -> Vec<Case> {
    let mut all = crate::over_all_links(cases![
        both_sides_of_a_mismatch_are_listed,
        a_flood_gives_totals_and_the_oldest,
        an_age_is_a_lower_bound_that_grows,
    ]);
    all.extend(cases![a_stopped_peer_holds_up_transfers].map(|it| it.over(&[Link::Tcp])).concat());
    all
}

fn only(section: &Section<Entry>) -> (Direction, Peer, Subject, usize) {
    let (1, &[entry]) = (section.count, &section.listed[..]) else { panic!("{section:?}") };
    (entry.direction, entry.peer, entry.subject, entry.length)
}

fn both_sides_of_a_mismatch_are_listed(rank: &Rank) {
    let (worker, peer) = rank.pair();
    assert_eq!(worker.report().to_string(), format!("worker {} has nothing pending", worker.id()));
    rank.barrier_with(&worker);

    let receive = worker.irecv(Match::masked(0x200, 0xf00), vec![0u8; 100]);
    let send = peer.isend(1, vec![0u8; LARGE]);
    rank.progress_until(&worker, || {
        worker.report().unmatched.count + worker.report().unreceived.count == 2
    });
    let (report, other) = (worker.report(), Peer::Worker((&peer).into()));
    let masked = Subject::Masked { tag: 0x200, mask: 0xf00 };
    assert_eq!(only(&report.posted), (Direction::In, Peer::Any, masked, 100));
    assert_eq!(only(&report.unmatched), (Direction::In, other, Subject::Tag(1), LARGE));
    assert_eq!(only(&report.unreceived), (Direction::Out, other, Subject::Tag(1), LARGE));
    for text in [
        "posted receives: 1\n    tag 0x200 under mask 0xf00 from anyone, 100 B, for ".into(),
        format!("unmatched messages: 1\n    tag 1 from {other}, 1 MiB, for "),
        format!("sends that wait for a receive: 1\n    tag 1 to {other}, 1 MiB, for "),
    ] {
        assert!(report.to_string().contains(&text), "{report}");
    }
    rank.barrier_with(&worker);

    drop(receive);
    worker.recv_vec::<u8>(1).unwrap();
    send.wait().unwrap();
    assert!(worker.report().is_empty(), "{}", worker.report());
}

fn a_flood_gives_totals_and_the_oldest(rank: &Rank) {
    const COUNT: u64 = 20_000;
    let (worker, peer) = rank.pair();
    let _receives: Vec<_> = (0..COUNT).map(|tag| worker.irecv(COUNT + tag, vec![0u8])).collect();
    let _sends: Vec<_> = (0..COUNT).map(|tag| peer.isend_sync(tag, "x")).collect();
    rank.barrier_with(&worker);
    peer.flush().unwrap();
    rank.progress_until(&worker, || worker.report().unmatched.count == COUNT as usize);
    let report = worker.report();
    for (section, first) in
        [(&report.posted, COUNT), (&report.unmatched, 0), (&report.unreceived, 0)]
    {
        let oldest: Vec<_> = (first..).map(Subject::Tag).take(Report::MOST_LISTED).collect();
        assert_eq!(section.listed.iter().map(|it| it.subject).collect::<Vec<_>>(), oldest);
        assert_eq!(section.count, COUNT as usize);
    }
    let text = report.to_string();
    assert!(text.len() < 2000 && text.contains("and 19992 more"), "{text}");
    rank.barrier_with(&worker);
}

fn an_age_is_a_lower_bound_that_grows(rank: &Rank) {
    const WAIT: Duration = Duration::from_millis(100);
    let ((worker, _peer), start) = (rank.pair(), Instant::now());
    let mut old = worker.irecv(1, vec![0u8]);
    worker.report();
    assert!(!old.wait_timeout(WAIT));
    let (second_start, _new) = (Instant::now(), worker.irecv(2, vec![0u8]));
    let [old, new] = worker.report().posted.listed[..] else { panic!() };
    assert!((WAIT..=start.elapsed()).contains(&old.age), "{old:?}");
    assert!(new.age <= second_start.elapsed(), "{new:?}");
    rank.barrier_with(&worker);
}

fn a_stopped_peer_holds_up_transfers(rank: &Rank) {
    let context = rank.context();
    let worker = context.worker().unwrap();
    let peer = rank.connect(&worker);
    let window = Window::new(&context, MemoryType::Host, 8).unwrap();
    let key = RemoteKey::from_bytes(&rank.gather(&window.key().to_bytes())[1]).unwrap();
    if rank.index() == 1 {
        let send = peer.isend(5, vec![0u8; LARGE]);
        rank.barrier_with(&worker);
        send.wait().unwrap();
        return rank.barrier_with(&worker);
    }
    worker.probe(5).unwrap();
    rank.stop(1);
    let (receive, get) = (worker.irecv(5, vec![0u8; LARGE]), peer.iget(key, 0, vec![0u8; 8]));
    let report = worker.report();
    let seen: Vec<_> = report.transfers.listed.iter().map(|it| (it.subject, it.stage)).collect();
    assert_eq!(
        seen,
        [(Subject::Tag(5), Stage::Moving(Path::Stream)), (Subject::Get, Stage::Asked)]
    );
    assert!(report.to_string().contains(", by stream"), "{report}");
    rank.resume(1);
    receive.wait().unwrap();
    get.wait().unwrap();
    rank.barrier_with(&worker);
    rank.barrier_with(&worker);
}
