//! Memory that we allocated, mapped or pinned, and give back on drop.

use super::runtime::{Block, IpcHandle, Runtime};
use super::{Device, Stream};
use crate::memory::{MemoryType, Region};
use crate::sys::exit;
use crate::{Error, ErrorKind, Result};

/// Another process's device memory, mapped into this one.
///
/// Dropping it can wait for the kernels that run in its context.
pub struct Mapping(Owned);

impl Mapping {
    /// Maps the allocation that `handle` names. The runtime checks the handle.
    pub fn new(device: &'static Device, handle: &IpcHandle) -> Result<Self> {
        // SAFETY: the device was found from live memory, and `unmap` undoes `map`.
        unsafe { Owned::new(device, |it| it.map(handle), |it, start| it.unmap(start)) }.map(Self)
    }

    /// How many bytes are mapped, as the runtime tells it and not the exporter.
    pub fn size(&self) -> usize {
        self.0.region(self.0.device.memory_type()).len()
    }

    /// The mapped bytes.
    ///
    /// # Safety
    /// The mapping must outlive every use of the region.
    #[inline]
    pub unsafe fn region(&self) -> Region {
        self.0.region(self.0.device.memory_type())
    }
}

/// Host pages of our own, registered with a GPU runtime so that copies to and from them are
/// asynchronous.
///
/// Drop it before the pages are unmapped. That can wait for the kernels that run in its context.
pub struct Pinned(Owned);

impl Pinned {
    /// Registers `host`, which is whole pages, with the runtime of the GPU memory `near`.
    pub fn new(host: Region, near: Region) -> Result<Self> {
        if host.is_empty() || !host.memory_type().is_host() {
            return Err(Error::invalid("only host memory, at least a byte of it, can be pinned"));
        }
        let (device, start) = (Device::near(near)?, host.as_ptr() as usize);
        // SAFETY: the region's maker promised that it stays allocated, and `unpin` undoes `pin`.
        unsafe {
            let pin = |it: &dyn Runtime| it.pin(start, host.len()).map(|()| start);
            Owned::new(device, pin, |it, start| it.unpin(start)).map(Self)
        }
    }

    /// Whether the pages are still pinned. They are not once their context has been destroyed, and
    /// copies then treat them as ordinary memory.
    pub fn is_live(&self) -> bool {
        self.0.is_live()
    }
}

/// Device or managed memory of our own.
pub(crate) struct Memory {
    /// First, so that its kernels end before the memory is freed.
    _user: Option<User>,
    owned: Owned,
}

impl Memory {
    /// Memory that goes with the context of `device`.
    pub(crate) fn zeroed(device: &'static Device, length: usize, managed: bool) -> Result<Self> {
        Self::zeroed_by(&device.stream()?, length, |it| {
            // SAFETY: the device was just found.
            unsafe { it.allocate(length, managed) }
        })
    }

    /// Memory for the kernels of `device` that stays even if its context is destroyed.
    ///
    /// We cannot keep a context that the program created, so the card's primary context holds the
    /// memory. Managed and pool memory are in reach of every context on the card.
    pub(crate) fn lasting(device: &'static Device, length: usize, managed: bool) -> Result<Self> {
        let primary = device.primary()?;
        if primary == device {
            return Self::zeroed(device, length, managed);
        }
        let (pinned, stream) = (device.stream()?.pinned(), primary.stream()?);
        // SAFETY: the primary context and our stream in it are live.
        let memory = Self::zeroed_by(&stream, length, |it| unsafe {
            if managed {
                return it.allocate(length, true);
            }
            // Some cards have no pool.
            it.allocate_pooled(stream.handle(), length).or_else(|_| it.allocate(length, false))
        })?;
        Ok(Self { _user: Some(User { device, pinned }), ..memory })
    }

    pub(crate) fn start(&self) -> usize {
        self.owned.start
    }

    pub(crate) fn device(&self) -> &'static Device {
        self.owned.device
    }

    /// Fails if the memory went with its context, or stayed with our parent.
    pub(crate) fn check(&self) -> Result<()> {
        self.owned.device.vendor.check_origin()?;
        if self.owned.is_live() {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Gpu, "the GPU context of this allocation has been destroyed"))
    }

    fn zeroed_by(
        stream: &Stream,
        length: usize,
        allocate: impl FnOnce(&dyn Runtime) -> Result<usize>,
    ) -> Result<Self> {
        let device = stream.device();
        // SAFETY: `free` undoes every kind of allocation.
        let owned = unsafe { Owned::new(device, allocate, |it, start| it.free(start)) }?;
        stream.zero(owned.region(device.memory_type()).take(length))?;
        stream.wait()?;
        Ok(Self { _user: None, owned })
    }
}

/// A context whose kernels may use another's memory. Dropping it waits for them, as a free would.
struct User {
    device: &'static Device,
    /// Shows whether the context still exists.
    pinned: Block,
}

impl Drop for User {
    fn drop(&mut self) {
        exit::unless_exiting(|| {
            if self.device.still_has(&self.pinned)
                && let Ok(runtime) = self.device.enter()
            {
                // SAFETY: the context is entered. If it has failed, its kernels have ended.
                let _ = unsafe { runtime.wait_for_context() };
            }
        });
    }
}

type Release = unsafe fn(&dyn Runtime, usize) -> Result<()>;

struct Owned {
    device: &'static Device,
    start: usize,
    block: Block,
    release: Release,
}

impl Owned {
    /// # Safety
    /// `release` must undo `acquire`, given the address that it returned.
    unsafe fn new(
        device: &'static Device,
        acquire: impl FnOnce(&dyn Runtime) -> Result<usize>,
        release: Release,
    ) -> Result<Self> {
        let runtime = device.enter()?;
        let start = acquire(&*runtime)?;
        match device.locate(start) {
            Some(block) => Ok(Self { device, start, block, release }),
            None => {
                // SAFETY: the caller's promise.
                unsafe { release(&*runtime, start) }?;
                Err(Error::new(ErrorKind::Gpu, "the GPU runtime disowns memory that it just gave"))
            }
        }
    }

    #[inline]
    fn region(&self, memory_type: MemoryType) -> Region {
        // SAFETY: the bytes stay until `self` is dropped, as each caller's documentation says.
        let block = unsafe { Region::new(self.block.start as _, self.block.length, memory_type) };
        block.skip(self.start.wrapping_sub(self.block.start))
    }

    fn is_live(&self) -> bool {
        self.device.still_has(&self.block)
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        exit::unless_exiting(|| {
            // After its context is destroyed, the address may be someone else's.
            if self.is_live()
                && let Ok(runtime) = self.device.enter()
            {
                // SAFETY: the promise made to `new`. A failure leaves nothing to do.
                let _ = unsafe { (self.release)(&*runtime, self.start) };
            }
        });
    }
}
