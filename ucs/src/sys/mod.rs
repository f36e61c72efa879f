//! Safe forms of the system calls that std, mio and nix do not already make safe.

pub mod clock;
pub mod exit;
pub mod fork;
pub(crate) mod library;
mod life;
mod mapping;
mod process;
pub mod ptracer;
mod shared_file;
pub mod socket;
mod wait;

pub use life::await_exit;
pub use mapping::Mapping;
pub(crate) use mapping::largest_file;
pub use process::Process;
pub use shared_file::{FileId, FileMap, SharedFile, page_size};
pub use wait::{event_fd, has_event, wait_readable};
