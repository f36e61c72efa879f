//! Native kernels, their arguments and their ranges.

mod argument;
mod program;
mod range;

pub(crate) use argument::Bind;
pub use argument::{KernelArg, LocalAccessor, Value};
pub use program::{Kernel, Program};
pub use range::NdRange;
