//! One shared worker under many threads.

use tagwire::Match;
use tagwire_tests::{Case, Link, Memory, Rank, assert_same, cases, pattern};

pub(crate) fn cases() -> Vec<Case> {
    let [conversations] = cases![each_thread_holds_its_own_conversation];
    let rest = crate::over_all_links(cases![
        each_message_goes_to_exactly_one_thread,
        a_sleeping_thread_is_woken_by_another_threads_send,
    ]);
    [rest, conversations.across(&Link::ALL, &Memory::ALL)].concat()
}

const THREADS: usize = 6;

fn each_thread_holds_its_own_conversation(rank: &Rank) {
    const LENGTHS: [usize; 4] = [8, 9000, 1000, 300_000];
    let worker = rank.context().shared_worker().unwrap();
    let (peer, index) = (&rank.connect(&worker), rank.index());
    let mut buffers = [(); THREADS].map(|()| rank.allocate(&[0; LENGTHS[3]]));
    std::thread::scope(|threads| {
        for (tag, buffer) in (0..).zip(&mut buffers) {
            threads.spawn(move || {
                for round in 0..40 {
                    let bytes = pattern(100 * tag as usize + round, LENGTHS[round / 2 % 4]);
                    if round % 2 == index {
                        buffer.write(0, &bytes).unwrap();
                        peer.send(tag, &tagwire::buffer::Part(&*buffer, 0..bytes.len())).unwrap();
                    } else {
                        let mut found = vec![0; peer.worker().recv(tag, buffer).unwrap().length];
                        buffer.read(0, &mut found).unwrap();
                        assert_same(&found, &bytes, (tag, round));
                    }
                }
            });
        }
    });
}

/// Each thread also sees any one sending thread's messages in order.
fn each_message_goes_to_exactly_one_thread(rank: &Rank) {
    const EACH: usize = 2000;
    let worker = rank.context().shared_worker().unwrap();
    let (peer, is_sender) = (rank.connect(&worker), rank.index() == 0);
    let work = |thread: usize| -> Vec<usize> {
        if is_sender {
            (0..EACH).for_each(|it| peer.send(1, &[thread * EACH + it]).unwrap());
            return Vec::new();
        }
        let values: Vec<usize> =
            (0..EACH).map(|_| worker.recv_vec(Match::ANY).unwrap().0[0]).collect();
        assert!((0..THREADS).all(|from| values.iter().filter(|&it| it / EACH == from).is_sorted()));
        values
    };
    let mut all: Vec<usize> = std::thread::scope(|threads| {
        let threads: Vec<_> = (0..THREADS).map(|it| threads.spawn(move || work(it))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    all.sort_unstable();
    assert!(is_sender || all.into_iter().eq(0..THREADS * EACH));
}

/// The sending thread makes no progress, so the one that is asleep has to see the send through.
fn a_sleeping_thread_is_woken_by_another_threads_send(rank: &Rank) {
    let worker = rank.context().shared_worker().unwrap();
    let peer = rank.connect(&worker);
    for round in 0..30 {
        let bytes = pattern(round, crate::LENGTHS[round % 3]);
        if rank.index() == 1 {
            assert_same(&worker.recv_vec(1).unwrap().0, &bytes, round);
            peer.send(2, "").unwrap();
            continue;
        }
        std::thread::scope(|threads| {
            threads.spawn(|| worker.recv_vec::<u8>(2).unwrap());
            // The send should find the other thread at each stage of falling asleep.
            std::thread::sleep(std::time::Duration::from_micros(50 * round as u64));
            drop(peer.isend(1, bytes));
        });
    }
}
