//! A sweep on an NVIDIA GPU, by the kernel of `sweep.cu`.

use tagwire_mpi::tagwire::CudaModule;
use tagwire_mpi::{Allocation, MemoryType, Result};

use super::tile::Tile;
use super::{Processor, State};

static MODULE: CudaModule = CudaModule::new(include_str!("sweep.ptx"));

pub(super) struct Cuda(pub(super) MemoryType);

impl Processor for Cuda {
    type Array = Allocation<f64>;

    fn array(&self, values: Vec<f64>) -> Result<Self::Array> {
        Allocation::from_slice(self.0, &values)
    }

    fn read(&self, array: &Self::Array) -> Result<Vec<f64>> {
        array.to_vec()
    }

    fn sweep(&self, tile: &Tile, state: &mut State<Self::Array>) -> Result<()> {
        state.change.write(0, &[0.0])?;
        let State { cells, next, halo, rim, change } = state;
        let arrays = [cells, next, halo, rim, change].map(|it| it.as_ptr().cast_const().cast());
        let shape = [tile.rows.len() as u64, tile.columns.len() as u64];
        // SAFETY: these are the kernel's parameters, and the arrays were made for this tile.
        unsafe { MODULE.run(c"sweep", tile.area(), &arrays, &shape) }
    }
}
