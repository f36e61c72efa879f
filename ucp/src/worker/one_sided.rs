//! Reading and writing a peer's memory without a receive.

use std::sync::Mutex;

use tagwire_ucs::lock;

use crate::buffer::{Lease, filling, reading};
use crate::engine::{Registration, SendMode};
use crate::{
    Allocation, AtomicOp, Context, Endpoint, MemoryType, Mode, OwnedBuffer, Pod, RecvBuffer,
    RemoteKey, Request, Result, SendBuffer,
};

/// Memory that peers with its [key](Self::key) can read and write, through any worker of its context.
///
/// Their operations are applied at any moment, also while you compute. So the window offers only
/// copies and atomics, and dropping it is final: nothing touches the memory afterwards, and its
/// key opens nothing.
pub struct Window {
    /// First, so that the memory is unmapped before it is freed.
    registration: Registration,
    memory: Mutex<Allocation>,
}

/// An integer that remote atomics work on: `u32` or `u64`.
pub trait AtomicWord: Pod + Send + Into<u64> + TryFrom<u64> {}

impl AtomicWord for u32 {}
impl AtomicWord for u64 {}

impl Window {
    /// A window of `length` zero bytes. Atomics work only on host memory.
    pub fn new(context: &Context, memory_type: MemoryType, length: usize) -> Result<Self> {
        let memory = Allocation::zeroed(memory_type, length)?;
        // SAFETY: we keep the memory while it is registered, and touch it only inside the same lock.
        let registration = context.register(unsafe { memory.region() })?;
        Ok(Self { registration, memory: Mutex::new(memory) })
    }

    /// What a peer needs, beside an endpoint to us, to reach this window and no other.
    pub fn key(&self) -> RemoteKey {
        self.registration.key()
    }

    /// Fills `values` from the byte at `offset` on.
    pub fn read<T: Pod>(&self, offset: usize, values: &mut [T]) -> Result<()> {
        self.registration
            .exclusively(|| lock(&self.memory).read(offset, bytemuck::cast_slice_mut(values)))
    }

    /// Copies `values` in, from the byte at `offset` on.
    pub fn write<T: Pod>(&self, offset: usize, values: &[T]) -> Result<()> {
        self.registration
            .exclusively(|| lock(&self.memory).write(offset, bytemuck::cast_slice(values)))
    }

    /// Applies `operation` to the aligned word at `offset`, and returns the word's old value.
    pub fn atomic<T: AtomicWord>(&self, offset: u64, operation: AtomicOp<T>) -> Result<T> {
        self.registration
            .atomic(offset, size_of::<T>(), operation.widen())
            .map(|old| T::try_from(old).unwrap_or(T::zeroed()))
    }
}

impl std::fmt::Debug for Window {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Window").field(&self.key()).finish()
    }
}

/// One-sided operations. Each is over only when the peer has applied it, and one that the peer
/// refuses fails as [`AccessDenied`](crate::ErrorKind::AccessDenied).
impl<M: Mode> Endpoint<M> {
    /// Writes `buffer` at the byte `offset` of the peer's window.
    pub fn put<B: SendBuffer + ?Sized>(
        &self,
        key: RemoteKey,
        offset: u64,
        buffer: &B,
    ) -> Result<()> {
        reading(buffer, |buffer| {
            self.worker
                .complete(|engine, token| {
                    engine.put(self.peer, key, offset, buffer, SendMode::Synchronous, token)
                })
                .map(drop)
        })
    }

    /// Starts a [`put`](Self::put).
    pub fn iput<B: SendBuffer + OwnedBuffer>(
        &self,
        key: RemoteKey,
        offset: u64,
        buffer: B,
    ) -> Request<B, M> {
        Request::start(&self.worker, Lease::to_read(buffer), |engine, buffer, token| {
            engine.put(self.peer, key, offset, buffer, SendMode::Synchronous, token)
        })
    }

    /// Fills `buffer` from the byte `offset` of the peer's window.
    pub fn get<B: RecvBuffer + ?Sized>(
        &self,
        key: RemoteKey,
        offset: u64,
        buffer: &mut B,
    ) -> Result<()> {
        filling(buffer, |buffer| {
            self.worker
                .complete(|engine, token| engine.get(self.peer, key, offset, buffer, token))
                .map(drop)
        })
    }

    /// Starts a [`get`](Self::get).
    pub fn iget<B: RecvBuffer + OwnedBuffer>(
        &self,
        key: RemoteKey,
        offset: u64,
        buffer: B,
    ) -> Request<B, M> {
        Request::start(&self.worker, Lease::to_fill(buffer), |engine, buffer, token| {
            engine.get(self.peer, key, offset, buffer, token)
        })
    }

    /// Applies `operation` to the aligned word at the byte `offset` of the peer's window, and
    /// returns the word's old value.
    pub fn atomic<T: AtomicWord>(
        &self,
        key: RemoteKey,
        offset: u64,
        operation: AtomicOp<T>,
    ) -> Result<T> {
        Ok(self.iatomic(key, offset, operation).wait()?.buffer[0])
    }

    /// Starts an [`atomic`](Self::atomic). The request's buffer gets the old value.
    pub fn iatomic<T: AtomicWord>(
        &self,
        key: RemoteKey,
        offset: u64,
        operation: AtomicOp<T>,
    ) -> Request<Vec<T>, M> {
        let operation = operation.widen();
        Request::start(&self.worker, Lease::to_fill(vec![T::zeroed()]), |engine, old, token| {
            engine.atomic(self.peer, key, (offset, size_of::<T>()), operation, old, token)
        })
    }

    /// Holds back every later operation to this peer, messages too, until the earlier one-sided
    /// operations have been applied. It does not wait.
    pub fn fence(&self) {
        self.worker.enter(|state| state.engine().fence(self.peer));
    }
}
