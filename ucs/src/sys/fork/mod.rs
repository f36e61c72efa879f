//! Surviving `fork`, whose child has none of the other threads, but all the locks that they held.

mod guard;
mod origin;
mod per_process;
mod shared_maps;
mod uninherited;

pub(crate) use guard::watch_forks;
pub use guard::{ForkGuard, without_fork};
pub use origin::Origin;
pub use per_process::PerProcess;
pub(crate) use shared_maps::{InChild, SharedMaps};
pub use uninherited::Uninherited;
