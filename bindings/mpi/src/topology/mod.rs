//! Making communicators from others: by colour, by host, from a group, or as a grid.

mod cartesian;
mod group;
mod split;

pub use self::cartesian::{Cartesian, Neighbour};
pub use self::group::Group;
