//! Calls that every rank of a communicator makes together.
//!
//! | Step | Where |
//! |---|---|
//! | A public call, in any of its three forms, describes itself as a `Task` | `calls`, `forms`, `task` |
//! | Its arguments are checked, and summed up in a `Signature` that all ranks must share | `plan`, `signature` |
//! | It becomes one future, which the [scheduler](crate::progress) polls | `call`, `request` |
//! | That chooses an algorithm, and copies buffers that it cannot work on | `select`, `hosts`, `staging` |
//! | The algorithm uses shared memory, messages, or both | `board`, `messages`, `leaders` |

mod blocks;
mod board;
mod call;
mod calls;
mod forms;
mod hosts;
mod inquiry;
mod leaders;
mod ledger;
mod messages;
mod plan;
mod request;
mod select;
mod signature;
mod staging;
mod task;
mod team;

pub(crate) use self::hosts::host_id;
pub(crate) use self::ledger::{Ledger, Ledgers, Position};
pub(crate) use self::request::AbandonOnDrop;
pub use self::request::{Collective, PendingCollective};
pub(crate) use self::signature::{Signature, name};
pub(crate) use self::team::{Neighbours, Team};
