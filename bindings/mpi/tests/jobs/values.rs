//! Single values, serde's values and ndarray's views, and one-sided windows, on four ranks.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};
use libtest_mimic::Trial;
use ndarray::{Array, Array2, s};
use tagwire_mpi::op::{Average, Product, Sum};
use tagwire_mpi::{ANY_SOURCE, AtomicOp, ErrorKind, Parts, Result, Strided, World};

use crate::harness::{assert_invalid, on_every_link, roles};

roles!(plain_values, serde_values, arrays_and_their_views, buffers_with_gaps, windows);

pub(crate) fn trials() -> Vec<Trial> {
    on_every_link("values", ROLES, 4)
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Particle {
    position: [f32; 3],
    id: u32,
}

fn plain_values(world: &World) -> Result<()> {
    let (rank, particle) = (world.rank(), |id| Particle { position: [0.5; 3], id: id as u32 });
    world.send_value(rank ^ 1, 3, particle(rank))?;
    let (theirs, status) = world.recv_value::<Particle>(ANY_SOURCE, 3)?;
    assert_eq!((theirs, status.source, status.count), (particle(rank ^ 1), rank ^ 1, 1));
    world.send_value(rank, 4, 2u8)?;
    assert_invalid(world.recv_value::<bool>(rank, 4), "1 bytes that are no bool");
    world.send_value(rank, 4, 2u8)?;
    assert_invalid(world.recv_value::<u32>(rank, 4), "1 bytes that are no u32");

    assert_eq!((world.sum(rank)?, world.min(rank)?, world.max(rank)?), (6, 0, 3));
    assert_eq!(world.average(rank as f32)?, 1.5);
    assert_eq!(
        (world.any(rank == 2)?, world.all(rank == 2)?, world.all(true)?),
        (true, false, true)
    );
    assert_eq!(world.reduce_value(rank + 1, Product, 2)?, (rank == 2).then_some(24));
    assert_eq!(world.scan_value(rank as f64, Average)?, rank as f64 / 2.0);
    assert_eq!(world.exscan_value(2, Sum)?, (rank > 0).then_some(2 * rank));
    assert_eq!(world.broadcast_value(particle(rank), 3)?, particle(3));
    assert_eq!(world.allgather_value(rank == 1)?, [false, true, false, false]);
    assert_eq!(world.gather_value(rank, 1)?, (rank == 1).then(|| vec![0, 1, 2, 3]));
    assert_eq!(world.scatter_value(&['a', 'b', 'c', 'd'], 0)?, char::from(b'a' + rank as u8));
    let all: Vec<_> = (0..4).map(|rank| vec![rank; rank]).collect();
    assert_eq!(world.broadcast_vec(all[rank].clone(), 2)?, all[2]);
    assert_eq!(world.allgather_vecs(&all[rank])?, all);
    assert_eq!(world.gather_vecs(&all[rank], 3)?, (rank == 3).then_some(all));
    Ok(())
}

fn serde_values(world: &World) -> Result<()> {
    let table =
        |rank: usize| BTreeMap::from([("x".repeat(rank), (rank == 1, Some(vec![0.5; rank])))]);
    let (rank, all) = (world.rank(), (0..4).map(table).collect::<Vec<_>>());
    world.send_serde(rank ^ 1, 0, &all[rank])?;
    assert_eq!(all[rank ^ 1], world.recv_serde(rank ^ 1, 0)?.0);
    world.send_serde(rank, 0, "text")?;
    assert_invalid(world.recv_serde::<u32>(rank, 0), &format!("rank {rank} sent no u32"));
    let mut ours = table(rank);
    assert_eq!(world.allgather_serde(&ours)?, all);
    assert_eq!(world.gather_serde(&ours, 1)?.as_ref(), (rank == 1).then_some(&all));
    world.broadcast_serde(&mut ours, 2)?;
    assert_eq!(ours, all[2]);

    // serde refuses to write a cell that is borrowed.
    let cell = std::cell::RefCell::new(0);
    let _borrow = (rank == 2).then(|| cell.borrow_mut());
    let cause = if rank == 2 { "cannot serialise" } else { "rank 2 could not write" };
    assert_invalid(world.allgather_serde(&cell), cause);
    world.barrier()
}

fn arrays_and_their_views(world: &World) -> Result<()> {
    let cube = |rank: usize| {
        Array::from_shape_fn((3, 4, 5), |(x, y, z)| 1000 * rank + 100 * x + 10 * y + z)
    };
    let (rank, ours) = (world.rank(), cube(world.rank()));
    let views = [
        ours.view(),
        ours.t(),
        ours.slice(s![..;-1, 1..3, ..]),
        ours.slice(s![1..2, .., 4..]),
        ours.slice(s![.., .., ..;-2]),
        ours.slice(s![.., 2..2, ..]),
    ];
    for view in views {
        world.send(rank, 0, &view)?;
        assert!(world.recv_vec::<usize>(rank, 0)?.0.iter().eq(view));
    }
    let mut matrix = Array2::from_elem((4, 3), rank);
    world.allreduce_in_place(&mut matrix.column_mut(1), Sum)?;
    world.allgather(&[10 + rank], &mut matrix.slice_mut(s![..;-1, 2]))?;
    assert!(matrix.rows().into_iter().zip(0..).all(|(row, at)| row.to_vec() == [rank, 6, 13 - at]));
    assert_eq!(world.ibroadcast(ours, 1).wait()?, cube(1));
    Ok(())
}

fn buffers_with_gaps(world: &World) -> Result<()> {
    let rank = world.rank();
    for rows in [3, 20_000] {
        let mut matrix = vec![rank; 3 * rows];
        let mut column =
            Strided { buffer: &mut matrix, start: 1, length: 1, stride: 3, count: rows };
        world.allreduce_in_place(&mut column, Sum)?;
        world.broadcast(&mut Strided { start: 2, ..column }, 2)?;
        assert!(matrix.chunks(3).all(|row| row == [rank, 6, 2]));
    }
    let (mut table, counts) = ([9; 9], [0, 1, 2, 3]);
    let mut blocks = Parts::displaced(&mut table, &counts, &[9, 8, 0, 4]);
    world.gatherv(&vec![rank; rank], &mut blocks, &counts, 1)?;
    assert_eq!(table, if rank == 1 { [2, 2, 9, 9, 3, 3, 3, 9, 1] } else { [9; 9] });
    let mut ours = [0; 2];
    world.scatterv(&Parts(&table, vec![0..2, 1..3, 3..5, 7..9]), &[2; 4], &mut ours, 1)?;
    assert_eq!(ours, [[2, 2], [2, 9], [9, 3], [9, 1]][rank]);

    assert_invalid(world.recv(rank, 0, &mut Parts(&mut table, vec![2..4, 0..3])), "overlap");
    assert_invalid(
        world.send(rank, 0, &Parts(&table, vec![0..1, 8..10])),
        "8..10 do not lie inside",
    );
    Ok(())
}

fn windows(world: &World) -> Result<()> {
    let (rank, next) = (world.rank(), (world.rank() + 1) % 4);
    let window = world.window::<u64>(10_002 + rank)?;
    assert_eq!((window.len_at(3), window.len_at(4)), (Some(10_005), None));
    window.put(next, 2, &vec![rank as u64; 10_000])?;
    let tickets = (0..50).map(|_| window.fetch_add(0, 0, 1)).sum::<Result<u64>>()?;
    let is_first = window.compare_and_swap(3, 1, 0, 1 + rank as u64)? == 0;
    window.fence()?;
    assert_eq!((world.sum(tickets)?, world.sum(u8::from(is_first))?), ((0..200).sum(), 1));
    assert!(window.to_vec()?[2..10_002] == [(rank as u64 + 3) % 4; 10_000]);
    window.write(2, &[70 + rank as u64])?;
    window.fence()?;
    let mut theirs = [0; 2];
    window.get(next, 2, &mut theirs)?;
    assert_eq!(theirs, [70 + next as u64, rank as u64]);
    assert_eq!(window.atomic(0, 0, AtomicOp::Or(0))?, 200);

    assert_eq!(window.put(0, 10_002, &[1]).unwrap_err().kind(), ErrorKind::AccessDenied);
    assert_invalid(window.get(4, 0, &mut theirs), "no rank 4");
    window.fence()?;
    // One rank's failure to allocate leaves none waiting.
    assert!(world.window::<u64>(if rank == 2 { usize::MAX } else { 0 }).is_err());
    world.barrier()
}
