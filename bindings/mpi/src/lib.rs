//! Parallel programs in the style of MPI, with no MPI to install.
//!
//! ```
//! let world = tagwire_mpi::World::init()?;
//! let total = world.sum(world.rank() + 1)?;
//! println!("rank {} of {}: the total is {total}", world.rank(), world.size());
//! # Ok::<(), tagwire_mpi::Error>(())
//! ```
//!
//! Start it with `tagwire-run -n 4 PROGRAM`, or with `mpiexec`, `mpirun` or `srun`. Started alone it
//! is a world of one.
//!
//! | MPI | Here |
//! |---|---|
//! | `MPI_Init`, `MPI_COMM_WORLD`, `MPI_Finalize` | [`World`], which dereferences to a [`Communicator`] |
//! | `MPI_Send`, `MPI_Recv`, `MPI_Probe` | [Methods of `Communicator`](Communicator#point-to-point-example) |
//! | `MPI_Isend`, `MPI_Irecv`, `MPI_Wait` | A [`Request`] owns its buffer; a [`scope`](Communicator::scope) borrows them |
//! | `MPI_Bcast`, `MPI_Allreduce` and the rest | [Methods of `Communicator`](Communicator#collective-example), with an [`op`] |
//! | `MPI_Iallreduce` and the rest | [`Collective`] |
//! | `MPI_Comm_split`, `MPI_Group`, `MPI_Cart_create` | [`split`](Communicator::split), [`Group`], [`Cartesian`] |
//! | `MPI_Win`, `MPI_Put`, `MPI_Get` | [`Window`] |
//! | Datatypes and displacements | [`Part`], [`Strided`], [`List`], [`Parts`], and [structs](#structs-as-messages) |
//! | Error codes | [How messages fail](Communicator#how-messages-fail), and [how collectives do](Communicator#how-collectives-fail) |
//!
//! A search for any other of MPI's names finds its counterpart. A call takes no count or datatype:
//! its [buffer](tagwire::buffer) has both, and may be in host or GPU memory.
//!
//! The examples in this reference show one rank's code, with `world` in scope. [`run_ranks`] runs such
//! code on threads, inside a test.
//!
//! | Feature | Adds |
//! |---|---|
//! | `half`, `num-complex` | Their numbers in the [built-in operations](op) |
//! | `ndarray` | Its arrays and views as buffers |
//! | `serde` | `send_serde` and its like, for values that are not plain data |
//!
//! # Structs as messages
//!
//! Elements must be plain data, [`Pod`](trait@Pod): no padding, references or `bool`. The derives need no
//! dependency on bytemuck if an attribute says where it is:
//!
//! ```standalone_crate
//! # extern crate core as bytemuck; // Hides our own dependency, which a user's crate lacks.
//! use tagwire_mpi::{Pod, Zeroable};
//!
//! #[derive(Clone, Copy, Pod, Zeroable)]
//! #[bytemuck(crate = "tagwire_mpi::bytemuck")]
//! #[repr(C)]
//! struct Particle {
//!     position: [f32; 3],
//!     id: u32,
//! }
//!
//! # fn main() -> tagwire_mpi::Result<()> {
//! # tagwire_mpi::run_ranks(2, |world| {
//! let ours = Particle { position: [0.0; 3], id: world.rank() as u32 };
//! assert_eq!(world.allgather_value(ours)?[1].id, 1);
//! # Ok(()) }).map(drop)
//! # }
//! ```
//!
//! Without that attribute, the compiler says "could not find `bytemuck`".

mod abort;
mod collective;
mod communicator;
mod element;
mod error;
mod launcher;
mod memory;
mod names;
mod notice;
pub mod op;
mod peers;
mod point_to_point;
mod progress;
#[cfg(feature = "serde")]
mod serialised;
mod tag;
mod threads;
mod topology;
mod values;
mod window;
mod world;

pub use collective::{Collective, PendingCollective};
pub use communicator::Communicator;
pub use memory::Parts;
pub use point_to_point::{
    ANY_SOURCE, ANY_TAG, Done, Message, Pending, Request, Scope, Status, wait_all, wait_any,
};
pub use tagwire::buffer::{List, Part, Strided};
pub use tagwire::{
    self, Allocation, AtomicOp, Error, ErrorKind, Failed, MemoryType, Pod, Report, Result,
    Zeroable, bytemuck,
};
pub use threads::run_ranks;
pub use topology::{Cartesian, Group, Neighbour};
pub use values::Value;
pub use window::Window;
pub use world::World;
