//! Single values as messages, and collectives that return their results.

use std::slice;

use bytemuck::{CheckedBitPattern, NoUninit};
use smallvec::{SmallVec, smallvec};
use tagwire::{Error, ErrorKind, Pod, Result};

use crate::op::{Average, Max, Min, Op, Sum};
use crate::{Communicator, Status};

/// What the `_value` calls send: numbers, `bool`, `char`, arrays of numbers, and structs and enums that
/// [derive `Pod`](crate#structs-as-messages), or bytemuck's `NoUninit` and `CheckedBitPattern`.
///
/// ```
/// # tagwire_mpi::run_ranks(2, |world| {
/// // On two ranks:
/// if world.rank() == 0 {
///     world.send_value(1, 0, 'x')?;
/// } else {
///     assert_eq!(world.recv_value::<char>(0, 0)?.0, 'x');
/// }
/// assert_eq!(world.broadcast_value(world.rank() + 10, 1)?, 11);
/// assert_eq!(world.allgather_value(world.rank() == 0)?, [true, false]);
/// # Ok(()) }).unwrap();
/// ```
///
/// Those calls fail as their forms with buffers do. They also fail as
/// [`InvalidInput`](ErrorKind::InvalidInput) if the bytes that arrive are too few, or are no valid value.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be sent as its bytes",
    label = "not plain data",
    note = "for a struct with no padding, derive `Pod` and `Zeroable`, with `#[repr(C)]` and `#[bytemuck(crate = \"tagwire_mpi::bytemuck\")]`",
    note = "for any type that serde handles, turn on the feature `serde` and use `send_serde` and its like"
)]
pub trait Value: NoUninit + CheckedBitPattern {}

#[diagnostic::do_not_recommend]
impl<T: NoUninit + CheckedBitPattern> Value for T {}

type Bytes = SmallVec<[u8; 128]>;

/// Messages of one value.
impl Communicator {
    /// [Sends](Self::send) one [`Value`]. A receive may take it as a buffer of one element.
    #[inline]
    pub fn send_value<T: Value>(&self, to: usize, tag: u32, value: T) -> Result<()> {
        self.send(to, tag, bytemuck::bytes_of(&value))
    }

    /// [Receives](Self::recv) a message that must be exactly one [`Value`].
    pub fn recv_value<T: Value>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<(T, Status)> {
        let mut bytes: Bytes = smallvec![0; size_of::<T>()];
        let status = self.recv(from, tag, &mut bytes[..])?;
        Ok((self.decode(&bytes[..status.count], status.source)?, Status { count: 1, ..status }))
    }

    /// [Broadcasts](Self::broadcast) the [`Value`] of rank `root`, and returns it. Other ranks' are ignored.
    pub fn broadcast_value<T: Value>(&self, value: T, root: usize) -> Result<T> {
        let mut bytes = Bytes::from_slice(bytemuck::bytes_of(&value));
        self.broadcast(&mut bytes[..], root)?;
        self.decode(&bytes, root)
    }

    /// [Gathers](Self::gather) every rank's [`Value`] in the order of the ranks. Only `root` gets `Some`.
    pub fn gather_value<T: Value>(&self, value: T, root: usize) -> Result<Option<Vec<T>>> {
        let is_root = self.rank() == root;
        let mut bytes: Bytes = smallvec![0; if is_root { self.size() * size_of::<T>() } else { 0 }];
        self.gather(bytemuck::bytes_of(&value), &mut bytes[..], root)?;
        is_root.then(|| self.decode_all(&bytes)).transpose()
    }

    /// Returns every rank's [`Value`] in the order of the ranks, by an [`allgather`](Self::allgather).
    pub fn allgather_value<T: Value>(&self, value: T) -> Result<Vec<T>> {
        let mut bytes: Bytes = smallvec![0; self.size() * size_of::<T>()];
        self.allgather(bytemuck::bytes_of(&value), &mut bytes[..])?;
        self.decode_all(&bytes)
    }

    /// [Scatters](Self::scatter) the [`Value`]s of `root`: rank `r` gets `values[r]`. Other ranks'
    /// are ignored.
    pub fn scatter_value<T: Value>(&self, values: &[T], root: usize) -> Result<T> {
        let mut bytes: Bytes = smallvec![0; size_of::<T>()];
        self.scatter(bytemuck::cast_slice::<T, u8>(values), &mut bytes[..], root)?;
        self.decode(&bytes, root)
    }

    fn decode<T: Value>(&self, bytes: &[u8], sender: usize) -> Result<T> {
        bytemuck::checked::try_pod_read_unaligned(bytes).map_err(|_| {
            let (sender, name) = (self.team().members[sender], std::any::type_name::<T>());
            Error::invalid(format!("rank {sender} sent {} bytes that are no {name}", bytes.len()))
        })
    }

    fn decode_all<T: Value>(&self, bytes: &[u8]) -> Result<Vec<T>> {
        let of = |rank| self.decode(&bytes[rank * size_of::<T>()..][..size_of::<T>()], rank);
        (0..self.size()).map(of).collect()
    }
}

/// Reductions of one value.
impl Communicator {
    /// Returns the combination of every rank's `value` by `op`. See the [example](crate::op) and
    /// [how collectives fail](Self#how-collectives-fail).
    #[inline]
    pub fn allreduce_value<T: Pod>(&self, mut value: T, op: impl Op<T>) -> Result<T> {
        self.allreduce_in_place(slice::from_mut(&mut value), op).map(|()| value)
    }

    /// As [`allreduce_value`](Self::allreduce_value), but only `root` gets `Some`.
    pub fn reduce_value<T: Pod>(
        &self,
        mut value: T,
        op: impl Op<T>,
        root: usize,
    ) -> Result<Option<T>> {
        self.reduce_in_place(slice::from_mut(&mut value), op, root)?;
        Ok((self.rank() == root).then_some(value))
    }

    /// As [`allreduce_value`](Self::allreduce_value), over the ranks up to and including this one.
    pub fn scan_value<T: Pod>(&self, mut value: T, op: impl Op<T>) -> Result<T> {
        self.scan_in_place(slice::from_mut(&mut value), op).map(|()| value)
    }

    /// As [`allreduce_value`](Self::allreduce_value), over the ranks below this one. Rank 0 gets `None`.
    pub fn exscan_value<T: Pod>(&self, mut value: T, op: impl Op<T>) -> Result<Option<T>> {
        self.exscan_in_place(slice::from_mut(&mut value), op)?;
        Ok((self.rank() > 0).then_some(value))
    }

    /// Returns the [`Sum`] of every rank's `value`, by [`allreduce_value`](Self::allreduce_value).
    #[inline]
    pub fn sum<T: Pod>(&self, value: T) -> Result<T>
    where
        Sum: Op<T>,
    {
        self.allreduce_value(value, Sum)
    }

    /// Returns the [`Average`] of every rank's `value`, by [`allreduce_value`](Self::allreduce_value).
    #[inline]
    pub fn average<T: Pod>(&self, value: T) -> Result<T>
    where
        Average: Op<T>,
    {
        self.allreduce_value(value, Average)
    }

    /// Returns the least of every rank's `value`, by [`allreduce_value`](Self::allreduce_value).
    #[inline]
    pub fn min<T: Pod>(&self, value: T) -> Result<T>
    where
        Min: Op<T>,
    {
        self.allreduce_value(value, Min)
    }

    /// Returns the greatest of every rank's `value`, by [`allreduce_value`](Self::allreduce_value).
    #[inline]
    pub fn max<T: Pod>(&self, value: T) -> Result<T>
    where
        Max: Op<T>,
    {
        self.allreduce_value(value, Max)
    }

    /// Returns whether `condition` holds at any rank, by [`allreduce_value`](Self::allreduce_value).
    pub fn any(&self, condition: bool) -> Result<bool> {
        Ok(self.max(u8::from(condition))? != 0)
    }

    /// Returns whether `condition` holds at every rank, by [`allreduce_value`](Self::allreduce_value).
    pub fn all(&self, condition: bool) -> Result<bool> {
        Ok(self.min(u8::from(condition))? != 0)
    }
}

/// Collectives whose lengths the receivers need not know: each exchanges the lengths first.
///
/// They fail [as any collective does](Self#how-collectives-fail), and as [`Limit`](ErrorKind::Limit) if
/// there is no memory for the result.
///
/// ```
/// # tagwire_mpi::run_ranks(3, |world| {
/// let all = world.allgather_vecs(&vec![7u8; world.rank()])?;
/// assert_eq!(all[2], [7, 7]);
/// # Ok(()) }).unwrap();
/// ```
impl Communicator {
    /// Returns the `values` of rank `root`. Those of any other rank are ignored.
    pub fn broadcast_vec<T: Pod>(&self, mut values: Vec<T>, root: usize) -> Result<Vec<T>> {
        let count = self.broadcast_value(values.len(), root)?;
        if self.rank() != root {
            values = room_for(&[count])?;
        }
        self.broadcast(&mut values, root).map(|()| values)
    }

    /// Returns every rank's `values` at `root`, in the order of the ranks.
    pub fn gather_vecs<T: Pod>(&self, values: &[T], root: usize) -> Result<Option<Vec<Vec<T>>>> {
        let counts = self.gather_value(values.len(), root)?;
        let known = counts.as_deref().unwrap_or_default();
        let mut all = room_for(known)?;
        self.gatherv(values, &mut all, known, root)?;
        Ok(counts.map(|counts| cut(&all, &counts)))
    }

    /// Returns every rank's `values`, in the order of the ranks.
    pub fn allgather_vecs<T: Pod>(&self, values: &[T]) -> Result<Vec<Vec<T>>> {
        let counts = self.allgather_value(values.len())?;
        let mut all = room_for(&counts)?;
        self.allgatherv(values, &mut all, &counts).map(|()| cut(&all, &counts))
    }
}

/// Other ranks chose the counts, so running out of memory is an error and not an abort.
fn room_for<T: Pod>(counts: &[usize]) -> Result<Vec<T>> {
    let total = counts.iter().fold(0, |total: usize, &count| total.saturating_add(count));
    bytemuck::try_zeroed_vec(total).map_err(|()| {
        Error::new(ErrorKind::Limit, format!("there is no memory for {total} elements"))
    })
}

fn cut<T: Pod>(mut all: &[T], counts: &[usize]) -> Vec<Vec<T>> {
    counts.iter().map(|&count| all.split_off(..count).unwrap_or_default().to_vec()).collect()
}
