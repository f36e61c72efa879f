//! Memory that we allocated, mapped or pinned, and give back on drop.

use super::runtime::{Block, IpcHandle, Runtime};
use super::{Device, Stream, blocking};
use crate::memory::{MemoryType, Region};
use crate::sys::exit;
use crate::{Error, ErrorKind, Result};

/// Another process's device memory, mapped into this one.
///
/// Dropping it waits for no kernel.
pub struct Mapping(Owned);

/// When a mapping that is dropped goes.
#[derive(Clone, Copy)]
pub(super) enum Unmap {
    /// The call is known not to wait.
    AtOnce,
    /// On [another thread](blocking).
    Later,
}

impl Mapping {
    /// Maps the allocation that `handle` names. The runtime checks the handle.
    pub fn new(device: &'static Device, handle: &IpcHandle) -> Result<Self> {
        // SAFETY: the device was found from live memory, and `unmap` undoes `map`.
        unsafe {
            Self::with(device, |it| it.map(handle), |it, start| it.unmap(start), Unmap::Later)
        }
    }

    /// # Safety
    /// As [`Owned::new`].
    pub(super) unsafe fn with(
        device: &'static Device,
        map: impl FnOnce(&dyn Runtime) -> Result<usize>,
        unmap: Release,
        when: Unmap,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let mut owned = unsafe { Owned::new(device, map, unmap) }?;
        owned.unmap = Some(when);
        Ok(Self(owned))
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
        // SAFETY: the context is entered. If it has failed, its kernels have ended.
        let wait = |runtime: &dyn Runtime| unsafe { runtime.wait_for_context() };
        blocking::call_or_spawn(while_live(self.device, self.pinned, wait));
    }
}

type Release = unsafe fn(&dyn Runtime, usize) -> Result<()>;

struct Owned {
    device: &'static Device,
    start: usize,
    block: Block,
    release: Release,
    /// Absent unless it is a mapping.
    unmap: Option<Unmap>,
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
            Some(block) => Ok(Self { device, start, block, release, unmap: None }),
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
        let Self { device, start, block, release, unmap } = *self;
        if device.vendor.is_inherited() {
            return;
        }
        // SAFETY: the promise made to `new`.
        let job = while_live(device, block, move |runtime| unsafe { release(runtime, start) });
        match unmap {
            Some(Unmap::AtOnce) => job(),
            Some(Unmap::Later) => blocking::spawn(job),
            None => blocking::call_or_spawn(job),
        }
    }
}

/// A job that makes `call` in the context of `device`, unless `block` has gone with that context.
/// Its address may then be someone else's.
fn while_live(
    device: &'static Device,
    block: Block,
    call: impl FnOnce(&dyn Runtime) -> Result<()> + Send + 'static,
) -> impl FnOnce() + Send + 'static {
    move || {
        exit::unless_exiting(|| {
            if device.still_has(&block)
                && let Ok(runtime) = device.enter()
            {
                // A failure leaves nothing to do.
                let _ = call(&*runtime);
            }
        });
    }
}
