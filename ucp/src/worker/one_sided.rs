//! Reading and writing a peer's memory without a receive.

use super::{Launch, State};
use crate::buffer::{Lease, filling, reading};
use crate::engine::{self, Action, Buffer, Engine, Outcome, SendMode, Started};
use crate::memory::Region;
use crate::{
    AtomicOp, Endpoint, Envelope, Error, Mode, OwnedBuffer, Pod, RecvBuffer, RemoteKey, Request,
    Result, SendBuffer,
};

const PUT: Action = Action::Put(SendMode::Synchronous);

/// One of many pieces that a batch moves between a buffer and a window. All three count bytes.
///
/// ```
/// use tagwire::{Block, Window};
/// # let context = tagwire::Context::new()?;
/// # let worker = context.worker()?;
/// # let peer = worker.connect(&worker.address())?;
///
/// let window = Window::over(&context, vec![b'.'; 8])?;
/// let blocks = [Block { local: 0, remote: 6, length: 2 }, Block { local: 2, remote: 0, length: 3 }];
/// peer.put_blocks(window.key(), &blocks, "abcde")?;
/// assert_eq!(window.into_inner()?, b"cde...ab");
/// # Ok::<(), tagwire::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    /// Where it starts in the buffer.
    pub local: usize,
    /// Where it starts in the window.
    pub remote: u64,
    /// How long it is.
    pub length: usize,
}

/// An integer that remote atomics work on: `u32` or `u64`.
pub trait AtomicWord: Pod + Send + Into<u64> + TryFrom<u64> {}

impl AtomicWord for u32 {}
impl AtomicWord for u64 {}

/// One-sided operations on a peer's [`Window`](crate::Window). Each is over only when it has been applied.
impl<M: Mode> Endpoint<M> {
    /// Writes `buffer` at the byte `offset` of the peer's window.
    ///
    /// See the [example](crate::Window#example) and [how accesses fail](crate::Window#how-accesses-fail).
    #[inline]
    pub fn put<B: SendBuffer + ?Sized>(
        &self,
        key: RemoteKey,
        offset: u64,
        buffer: &B,
    ) -> Result<()> {
        reading(buffer, |buffer| self.run(buffer, self.one(PUT, key, offset)))
    }

    /// Starts a [`put`](Self::put).
    #[inline]
    pub fn iput<B: SendBuffer + OwnedBuffer>(
        &self,
        key: RemoteKey,
        offset: u64,
        buffer: B,
    ) -> Request<B, M> {
        Request::start_with(&self.worker, Lease::to_read(buffer), self.one(PUT, key, offset))
    }

    /// Fills `buffer` from the byte `offset` of the peer's window.
    ///
    /// See the [example](crate::Window#example) and [how accesses fail](crate::Window#how-accesses-fail).
    #[inline]
    pub fn get<B: RecvBuffer + ?Sized>(
        &self,
        key: RemoteKey,
        offset: u64,
        buffer: &mut B,
    ) -> Result<()> {
        filling(buffer, |buffer| self.run(buffer, self.one(Action::Get, key, offset)))
    }

    /// Starts a [`get`](Self::get).
    #[inline]
    pub fn iget<B: RecvBuffer + OwnedBuffer>(
        &self,
        key: RemoteKey,
        offset: u64,
        buffer: B,
    ) -> Request<B, M> {
        Request::start_with(
            &self.worker,
            Lease::to_fill(buffer),
            self.one(Action::Get, key, offset),
        )
    }

    /// Writes many `blocks` of `buffer` to the peer's window, in any order. Between two GPU buffers
    /// on one host, small blocks share one kernel launch.
    ///
    /// If a block lies outside the buffer or the window, none is written.
    ///
    /// See the [example](Block) and [how accesses fail](crate::Window#how-accesses-fail).
    #[inline]
    pub fn put_blocks<B: SendBuffer + ?Sized>(
        &self,
        key: RemoteKey,
        blocks: &[Block],
        buffer: &B,
    ) -> Result<()> {
        reading(buffer, |buffer| self.run(buffer, self.many(PUT, key, blocks)))
    }

    /// Starts a [`put_blocks`](Self::put_blocks), which cannot be cancelled.
    pub fn iput_blocks<B: SendBuffer + OwnedBuffer>(
        &self,
        key: RemoteKey,
        blocks: &[Block],
        buffer: B,
    ) -> Request<B, M> {
        Request::start_with(&self.worker, Lease::to_read(buffer), self.many(PUT, key, blocks))
    }

    /// Fills many `blocks` of `buffer` from the peer's window, as [`put_blocks`](Self::put_blocks)
    /// writes them.
    #[inline]
    pub fn get_blocks<B: RecvBuffer + ?Sized>(
        &self,
        key: RemoteKey,
        blocks: &[Block],
        buffer: &mut B,
    ) -> Result<()> {
        filling(buffer, |buffer| self.run(buffer, self.many(Action::Get, key, blocks)))
    }

    /// Starts a [`get_blocks`](Self::get_blocks), which cannot be cancelled.
    pub fn iget_blocks<B: RecvBuffer + OwnedBuffer>(
        &self,
        key: RemoteKey,
        blocks: &[Block],
        buffer: B,
    ) -> Request<B, M> {
        Request::start_with(
            &self.worker,
            Lease::to_fill(buffer),
            self.many(Action::Get, key, blocks),
        )
    }

    /// Applies `operation` to the aligned word at the byte `offset` of the peer's window, and
    /// returns the word's old value.
    ///
    /// See the [example](crate::Window#example) and [how accesses fail](crate::Window#how-accesses-fail).
    #[inline]
    pub fn atomic<T: AtomicWord>(
        &self,
        key: RemoteKey,
        offset: u64,
        operation: AtomicOp<T>,
    ) -> Result<T> {
        let (mut old, action) = ([T::zeroed()], Action::Atomic(size_of::<T>(), operation.widen()));
        filling(&mut old, |old| self.run(old, self.one(action, key, offset)))?;
        Ok(old[0])
    }

    /// Starts an [`atomic`](Self::atomic). The request's buffer gets the old value.
    pub fn iatomic<T: AtomicWord>(
        &self,
        key: RemoteKey,
        offset: u64,
        operation: AtomicOp<T>,
    ) -> Request<Vec<T>, M> {
        let action = Action::Atomic(size_of::<T>(), operation.widen());
        Request::start_with(
            &self.worker,
            Lease::to_fill(vec![T::zeroed()]),
            self.one(action, key, offset),
        )
    }

    /// Holds back every later operation to this peer, messages too, until the earlier one-sided
    /// operations have been applied. It does not wait.
    pub fn fence(&self) {
        self.worker.enter(|state| state.engine().fence(self.peer));
    }

    /// Runs an operation to its end.
    #[inline(always)]
    fn run(&self, buffer: Buffer, start: impl Start<M>) -> Result<()> {
        self.worker
            .complete_with(
                #[inline(always)]
                |state| start(state, buffer),
            )
            .map(drop)
    }

    #[inline(always)]
    fn one(&self, action: Action, key: RemoteKey, offset: u64) -> impl Start<M> {
        let peer = self.peer;
        #[inline(always)]
        move |state: &mut State<M>, buffer| {
            state.launch_in_turn(
                buffer,
                #[inline(always)]
                |engine, ours, _| engine.try_access(peer, action, (&key, offset), ours),
                |engine, buffer, token| {
                    engine.access(peer, action, engine::Block { key, offset, buffer }, token)
                },
            )
        }
    }

    #[inline(always)]
    fn many(&self, action: Action, key: RemoteKey, blocks: &[Block]) -> impl Start<M> {
        let peer = self.peer;
        let quick = move |engine: &mut Engine, whole: Region, _| {
            let cut = |it: &Block| Some((it.remote, whole.part(it.local, it.length)?));
            engine.try_copy_all(peer, action.direction(), &key, blocks.iter().map(cut))
        };
        let slow = move |engine: &mut Engine, whole: Buffer, token| {
            let cut = |block @ &Block { local, remote, length }: &Block| {
                let buffer = whole.clone().part(local, length).ok_or_else(|| {
                    Error::invalid(format!("{block:?} overruns a buffer of {} bytes", whole.len()))
                })?;
                Ok(engine::Block { key, offset: remote, buffer })
            };
            match blocks.iter().map(cut).collect() {
                Ok(blocks) => engine.access_all(peer, action, blocks, token),
                Err(error) => {
                    let envelope = Envelope { tag: 0, length: 0, sender: engine.address().id() };
                    Started::Done(Outcome { envelope, error: Some(error) })
                }
            }
        };
        move |state: &mut State<M>, buffer| state.launch_in_turn(buffer, quick, slow)
    }
}

/// Starts an operation on a buffer.
trait Start<M: Mode>: FnOnce(&mut State<M>, Buffer) -> Launch {}

impl<M: Mode, F: FnOnce(&mut State<M>, Buffer) -> Launch> Start<M> for F {}
