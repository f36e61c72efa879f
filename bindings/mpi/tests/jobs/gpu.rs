//! The cases that need an NVIDIA card.

use libtest_mimic::Trial;
use tagwire_mpi::op::{Op, Sum};
use tagwire_mpi::tagwire::cudarc::driver::CudaContext;
use tagwire_mpi::tagwire::memory::availability;
use tagwire_mpi::{Allocation, MemoryType, Result, World};

use crate::harness::{Job, case, lacks, roles};

roles!(cudarc_slices, large_reductions_stay_on_the_gpu);

pub(crate) fn trials() -> Vec<Trial> {
    let on = |ranks, role, memory| Job::run(ranks, role).args(["--memory", memory]);
    let jacobi = |ranks, memory| Job::run(ranks, "jacobi").args([memory, "97", "200"]);
    let jobs = [
        ("model_1_to_9", on(9, "model_in_every_size", "cuda")),
        ("model_threads", Job::threads(3, "model").args(["--memory", "cuda"])),
        ("model_tcp", on(3, "model", "cuda").env("TAGWIRE_TLS", "self,tcp")),
        ("model_managed", on(3, "model", "cuda-managed")),
        ("model_with_host", on(4, "model", "cuda,host")),
        ("operations", on(3, "operations", "cuda")),
        ("cudarc_slices", Job::run(3, "cudarc_slices")),
        ("large_reductions_stay_on_the_gpu", Job::run(3, "large_reductions_stay_on_the_gpu")),
        ("model_of_the_largest", on(2, "model_of_the_largest", "cuda")),
        ("model_of_the_largest_on_five", on(5, "model_of_the_largest", "cuda")),
        ("model_by_messages", on(3, "model", "cuda").env("TAGWIRE_TLS", "^mapped")),
        ("training", Job::run(2, "training").args(["cuda", "4", "3000000", "2"])),
        ("jacobi", jacobi(4, "cuda")),
        ("jacobi_managed", jacobi(2, "cuda-managed")),
    ];
    let is_ignored = lacks("cuda", availability(MemoryType::Cuda).is_ok());
    let trial = |(name, job): (&str, Job)| {
        case(format!("cuda::{name}"), || job.finish().assert_success())
            .with_ignored_flag(is_ignored)
    };
    jobs.map(trial).into()
}

/// Pool memory, with its filling still queued on the stream.
fn cudarc_slices(world: &World) -> Result<()> {
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    for count in [1, 3_000_000] {
        let send = stream.clone_htod(&vec![world.rank() as f32 + 1.0; count]).unwrap();
        let mut recv = stream.alloc_zeros::<f32>(count + 1).unwrap();
        world.allreduce(&send, &mut recv.slice_mut(1..), Sum)?;
        let result = stream.clone_dtoh(&recv).unwrap();
        assert!(result[0] == 0.0 && result[1..].iter().all(|&sum| sum == 6.0));
        let sum = world.iallreduce_in_place(send, Sum).wait()?;
        assert!(stream.clone_dtoh(&sum).unwrap().iter().all(|&sum| sum == 6.0));
    }
    Ok(())
}

/// An NVIDIA card's sum of opposite infinities is a NaN with every bit of its fraction set, which
/// a CPU's is not. That shows where the sum was made.
fn large_reductions_stay_on_the_gpu(world: &World) -> Result<()> {
    let ours = if world.rank() == 0 { f32::INFINITY } else { f32::NEG_INFINITY };
    let on_cpu = Sum.combine(std::hint::black_box(f32::INFINITY), f32::NEG_INFINITY).to_bits();
    assert_ne!(on_cpu, 0x7fff_ffff);
    for (memory, count) in [(MemoryType::Cuda, 1 << 22), (MemoryType::CudaManaged, 1 << 22)] {
        let send = Allocation::from_slice(memory, &vec![ours; count])?;
        let mut recv = Allocation::<f32>::zeroed(memory, count)?;
        world.allreduce(&send, &mut recv, Sum)?;
        assert!(recv.to_vec()?.iter().all(|sum| sum.to_bits() == 0x7fff_ffff));
    }
    Ok(())
}
