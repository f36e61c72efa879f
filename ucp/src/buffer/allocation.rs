//! An array in any type of memory.

use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};

use tagwire_ucs::cudarc::driver::{CudaStream, CudaView, CudaViewMut};
use tagwire_ucs::gpu::cuda::{self, Lent};
use tagwire_ucs::memory::{self, MemoryType, Region};

use super::{OwnedBuffer, RecvBuffer, SendBuffer};
use crate::engine::Buffer;
use crate::{Error, Pod, Result};

/// An array of plain data in host, CUDA, managed or ROCm memory, freed on drop.
///
/// GPU memory is made for the thread's current context, or else on device 0. It stays valid if that
/// context is dropped.
///
/// Peers on this host can map host memory, so a large message from or to it takes one `memcpy`. In a
/// forked child such an allocation can only be dropped: other calls fail as
/// [`Forked`](crate::ErrorKind::Forked).
///
/// ```
/// use tagwire::{Allocation, MemoryType};
/// # let worker = tagwire::Context::new()?.worker()?;
/// # let peer = worker.connect(&worker.address())?;
///
/// let memory = MemoryType::Host; // Or `Cuda`, `CudaManaged`, `Rocm` or `RocmManaged`.
/// let send = peer.isend(1, Allocation::from_slice(memory, &[1.0f32, 2.0])?);
/// let mut incoming = Allocation::<f32>::zeroed(memory, 2)?;
/// worker.recv(1, &mut incoming)?;
/// send.wait()?;
/// assert_eq!(incoming.to_vec()?, [1.0, 2.0]);
/// # Ok::<(), tagwire::Error>(())
/// ```
pub struct Allocation<T = u8> {
    /// What cudarc knows of it. First, so that its work has ended before the bytes are freed.
    lent: OnceLock<Box<Lent<T>>>,
    bytes: memory::Allocation,
    length: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Allocation<T> {
    /// `length` elements whose bytes are zero.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if this machine has no driver or device for
    /// `memory_type`, [`Limit`](crate::ErrorKind::Limit) if the memory has run out, and
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the size in bytes overflows.
    pub fn zeroed(memory_type: MemoryType, length: usize) -> Result<Self> {
        let bytes = memory::Allocation::lasting(memory_type, Self::bytes_in(length)?)?;
        Ok(Self { lent: OnceLock::new(), bytes, length, element: PhantomData })
    }

    /// `length` zeroed elements in ordinary host memory, which no peer maps and `fork` copies.
    pub fn private(length: usize) -> Result<Self> {
        let bytes = memory::Allocation::new(MemoryType::Host, Self::bytes_in(length)?)?;
        Ok(Self { lent: OnceLock::new(), bytes, length, element: PhantomData })
    }

    /// A copy of `values`. It fails as [`zeroed`](Self::zeroed) does.
    pub fn from_slice(memory_type: MemoryType, values: &[T]) -> Result<Self> {
        let mut allocation = Self::zeroed(memory_type, values.len())?;
        allocation.write(0, values).map(|()| allocation)
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.length
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Where the elements live.
    pub fn memory_type(&self) -> MemoryType {
        self.bytes.memory_type()
    }

    /// The first element's address, for a kernel for instance.
    pub fn as_ptr(&self) -> *mut T {
        // SAFETY: only the address is taken.
        unsafe { self.region() }.as_ptr().cast()
    }

    /// CUDA or managed memory as an argument of cudarc's kernels and copies.
    ///
    /// From then on the allocation behaves as a `CudaSlice` of the first `stream` that it was given:
    /// transfers follow the work queued on it, and its other methods wait for that.
    ///
    /// It fails as [`InvalidInput`](crate::ErrorKind::InvalidInput) for host or ROCm memory.
    ///
    /// ```no_run
    /// use tagwire::cudarc::driver::CudaContext;
    /// use tagwire::{Allocation, MemoryType};
    ///
    /// let stream = CudaContext::new(0)?.default_stream();
    /// let mut values = Allocation::<f32>::zeroed(MemoryType::Cuda, 2)?;
    /// stream.memcpy_htod(&[1.0, 2.0], &mut values.view_mut(&stream)?)?;
    /// assert_eq!(values.to_vec()?, [1.0, 2.0]); // It waits for that copy.
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn view(&self, stream: &Arc<CudaStream>) -> Result<CudaView<'_, T>> {
        Ok(self.lend(stream)?.slice().as_view())
    }

    /// As [`view`](Self::view), for work that writes to the allocation.
    pub fn view_mut(&mut self, stream: &Arc<CudaStream>) -> Result<CudaViewMut<'_, T>> {
        self.lend(stream)?;
        let lent = self.lent.get_mut().expect("it was just lent");
        // SAFETY: a view cannot replace its slice.
        Ok(unsafe { lent.slice_mut() }.as_view_mut())
    }

    /// Copies `values` in, from element `start` on. It is complete on return.
    ///
    /// It fails as [`InvalidInput`](crate::ErrorKind::InvalidInput) if the range is out of bounds.
    pub fn write(&mut self, start: usize, values: &[T]) -> Result<()> {
        self.wait_to_write()?;
        self.bytes.write(Self::bytes_in(start)?, bytemuck::cast_slice(values))
    }

    /// Fills `values` from element `start` on. It fails as [`write`](Self::write) does.
    pub fn read(&self, start: usize, values: &mut [T]) -> Result<()> {
        if let Some(lent) = self.lent.get() {
            // SAFETY: only the fence is used, within the borrow.
            unsafe { cuda::source(lent.slice()) }?.1.wait()?;
        }
        self.bytes.read(Self::bytes_in(start)?, bytemuck::cast_slice_mut(values))
    }

    /// A copy of all the elements.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = bytemuck::zeroed_vec(self.length);
        self.read(0, &mut values).map(|()| values)
    }

    /// # Safety
    /// The region must be used as a reference to `self` could be.
    pub(crate) unsafe fn region(&self) -> Region {
        // SAFETY: the caller's promise.
        unsafe { self.bytes.region() }
    }

    /// Waits for all the work that cudarc has queued on it.
    pub(super) fn wait_to_write(&mut self) -> Result<()> {
        let Some(lent) = self.lent.get_mut() else { return Ok(()) };
        // SAFETY: only the fence is used, within the borrow.
        unsafe { cuda::destination(lent.slice_mut()) }?.1.wait()
    }

    fn lend(&self, stream: &Arc<CudaStream>) -> Result<&Lent<T>> {
        if let Some(lent) = self.lent.get() {
            return Ok(lent);
        }
        let memory_type = self.memory_type();
        if !matches!(memory_type, MemoryType::Cuda | MemoryType::CudaManaged) {
            return Err(Error::invalid(format!("cudarc cannot use {memory_type} memory")));
        }
        // SAFETY: the bytes outlive it, and it is borrowed as they are.
        let lent = unsafe { Lent::new(self.region(), self.length, stream) }?;
        Ok(self.lent.get_or_init(|| Box::new(lent)))
    }

    fn bytes_in(count: usize) -> Result<usize> {
        count
            .checked_mul(size_of::<T>())
            .ok_or_else(|| Error::invalid(format!("{count} elements overflow the address space")))
    }
}

impl<T> std::fmt::Debug for Allocation<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Allocation")
            .field("memory_type", &self.bytes.memory_type())
            .field("len", &self.length)
            .finish()
    }
}

// SAFETY: the bytes start zeroed, and safe code changes them only through `&mut self`.
unsafe impl<T: Pod> SendBuffer for Allocation<T> {
    type Element = T;

    unsafe fn source(&self) -> Result<Buffer> {
        self.bytes.check_origin()?;
        // SAFETY: the caller's promise.
        unsafe {
            self.lent.get().map_or_else(|| Ok(self.region().into()), |it| it.slice().source())
        }
    }
}

// SAFETY: as above, and any bytes make plain data.
unsafe impl<T: Pod> RecvBuffer for Allocation<T> {
    type Element = T;

    unsafe fn destination(&mut self) -> Result<Buffer> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.lent.get_mut() {
                Some(lent) => lent.slice_mut().destination(),
                None => self.source(),
            }
        }
    }
}

// SAFETY: the bytes lie elsewhere, and are freed only on drop.
unsafe impl<T: Pod + Send> OwnedBuffer for Allocation<T> {}
