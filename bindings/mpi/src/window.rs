//! One-sided access: an array at each rank, which the others read and write with no call by it.

use std::marker::PhantomData;

use tagwire::{
    AtomicOp, AtomicWord, Error, MemoryType, Pod, RecvBuffer, RemoteKey, Result, SendBuffer,
};

use crate::Communicator;
use crate::peers::Endpoint;

/// An array of `T` at each rank of a communicator, which every rank can read and write.
///
/// Each access is complete when its call returns, so there are no epochs, locks or flushes. Order
/// accesses with atomics, messages or a [`fence`](Self::fence). End with a fence, so that no rank
/// drops its window while others still use it.
///
/// # Example
///
/// ```
/// # tagwire_mpi::run_ranks(3, |world| {
/// // On three ranks, each takes a ticket from element 0 at rank 0, and fills one element there.
/// let window = world.window::<u64>(4)?;
/// let ticket = window.fetch_add(0, 0, 1)?;
/// window.put(0, 1 + ticket as usize, &[10 + ticket])?;
/// window.fence()?;
///
/// let mut all = [0; 4];
/// window.get(0, 0, &mut all)?;
/// assert_eq!(all, [3, 10, 11, 12]);
/// window.fence()?;
/// # Ok(()) }).unwrap();
/// ```
///
/// # How accesses fail
///
/// | Kind | When |
/// |---|---|
/// | [`AccessDenied`](crate::ErrorKind::AccessDenied) | The range lies outside the target's array, the target has dropped its window, or an atomic's target is not host memory |
/// | [`InvalidInput`](crate::ErrorKind::InvalidInput) | There is no such rank |
/// | [`PeerLost`](crate::ErrorKind::PeerLost) | The target has died or finished |
#[derive(Debug)]
#[doc(alias("MPI_Win", "MPI_Win_free"))]
pub struct Window<T> {
    ours: tagwire::Window,
    keys: Vec<RemoteKey>,
    /// Its own, so that fences need no order with the program's other collectives.
    ranks: Communicator,
    element: PhantomData<fn(T) -> T>,
}

impl Communicator {
    /// A [`Window`] in which this rank has `length` zeroed elements of host memory. It is collective, and
    /// the ranks' lengths may differ.
    ///
    /// It fails as [`dup`](Self::dup) does. A rank that cannot allocate gets the error of
    /// [`Allocation::zeroed`](crate::Allocation::zeroed), and the others
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput).
    #[doc(alias("MPI_Win_allocate", "MPI_Win_create"))]
    pub fn window<T: Pod>(&self, length: usize) -> Result<Window<T>> {
        self.window_in(MemoryType::Host, length)
    }

    /// As [`window`](Self::window), in any type of memory. Atomics work only on host memory.
    pub fn window_in<T: Pod>(&self, memory_type: MemoryType, length: usize) -> Result<Window<T>> {
        let (ranks, bytes) = (self.dup()?, length.saturating_mul(size_of::<T>()));
        let ours = tagwire::Window::new(&self.peers().context, memory_type, bytes);
        // A rank that has none takes part all the same, so that no other is left waiting.
        let key = ours.as_ref().map_or([0; RemoteKey::LENGTH], |ours| ours.key().to_bytes());
        let (keys, ours) = (ranks.allgather_value(key)?, ours?);
        let keys = keys.iter().zip(self.team().members.iter()).map(|(key, member)| {
            let absent = |_| Error::invalid(format!("rank {member} could not make its window"));
            RemoteKey::from_bytes(key).map_err(absent)
        });
        Ok(Window { ours, keys: keys.collect::<Result<_>>()?, ranks, element: PhantomData })
    }
}

impl<T: Pod> Window<T> {
    /// The number of elements that `rank` has, if there is such a rank.
    pub fn len_at(&self, rank: usize) -> Option<usize> {
        Some(self.keys.get(rank)?.region_length() as usize / size_of::<T>().max(1))
    }

    /// Writes `buffer` to the array of `rank`, from element `start` on.
    ///
    /// See the [example](Self#example) and [how accesses fail](Self#how-accesses-fail).
    #[doc(alias = "MPI_Put")]
    pub fn put<B>(&self, rank: usize, start: usize, buffer: &B) -> Result<()>
    where
        B: SendBuffer<Element = T> + ?Sized,
    {
        self.access(rank, start, |peer, key, offset| peer.put(key, offset, buffer))
    }

    /// Fills `buffer` from the array of `rank`, from element `start` on.
    ///
    /// See the [example](Self#example) and [how accesses fail](Self#how-accesses-fail).
    #[doc(alias = "MPI_Get")]
    pub fn get<B>(&self, rank: usize, start: usize, buffer: &mut B) -> Result<()>
    where
        B: RecvBuffer<Element = T> + ?Sized,
    {
        self.access(rank, start, |peer, key, offset| peer.get(key, offset, buffer))
    }

    /// Copies `values` into this rank's own array, from element `start` on.
    ///
    /// It fails as [`InvalidInput`](crate::ErrorKind::InvalidInput) if the range is out of bounds.
    pub fn write(&self, start: usize, values: &[T]) -> Result<()> {
        self.ours.write(start.saturating_mul(size_of::<T>()), values)
    }

    /// Fills `values` from this rank's own array, from element `start` on. It fails as
    /// [`write`](Self::write) does.
    pub fn read(&self, start: usize, values: &mut [T]) -> Result<()> {
        self.ranks.scheduler().advance_once();
        self.ours.read(start.saturating_mul(size_of::<T>()), values)
    }

    /// A copy of this rank's own array.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = bytemuck::zeroed_vec(self.len_at(self.ranks.rank()).unwrap_or(0));
        self.read(0, &mut values).map(|()| values)
    }

    /// A [barrier](Communicator::barrier): on return, every rank's earlier accesses are complete.
    #[doc(alias = "MPI_Win_fence")]
    pub fn fence(&self) -> Result<()> {
        self.ranks.barrier()
    }

    fn access<R>(
        &self,
        rank: usize,
        start: usize,
        access: impl FnOnce(&Endpoint, RemoteKey, u64) -> Result<R>,
    ) -> Result<R> {
        // A program may spin on accesses, for a value that depends on one of its collectives.
        self.ranks.scheduler().advance_once();
        let (peer, offset) = (self.ranks.endpoint(rank)?, start.saturating_mul(size_of::<T>()));
        access(peer, self.keys[rank], offset as u64)
            .map_err(|error| self.ranks.explain(rank, error))
    }
}

/// Atomics, on `u32` or `u64`. Each returns the element's old value.
impl<T: AtomicWord> Window<T> {
    /// Applies `operation` to element `index` at `rank`.
    ///
    /// See the [example](Self#example) and [how accesses fail](Self#how-accesses-fail).
    #[doc(alias("MPI_Fetch_and_op", "MPI_Accumulate"))]
    pub fn atomic(&self, rank: usize, index: usize, operation: AtomicOp<T>) -> Result<T> {
        self.access(rank, index, |peer, key, offset| peer.atomic(key, offset, operation))
    }

    /// Adds `value` to element `index` at `rank`, wrapping around.
    pub fn fetch_add(&self, rank: usize, index: usize, value: T) -> Result<T> {
        self.atomic(rank, index, AtomicOp::Add(value))
    }

    /// Replaces element `index` at `rank` with `new`, if it is `expected`.
    #[doc(alias = "MPI_Compare_and_swap")]
    pub fn compare_and_swap(&self, rank: usize, index: usize, expected: T, new: T) -> Result<T> {
        self.atomic(rank, index, AtomicOp::CompareSwap { expected, new })
    }
}
