//! Times a ping-pong and the common collectives. `ranks.c` does the same with an MPI, and `compare`
//! runs them side by side.
//!
//! Each line of output is a case, its bytes for each rank, and the median over the batches of the
//! slowest rank's time, in microseconds a call.

use std::time::Instant;

use tagwire_mpi::op::Sum;
use tagwire_mpi::{Error, Result, World};

const BATCHES: usize = 11;

fn main() -> Result<()> {
    let world = World::init()?;
    if world.size() < 2 {
        println!("this bench needs several ranks; run it through benches/compare");
        return Ok(());
    }
    let time = median_time(&world, 5000, || world.barrier())?;
    if world.rank() == 0 {
        println!("barrier 0 {time:.3}");
    }
    [(8, 5000), (64 << 10, 100), (1 << 20, 8)].into_iter().try_for_each(|it| measure(&world, it))
}

fn measure(world: &World, (bytes, calls): (usize, u32)) -> Result<()> {
    let (rank, size, count) = (world.rank(), world.size(), bytes / size_of::<f64>());
    let (send, mut recv) = (vec![rank as f64 + 1.0; size * count], vec![0.0; size * count]);
    let report = |name, time: f64, got: f64, expected: usize| {
        if rank == 0 {
            println!("{name} {bytes} {time:.3}");
        }
        (got == expected as f64).then_some(()).ok_or(Error::invalid(format!("{name} gave {got}")))
    };

    let time = median_time(world, calls, || match rank {
        0 => world.send(1, 0, &send[..count]).and(world.recv(1, 0, &mut recv[..count]).map(drop)),
        1 => world.recv(0, 0, &mut recv[..count]).and(world.send(0, 0, &send[..count])),
        _ => Ok(()),
    })?;
    report("ping-pong", time / 2.0, recv[count - 1], 2usize.saturating_sub(rank))?;

    // The root moves on, so that calls cannot pile up behind one another.
    let mut roots = (0..size).cycle();
    let broadcast = || world.broadcast(&mut recv[..count], roots.next().unwrap_or(0));
    report("broadcast", median_time(world, calls, broadcast)?, recv[count - 1], 2)?;

    let allreduce = || world.allreduce(&send[..count], &mut recv[..count], Sum);
    let time = median_time(world, calls, allreduce)?;
    report("allreduce", time, recv[count - 1], size * (size + 1) / 2)?;

    let allgather = || world.allgather(&send[..count], &mut recv);
    report("allgather", median_time(world, calls, allgather)?, recv[size * count - 1], size)?;

    recv.fill(0.0);
    let alltoall = || world.alltoall(&send, &mut recv);
    report("alltoall", median_time(world, calls, alltoall)?, recv[size * count - 1], size)
}

fn median_time(world: &World, calls: u32, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut times = [0.0; BATCHES];
    for time in &mut times {
        world.barrier()?;
        let start = Instant::now();
        (0..calls).try_for_each(|_| call())?;
        *time = world.max(start.elapsed().as_secs_f64())? * 1e6 / f64::from(calls);
    }
    times.sort_by(f64::total_cmp);
    Ok(times[BATCHES / 2])
}
