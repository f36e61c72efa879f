//! Calls that disagree, and ranks that go: each is an error at whoever waits, never a hang.

use libtest_mimic::Trial;
use nix::sys::signal::{Signal, raise};
use tagwire_mpi::op::{Max, Sum};
use tagwire_mpi::tagwire::buffer::After;
use tagwire_mpi::{
    ANY_SOURCE, Communicator, Error, ErrorKind, Result, World, run_ranks, wait_all, wait_any,
};
use tagwire_tests::gpu::Vendor;

use crate::harness::{Job, assert_invalid, case, on_every_link, roles};

roles!(
    calls_that_disagree,
    errors_give_the_values,
    a_rank_leaves_between_collectives,
    ranks_that_finish_early,
    own_sends_outlast_the_other_ranks,
    a_rank_finishes_while_another_is_away,
    a_rank_is_killed,
    the_helper_reports_the_first_failure,
);

pub(crate) fn trials() -> Vec<Trial> {
    let mut trials = on_every_link("faults", &ROLES[..6], 5);
    for links in ["all", "self,tcp"] {
        trials.push(case(format!("faults::a_rank_is_killed::{links}"), move || {
            // The shell hides the death from the launcher, which would end the others.
            let job =
                Job::launcher(4).args(["sh", "-c", r#""$0"; [ $? = 0 ] || [ $PMI_RANK = 3 ]"#]);
            let ending = job.playing("a_rank_is_killed").env("TAGWIRE_TLS", links).finish();
            ending.assert_printed("survived\nsurvived\nsurvived\n");
        }));
    }
    trials.push(case("faults::the_helper_reports_the_first_failure", || {
        Job::alone("the_helper_reports_the_first_failure").finish().assert_success();
    }));
    trials
}

/// A call in which one rank is the odd one out.
type Disagreement = fn(&Communicator, bool) -> Result<()>;

fn zeros(is_odd: bool, odd: usize, usual: usize) -> Vec<u32> {
    vec![0; if is_odd { odd } else { usual }]
}

const DISAGREEMENTS: [Disagreement; 18] = [
    |group, odd| {
        if odd { group.scan_value(1, Sum).map(drop) } else { group.exscan_value(1, Sum).map(drop) }
    },
    |group, odd| {
        group.reduce_scatterv(&[0; 5], if odd { &[0, 2, 1, 1, 1] } else { &[1; 5] }, &mut [0], Sum)
    },
    // Two roots that read nothing.
    |group, odd| group.broadcast(&mut [0], if odd { group.rank() } else { 0 }),
    |group, odd| Ok(group.iallgather_in_place(zeros(odd, 10, 5)).wait().map(drop)?),
    |group, odd| group.allreduce_in_place(&mut zeros(odd, 3, 4), Sum),
    |group, odd| group.allreduce_in_place(&mut zeros(odd, 0, 100_000), Sum),
    |group, odd| group.allreduce(&[1], &mut zeros(odd, 2, 1), Sum),
    |group, odd| match odd {
        true => group.allreduce_in_place(&mut [1], Max),
        false => group.allreduce_in_place(&mut [1], Sum),
    },
    |group, odd| match odd {
        true => group.allreduce_in_place(&mut [1f32], Sum),
        false => group.allreduce_in_place(&mut [1i32], Sum),
    },
    |group, odd| if odd { group.barrier() } else { group.allgather(&[0], &mut [0; 5]) },
    |group, odd| group.broadcast(&mut zeros(odd, 200_000, 1), 0),
    |group, odd| group.broadcast(&mut [0], if odd { 9 } else { 0 }),
    // If the root is the odd one, everyone waits for someone else and no message is sent.
    |group, odd| group.scatter(&[0; 5], &mut [0], if odd { (group.rank() + 1) % 5 } else { 2 }),
    |group, odd| group.gather(&zeros(odd, 100_000, 1), &mut [0; 5], 0),
    |group, odd| group.reduce(&zeros(odd, 1, 100_000), &mut vec![0; 100_000], Sum, 0),
    |group, odd| group.gatherv(&zeros(odd, 0, 1), &mut [0; 5], &[1; 5], 0),
    |group, odd| group.alltoall(&zeros(odd, 50_000, 5), &mut zeros(odd, 50_000, 5)),
    |group, odd| {
        let counts = [1 + usize::from(odd), 1, 1, 1, 1];
        group.alltoallv(&zeros(odd, 6, 5), &counts, &mut [0; 5], &[1; 5])
    },
];

fn calls_that_disagree(world: &World) -> Result<()> {
    for (index, call) in DISAGREEMENTS.into_iter().enumerate() {
        // A communicator's first collective also sets up its board.
        for (odd, is_first) in [(2, true), (2, false), (4, false)] {
            let group = world.dup()?;
            if !is_first {
                group.barrier()?;
            }
            // A rank that only sends may be done before anyone knows; then its next call fails.
            let error =
                call(&group, world.rank() == odd).and_then(|()| group.barrier()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput, "{index}: {error}");
            assert!(error.to_string().contains("failed at rank"), "{index}: {error}");
            assert!(group.barrier().is_err());
        }
    }
    // Rank 1 waits for rank 2, which is already in the world's barrier and so past the call.
    let group = world.dup()?;
    let root = usize::from(world.rank() == 1) * 2;
    let outcome = group.scatterv(&[0u8; 0], &[0; 5], &mut [0u8; 0], root);
    assert!(world.rank() != 1 || outcome.is_err());
    world.barrier()
}

/// Whichever of two ranks notices first, the error has both sides.
fn errors_give_the_values(world: &World) -> Result<()> {
    let cases: [(Disagreement, [&str; 2]); 6] = [
        (
            |pair, odd| pair.allreduce_in_place(&mut vec![0f32; if odd { 100 } else { 96 }], Sum),
            ["passed 100", "passed 96"],
        ),
        (
            |pair, odd| if odd { pair.sum(0f32).map(drop) } else { pair.sum(0u32).map(drop) },
            ["passed 1 f32", "passed 1 u32"],
        ),
        (
            |pair, odd| if odd { pair.max(0).map(drop) } else { pair.sum(0).map(drop) },
            ["passed Max", "passed Sum"],
        ),
        (
            |pair, odd| if odd { pair.barrier() } else { pair.sum(0).map(drop) },
            ["called barrier", "called allreduce"],
        ),
        (
            |pair, odd| pair.reduce_value(0, Sum, usize::from(odd)).map(drop),
            ["passed root 1", "passed root 0"],
        ),
        (
            |pair, odd| pair.gatherv(&zeros(odd, 2, 1), &mut [0; 2], &[1; 2], 0),
            ["sent 2 u32", "expected 1"],
        ),
    ];
    for ((call, [odd, usual]), is_first) in
        cases.into_iter().flat_map(|it| [(it, true), (it, false)])
    {
        let pair = world.split(world.rank() / 2, 0)?;
        if world.rank() < 2 {
            let before = if is_first { Ok(()) } else { pair.barrier() };
            let outcome =
                before.and_then(|()| call(&pair, pair.rank() == 1)).and_then(|()| pair.barrier());
            assert_invalid(outcome.clone(), &format!("rank 1 {odd}"));
            assert_invalid(outcome, &format!("rank 0 {usual}"));
        }
    }
    world.barrier()
}

/// What it posted before it left can still be read, and what it never posted is not waited for.
fn a_rank_leaves_between_collectives(world: &World) -> Result<()> {
    let copy = world.dup()?;
    copy.barrier()?;
    if world.rank() == 2 {
        return world.broadcast(&mut [7u8], 2);
    }
    assert_lost(copy.iallreduce_in_place(vec![0u8], Sum).wait(), "rank 2");
    assert_eq!(world.broadcast_value(0u8, 2)?, 7);
    assert_lost(world.barrier(), "barrier failed");
    Ok(())
}

fn assert_lost<T>(outcome: Result<T, impl Into<Error>>, text: &str) {
    let error: Error = outcome.err().expect("an error").into();
    assert!(error.kind() == ErrorKind::PeerLost && error.to_string().contains(text), "{error:?}");
}

/// A small send makes no progress, so it is the helper thread that sees the link end.
fn a_rank_finishes_while_another_is_away(world: &World) -> Result<()> {
    world.barrier()?;
    if world.rank() == 0 {
        let send_after_pause = || {
            std::thread::sleep(std::time::Duration::from_millis(10));
            world.send(1, 0, &[0u8])
        };
        let failure = std::iter::repeat_with(send_after_pause).find(Result::is_err);
        assert_lost(failure.unwrap(), "rank 1 has already finished");
    }
    Ok(())
}

fn ranks_that_finish_early(world: &World) -> Result<()> {
    match world.rank() {
        0 => {
            // The others' going does not end a wait while rank 1 could still send.
            (2..5).for_each(|rank| {
                assert_lost(world.recv(rank, 0, &mut [0]), &format!("rank {rank}"))
            });
            assert_eq!(world.recv(ANY_SOURCE, 1, &mut [0u8; 4])?.source, 1);
            assert_lost(world.recv(ANY_SOURCE, 1, &mut [0]), "no other rank");
            assert_lost(world.send(1, 0, &vec![0u8; 1 << 20]), "rank 1 has already finished");
            assert_lost(world.barrier(), "barrier failed");
            Ok(())
        }
        1 => {
            std::thread::sleep(std::time::Duration::from_millis(400));
            world.send(0, 1, "late")
        }
        _ => Ok(()),
    }
}

/// Each way to wait for any source, while the only message left is held up behind a GPU stream.
fn own_sends_outlast_the_other_ranks(world: &World) -> Result<()> {
    if world.rank() != 0 {
        return Ok(());
    }
    assert_lost(world.recv(ANY_SOURCE, 0, &mut [0u8]), "no other rank");
    let waits: [fn(&World) -> Result<()>; 5] = [
        |world| world.recv(ANY_SOURCE, 0, &mut [0u8]).map(drop),
        |world| world.recv_vec::<u8>(ANY_SOURCE, 0).map(drop),
        |world| Ok(world.irecv(ANY_SOURCE, 0, vec![0u8])?.wait().map(drop)?),
        |world| wait_any(&mut vec![world.irecv(ANY_SOURCE, 0, vec![0u8])?]).map(drop),
        |world| Ok(pollster::block_on(world.irecv(ANY_SOURCE, 0, vec![0u8])?).map(drop)?),
    ];
    let gpu = Vendor::SIMULATED.start();
    for wait in waits {
        let (stream, (held, is_held)) = (gpu.new_stream(), std::sync::mpsc::channel());
        let kernel = std::thread::spawn(move || {
            let _work = gpu.hold(stream);
            held.send(()).unwrap();
            // It has to outlast the waiter's first look for running ranks.
            std::thread::sleep(std::time::Duration::from_millis(300));
        });
        is_held.recv().unwrap();
        let send = world.isend(0, 0, After::new(vec![7u8], gpu.fence_of_stream(stream)))?;
        wait(world)?;
        send.wait()?;
        kernel.join().unwrap();
    }
    // A message that has arrived, and does not match, is no reason to go on waiting.
    world.send(0, 1, "x")?;
    assert_lost(world.recv(ANY_SOURCE, 0, &mut [0u8]), "no other rank");
    Ok(())
}

fn a_rank_is_killed(world: &World) -> Result<()> {
    let (survivors, copy) = (world.split(world.rank() / 3, 0)?, world.dup()?);
    world.alltoall(&[0; 4], &mut [0; 4])?;
    if world.rank() == 3 {
        // Every other rank has all that it needs from us.
        (0..3).try_for_each(|rank| world.recv(rank, 1, &mut [0u8; 0]).map(drop))?;
        raise(Signal::SIGKILL).unwrap();
    }
    world.send(3, 1, "")?;
    assert_lost(copy.allreduce_in_place(&mut vec![0u8; 1 << 20], Sum), "rank 3");
    assert_lost(world.barrier(), "rank 3");
    assert_lost(world.recv(3, 0, &mut [0]), "rank 3 has died");
    assert_lost(world.recv(ANY_SOURCE, 0, &mut [0]), "rank 3 has died");
    assert_lost(world.recv_vec::<u8>(ANY_SOURCE, 0), "rank 3 has died");
    let from = |source| world.irecv(source, 0, vec![0]).unwrap();
    assert_lost(from(ANY_SOURCE).wait(), "rank 3 has died");
    assert_lost(pollster::block_on(from(ANY_SOURCE)), "rank 3 has died");
    assert_lost(wait_any(&mut vec![from(Some(0)), from(ANY_SOURCE)]), "rank 3 has died");
    assert_lost(wait_all([from(Some(0)), from(Some(3))]), "rank 3 has died");
    let mut polled = from(ANY_SOURCE);
    while !polled.test() {
        std::thread::yield_now();
    }
    assert_lost(polled.wait(), "rank 3 has died");
    let mut buffer = [0];
    let polled = world.scope(|scope| {
        // Testing another operation in between must not put off the look for dead ranks.
        let other = scope.isend(world.rank(), 2, "")?;
        let pending = scope.irecv(ANY_SOURCE, 0, &mut buffer)?;
        while !(other.test()? & pending.test()?) {}
        Ok(())
    });
    assert_lost(polled, "rank 3 has died");
    survivors.barrier()?;
    println!("survived");
    Ok(())
}

fn the_helper_reports_the_first_failure(_: &World) -> Result<()> {
    let with_rank_2 = |fail: fn() -> Result<()>| {
        run_ranks(4, |world| match world.rank() {
            2 => fail(),
            0 => world.recv(ANY_SOURCE, 0, &mut [0]).map(drop),
            _ => world.barrier(),
        })
    };
    let error = with_rank_2(|| Err(Error::invalid("on purpose"))).unwrap_err();
    assert_eq!(error.to_string(), "rank 2: on purpose");
    let unwind = || std::panic::resume_unwind(Box::new(2));
    let panic = std::panic::catch_unwind(|| with_rank_2(unwind)).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&2));
    assert!(run_ranks(0, |_| Ok(())).is_err());
    Ok(())
}
