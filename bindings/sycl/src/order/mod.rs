//! Ordering commands by the memory that they touch.
//!
//! Each command is a [`Node`]. It [claims](Claim) ranges of [`Resource`]s, whose histories say
//! which earlier nodes it must follow.

mod claim;
mod dependencies;
mod history;
mod host_turn;
mod node;
mod sweeps;

pub(crate) use claim::{Claim, Resource, register};
pub(crate) use dependencies::{Dependencies, Need};
pub(crate) use history::{Mode, overlap};
pub(crate) use host_turn::HostTurn;
pub(crate) use node::Node;
pub(crate) use sweeps::Sweeps;
