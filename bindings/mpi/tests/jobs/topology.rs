//! Groups and grids.

use libtest_mimic::Trial;
use tagwire_mpi::{Cartesian, Neighbour, Parts, Result, World};

use crate::harness::{Job, assert_invalid, case, on_every_link, roles};

roles!(groups, a_grid_of_six, grids_of_every_size);

pub(crate) fn trials() -> Vec<Trial> {
    let mut trials = on_every_link("topology", &ROLES[..2], 6);
    trials.push(case("topology::grids_of_every_size", || {
        Job::run(9, "grids_of_every_size").finish().assert_success();
    }));
    trials
}

fn groups(world: &World) -> Result<()> {
    let (rank, all) = (world.rank(), world.group());
    let (some, low) = (all.include([5, 1, 2])?, all.exclude(3..6)?);
    assert_eq!(some.union(&low).members(), [5, 1, 2, 0]);
    assert_eq!(some.intersection(&low).members(), [1, 2]);
    assert_eq!(low.difference(&some).members(), [0]);
    assert_eq!([0, 1, 3].map(|it| some.translate(it, &low)), [None, Some(1), None]);
    assert!(all == world.dup()?.group() && all != all.include((0..6).rev())?);
    assert_invalid(all.include([1, 1]), "rank 1 is named twice");
    assert_invalid(some.exclude([3]), "no rank 3 in a group of 3");

    // Only its members call.
    if let Some(place) = some.rank() {
        let group = world.create(&some)?.unwrap();
        assert_eq!((group.rank(), group.allgather_value(rank)?), (place, vec![5, 1, 2]));
        assert_invalid(group.create(&low), "the group has rank 0");
        let order = if rank == 1 { [5, 2, 1] } else { [5, 1, 2] };
        assert_invalid(world.create(&all.include(order)?), "different groups");
    }
    assert_eq!(world.create(&low)?.map(|group| group.size()), (rank < 3).then_some(3));
    let host = world.split_by_host()?;
    assert_eq!((host.size(), host.rank(), world.local_rank()?), (6, rank, rank));
    Ok(())
}

fn a_grid_of_six(world: &World) -> Result<()> {
    let grid = world.cartesian([0, 3], [false, true])?;
    let [row, column] = grid.coordinates();
    assert_eq!((grid.shape(), [row, column]), ([2, 3], [world.rank() / 3, world.rank() % 3]));
    assert_eq!([[1, -1], [2, 0]].map(|it| grid.rank_at(it)), [Neighbour::Rank(5), Neighbour::Edge]);
    assert_eq!((grid.coordinates_of(4), grid.coordinates_of(6)), (Some([1, 1]), None));
    assert_eq!(grid.neighbour(1, 3)?, Neighbour::Rank(grid.rank()));
    assert_eq!(grid.neighbour(0, isize::MIN)?, Neighbour::Edge);
    assert_invalid(grid.neighbour(2, 1), "no axis 2");

    let mut theirs = [9];
    let status = grid.shift(0, -1, 0, &[grid.rank()], &mut theirs)?;
    assert_eq!((status.is_some(), theirs), (row == 0, [if row == 0 { 3 + column } else { 9 }]));
    let (line, turned) = (grid.along([1])?, grid.along([1, 0])?);
    assert_eq!((line.shape(), line.periodic(), line.sum(row)?), ([3], [true], 3 * row));
    assert_eq!((line.rank(), turned.coordinates()), (column, [column, row]));

    // A duplicate has the same neighbours, and messages of its own.
    let twin = grid.dup()?;
    assert_eq!((twin.shape(), twin.periodic()), (grid.shape(), grid.periodic()));
    let unread = grid.isend(grid.rank(), 5, vec![1u8])?;
    check_neighbours(&twin, 1)?;
    grid.probe::<u8>(grid.rank(), 5)?;
    assert_eq!(twin.try_probe::<u8>(grid.rank(), 5)?, None);
    grid.recv(grid.rank(), 5, &mut [0u8])?;
    unread.wait()?;

    assert_invalid(grid.along([0, 0]), "axis 0 is named twice");
    assert_invalid(world.cartesian([4, 0], [false; 2]), "6 ranks form no grid of shape [4, 0]");
    assert_invalid(world.cartesian([0], [world.rank() == 2]), "passed another grid");
    assert_invalid(world.neighbour_allgather(&[0], &mut [0; 2]), "only a grid has neighbours");
    Ok(())
}

/// Periodic axes of one or two ranks have the same neighbour on both sides.
fn grids_of_every_size(world: &World) -> Result<()> {
    for size in 1..=world.size() {
        let Some(group) = world.create(&world.group().include(0..size)?)? else { continue };
        for periodic in [[false, false], [true, false], [true, true]] {
            let grid = group.cartesian([0, 0], periodic)?;
            [1, 20_000].into_iter().try_for_each(|count| check_neighbours(&grid, count))?;
        }
    }
    world.barrier()
}

pub(crate) fn check_neighbours(grid: &Cartesian<2>, count: usize) -> Result<()> {
    const UNTOUCHED: usize = 999;
    let neighbours = [(0, -1), (0, 1), (1, -1), (1, 1)].map(|(axis, by)| grid.neighbour(axis, by));
    let blocks = |counts: [usize; 4], value: &dyn Fn(usize) -> usize| -> Vec<_> {
        (0..4).flat_map(|side| vec![value(side); counts[side]]).collect()
    };
    let from_each = |counts, value: fn(usize, usize) -> usize| {
        blocks(counts, &|side| match neighbours[side] {
            Ok(Neighbour::Rank(rank)) => value(rank, side ^ 1),
            _ => UNTOUCHED,
        })
    };
    let (equal, label) = ([count; 4], |rank, side| 10 * rank + side);
    let mut recv = vec![UNTOUCHED; 4 * count];
    // In two parts, so that it is copied and must be copied back whole.
    let mut halves = Parts(&mut recv, vec![0..count, count..4 * count]);
    grid.neighbour_allgather(&vec![grid.rank(); count], &mut halves)?;
    assert!(recv == from_each(equal, |rank, _| rank));
    let send = blocks(equal, &|side| label(grid.rank(), side));
    assert!(grid.ineighbour_alltoall(send, recv).wait()?.1 == from_each(equal, label));

    let (to, from) = ([count, 0, 2, 3], [0, count, 3, 2]);
    let (send, mut recv) =
        (blocks(to, &|side| label(grid.rank(), side)), vec![UNTOUCHED; count + 5]);
    grid.neighbour_alltoallv(&send, &to, &mut recv, &from)?;
    assert!(recv == from_each(from, label));
    Ok(())
}
