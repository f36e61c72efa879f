//! Parallel programs in the style of MPI, with no MPI to install.
//!
//! ```
//! use tagwire_mpi::{World, op::Sum};
//!
//! let world = World::init()?;
//! let mut total = [0];
//! world.allreduce(&[world.rank() + 1], &mut total, Sum)?;
//! println!("rank {} of {}: the total is {}", world.rank(), world.size(), total[0]);
//! # Ok::<(), tagwire_mpi::Error>(())
//! ```
//!
//! Start it with `tagwire-run -n 4 PROGRAM`, or with `mpiexec`, `mpirun` or `srun`. Started alone it
//! is a world of one. All calls are on [`Communicator`], and take any of Tagwire's
//! [buffers](tagwire::buffer), in host or GPU memory. [`run_ranks`] makes a world inside a test.

mod abort;
mod collective;
mod communicator;
mod error;
mod launcher;
mod memory;
mod names;
mod notice;
pub mod op;
mod peers;
mod point_to_point;
mod tag;
mod threads;
mod wait;
mod world;

pub use communicator::Communicator;
pub use point_to_point::{
    ANY_SOURCE, ANY_TAG, Done, Pending, Request, Scope, Status, wait_all, wait_any,
};
pub use tagwire::buffer::Part;
pub use tagwire::{self, Allocation, Error, ErrorKind, Failed, MemoryType, Pod, Report, Result};
pub use threads::run_ranks;
pub use world::World;
