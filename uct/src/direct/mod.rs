//! Direct access: reading and writing a registered region of a peer on this host, with no call by it.
//!
//! The owner lists its regions in a [`Directory`] in shared memory. A peer *visits* that, and finds
//! there how to get at each region: by mapping it, by cross-memory attach, or by GPU IPC.
//!
//! Unmapping is final because of two words in the directory:
//!
//! | Word | Written by | Says |
//! |---|---|---|
//! | A region's *state* | The owner | Its key's secret while it is open. A visitor checks it for every access |
//! | A visitor's *pin* on it | That visitor | An access is in progress, for which unmapping must wait |
//!
//! A copy to or from memory that is [discarded](Afterwards::Discarded) takes no pin, which would cost
//! as much as a small put: a late store lands in memory that nobody owns.

mod access;
mod directory;
mod layout;
mod state;
mod unpinned;
mod visit;

pub use self::access::{DirectAccess, Direction};
pub use self::directory::{Afterwards, Directory, Listing};
pub use self::layout::RegionId;
pub use self::unpinned::Unpinned;
pub use crate::same_host::MappedRegion;
