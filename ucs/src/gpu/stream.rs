//! A stream of our own, and how we learn that it has reached a point.

use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU32, Ordering::Acquire};

use memmap2::{Advice, MmapOptions, MmapRaw};

use super::runtime::{Block, Handle, Move};
use super::{Device, Fence};
use crate::memory::{MemoryType, Region};
use crate::sys::exit;
use crate::{Error, ErrorKind, Result, lock};

/// The flag has the first page, and the scratch space the rest.
const FLAG_PAGE: usize = 4096;
const SCRATCH: usize = 1 << 20;

/// A stream that waits for no other. Dropping it hands it back to its [`Device`].
pub struct Stream {
    device: &'static Device,
    parts: ManuallyDrop<StreamParts>,
}

/// A point in a [`Stream`].
pub struct Mark(Signal);

/// What follows a [`Mark`] in its stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sequel {
    /// Nothing yet, so what counts is how soon the mark is seen.
    Pause,
    /// More copies, which the mark should not hold up.
    More,
}

enum Signal {
    /// The stream stores this count in host memory, which is quicker to see than an event.
    Flag(u32),
    /// An event, which delays the next copy less than the store of a flag does.
    Event(Fence),
}

pub(super) struct StreamParts {
    handle: Handle,
    /// Ours, not the runtime's, so that the flag stays readable if the context is destroyed.
    pages: MmapRaw,
    pub(super) pinned: Block,
    pages_on_device: usize,
    marks: u32,
}

impl Device {
    /// Takes an idle stream, or makes one.
    pub fn stream(&'static self) -> Result<Stream> {
        self.vendor.check_origin()?;
        let idle = lock(&self.idle_streams).pop();
        let parts = idle.map_or_else(|| self.new_stream(), Ok)?;
        Ok(Stream { device: self, parts: ManuallyDrop::new(parts) })
    }

    fn new_stream(&self) -> Result<StreamParts> {
        // A fork must not make pinned pages copy-on-write.
        let pages = MmapOptions::new().len(FLAG_PAGE + SCRATCH).map_anon();
        let pages = pages.and_then(|pages| pages.advise(Advice::DontFork).map(|()| pages));
        let pages = MmapRaw::from(pages.map_err(|error| Error::system("map memory", error))?);
        let (runtime, start) = (self.enter()?, pages.as_ptr() as usize);
        // SAFETY: the pages stay mapped for as long as they are pinned.
        unsafe {
            runtime.pin(start, pages.len())?;
            let rest = (|| {
                let pinned = self.locate(start).ok_or_else(gone)?;
                Ok((pinned, runtime.device_address(start)?, runtime.new_stream()?))
            })();
            let (pinned, pages_on_device, handle) =
                rest.inspect_err(|_: &Error| drop(runtime.unpin(start)))?;
            Ok(StreamParts { handle, pages, pinned, pages_on_device, marks: 0 })
        }
    }
}

impl Stream {
    /// The device that it belongs to.
    #[inline]
    pub fn device(&self) -> &'static Device {
        self.device
    }

    /// Whether its context still exists.
    pub fn is_live(&self) -> bool {
        self.device.still_has(&self.parts.pinned)
    }

    /// Pinned host memory for the holder's own use, and the address at which kernels see it.
    ///
    /// # Safety
    /// As [`Region::new`]: the stream must outlive every use of the region.
    #[inline]
    pub unsafe fn scratch(&self) -> (Region, usize) {
        let pages = &self.parts.pages;
        // SAFETY: the pages outlive this stream, and only its holder is given them.
        let pages = unsafe { Region::new(pages.as_ptr(), pages.len(), MemoryType::Host) };
        (pages.skip(FLAG_PAGE), self.parts.pages_on_device + FLAG_PAGE)
    }

    /// Queues a copy by the runtime, of as many bytes as both regions have. With pageable host
    /// memory it may block until the copy is made.
    pub fn copy(&self, mut from: Region, mut to: Region) -> Result<()> {
        let runtime = self.device.enter()?;
        while !from.is_empty() && !to.is_empty() {
            let length = self.uniform_length(from).min(self.uniform_length(to));
            // SAFETY: the promise made for the regions.
            unsafe {
                runtime.copy(self.parts.handle, from.as_ptr() as _, to.as_ptr() as _, length)
            }?;
            (from, to) = (from.skip(length), to.skip(length));
        }
        Ok(())
    }

    /// Loads the copy kernel, once for each context, and says whether there is one. Loading waits
    /// for the kernels that run in the context.
    pub fn load_kernel(&self) -> bool {
        // SAFETY: the context is entered.
        let load = || unsafe { self.device.enter().ok()?.load_kernel() };
        self.device.kernel.get_or_init(load).is_some()
    }

    /// Queues `moves` for the copy kernel, which makes them side by side.
    ///
    /// # Safety
    /// The addresses must come from [`Device::address_of`] or [`Stream::scratch`], keep the limits
    /// of [`Move`], and stay valid until the moves are made.
    pub unsafe fn launch(&self, moves: &[Move]) -> Result<()> {
        let Some(&Some(kernel)) = self.device.kernel.get() else {
            return Err(Error::new(ErrorKind::Unsupported, "the copy kernel is not loaded"));
        };
        // SAFETY: the caller's promise.
        unsafe { self.device.enter()?.launch(kernel, self.parts.handle, moves) }
    }

    /// Marks the end of the work queued so far.
    pub fn mark(&mut self, sequel: Sequel) -> Result<Mark> {
        let runtime = self.device.enter()?;
        let StreamParts { handle, pages_on_device, ref mut marks, .. } = *self.parts;
        *marks = marks.wrapping_add(1);
        // SAFETY: the stream is ours, and the flag is pinned for as long as the stream lives.
        unsafe {
            if sequel == Sequel::Pause && runtime.write_flag(handle, pages_on_device, *marks) {
                return Ok(Mark(Signal::Flag(*marks)));
            }
            Fence::record(self.device, &runtime, handle).map(|fence| Mark(Signal::Event(fence)))
        }
    }

    /// Whether the work before `mark` is complete and visible everywhere. A stream that has failed
    /// may never pass it, so call [`Stream::check`] now and then.
    #[inline]
    pub fn has_passed(&self, mark: &Mark) -> Result<bool> {
        self.device.vendor.check_origin()?;
        match &mark.0 {
            Signal::Flag(count) => {
                // SAFETY: the page is mapped and aligned, and only the device writes to it.
                let flag = unsafe { AtomicU32::from_ptr(self.parts.pages.as_mut_ptr().cast()) };
                // Pairs with the barrier that the device makes before its store.
                Ok(flag.load(Acquire).wrapping_sub(*count).cast_signed() >= 0)
            }
            Signal::Event(fence) => fence.is_reached(),
        }
    }

    /// Reports a failure of the stream, after which none of its work is still running.
    pub fn check(&self) -> Result<()> {
        self.check_live()?;
        // SAFETY: the stream is ours, and live.
        unsafe { self.device.enter()?.is_stream_done(self.parts.handle) }.map(drop)
    }

    /// Blocks until the work queued so far is complete.
    pub fn wait(&self) -> Result<()> {
        self.check_live()?;
        // SAFETY: the stream is ours, and live.
        unsafe { self.device.enter()?.wait_for_stream(self.parts.handle) }
    }

    pub(super) fn handle(&self) -> Handle {
        self.parts.handle
    }

    /// Memory that lasts exactly as long as the context.
    pub(super) fn pinned(&self) -> Block {
        self.parts.pinned
    }

    pub(super) fn zero(&self, region: Region) -> Result<()> {
        // SAFETY: the promise made for the region.
        unsafe { self.device.enter()?.zero(self.parts.handle, region.as_ptr() as _, region.len()) }
    }

    fn check_live(&self) -> Result<()> {
        self.device.vendor.check_origin()?;
        if self.is_live() { Ok(()) } else { Err(gone()) }
    }

    /// Runtimes refuse a copy that starts in pinned pages and runs past their end.
    fn uniform_length(&self, region: Region) -> usize {
        let start = region.as_ptr();
        let pinned = region.memory_type().is_host().then(|| self.device.pinned_block(start));
        let rest = pinned.flatten().map(|it| (it.start + it.length).saturating_sub(start as usize));
        rest.filter(|&rest| rest > 0).map_or(region.len(), |rest| rest.min(region.len()))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // A forked child does not have the pages, and must not unmap what took their place.
        if self.device.vendor.is_inherited() {
            return;
        }
        exit::unless_exiting(|| {
            // SAFETY: `self` is not used again.
            let parts = unsafe { ManuallyDrop::take(&mut self.parts) };
            if self.device.still_has(&parts.pinned) {
                lock(&self.device.idle_streams).push(parts);
            }
        });
    }
}

fn gone() -> Error {
    Error::new(ErrorKind::Gpu, "the GPU context was destroyed during a transfer")
}
