//! Making the program's blocking copies complete on return, as UCX's clients expect.
//!
//! `cuMemcpy` and `cuMemset` may return while the card is still at work, and our streams wait for
//! no other. `CU_CTX_SYNC_MEMOPS` makes such calls wait. Setting it takes a lock of the context
//! that can deadlock with another thread's kernel launch, so it is set once, and as early as we can.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::CUpointer_attribute as Attribute;

use super::api::Api;
use super::runtime::memory_type;
use super::{VENDOR, loader};
use crate::Result;
use crate::gpu::runtime::{Context, Handle, Runtime};
use crate::gpu::table::answer;
use crate::gpu::{Device, Fence};
use crate::memory::{MemoryType, Region};

/// cudarc has it only when built for CUDA 12.1 or later.
const SYNC_MEMOPS: u32 = 0x80;
/// It has no effect. A context may report it, but it is not among the flags that can be set.
const MAP_HOST: u32 = 0x08;
const DEFAULT_STREAM: Handle = 0;
static SETTLED_KEYS: [Attribute; 4] = [
    Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
    Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED,
    Attribute::CU_POINTER_ATTRIBUTE_CONTEXT,
    Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
];

/// Whether the last buffer was CUDA memory of the current context. It only chooses a query.
static IS_SETTLED_LIKELY: AtomicBool = AtomicBool::new(false);

/// Makes blocking copies complete on return in the thread's current context, if there is one.
///
/// It never starts CUDA.
pub fn sync_memops() {
    if let Some(api) = driver()
        && let Some(device) = api.current()
    {
        // A failure is reported by the first transfer that it concerns.
        let _ = device.memops.earlier_copies(api, device);
    }
}

/// As [`sync_memops`], also for the context of `region`. Calls `follow` with a fence for each of
/// the two in which an earlier blocking copy may still be running. Usually there is none.
pub fn sync_memops_for(region: Region, mut follow: impl FnMut(Arc<Fence>)) -> Result<()> {
    let is_cuda = matches!(region.memory_type(), MemoryType::Cuda | MemoryType::CudaManaged);
    let Some(api) = driver().filter(|_| is_cuda) else { return Ok(()) };
    // A copy runs in the context that is current at the time, which need not be the memory's.
    let current = api.current();
    let owner = api.owner(region, current).filter(|&owner| Some(owner) != current);
    IS_SETTLED_LIKELY.store(owner.is_none(), Relaxed);
    for device in [current, owner].into_iter().flatten() {
        if let Some(fence) = device.memops.earlier_copies(api, device)? {
            follow(fence);
        }
        if device.memops.has_flag.get() == Some(&false) && !api.sync_allocation(device, region)? {
            follow(Arc::new(after_default_stream(device)?));
        }
    }
    Ok(())
}

/// The type of `pointer`, if it is CUDA memory for which [`sync_memops_for`] would do nothing. One
/// query then serves both that and detection.
pub(in crate::gpu) fn settled_type(pointer: *const u8) -> Option<MemoryType> {
    let look = || {
        let api = driver()?;
        let [kind, is_managed, context, card] = api.query(pointer, &SETTLED_KEYS)?;
        let memory_type = Some(memory_type(kind, is_managed)).filter(|it| !it.is_host())?;
        let current = api.current()?;
        let is_here = match context as Handle {
            0 => current.ordinal() == card as i32,
            context => context == current.handle(),
        };
        let Memops { has_flag, are_earlier_done, .. } = &current.memops;
        // Pairs with the store in `look`.
        (is_here && has_flag.get() == Some(&true) && are_earlier_done.load(Acquire))
            .then_some(memory_type)
    };
    let found = IS_SETTLED_LIKELY.load(Relaxed).then(look)?;
    if found.is_none() {
        IS_SETTLED_LIKELY.store(false, Relaxed);
    }
    found
}

/// Whether `pointer` is not CUDA memory. It returns false without asking if the previous buffer was.
pub(in crate::gpu) fn is_host_again(pointer: *const u8) -> bool {
    !IS_SETTLED_LIKELY.load(Relaxed) && driver().is_none_or(|api| api.detect(pointer).is_host())
}

/// The state of one context's blocking copies.
#[derive(Default)]
pub(in crate::gpu) struct Memops {
    /// Whether setting the flag succeeded. A driver before CUDA 12.1 does not have it.
    has_flag: OnceLock<bool>,
    /// A fence after the blocking copies that had returned before the flag was set.
    earlier: OnceLock<Arc<Fence>>,
    are_earlier_done: AtomicBool,
}

impl Memops {
    /// Sets the flag the first time, and gives a fence until the copies before it are complete.
    #[inline]
    fn earlier_copies(&self, api: &Api, device: &'static Device) -> Result<Option<Arc<Fence>>> {
        // Pairs with the store in `look`.
        if self.are_earlier_done.load(Acquire) { Ok(None) } else { self.look(api, device) }
    }

    #[cold]
    fn look(&self, api: &Api, device: &'static Device) -> Result<Option<Arc<Fence>>> {
        let _entered = device.enter()?;
        // SAFETY: the context is entered.
        self.has_flag.get_or_init(|| unsafe { api.set_sync_flag() });
        let earlier = match self.earlier.get() {
            Some(earlier) => earlier,
            None => {
                let fence = after_default_stream(device)?;
                self.earlier.get_or_init(|| Arc::new(fence))
            }
        };
        if !earlier.is_reached()? {
            return Ok(Some(earlier.clone()));
        }
        self.are_earlier_done.store(true, Release);
        Ok(None)
    }
}

impl Api {
    /// The thread's current context, if the driver is running and that context is live.
    pub(super) fn current(&self) -> Option<&'static Device> {
        // SAFETY: it writes one integer, and fails unless the current context is live.
        let serial = answer(|out| unsafe { self.cuCtxGetId(std::ptr::null_mut(), out) }).ok()?;
        if let Some(device) = Device::last_used(&VENDOR, serial) {
            return Some(device);
        }
        let context = Context { handle: self.current_context().ok()?, serial };
        // SAFETY: the context has just answered.
        unsafe { Device::identified(&VENDOR, context) }.ok()
    }

    /// The context of `region`. Memory from a pool or a virtual range has none: it counts as the
    /// `current` context's on that one's card, and otherwise as the primary context's.
    ///
    /// This runs for every message, so it asks for as little as it can.
    fn owner(&self, region: Region, current: Option<&'static Device>) -> Option<&'static Device> {
        let context = match self.attribute(Attribute::CU_POINTER_ATTRIBUTE_CONTEXT, region)? {
            0 => {
                let card =
                    self.attribute(Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, region)?;
                let here = current.filter(|current| current.ordinal() == card as i32);
                return here.or_else(|| Device::near(region).ok());
            }
            context => context as Handle,
        };
        let here = current.filter(|current| current.handle() == context);
        // SAFETY: the context owns live memory.
        here.or_else(|| unsafe { Device::in_context(&VENDOR, context) }.ok())
    }

    pub(super) fn attribute(&self, key: Attribute, region: Region) -> Option<u64> {
        // SAFETY: there is one key, and a place that is wide enough for any.
        let ask = |out: *mut u64| unsafe {
            self.cuPointerGetAttributes(1, &raw const key, &mut out.cast(), region.as_ptr() as _)
        };
        answer(ask).ok()
    }

    /// Adds the flag to those of the current context, and says whether it is there now.
    ///
    /// # Safety
    /// A live context must be current.
    unsafe fn set_sync_flag(&self) -> bool {
        // SAFETY: the caller's promise.
        unsafe {
            answer(|out| self.cuCtxGetFlags(out)).is_ok_and(|flags| {
                flags & SYNC_MEMOPS != 0
                    || self.cuCtxSetFlags(flags & !MAP_HOST | SYNC_MEMOPS).is_ok()
            })
        }
    }

    /// The flag's older form, for one allocation. Setting it waits for the copies that are running.
    /// Gives false for memory that cannot have it, such as a virtual range.
    #[cold]
    fn sync_allocation(&self, device: &Device, region: Region) -> Result<bool> {
        let key = Attribute::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS;
        let (_entered, on) = (device.enter()?, 1_u32);
        // SAFETY: the driver checks the address, and reads one integer.
        let set = || unsafe {
            self.cuPointerSetAttribute((&raw const on).cast(), key, region.as_ptr() as _)
        };
        Ok(self.attribute(key, region).is_some_and(|is_set| is_set != 0) || set().is_ok())
    }
}

fn driver() -> Option<&'static Api> {
    loader::find().filter(|_| !VENDOR.is_inherited())
}

/// An event on the default stream also follows the per-thread default streams.
fn after_default_stream(device: &'static Device) -> Result<Fence> {
    let runtime = device.enter()?;
    // SAFETY: the context is entered, and always has this stream.
    unsafe {
        // This fails while a blocking stream captures a graph, which the event would spoil.
        if runtime.is_capturing(DEFAULT_STREAM).is_err() {
            return Ok(Fence::default());
        }
        Fence::record(device, &runtime, DEFAULT_STREAM)
    }
}
