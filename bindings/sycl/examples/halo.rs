//! Heat spreads around a ring whose halves are on two devices, which swap their edges every step.
//!
//! `cargo run -p tagwire-sycl --example halo -- cuda opencl` names each half's back end. The halves
//! are threads here, and would be the same as processes. Neither waits until it wants the result.

use std::process::ExitCode;
use std::{env, mem, thread};

use tagwire::{Address, Match, SharedWorker};
use tagwire_sycl::{Backend, Context, Cuda, Device, Error, OpenCl, Program, Queue, Result, Svm};

const CELLS: usize = 64;
const STEPS: usize = 100;
const LEFTWARD: u64 = 1;
const RIGHTWARD: u64 = 2;

const CUDA_SOURCE: &str = r#"
    extern "C" __global__ void spread(const int *now, int *next) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        next[i] = (now[i] + 2 * now[i + 1] + now[i + 2]) / 4;
    }"#;

const OPENCL_SOURCE: &str = "
    kernel void spread(global const int *now, global int *next) {
        int i = get_global_id(0);
        next[i] = (now[i] + 2 * now[i + 1] + now[i + 2]) / 4;
    }";

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("halo: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run() -> Result<()> {
    let first = env::args().nth(1).unwrap_or_else(|| OpenCl::NAME.into());
    let second = env::args().nth(2).unwrap_or_else(|| first.clone());
    let (left, right) = (prepare(&first)?, prepare(&second)?);

    let mut ring = vec![0; 2 * CELLS];
    ring[CELLS - 1] = 1_000_000;
    let tagwire = tagwire::Context::new()?;
    let (ours, theirs) = (tagwire.shared_worker()?, tagwire.shared_worker()?);
    let (our_address, their_address) = (ours.address(), theirs.address());
    let (left_cells, right_cells) = ring.split_at_mut(CELLS);
    thread::scope(|scope| {
        let other = scope.spawn(move || right(theirs, our_address, right_cells));
        left(ours, their_address, left_cells).and(other.join().expect("the other half panicked"))
    })?;

    let (before, after) = (&ring[CELLS - 4..CELLS], &ring[CELLS..CELLS + 3]);
    println!("around the cut after {STEPS} steps: {first} {before:?} | {after:?} {second}");
    Ok(())
}

type Half = Box<dyn FnOnce(SharedWorker, Address, &mut [i32]) -> Result<()> + Send>;

fn prepare(back_end: &str) -> Result<Half> {
    match back_end.to_lowercase().as_str() {
        Cuda::NAME => half::<Cuda>(CUDA_SOURCE),
        OpenCl::NAME => half::<OpenCl>(OPENCL_SOURCE),
        other => Err(Error::invalid(format!("{other:?} is not a back end: use cuda or opencl"))),
    }
}

fn half<B: Backend>(source: &str) -> Result<Half> {
    let context = Context::new(&Device::<B>::first()?)?;
    let spread = Program::build(&context, source, &[])?.kernel("spread")?;
    // Each array has a ghost cell at either end, for a neighbour's edge.
    let (mut now, mut next) =
        (Svm::zeroed(&context, CELLS + 2)?, Svm::zeroed(&context, CELLS + 2)?);

    Ok(Box::new(move |worker, neighbour, cells| {
        let (queue, neighbour) = (Queue::new(&context)?, worker.connect(&neighbour)?);
        now.host_write()?[1..=CELLS].copy_from_slice(cells);
        for _ in 0..STEPS {
            queue.send(&neighbour, LEFTWARD, &now.slice(1..2)?)?;
            queue.send(&neighbour, RIGHTWARD, &now.slice(CELLS..=CELLS)?)?;
            queue.recv(&worker, Match::tag(RIGHTWARD).from(&neighbour), &now.slice(..1)?)?;
            queue.recv(&worker, Match::tag(LEFTWARD).from(&neighbour), &now.slice(CELLS + 1..)?)?;
            let inner = next.slice(1..=CELLS)?.write();
            // SAFETY: work-item `i` reads elements `i..=i + 2` of `now` and writes `inner[i]`.
            unsafe { queue.parallel_for(CELLS, &spread, &[&now.read(), &inner]) }?;
            mem::swap(&mut now, &mut next);
        }
        cells.copy_from_slice(&now.host_read()?[1..=CELLS]);
        queue.wait()
    }))
}
