//! Times ping-pong, allreduce and alltoall on two ranks. `two_ranks.c` does the same with an MPI,
//! and `compare` runs them side by side.
//!
//! Each line of output is a case, its bytes, and the median time of a batch in microseconds a call.

use std::time::Instant;

use tagwire_mpi::op::Sum;
use tagwire_mpi::{Error, Result, World};

const BATCHES: usize = 15;

fn main() -> Result<()> {
    let world = World::init()?;
    if world.size() != 2 {
        println!("two_ranks needs two ranks; run it through benches/compare");
        return Ok(());
    }
    let (rank, other) = (world.rank(), 1 - world.rank());
    for (bytes, calls) in [(8, 20_000), (1 << 20, 60)] {
        let count = bytes / size_of::<f64>();
        let (send, mut recv) = (vec![rank as f64 + 1.0; 2 * count], vec![0.0; 2 * count]);
        let report = |name, time: f64, got: f64, expected: f64| {
            if rank == 0 {
                println!("{name} {bytes} {time:.3}");
            }
            (got == expected)
                .then_some(())
                .ok_or_else(|| Error::invalid(format!("{name} gave {got}")))
        };

        let time = median_time(&world, calls, || {
            if rank == 0 {
                world.send(other, 0, &send[..count])?;
            }
            world.recv(other, 0, &mut recv[..count])?;
            if rank == 1 { world.send(other, 0, &send[..count]) } else { Ok(()) }
        })?;
        report("ping-pong", time / 2.0, recv[count - 1], other as f64 + 1.0)?;

        let allreduce = || world.allreduce(&send[..count], &mut recv[..count], Sum);
        report("allreduce", median_time(&world, calls, allreduce)?, recv[count - 1], 3.0)?;

        let alltoall = || world.alltoall(&send, &mut recv);
        report("alltoall", median_time(&world, calls, alltoall)?, recv[2 * count - 1], 2.0)?;
    }
    Ok(())
}

fn median_time(world: &World, calls: u32, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut times = [0.0; BATCHES];
    for time in &mut times {
        world.barrier()?;
        let start = Instant::now();
        (0..calls).try_for_each(|_| call())?;
        *time = start.elapsed().as_secs_f64() * 1e6 / f64::from(calls);
    }
    times.sort_by(f64::total_cmp);
    Ok(times[BATCHES / 2])
}
