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
        let (runtime, stream) = (self.device.enter()?, self.parts.handle);
        let contexts = self.contexts_across_cards(from, to)?;
        let is_to_device = to.memory_type() == self.device.memory_type();
        while !from.is_empty() && !to.is_empty() {
            // Runtimes refuse a copy that starts in pinned pages and runs past their end.
            let pinned = [from, to].map(|side| self.pinned_length(side));
            let length = pinned.into_iter().flatten().fold(from.len().min(to.len()), usize::min);
            let (source, target) = (from.as_ptr() as usize, to.as_ptr() as usize);
            // SAFETY: the promise made for the regions.
            unsafe {
                match contexts {
                    Some([a, b]) => runtime.copy_across(stream, (source, a), (target, b), length),
                    None if is_to_device && pinned[0].is_some() => {
                        runtime.upload(stream, source, target, length)
                    }
                    None => runtime.copy(stream, source, target, length),
                }
            }?;
            (from, to) = (from.skip(length), to.skip(length));
        }
        Ok(())
    }

    /// Queues `moves` for the copy kernel, which makes them side by side.
    ///
    /// # Safety
    /// The addresses must come from [`Device::address_of`] or [`Stream::scratch`], keep the limits
    /// of [`Move`], and stay valid until the moves are made.
    pub unsafe fn launch(&self, moves: &[Move]) -> Result<()> {
        let Some(kernel) = self.device.kernel() else {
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
        // Without concurrent access, the driver must itself have seen the work end.
        let is_flag = sequel == Sequel::Pause && self.device.has_concurrent_access();
        // SAFETY: the stream is ours, and the flag is pinned for as long as the stream lives.
        unsafe {
            if is_flag && runtime.write_flag(handle, pages_on_device, *marks) {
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
            Signal::Event(fence) if self.device.has_concurrent_access() => fence.is_reached(),
            Signal::Event(fence) => Ok(fence.is_reached()? && self.check().map(|()| true)?),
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

    /// How many bytes are pinned from the start of `region` on, if it starts in pinned host memory.
    fn pinned_length(&self, region: Region) -> Option<usize> {
        let start = region.as_ptr();
        let block = region.memory_type().is_host().then(|| self.device.pinned_block(start))??;
        (block.start + block.length).checked_sub(start as usize).filter(|&rest| rest > 0)
    }

    /// The contexts of two regions, if they are device memory on two cards. A plain copy would fail
    /// for pool memory that the other card has no access to.
    fn contexts_across_cards(&self, from: Region, to: Region) -> Result<Option<[Handle; 2]>> {
        if [from, to].iter().any(|it| it.memory_type() != self.device.memory_type()) {
            return Ok(None);
        }
        let (from, to) = (Block::of(from)?, Block::of(to)?);
        if from.ordinal == to.ordinal {
            return Ok(None);
        }
        // A mapping of another card's memory belongs to our own context.
        let contexts = [from.device()?.handle(), to.device()?.handle()];
        Ok((contexts[0] != contexts[1]).then_some(contexts))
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
