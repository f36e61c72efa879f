//! Point-to-point calls and communicators, on four ranks.

use std::time::Duration;

use libtest_mimic::Trial;
use tagwire_mpi::op::Sum;
use tagwire_mpi::{ANY_SOURCE, ANY_TAG, ErrorKind, Result, Status, World, wait_all, wait_any};

use crate::harness::{on_every_link, roles};

roles!(
    wildcards_give_a_status,
    messages_keep_their_order,
    a_ring_of_large_messages,
    lengths_that_differ,
    a_failure_in_a_scope_stays_a_failure,
    waiting_for_all_and_any,
    requests_are_futures,
    probes_claims_and_synchronous_sends,
    time_outs_and_cancelling,
    communicators_are_kept_apart,
    a_barrier_waits_for_the_last,
    messages_outlive_their_sender,
    no_link_before_its_first_use,
);

pub(crate) fn trials() -> Vec<Trial> {
    on_every_link("messages", ROLES, 4)
}

fn neighbours(world: &World) -> (usize, usize) {
    ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size())
}

fn wildcards_give_a_status(world: &World) -> Result<()> {
    let rank = world.rank();
    if rank > 0 {
        return world.send(0, u32::MAX - rank as u32, &vec![rank as u16; (rank - 1) * 50_000]);
    }
    let mut sources = Vec::new();
    for _ in 1..world.size() {
        let (values, Status { source, tag, count }) = world.recv_vec::<u16>(ANY_SOURCE, ANY_TAG)?;
        assert_eq!((tag, count), (u32::MAX - source as u32, (source - 1) * 50_000));
        assert!(values == vec![source as u16; count]);
        sources.push(source);
    }
    sources.sort();
    assert_eq!(sources, [1, 2, 3]);
    Ok(())
}

fn messages_keep_their_order(world: &World) -> Result<()> {
    let (next, previous) = neighbours(world);
    let message = |index: u32| vec![index; if index.is_multiple_of(7) { 30_000 } else { 1 }];
    let sends = (0..50).map(|index| world.isend(next, index % 3, message(index)));
    let sends = sends.collect::<Result<Vec<_>, _>>()?;
    assert_eq!(world.recv_vec::<u32>(previous, 2)?.0, [2]);
    for index in (0..50).filter(|&index| index != 2) {
        assert!(world.recv_vec::<u32>(previous, ANY_TAG)?.0 == message(index));
    }
    wait_all(sends).map(drop)
}

fn a_ring_of_large_messages(world: &World) -> Result<()> {
    let (next, previous) = neighbours(world);
    let (ours, mut theirs) = (vec![world.rank(); 300_000], vec![9; 300_000]);
    let status = world.sendrecv(next, 1, &ours, ANY_SOURCE, 1, &mut theirs)?;
    assert_eq!(status, Status { source: previous, tag: 1, count: 300_000 });
    assert!(theirs.iter().all(|&it| it == previous));
    world.sendrecv(world.rank(), 2, &ours, world.rank(), 2, &mut theirs)?;
    assert!(theirs == ours);
    Ok(())
}

fn lengths_that_differ(world: &World) -> Result<()> {
    let (next, previous) = neighbours(world);
    (0..4).try_for_each(|tag| world.send(next, tag, &[7u8; 6]))?;
    let mut roomy = [0u16; 5];
    assert_eq!((world.recv(previous, 0, &mut roomy)?.count, roomy[2], roomy[3]), (3, 0x707, 0));
    let too_long = world.recv(previous, 1, &mut [0u8; 5]).unwrap_err();
    assert!(matches!(too_long.kind(), ErrorKind::Truncated { length: 6, .. }));
    assert_eq!(
        world.recv(previous, 2, &mut [0u32; 2]).unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
    assert!(world.recv_vec::<u32>(previous, 3).is_err());
    assert_eq!(world.recv_vec::<u8>(previous, 3)?.0, [7; 6]);
    assert_eq!(world.isend(4, 0, vec![5u8]).unwrap_err().buffer, [5]);
    assert!(world.send(4, 0, "x").unwrap_err().to_string().contains("no rank 4"));
    Ok(())
}

fn a_failure_in_a_scope_stays_a_failure(world: &World) -> Result<()> {
    let ((next, previous), copy, mut short) = (neighbours(world), world.dup()?, [0u8]);
    copy.send(next, 9, "long")?;
    copy.probe::<u8>(previous, 9)?;
    copy.scope(|scope| {
        let pending = scope.irecv(previous, 9, &mut short)?;
        while matches!(pending.test(), Ok(false)) {}
        for error in [pending.test().unwrap_err(), pending.wait().unwrap_err()] {
            // The tag is the user's, without the communicator's own bits.
            assert_eq!(error.kind(), ErrorKind::Truncated { tag: 9, length: 4 }, "{error}");
        }
        Ok(())
    })
}

fn waiting_for_all_and_any(world: &World) -> Result<()> {
    if world.rank() > 0 {
        world.recv(0, 0, &mut [0u8; 0])?;
        return world.send(0, 1, &[world.rank()]);
    }
    let receives = (1..4).map(|from| world.irecv(from, 1, vec![0usize]));
    let mut receives = receives.collect::<Result<Vec<_>, _>>()?;
    assert!(!receives[1].test());
    world.send(2, 0, "")?;
    let (index, done) = wait_any(&mut receives)?;
    assert_eq!((index, done.buffer, done.status.source), (1, vec![2], 2));
    [3, 1].into_iter().try_for_each(|to| world.send(to, 0, ""))?;
    let rest: Vec<_> = wait_all(receives.drain(..))?.iter().map(|done| done.buffer[0]).collect();
    assert_eq!(rest, [1, 3]);
    assert!(wait_any(&mut receives).is_err());
    Ok(())
}

fn requests_are_futures(world: &World) -> Result<()> {
    let (next, previous) = neighbours(world);
    pollster::block_on(async {
        let receive = world.irecv(ANY_SOURCE, 5, vec![0; 100_000])?;
        world.isend(next, 5, vec![world.rank(); 100_000])?.await?;
        let done = receive.await?;
        assert!(done.status.source == previous && done.buffer == [previous; 100_000]);
        Ok(())
    })
}

fn probes_claims_and_synchronous_sends(world: &World) -> Result<()> {
    let (next, previous) = neighbours(world);
    assert_eq!(world.try_probe::<u8>(ANY_SOURCE, ANY_TAG)?, None);
    assert!(world.try_claim::<u8>(previous, 1)?.is_none());
    world.barrier()?;
    let mut send = world.isend_sync(next, 1, vec![7u16; 3])?;
    let expected = Status { source: previous, tag: 1, count: 3 };
    while world.try_probe::<u16>(ANY_SOURCE, 1)? != Some(expected) {
        std::thread::yield_now();
    }
    // Every message has arrived, and none has been matched.
    world.barrier()?;
    assert!(!send.test());
    world.barrier()?;
    let message = world.claim::<u16>(ANY_SOURCE, ANY_TAG)?;
    assert_eq!(message.status(), expected);
    assert!(!matches!(world.try_probe::<u16>(previous, 1), Ok(Some(_))));
    assert_eq!(message.irecv(vec![0; 4]).wait()?.buffer, [7, 7, 7, 0]);
    send.wait()?;
    match world.rank() % 2 {
        0 => world.send_sync(next, 2, "x"),
        _ => world.claim::<u8>(previous, 2)?.recv(&mut [0]).map(drop),
    }
}

fn time_outs_and_cancelling(world: &World) -> Result<()> {
    const SHORT: Duration = Duration::from_millis(2);
    let ((next, previous), mut one) = (neighbours(world), [0u8]);
    assert_eq!(world.recv_timeout(previous, 0, &mut one, SHORT)?, None);
    assert_eq!(world.probe_timeout::<u8>(ANY_SOURCE, 0, SHORT)?, None);
    let receive = world.irecv(ANY_SOURCE, 0, vec![5u8])?;
    for mut request in [receive, world.isend(next, 1, vec![5u8; 1 << 20])?] {
        assert!(!request.wait_timeout(SHORT) && request.cancel());
        let failed = request.wait().unwrap_err();
        assert_eq!((failed.buffer[0], failed.error.kind()), (5, ErrorKind::Cancelled));
    }
    world.barrier()?;
    // None of those receives is left to take this.
    world.send(next, 0, "x")?;
    assert!(world.recv_timeout(previous, 0, &mut one, Duration::MAX)?.is_some() && one == *b"x");
    Ok(())
}

fn communicators_are_kept_apart(world: &World) -> Result<()> {
    let rank = world.rank();
    let pair = world.split(rank % 2, 10 - rank)?;
    assert_eq!((pair.size(), pair.rank()), (2, 1 - rank / 2));
    // The two pairs have now made different numbers of communicators.
    let _spare = rank.is_multiple_of(2).then(|| pair.dup()).transpose()?;
    let copy = world.dup()?;
    assert_eq!((copy.rank(), copy.size()), (rank, 4));

    world.send(rank ^ 2, 0, "world")?;
    copy.send(rank ^ 2, 0, "copy")?;
    pair.send(1 - pair.rank(), 0, "pair")?;
    let mut total = [rank];
    pair.allreduce_in_place(&mut total, Sum)?;
    assert_eq!(total, [rank + (rank ^ 2)]);
    for (group, name, source) in
        [(&pair, "pair", 1 - pair.rank()), (&copy, "copy", rank ^ 2), (world, "world", rank ^ 2)]
    {
        let (text, status) = group.recv_vec::<u8>(ANY_SOURCE, ANY_TAG)?;
        assert_eq!((&text[..], status.source), (name.as_bytes(), source));
    }
    Ok(())
}

/// The last rank enters late enough for the others to ask after it, which must do no harm.
fn a_barrier_waits_for_the_last(world: &World) -> Result<()> {
    let now = || nix::time::ClockId::CLOCK_MONOTONIC.now().map(std::time::Duration::from).unwrap();
    world.barrier()?;
    if world.rank() == 3 {
        let (mut never, start) = (world.irecv(3, 0, vec![0u8])?, now());
        while (now() - start).as_millis() < 400 {
            assert!(!never.test());
            std::thread::yield_now();
        }
    }
    let mut entered = [now().as_nanos()];
    world.barrier()?;
    let left = now().as_nanos();
    world.broadcast(&mut entered, 3)?;
    assert!(left >= entered[0]);
    Ok(())
}

fn messages_outlive_their_sender(world: &World) -> Result<()> {
    match world.rank() {
        1 => world.send(0, 1, "last words"),
        0 => {
            assert_eq!(world.recv(1, 2, &mut [0u8]).unwrap_err().kind(), ErrorKind::PeerLost);
            assert_eq!(world.recv_vec::<u8>(1, 1)?.0, b"last words");
            Ok(())
        }
        _ => Ok(()),
    }
}

fn no_link_before_its_first_use(world: &World) -> Result<()> {
    // Each new link carries a greeting.
    assert_eq!(world.statistics(), Default::default());
    Ok(())
}
