//! Safe forms of the system calls that std, mio and nix do not already make safe.

pub mod clock;
pub mod fork;
