//! Safe forms of the system calls that std, mio and nix do not already make safe.

pub mod clock;
pub mod exit;
pub mod fork;
pub(crate) mod library;
mod life;
mod mapping;
mod process;
pub mod ptracer;
pub mod socket;
mod wait;

pub use mapping::Mapping;
pub use process::Process;
pub use wait::{has_event, wait_readable};
