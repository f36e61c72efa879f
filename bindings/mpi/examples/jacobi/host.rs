//! A sweep on the CPU.

use tagwire_mpi::Result;

use super::tile::{Side, Tile};
use super::{Processor, State};

pub(super) struct Host;

impl Processor for Host {
    type Array = Vec<f64>;

    fn array(&self, values: Vec<f64>) -> Result<Vec<f64>> {
        Ok(values)
    }

    fn read(&self, array: &Vec<f64>) -> Result<Vec<f64>> {
        Ok(array.clone())
    }

    fn sweep(&self, tile: &Tile, state: &mut State<Vec<f64>>) -> Result<()> {
        let State { cells, next, halo, rim, change } = state;
        let (height, width) = (tile.rows.len(), tile.columns.len());
        let [north, south, west, east] = Side::ALL.map(|side| tile.strip(side));
        let row = |y: usize| &cells[y * width..][..width];
        let mut largest = 0f64;
        for (y, new) in next.chunks_exact_mut(width).enumerate() {
            let above = if y > 0 { row(y - 1) } else { &halo[north.clone()] };
            let below = if y + 1 < height { row(y + 1) } else { &halo[south.clone()] };
            let old = row(y);
            for x in 0..width {
                let left = if x > 0 { old[x - 1] } else { halo[west.start + y] };
                let right = if x + 1 < width { old[x + 1] } else { halo[east.start + y] };
                new[x] = (above[x] + below[x] + left + right) * 0.25;
                largest = largest.max((new[x] - old[x]).abs());
            }
            (rim[west.start + y], rim[east.start + y]) = (new[0], new[width - 1]);
        }
        rim[north].copy_from_slice(&next[..width]);
        rim[south].copy_from_slice(&next[(height - 1) * width..]);
        change[0] = largest;
        Ok(())
    }
}
