//! One context on one card, and what we keep for it.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use super::cuda::Memops;
use super::runtime::{
    Block, Card, Context, Description, Entered, Handle, IpcHandle, Kernel, Runtime,
};
use super::stream::StreamParts;
use super::{Vendor, blocking};
use crate::memory::{MemoryType, Region};
use crate::sys::exit;
use crate::{Error, Result, lock};

thread_local!(static LAST: Cell<Option<&'static Device>> = const { Cell::new(None) });

/// A context of a GPU runtime: where copies are issued and mappings are made.
///
/// The program may destroy its context at any time that no transfer uses it. So a device is found
/// afresh from live memory for each use, and its streams, events and kernel are never destroyed by
/// us: they are reused, and go with the context.
pub struct Device {
    pub(super) vendor: &'static Vendor,
    pub(super) runtime: &'static dyn Runtime,
    context: Context,
    description: Description,
    kernel: OnceLock<Option<Kernel>>,
    is_kernel_requested: AtomicBool,
    pub(super) idle_streams: Mutex<Vec<StreamParts>>,
    pub(super) idle_events: Mutex<Vec<Handle>>,
    pub(super) memops: Memops,
}

impl Block {
    /// The allocation in which the GPU memory `region` starts.
    #[inline]
    pub fn of(region: Region) -> Result<Self> {
        let block = Vendor::of(region.memory_type())?.runtime()?.locate(region.as_ptr());
        block.filter(|block| !block.memory_type.is_host()).ok_or_else(|| {
            let (address, memory_type) = (region.as_ptr(), region.memory_type());
            Error::invalid(format!("there is no {memory_type} memory at {address:p}"))
        })
    }

    /// Whether this GPU allocation still exists.
    pub fn is_live(&self) -> bool {
        let runtime = Vendor::of(self.memory_type).and_then(Vendor::runtime);
        runtime.is_ok_and(|it| it.locate(self.start as _).is_some_and(|now| now.id == self.id))
    }

    /// Whether it belongs to one context. Memory from a pool or a virtual range does not.
    pub fn has_context(&self) -> bool {
        self.context.is_some()
    }

    /// The device that works on this GPU memory.
    #[inline]
    pub fn device(&self) -> Result<&'static Device> {
        let vendor = Vendor::of(self.memory_type)?;
        let context = match self.context {
            Some(context) => context,
            None => vendor.runtime()?.choose_context(Some(self.ordinal))?,
        };
        // SAFETY: the context owns live memory, or was just chosen.
        unsafe { Device::in_context(vendor, context) }
    }

    /// The handle with which another process can map this device memory.
    pub fn export(&self) -> Result<IpcHandle> {
        // SAFETY: the runtime checks the address, and touches no memory.
        unsafe { self.device()?.enter()?.export(self.start) }
    }
}

impl Device {
    /// The device that works on the GPU memory `region`.
    #[inline]
    pub fn near(region: Region) -> Result<&'static Self> {
        Block::of(region)?.device()
    }

    /// The thread's current device for `memory_type`, or else the first. It starts the runtime.
    pub fn current(memory_type: MemoryType) -> Result<&'static Self> {
        let vendor = Vendor::of(memory_type)?;
        if vendor.running_in.get().is_none() {
            vendor.start()?;
        }
        let context = vendor.runtime()?.choose_context(None)?;
        // SAFETY: the context was just chosen.
        unsafe { Self::in_context(vendor, context) }
    }

    /// The thread's current device, if the program has started a runtime that has a copy kernel.
    pub fn in_use() -> Option<&'static Self> {
        super::cuda::current_device()
    }

    /// The type of its plain device memory, which also tells the vendor.
    pub fn memory_type(&self) -> MemoryType {
        self.vendor.device
    }

    /// The card that it is on.
    pub fn card(&self) -> Card {
        self.description.card
    }

    /// Loads the copy kernel, once for each context. That waits for the kernels running there.
    pub fn load_kernel(&self) {
        if self.kernel.get().is_none() {
            blocking::call(|| self.load_kernel_now());
        }
    }

    /// Has another thread do the same. Returns whether that is over.
    #[inline]
    pub fn request_kernel(&'static self) -> Result<bool> {
        if self.kernel.get().is_some() {
            return Ok(true);
        }
        if self.is_kernel_requested.load(Relaxed) {
            return Ok(false);
        }
        // The request may be cancelled and its context destroyed before the thread comes to it.
        let witness = self.stream()?.pinned();
        if !self.is_kernel_requested.swap(true, Relaxed) {
            blocking::spawn(move || {
                exit::unless_exiting(|| self.still_has(&witness).then(|| self.load_kernel_now()));
                self.kernel.get_or_init(|| None);
            });
        }
        Ok(false)
    }

    /// Whether the copy kernel is loaded.
    #[inline]
    pub fn has_kernel(&self) -> bool {
        self.kernel().is_some()
    }

    /// Whether memory of this type is its vendor's.
    pub fn handles(&self, memory_type: MemoryType) -> bool {
        memory_type == self.vendor.device || memory_type == self.vendor.managed
    }

    /// The allocation that holds the host memory at `pointer`, if its runtime has pinned that.
    pub fn pinned_block(&self, pointer: *const u8) -> Option<Block> {
        self.locate(pointer as usize).filter(|block| block.memory_type.is_host())
    }

    /// Where this device's kernels see the start of `block`, if they are sure to reach it.
    pub fn address_of(&self, block: &Block) -> Option<usize> {
        let is_ours = block.context.is_none_or(|context| context == self.context.handle);
        if block.ordinal != self.ordinal() || !(is_ours || block.memory_type.is_managed()) {
            return None;
        }
        if !block.memory_type.is_host() {
            return Some(block.start);
        }
        // SAFETY: the runtime checks the address, and touches no memory.
        unsafe { self.enter().ok()?.device_address(block.start) }.ok()
    }

    /// # Safety
    /// `context` must be a live context of `vendor`.
    #[inline]
    pub(super) unsafe fn in_context(
        vendor: &'static Vendor,
        context: Handle,
    ) -> Result<&'static Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::identified(vendor, vendor.runtime()?.identify(context)?) }
    }

    /// # Safety
    /// As [`Device::in_context`].
    #[inline]
    pub(super) unsafe fn identified(
        vendor: &'static Vendor,
        context: Context,
    ) -> Result<&'static Self> {
        if let Some(last) = LAST.get().filter(|last| last.is(vendor, context)) {
            return Ok(last);
        }
        // SAFETY: the caller's promise.
        unsafe { Self::find_or_add(vendor, context) }.inspect(|&device| LAST.set(Some(device)))
    }

    /// The device that this thread found last, if its context has this `serial` number.
    #[inline]
    pub(super) fn last_used(vendor: &Vendor, serial: u64) -> Option<&'static Self> {
        LAST.get()
            .filter(|last| last.context.serial == serial && last.vendor.device == vendor.device)
    }

    /// # Safety
    /// As [`Device::in_context`].
    unsafe fn find_or_add(vendor: &'static Vendor, context: Context) -> Result<&'static Self> {
        static KNOWN: Mutex<Vec<&'static Device>> = Mutex::new(Vec::new());
        vendor.note_running();
        let mut known = lock(&KNOWN);
        if let Some(device) = known.iter().rev().find(|device| device.is(vendor, context)) {
            return Ok(device);
        }
        let runtime = vendor.runtime()?;
        // SAFETY: the caller's promise.
        let description = unsafe { Entered::new(runtime, Some(context.handle))?.describe() }?;
        exit::watch();
        for older in known.iter().filter(|older| !older.vendor.is_inherited()) {
            lock(&older.idle_streams).retain(|stream| older.still_has(&stream.pinned));
        }
        let device = Box::leak(Box::new(Self {
            vendor,
            runtime,
            context,
            description,
            kernel: OnceLock::new(),
            is_kernel_requested: AtomicBool::new(false),
            idle_streams: Mutex::default(),
            idle_events: Mutex::default(),
            memops: Memops::default(),
        }));
        known.push(device);
        Ok(device)
    }

    fn is(&self, vendor: &Vendor, context: Context) -> bool {
        self.context == context && self.vendor.device == vendor.device
    }

    /// The primary context of its card, which stays for as long as the process unless it is reset.
    pub(super) fn primary(&self) -> Result<&'static Self> {
        // SAFETY: we hold a share in the context.
        unsafe { Self::in_context(self.vendor, self.runtime.primary_context(self.ordinal())?) }
    }

    pub(super) fn handle(&self) -> Handle {
        self.context.handle
    }

    pub(super) fn ordinal(&self) -> i32 {
        self.description.ordinal
    }

    /// Whether the CPU may touch managed memory while a kernel runs.
    #[inline]
    pub(super) fn has_concurrent_access(&self) -> bool {
        self.description.has_concurrent_access
    }

    #[inline]
    pub(super) fn kernel(&self) -> Option<Kernel> {
        self.kernel.get().copied().flatten()
    }

    fn load_kernel_now(&self) {
        // SAFETY: the context is entered.
        let load = || unsafe { self.enter().ok()?.load_kernel() };
        // Without concurrent access, any kernel takes all managed memory away from the CPU.
        self.kernel.get_or_init(|| self.has_concurrent_access().then(load)?);
    }

    pub(super) fn enter(&self) -> Result<Entered> {
        self.vendor.check_origin()?;
        // SAFETY: a device is used only while memory or a stream of its context is known to live.
        unsafe { Entered::new(self.runtime, Some(self.context.handle)) }
    }

    pub(super) fn locate(&self, address: usize) -> Option<Block> {
        if self.vendor.is_inherited() { None } else { self.runtime.locate(address as *const u8) }
    }

    /// Whether `block`, which was made in this context, still exists. If so the context does too.
    pub(super) fn still_has(&self, block: &Block) -> bool {
        self.locate(block.start).is_some_and(|now| now.id == block.id)
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Device {}

impl std::hash::Hash for Device {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}
