//! The programs, run as a user runs them.

mod against;
mod faults;
mod flags;
mod info;
mod program;
mod server;
mod yama;
