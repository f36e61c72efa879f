//! A rank's forked child: the world that it inherits gives `Forked`, and a new one works.

use libtest_mimic::Trial;
use tagwire_mpi::{ANY_SOURCE, Error, ErrorKind, Result, World, run_ranks};

use crate::clusters::{self, mpirun};
use crate::harness::{Job, WATCHDOG_SECONDS, case, on_every_link, roles};

roles!(the_inherited_world_is_refused, a_new_world_notices_a_lost_rank);

pub(crate) fn trials() -> Vec<Trial> {
    let mut trials = on_every_link("forks", &ROLES[..1], 3);
    trials.push(case("forks::a_new_world_notices_a_lost_rank", || {
        Job::alone("a_new_world_notices_a_lost_rank").finish().assert_success();
    }));
    trials.push(clusters::with("openmpi", "forks::the_inherited_world_is_refused::mpirun", || {
        mpirun().playing("the_inherited_world_is_refused").finish().assert_success();
    }));
    trials
}

fn in_a_child(body: impl FnOnce()) {
    let status = tagwire_tests::in_forked_child(|| {
        nix::unistd::alarm::set(WATCHDOG_SECONDS / 4);
        body();
    });
    assert_eq!(status, 0);
}

#[track_caller]
fn assert_forked<T>(outcome: Result<T, impl Into<Error>>) {
    let error: Error = outcome.err().expect("an error").into();
    assert_eq!(error.kind(), ErrorKind::Forked, "{error}");
}

/// Rank 0 has adopted no link yet, so each call would have to ask the launcher for an address.
fn the_inherited_world_is_refused(world: &World) -> Result<()> {
    if world.rank() == 0 {
        let mut inherited = world.irecv(ANY_SOURCE, 1, vec![0u8])?;
        in_a_child(|| {
            assert_forked(world.send(1, 0, "x"));
            assert_forked(world.recv(2, 0, &mut [0u8]));
            assert_forked(world.recv(ANY_SOURCE, 0, &mut [0u8]));
            assert_forked(world.probe::<u8>(ANY_SOURCE, 0));
            assert_forked(world.barrier());
            assert_forked(world.ibarrier().wait());
            assert_forked(world.dup());
            assert_forked(pollster::block_on(&mut inherited));
        });
        (1..world.size()).try_for_each(|rank| world.send(rank, 0, "x"))?;
    } else {
        world.recv(0, 0, &mut [0u8])?;
    }
    world.barrier()
}

/// An awaited receive needs a timer for that, and the parent's timer thread is not in the child.
fn a_new_world_notices_a_lost_rank(_: &World) -> Result<()> {
    let await_in_vain = || {
        let outcome = run_ranks(2, |world| match world.rank() {
            0 => Ok(pollster::block_on(world.irecv(ANY_SOURCE, 0, vec![0u8])?).map(drop)?),
            _ => Ok(()),
        });
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::PeerLost);
    };
    await_in_vain();
    in_a_child(await_in_vain);
    Ok(())
}
