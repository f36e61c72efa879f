//! Memory that we allocated, mapped or pinned, and give back on drop.

use super::runtime::{Block, IpcHandle, Runtime};
use super::{Device, exit};
use crate::memory::{MemoryType, Region};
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
pub(crate) struct Memory(Owned);

impl Memory {
    pub(crate) fn zeroed(device: &'static Device, length: usize, managed: bool) -> Result<Self> {
        // SAFETY: the device was just found, and `free` undoes `allocate`.
        let owned = unsafe {
            Owned::new(device, |it| it.allocate(length, managed), |it, start| it.free(start))
        }?;
        let stream = device.stream()?;
        stream.zero(owned.region(device.memory_type()).take(length))?;
        stream.wait()?;
        Ok(Self(owned))
    }

    pub(crate) fn start(&self) -> usize {
        self.0.start
    }

    pub(crate) fn device(&self) -> &'static Device {
        self.0.device
    }

    /// Fails if the memory went with its context, or stayed with our parent.
    pub(crate) fn check(&self) -> Result<()> {
        self.0.device.vendor.check_origin()?;
        if self.0.is_live() {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Gpu, "the GPU context of this allocation has been destroyed"))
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
