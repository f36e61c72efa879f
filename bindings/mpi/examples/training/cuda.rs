//! The model on an NVIDIA GPU, by the kernels of `kernels.cu`.

use tagwire_mpi::tagwire::CudaModule;
use tagwire_mpi::{Allocation, MemoryType, Result};

use super::Processor;

static MODULE: CudaModule = CudaModule::new(include_str!("kernels.ptx"));

pub(super) struct Cuda;

type Array = Allocation<f32>;

impl Processor for Cuda {
    type Array = Array;

    fn zeros(&self, count: usize) -> Result<Array> {
        Allocation::zeroed(MemoryType::Cuda, count)
    }

    fn read(&self, array: &Array) -> Result<Vec<f32>> {
        array.to_vec()
    }

    fn backward(&self, weights: &Array, first: u32, gradients: &mut Array) -> Result<()> {
        let (arrays, count) = addresses(gradients, weights);
        // SAFETY: these are the kernel's parameters, and both arrays have that many elements.
        unsafe { MODULE.run(c"backward", count, &arrays, &[count as u64, first.into()]) }
    }

    fn descend(&self, weights: &mut Array, gradients: &Array) -> Result<()> {
        let (arrays, count) = addresses(weights, gradients);
        // SAFETY: as above.
        unsafe { MODULE.run(c"descend", count, &arrays, &[count as u64]) }
    }
}

fn addresses(written: &mut Array, read: &Array) -> ([*const u8; 2], usize) {
    ([&*written, read].map(|it| it.as_ptr().cast_const().cast()), written.len().min(read.len()))
}
