//! The few calls that the tests need of a library, so that every library runs the same loops.

mod native;
mod ucp;
mod ucp_abi;

use tagwire::Result;
use tagwire::buffer::Chunk;

pub(crate) use self::native::Native;
pub(crate) use self::ucp::Ucp;
pub(crate) use self::ucp_abi::Api;
use crate::case::Route;

/// A tag and a mask.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pattern(pub(crate) u64, pub(crate) u64);

/// A worker's way to its one peer. Each call returns when its operations are over.
pub(crate) trait Link {
    fn send(&self, tag: u64, buffer: &Chunk<'_>, is_sync: bool) -> Result<()>;

    fn recv(&self, pattern: Pattern, buffer: &mut Chunk<'_>) -> Result<()>;

    /// Waits until a message has arrived, and leaves it unmatched.
    fn probe(&self, pattern: Pattern) -> Result<()>;

    /// Starts all the receives, then all the sends, and waits for them together.
    fn batch<'a, 'b: 'a>(
        &self,
        receives: impl Iterator<Item = (Pattern, &'a mut Chunk<'b>)>,
        sends: impl Iterator<Item = (u64, &'a Chunk<'b>)>,
        style: Style,
    ) -> Result<()>;

    /// Starts watching which paths are taken. The result is given how many messages were meant to
    /// arrive since, and says how they did, if the library can tell.
    fn trace(&self) -> impl FnOnce(u64) -> Option<Route> {
        |_| None
    }
}

/// How the operations of a [batch](Link::batch) are started.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Style {
    pub(crate) is_sync: bool,
    /// Whether each receive starts only once its message has arrived.
    pub(crate) probes: bool,
}
