//! The few calls that the tests need of a library, so that every library runs the same loops.

mod active;
mod native;
mod ucp;
mod ucp_abi;
mod ucp_window;

use tagwire::buffer::Chunk;
use tagwire::{Allocation, Block, MemoryType, Result};

pub(crate) use self::active::Active;
pub(crate) use self::native::{Native, Payloads, queue_payloads, send_payloads};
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

/// What a library offers beside tagged messages. Each call returns when its operations are over.
pub(crate) trait Library: Link {
    fn send_active<'a, 'b: 'a>(&self, payloads: impl Iterator<Item = &'a Chunk<'b>>) -> Result<()>;

    /// Takes the payload of the next active message.
    fn recv_active(&self, buffer: &mut Chunk<'_>) -> Result<()>;

    /// Has the library allocate a window. `exchange` trades its key for that of the peer's.
    fn windows(
        &self,
        memory: MemoryType,
        bytes: usize,
        exchange: impl FnOnce(Vec<u8>) -> Result<Vec<u8>>,
    ) -> Result<impl Windows>;

    fn progress(&self);
}

/// Our window, and the way to the peer's.
pub(crate) trait Windows {
    fn read_ours(&self, offset: usize, bytes: &mut [u8]) -> Result<()>;

    fn write_ours(&self, offset: usize, bytes: &[u8]) -> Result<()>;

    /// Returns when `source` is free again.
    fn put(&self, blocks: &[Block], source: &Allocation) -> Result<()>;

    /// Returns when every put has been applied.
    fn flush(&self) -> Result<()>;

    fn get(&self, blocks: &[Block], target: &mut Allocation) -> Result<()>;

    /// Adds one to the peer's first word, and gives its old value.
    fn fetch_add(&self) -> Result<u64>;
}

/// How the operations of a [batch](Link::batch) are started.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Style {
    pub(crate) is_sync: bool,
    /// Whether each receive starts only once its message has arrived.
    pub(crate) probes: bool,
}
