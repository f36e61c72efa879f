//! Finds the steady temperature of a square plate with one hot edge, by Jacobi's method, and checks
//! it against a serial run.
//!
//! `tagwire-run -n 4 jacobi [host|cuda|cuda-managed] [SIDE] [SWEEPS]`
//!
//! Each rank holds a tile. A sweep ends with an exchange of the tiles' rims, and an allreduce of the
//! largest change. On CUDA both work on the device's memory.

mod cuda;
mod host;
mod tile;

use std::error::Error;
use std::time::Instant;

use tagwire_mpi::op::Max;
use tagwire_mpi::tagwire::{RecvBuffer, SendBuffer};
use tagwire_mpi::{Communicator, MemoryType, Part, Result, World};

use self::tile::{HOT, Side, Tile};

const TOLERANCE: f64 = 1e-4;

/// Where the plate's numbers live, and how they are worked on there.
trait Processor {
    type Array: SendBuffer<Element = f64> + RecvBuffer<Element = f64>;

    fn array(&self, values: Vec<f64>) -> Result<Self::Array>;

    fn read(&self, array: &Self::Array) -> Result<Vec<f64>>;

    /// From `cells` and `halo`, fills `next` and `rim`, and sets `change` to the largest change.
    fn sweep(&self, tile: &Tile, state: &mut State<Self::Array>) -> Result<()>;
}

struct State<A> {
    cells: A,
    next: A,
    /// The cells just outside the tile and just inside it, by [`Tile::strip`].
    halo: A,
    rim: A,
    change: A,
}

pub(crate) fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let argument = |index: usize, default| arguments.get(index).map_or(default, |it| it.trim());
    let number = |text: &str| text.parse().map_err(|_| format!("`{text}` is no whole number"));
    let memory: MemoryType = argument(0, "host").parse()?;
    let (side, most_sweeps) = (number(argument(1, "256"))?, number(argument(2, "2000"))?);

    let world = World::init()?;
    let tiles = Tile::cover(side, world.size())?;
    let start = Instant::now();
    let (cells, sweeps) = match memory {
        MemoryType::Host => solve(&world, &tiles[world.rank()], &host::Host, most_sweeps)?,
        MemoryType::Cuda | MemoryType::CudaManaged => {
            solve(&world, &tiles[world.rank()], &cuda::Cuda(memory), most_sweeps)?
        }
        _ => return Err(format!("this example has no kernel for {memory} memory").into()),
    };
    let time = start.elapsed();

    let counts: Vec<_> = tiles.iter().map(Tile::area).collect();
    let mut gathered = vec![0.0; if world.rank() == 0 { side * side } else { 0 }];
    world.gatherv(&cells, &mut gathered, &counts, 0)?;
    if world.rank() == 0 {
        let (plate, serial_sweeps) = solve_serially(side, most_sweeps);
        let expected = tiles.iter().flat_map(Tile::cells).map(|(y, x)| plate[y + 1][x + 1]);
        if sweeps != serial_sweeps || !expected.eq(gathered) {
            return Err("the result differs from the serial run's".into());
        }
        let ranks = world.size();
        println!(
            "{sweeps} sweeps of {side}x{side} cells on {ranks} ranks ({memory}) in {time:.1?}"
        );
        println!("the result equals the serial run's");
    }
    Ok(())
}

/// Returns the tile's cells, and how many sweeps were made.
fn solve<P: Processor>(
    world: &Communicator,
    tile: &Tile,
    processor: &P,
    most_sweeps: usize,
) -> Result<(Vec<f64>, usize)> {
    let zeros = |count| processor.array(vec![0.0; count]);
    let halo = tile.first_halo();
    let (cells, next, rim) = (zeros(tile.area())?, zeros(tile.area())?, zeros(halo.len())?);
    let mut state = State { cells, next, rim, halo: processor.array(halo)?, change: zeros(1)? };
    for sweep in 1..=most_sweeps {
        processor.sweep(tile, &mut state)?;
        std::mem::swap(&mut state.cells, &mut state.next);
        for side in Side::ALL {
            shift(world, tile, side, &mut state)?;
        }
        world.allreduce_in_place(&mut state.change, Max)?;
        if processor.read(&state.change)?[0] < TOLERANCE {
            return Ok((processor.read(&state.cells)?, sweep));
        }
    }
    Ok((processor.read(&state.cells)?, most_sweeps))
}

/// Every tile sends its rim on one side, and so receives its halo on the opposite side.
fn shift<A: SendBuffer + RecvBuffer>(
    world: &Communicator,
    tile: &Tile,
    side: Side,
    state: &mut State<A>,
) -> Result<()> {
    let rim = Part(&state.rim, tile.strip(side));
    let mut halo = Part(&mut state.halo, tile.strip(side.opposite()));
    world.scope(|scope| {
        if let Some(to) = tile.neighbour(side) {
            scope.isend(to, side as u32, &rim)?;
        }
        if let Some(from) = tile.neighbour(side.opposite()) {
            scope.irecv(from, side as u32, &mut halo)?;
        }
        Ok(())
    })
}

/// The whole plate with its border, and how many sweeps were made. It shares no code with `solve`.
fn solve_serially(side: usize, most_sweeps: usize) -> (Vec<Vec<f64>>, usize) {
    let mut plate = vec![vec![0.0; side + 2]; side + 2];
    plate[0].fill(HOT);
    let mut next = plate.clone();
    for sweep in 1..=most_sweeps {
        let mut change = 0f64;
        for y in 1..=side {
            for x in 1..=side {
                let sum = plate[y - 1][x] + plate[y + 1][x] + plate[y][x - 1] + plate[y][x + 1];
                next[y][x] = sum * 0.25;
                change = change.max((next[y][x] - plate[y][x]).abs());
            }
        }
        std::mem::swap(&mut plate, &mut next);
        if change < TOLERANCE {
            return (plate, sweep);
        }
    }
    (plate, most_sweeps)
}
