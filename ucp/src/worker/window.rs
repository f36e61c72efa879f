//! Memory that is open to peers.

use tagwire_ucs::cudarc::driver::{CudaSlice, CudaView, CudaViewMut};
use tagwire_ucs::memory::{self, Region};

use super::AtomicWord;
use crate::engine::Registration;
use crate::{
    AtomicOp, Context, Error, ErrorKind, MemoryType, OwnedBuffer, Pod, RecvBuffer, RemoteKey,
    Result,
};

/// Memory that peers with its [key](Self::key) can read and write, through any worker of its context.
///
/// They do so at any time, so the window offers only copies and atomics. Dropping it is final: its
/// key then opens nothing, and no peer touches memory that is still yours. If a peer is stopped in
/// the middle of an access, dropping waits for a second and then leaks the memory.
///
/// A `Window<B>` lies [over](Self::over) a buffer of yours, and a plain one allocates its memory.
///
/// # Example
///
/// ```
/// use tagwire::{AtomicOp, Context, MemoryType, Result, Window};
///
/// let context = Context::new()?;
/// let worker = context.worker()?;
/// let window = Window::new(&context, MemoryType::Host, 4096)?;
/// let (address, key) = (worker.address(), window.key()); // Both have `to_bytes`.
///
/// let initiator = std::thread::spawn(move || -> Result<()> {
///     let target = Context::new()?.worker()?.connect(&address)?;
///     target.put(key, 8, &[40u64])?; // Offsets are in bytes.
///     assert_eq!(target.atomic(key, 8, AtomicOp::Add(2u64))?, 40);
///     let mut word = [0u64];
///     target.get(key, 8, &mut word)?;
///     target.send(0, &word)
/// });
///
/// let (theirs, _) = worker.recv_vec::<u64>(0)?;
/// let mut ours = [0u64];
/// window.read(8, &mut ours)?;
/// assert_eq!([ours[0], theirs[0]], [42, 42]);
/// initiator.join().unwrap()?;
/// # Ok::<(), tagwire::Error>(())
/// ```
///
/// # How accesses fail
///
/// | Kind | When |
/// |---|---|
/// | [`AccessDenied`](ErrorKind::AccessDenied) | The range lies outside the window, the window has been dropped, or the key is not of that peer. An atomic's word is misaligned, or not in host memory |
/// | [`InvalidInput`](ErrorKind::InvalidInput) | A [`Block`](crate::Block) lies outside the local buffer |
///
/// An access also fails [as a send does](crate::Endpoint#how-sends-fail) if its link has.
pub struct Window<B = ()> {
    registration: Registration,
    /// Absent once it has been given back.
    buffer: Option<B>,
}

impl Window {
    /// A window of `length` zero bytes. It fails as [`Allocation::zeroed`](crate::Allocation::zeroed) does.
    ///
    /// Peers on this host map host memory, so that their accesses are loads and stores. Atomics work
    /// only on host memory.
    pub fn new(context: &Context, memory_type: MemoryType, length: usize) -> Result<Self> {
        let allocation = memory::Allocation::lasting(memory_type, length)?;
        Ok(Self { registration: context.register_allocation(allocation)?, buffer: Some(()) })
    }
}

impl<B: RecvBuffer + OwnedBuffer> Window<B> {
    /// A window over `buffer`, such as a `Vec` or a `CudaSlice`. See [`Block`](crate::Block) for an example.
    ///
    /// It first waits for the GPU work that is queued on the buffer. It fails as
    /// [`InvalidInput`](ErrorKind::InvalidInput) if the buffer is not contiguous.
    pub fn over(context: &Context, mut buffer: B) -> Result<Self> {
        // SAFETY: we keep the buffer until no peer can touch it, and make no reference to its bytes.
        let mut described = unsafe { buffer.destination() }?;
        while !described.is_ready()? {
            std::thread::yield_now();
        }
        let region = described.contiguous();
        let region = region.ok_or_else(|| Error::invalid("a window cannot lie over a list"))?;
        Ok(Self { registration: context.register(region)?, buffer: Some(buffer) })
    }

    /// Closes the window, and gives its buffer back.
    ///
    /// If a peer stays in the middle of an access for 1 s, it fails as [`Limit`](ErrorKind::Limit) and
    /// leaks the buffer.
    pub fn into_inner(mut self) -> Result<B> {
        self.close().ok_or_else(|| {
            Error::new(
                ErrorKind::Limit,
                "a peer has stalled inside the window, and keeps its memory",
            )
        })
    }
}

impl<T> Window<CudaSlice<T>> {
    /// The slice, for a kernel or a copy. Order such work against peers' accesses yourself.
    pub fn view(&self) -> CudaView<'_, T> {
        self.buffer.as_ref().expect("it is given back only by value").as_view()
    }

    /// The same, for writing.
    pub fn view_mut(&mut self) -> CudaViewMut<'_, T> {
        self.buffer.as_mut().expect("it is given back only by value").as_view_mut()
    }
}

impl<B> Window<B> {
    /// What a peer needs, beside an endpoint to us, to reach this window and no other.
    pub fn key(&self) -> RemoteKey {
        self.registration.key()
    }

    /// Fills `values` from the byte at `offset` on. Bytes that a peer is writing are old or new.
    ///
    /// It fails as [`InvalidInput`](ErrorKind::InvalidInput) if the range lies outside the window.
    pub fn read<T: Pod>(&self, offset: usize, values: &mut [T]) -> Result<()> {
        let (start, length) = (values.as_mut_ptr().cast(), size_of_val(values));
        // SAFETY: the slice is borrowed mutably until the copy is complete, and is plain data.
        let to = unsafe { Region::new(start, length, MemoryType::Host) };
        self.registration.with_part((offset, length), |from| copy(from, to))
    }

    /// Copies `values` in, from the byte at `offset` on. It fails as [`read`](Self::read) does.
    pub fn write<T: Pod>(&self, offset: usize, values: &[T]) -> Result<()> {
        let (start, length) = (values.as_ptr().cast(), size_of_val(values));
        // SAFETY: the slice is borrowed until the copy is complete.
        let from = unsafe { Region::new(start, length, MemoryType::Host) };
        self.registration.with_part((offset, length), |to| copy(from, to))
    }

    /// Applies `operation` to the aligned word at the byte `offset`, and returns the word's old value.
    /// It fails [as a peer's atomic does](Window#how-accesses-fail).
    pub fn atomic<T: AtomicWord>(&self, offset: u64, operation: AtomicOp<T>) -> Result<T> {
        self.registration
            .atomic(offset, size_of::<T>(), operation.widen())
            .map(|old| T::try_from(old).unwrap_or(T::zeroed()))
    }

    fn close(&mut self) -> Option<B> {
        let buffer = self.buffer.take()?;
        if self.registration.close() {
            return Some(buffer);
        }
        std::mem::forget(buffer);
        None
    }
}

impl<B> Drop for Window<B> {
    fn drop(&mut self) {
        self.close();
    }
}

impl<B> std::fmt::Debug for Window<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Window").field(&self.key()).finish()
    }
}

/// A copy that comes after this thread's earlier accesses and before its later ones, so that a flag in
/// a window can guard data there.
fn copy(from: Region, to: Region) -> Result<()> {
    use std::sync::atomic::{Ordering, fence};
    if !from.memory_type().is_host() || !to.memory_type().is_host() {
        return memory::copy(from, to);
    }
    fence(Ordering::Release);
    memory::copy_racing(from, to);
    fence(Ordering::Acquire);
    Ok(())
}
