//! Calls that every rank of a communicator makes together.
//!
//! The choice of an algorithm depends only on what all ranks agree on, never on a memory type.

mod allgather;
mod alltoall;
mod barrier;
mod blocks;
mod broadcast;
mod call;
mod exchange;
mod gather;
mod halving;
mod ledger;
mod partial;
mod reduce;
mod scatter;
mod tree;

pub(crate) use self::call::name;
pub(crate) use self::ledger::{Ledger, Ledgers, Position};
