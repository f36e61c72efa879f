//! Sorts keys that are spread over the ranks, and checks the result against a serial sort.
//!
//! `tagwire-run -n 4 sample_sort [KEYS]`
//!
//! Regular samples of each rank's sorted keys give the splitters between ranks, and one `alltoallv`
//! takes every key to its rank.

use std::error::Error;
use std::time::Instant;

use tagwire_mpi::{Communicator, Result, World};

pub(crate) fn main() -> Result<(), Box<dyn Error>> {
    let count: usize = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => 4_000_000,
        [count] => count.trim().parse().map_err(|_| format!("`{count}` is no number of keys"))?,
        _ => return Err("usage: sample_sort [KEYS]".into()),
    };
    let world = World::init()?;
    let keys = (world.rank()..count).step_by(world.size()).map(key).collect();

    world.barrier()?;
    let start = Instant::now();
    let sorted = sample_sort(&world, keys)?;
    world.barrier()?;
    let time = start.elapsed();

    let mut shares = vec![0; world.size()];
    world.gather(&[sorted.len()], &mut shares, 0)?;
    let mut all = vec![0; shares.iter().sum()];
    world.gatherv(&sorted, &mut all, &shares, 0)?;
    if world.rank() == 0 {
        let mut serial: Vec<_> = (0..count).map(key).collect();
        serial.sort_unstable();
        if all != serial {
            return Err("the result differs from the serial sort's".into());
        }
        let (ranks, largest) = (world.size(), shares.iter().max().unwrap_or(&0));
        println!("{count} keys on {ranks} ranks in {time:.1?}, at most {largest} on one");
        println!("the result equals the serial run's");
    }
    Ok(())
}

/// Returns this rank's share of the sorted keys. Lower ranks get the lower keys.
fn sample_sort(world: &Communicator, mut keys: Vec<u64>) -> Result<Vec<u64>> {
    let ranks = world.size();
    keys.sort_unstable();

    let sample = |index| keys.get(index * keys.len() / ranks).copied().unwrap_or(u64::MAX);
    let mut samples = vec![0; ranks * ranks];
    world.allgather(&(0..ranks).map(sample).collect::<Vec<_>>(), &mut samples)?;
    samples.sort_unstable();

    let start_of = |rank| match samples.get(rank * ranks) {
        Some(splitter) => keys.partition_point(|key| key < splitter),
        None => keys.len(),
    };
    let send_counts: Vec<_> = (0..ranks).map(|rank| start_of(rank + 1) - start_of(rank)).collect();
    let mut recv_counts = vec![0; ranks];
    world.alltoall(&send_counts, &mut recv_counts)?;

    let mut share = vec![0; recv_counts.iter().sum()];
    world.alltoallv(&keys, &send_counts, &mut share, &recv_counts)?;
    // The stable sort finds the sorted runs, and merges them.
    share.sort();
    Ok(share)
}

/// Scattered keys, crowded toward zero so that equal ranges would be unfair.
fn key(index: usize) -> u64 {
    let mixed = (index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let uniform = (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32;
    uniform * uniform
}
