//! The model on the CPU.

use tagwire_mpi::Result;

use super::{BATCH, LEARNING_RATE, Processor, sample};

pub(super) struct Host;

impl Processor for Host {
    type Array = Vec<f32>;

    fn zeros(&self, count: usize) -> Result<Vec<f32>> {
        Ok(vec![0.0; count])
    }

    fn read(&self, array: &Vec<f32>) -> Result<Vec<f32>> {
        Ok(array.clone())
    }

    fn backward(&self, weights: &Vec<f32>, first: u32, gradients: &mut Vec<f32>) -> Result<()> {
        for (index, (gradient, weight)) in gradients.iter_mut().zip(weights).enumerate() {
            let total: u32 = (0..BATCH).map(|it| sample(first.wrapping_add(it), index)).sum();
            *gradient = weight - total as f32 / BATCH as f32;
        }
        Ok(())
    }

    fn descend(&self, weights: &mut Vec<f32>, gradients: &Vec<f32>) -> Result<()> {
        for (weight, gradient) in weights.iter_mut().zip(gradients) {
            *weight -= LEARNING_RATE * gradient;
        }
        Ok(())
    }
}
