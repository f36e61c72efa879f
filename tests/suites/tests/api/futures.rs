//! Requests as futures, on tokio.

use std::future::poll_fn;
use std::pin::Pin;
use std::time::Duration;

use nix::time::ClockId;
use tagwire::Match;
use tagwire_tests::{Case, Link, Memory, Rank, assert_same, cases, pattern};
use tokio::runtime::{Builder, Runtime};
use tokio::task::{JoinSet, LocalSet};

use crate::LENGTHS;

pub(crate) fn cases() -> Vec<Case> {
    let [awaited, idle] = cases![requests_can_be_awaited, a_pending_future_uses_no_processor];
    let rest = crate::over_all_links(cases![
        many_tasks_share_a_local_worker,
        many_tasks_on_many_threads_share_a_worker,
        a_select_that_passes_a_request_by_loses_nothing,
        a_task_that_stops_polling_holds_up_no_other,
    ]);
    [rest, awaited.across(&Link::ALL, &Memory::ALL), idle.over(&Link::APART)].concat()
}

const TASKS: u64 = 500;

fn on_this_thread() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}

fn message(tag: u64) -> Vec<u8> {
    pattern(tag as usize, if tag.is_multiple_of(10) { 100_000 } else { 50 })
}

fn requests_can_be_awaited(rank: &Rank) {
    let (worker, peer) = rank.pair();
    on_this_thread().block_on(async {
        for length in LENGTHS {
            let send = peer.isend(1, rank.allocate(&pattern(rank.index(), length)));
            let receive = worker.irecv(1, rank.allocate(&vec![0; length]));
            let (_, received) = tokio::try_join!(send, receive).unwrap();
            let expected = pattern(1 - rank.index(), length);
            assert_same(&received.buffer.to_vec().unwrap(), &expected, length);
        }
        peer.iflush().await.unwrap();
        peer.iclose().await.unwrap();
    });
}

/// One task for each tag, which answers rank 0's message or waits for the answer.
async fn echo<M: tagwire::Mode>(peer: tagwire::Endpoint<M>, is_first: bool, tag: u64) {
    let bytes = message(tag);
    if is_first {
        peer.isend(tag, bytes.clone()).await.unwrap();
    }
    let received = peer.worker().irecv(tag, vec![0; bytes.len()]).await.unwrap().buffer;
    assert_same(&received, &bytes, tag);
    if !is_first {
        peer.isend(tag, received).await.unwrap();
    }
}

fn many_tasks_share_a_local_worker(rank: &Rank) {
    let (_worker, peer) = rank.pair();
    LocalSet::new().block_on(&on_this_thread(), async {
        let mut tasks = JoinSet::new();
        for tag in 0..TASKS {
            tasks.spawn_local(echo(peer.clone(), rank.index() == 0, tag));
        }
        tasks.join_all().await;
    });
}

fn many_tasks_on_many_threads_share_a_worker(rank: &Rank) {
    let peer = rank.connect(&rank.context().shared_worker().unwrap());
    Builder::new_multi_thread().worker_threads(4).build().unwrap().block_on(async {
        let tasks = (0..TASKS).map(|tag| echo(peer.clone(), rank.index() == 0, tag));
        tasks.collect::<JoinSet<()>>().join_all().await;
    });
}

fn a_select_that_passes_a_request_by_loses_nothing(rank: &Rank) {
    let (worker, peer) = rank.pair();
    if rank.index() == 0 {
        rank.barrier();
        return (0..50).for_each(|tag| peer.send_sync(tag, &message(tag)).unwrap());
    }
    on_this_thread().block_on(async {
        // This one is dropped with the time-out, and must not take a message.
        let early = worker.irecv(Match::ANY, vec![0_u8; 8]);
        tokio::time::timeout(Duration::from_millis(5), early).await.unwrap_err();
        rank.barrier();
        for tag in 0..50 {
            let mut receive = worker.irecv(Match::ANY, vec![0; message(tag).len()]);
            let done = loop {
                tokio::select! {
                    done = &mut receive => break done.unwrap(),
                    _ = worker.irecv(u64::MAX, vec![0_u8; 8]) => unreachable!("nobody sends this"),
                    () = tokio::time::sleep(Duration::from_millis(1)) => {}
                }
            };
            assert_same(&done.buffer, &message(tag), tag);
        }
    });
}

/// The task that polled last is the one woken for progress. Here it never polls again.
fn a_task_that_stops_polling_holds_up_no_other(rank: &Rank) {
    let (worker, peer) = rank.pair();
    if rank.index() == 0 {
        rank.hear(1);
        return peer.send(1, &message(0)).unwrap();
    }
    LocalSet::new().block_on(&on_this_thread(), async {
        let waiting = tokio::task::spawn_local(worker.irecv(1, vec![0_u8; 100_000]));
        let mut idle = worker.irecv(2, vec![0_u8; 8]);
        tokio::time::timeout(Duration::from_millis(20), &mut idle).await.unwrap_err();
        rank.tell(0, &[]);
        assert_same(&waiting.await.unwrap().unwrap().buffer, &message(0), "the other task's");
    });
}

/// Rank 0 pauses, so that there is an idle time to account for.
fn a_pending_future_uses_no_processor(rank: &Rank) {
    const PAUSE: Duration = Duration::from_secs(1);
    let (worker, peer) = rank.pair();
    if rank.index() == 0 {
        peer.send_sync(1, "").unwrap();
        std::thread::sleep(PAUSE);
        return peer.send(2, "wake").unwrap();
    }
    let used = || Duration::from(ClockId::CLOCK_PROCESS_CPUTIME_ID.now().unwrap());
    on_this_thread().block_on(async {
        worker.irecv(1, vec![0_u8; 0]).await.unwrap();
        let (before, mut polls, mut receive) = (used(), 0, worker.irecv(2, vec![0_u8; 4]));
        let counted = poll_fn(|context| {
            polls += 1;
            Pin::new(&mut receive).poll(context)
        });
        assert_eq!(counted.await.unwrap().buffer, b"wake");
        let used = used() - before;
        assert!(polls < 2000 && used < PAUSE / 20, "{polls} polls took {used:?}");
    });
}
