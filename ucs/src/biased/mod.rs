//! A lock that costs its owner no atomic read-modify-write and no fence.

mod lock;
mod primitives;

pub use lock::{Entered, Guest, Owner, Presence, Turn};
