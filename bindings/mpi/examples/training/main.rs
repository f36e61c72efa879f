//! Data-parallel training, in which each bucket of gradients is averaged while the next is computed.
//!
//! `tagwire-run -n 2 training [host|cuda] [BUCKETS] [WEIGHTS_IN_EACH] [STEPS]`
//!
//! Each weight learns the mean of its own stream of samples, of which every rank sees a share. The
//! program trains with no exchange, with a blocking one and with an overlapped one, says how much of
//! the exchange the overlap hides, and checks the weights against a serial run.

mod cuda;
mod host;

use std::error::Error;
use std::time::{Duration, Instant};

use tagwire_mpi::op::Average;
use tagwire_mpi::tagwire::{OwnedBuffer, RecvBuffer};
use tagwire_mpi::{Communicator, MemoryType, Result, World};

/// The samples that one rank sees in one step. `kernels.cu` has both numbers too.
const BATCH: u32 = 32;
const LEARNING_RATE: f32 = 0.5;

/// Where the numbers live, and how they are worked on there.
trait Processor {
    type Array: RecvBuffer<Element = f32> + OwnedBuffer;

    fn zeros(&self, count: usize) -> Result<Self::Array>;

    fn read(&self, array: &Self::Array) -> Result<Vec<f32>>;

    /// Fills `gradients` from the batch that begins with sample number `first`.
    fn backward(
        &self,
        weights: &Self::Array,
        first: u32,
        gradients: &mut Self::Array,
    ) -> Result<()>;

    fn descend(&self, weights: &mut Self::Array, gradients: &Self::Array) -> Result<()>;
}

#[derive(Clone, Copy)]
enum Exchange {
    None,
    Blocking,
    Overlapped,
}

#[derive(Clone, Copy)]
struct Sizes {
    buckets: usize,
    weights: usize,
    steps: usize,
}

pub(crate) fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let argument = |index: usize, default| arguments.get(index).map_or(default, |it| it.trim());
    let number = |text: &str| {
        text.parse().ok().filter(|&it| it > 0).ok_or(format!("`{text}` is no positive number"))
    };
    let [buckets, weights, steps] = [(1, "16"), (2, "1000000"), (3, "9")]
        .map(|(index, default)| number(argument(index, default)));
    let sizes = Sizes { buckets: buckets?, weights: weights?, steps: steps? };
    match argument(0, "host").parse()? {
        MemoryType::Host => compare(&*World::init()?, &host::Host, sizes),
        MemoryType::Cuda => compare(&*World::init()?, &cuda::Cuda, sizes),
        memory => Err(format!("this example has no kernel for {memory} memory").into()),
    }
}

/// One step: the backward pass, the exchange, and the descent. The gradients come back for reuse.
fn step<P: Processor>(
    world: &Communicator,
    processor: &P,
    exchange: Exchange,
    number: usize,
    weights: &mut [P::Array],
    gradients: Vec<P::Array>,
) -> Result<Vec<P::Array>> {
    let (mut averages, mut in_flight) = (Vec::new(), Vec::new());
    for (bucket, mut gradient) in gradients.into_iter().enumerate() {
        let first = first_sample(number, bucket, world.rank());
        processor.backward(&weights[bucket], first, &mut gradient)?;
        if let Exchange::Overlapped = exchange {
            in_flight.push(world.iallreduce_in_place(gradient, Average));
            continue;
        }
        if let Exchange::Blocking = exchange {
            world.allreduce_in_place(&mut gradient, Average)?;
        }
        averages.push(gradient);
    }
    let ready = averages.into_iter().map(Ok).chain(in_flight.into_iter().map(|it| it.wait()));
    let descend = |(weights, average): (_, Result<P::Array, _>)| {
        let average = average?;
        processor.descend(weights, &average).map(|()| average)
    };
    weights.iter_mut().zip(ready).map(descend).collect()
}

/// Returns the last bucket's weights, and the median time of a step at the slowest rank.
fn train<P: Processor>(
    world: &Communicator,
    processor: &P,
    exchange: Exchange,
    sizes: Sizes,
) -> Result<(Vec<f32>, Duration)> {
    let zeros =
        || (0..sizes.buckets).map(|_| processor.zeros(sizes.weights)).collect::<Result<Vec<_>>>();
    let (mut weights, mut gradients) = (zeros()?, zeros()?);
    let mut times = Vec::new();
    for number in 0..sizes.steps {
        world.barrier()?;
        let start = Instant::now();
        gradients = step(world, processor, exchange, number, &mut weights, gradients)?;
        times.push(Duration::from_secs_f64(world.max(start.elapsed().as_secs_f64())?));
    }
    times.sort();
    Ok((processor.read(&weights[sizes.buckets - 1])?, times[sizes.steps / 2]))
}

fn compare(
    world: &Communicator,
    processor: &impl Processor,
    sizes: Sizes,
) -> Result<(), Box<dyn Error>> {
    let (_, alone) = train(world, processor, Exchange::None, sizes)?;
    let (expected, blocking) = train(world, processor, Exchange::Blocking, sizes)?;
    let (weights, overlapped) = train(world, processor, Exchange::Overlapped, sizes)?;
    let is_close =
        |index: usize| (weights[index] - train_serially(index, world.size(), sizes)).abs() < 1e-3;
    if !world.all(weights == expected && (0..sizes.weights).step_by(101).all(is_close))? {
        return Err("the weights differ from the serial run's".into());
    }
    if world.rank() == 0 {
        println!(
            "a step takes {alone:.1?} alone, {blocking:.1?} blocking, {overlapped:.1?} overlapped"
        );
        if blocking > alone {
            let hidden = blocking.saturating_sub(overlapped).div_duration_f64(blocking - alone);
            println!("the overlap hides {:.0}% of the exchange", 100.0 * hidden);
        }
        println!("the result equals the serial run's, within rounding");
    }
    Ok(())
}

/// One weight of the last bucket, trained on every rank's samples.
fn train_serially(index: usize, ranks: usize, sizes: Sizes) -> f32 {
    (0..sizes.steps).fold(0.0, |weight, number| {
        let firsts = (0..ranks).map(|rank| first_sample(number, sizes.buckets - 1, rank));
        let samples = firsts.flat_map(|first| (0..BATCH).map(move |it| first.wrapping_add(it)));
        let total: u32 = samples.map(|number| sample(number, index)).sum();
        weight - LEARNING_RATE * (weight - total as f32 / (BATCH as usize * ranks) as f32)
    })
}

fn first_sample(step: usize, bucket: usize, rank: usize) -> u32 {
    (((step * 1009 + bucket) * 1013 + rank) as u32).wrapping_mul(BATCH)
}

/// A number below 256, which stands in for data.
#[inline]
fn sample(number: u32, index: usize) -> u32 {
    let mixed = (number ^ index as u32).wrapping_mul(0x9e37_79b9);
    (mixed ^ mixed >> 15).wrapping_mul(0x85eb_ca6b) >> 24
}
