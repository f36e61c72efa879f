//! Finding each vendor's runtime, and asking those that are present about a pointer.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Once, OnceLock};

use super::VENDORS;
use super::runtime::Runtime;
use crate::memory::MemoryType;
use crate::sys::fork::Origin;
use crate::{Error, ErrorKind, Result};

/// A bit for each entry of `VENDORS` that detection must ask. Those bits are never cleared.
static ASKED: AtomicU8 = AtomicU8::new(NOT_LOOKED_YET);
const NOT_LOOKED_YET: u8 = 1 << 7;
/// Set until NVIDIA's driver is seen to have been started.
const CUDA_MAY_BE_DORMANT: u8 = 1 << 6;
/// The bit of the first of `VENDORS`.
const ONLY_CUDA: u8 = 1;
/// The state of a host-only program on a machine with an NVIDIA card.
const ONLY_DORMANT_CUDA: u8 = ONLY_CUDA | CUDA_MAY_BE_DORMANT;

/// The type of the memory that `pointer` points into.
#[inline]
pub(crate) fn detect(pointer: *const u8) -> MemoryType {
    if is_absent() { MemoryType::Host } else { ask(pointer) }
}

/// Whether every pointer is host memory, as no runtime is there or none has been started.
#[inline(always)]
pub fn is_absent() -> bool {
    #[cold]
    fn is_still_dormant() -> bool {
        let is_dormant = super::cuda::is_dormant();
        if !is_dormant {
            ASKED.fetch_and(!CUDA_MAY_BE_DORMANT, Relaxed);
        }
        is_dormant
    }
    let asked = ASKED.load(Relaxed);
    asked == 0 || (asked == ONLY_DORMANT_CUDA && is_still_dormant())
}

/// Whether `pointer` is host memory, if finding out is cheap and likely to say so. Otherwise false.
#[inline(always)]
pub fn is_plainly_host(pointer: *const u8) -> bool {
    #[cold]
    fn ask_cuda(pointer: *const u8) -> bool {
        ASKED.load(Relaxed) == ONLY_CUDA && super::cuda::is_host_again(pointer)
    }
    is_absent() || ask_cuda(pointer)
}

/// As detection, and also whether [`sync_memops_for`](super::cuda::sync_memops_for) is known to
/// have nothing to do for this memory.
#[inline]
pub fn detect_settled(pointer: *const u8) -> (MemoryType, bool) {
    #[inline(never)]
    fn ask_settled(pointer: *const u8) -> (MemoryType, bool) {
        super::cuda::settled_type(pointer).map_or_else(|| (ask(pointer), false), |it| (it, true))
    }
    if is_absent() { (MemoryType::Host, false) } else { ask_settled(pointer) }
}

fn ask(pointer: *const u8) -> MemoryType {
    let mut asked = ASKED.load(Relaxed);
    if asked & NOT_LOOKED_YET != 0 {
        asked = look_for_vendors();
    }
    let vendors = VENDORS.iter().enumerate().filter(|(index, _)| asked >> index & 1 != 0);
    let mut answers = vendors.filter_map(|(_, vendor)| Some(vendor.present()?.detect(pointer)));
    answers.find(|answer| !answer.is_host()).unwrap_or(MemoryType::Host)
}

#[cold]
fn look_for_vendors() -> u8 {
    static LOOK: Once = Once::new();
    LOOK.call_once(|| {
        VENDORS.iter().filter(|vendor| (vendor.may_appear)()).for_each(|vendor| vendor.watch());
        ASKED.fetch_or(if super::cuda::is_dormant() { CUDA_MAY_BE_DORMANT } else { 0 }, Relaxed);
        ASKED.fetch_and(!NOT_LOOKED_YET, Relaxed);
    });
    ASKED.load(Relaxed)
}

/// A maker of GPUs, and how to reach its runtime.
pub(crate) struct Vendor {
    pub(super) device: MemoryType,
    pub(super) managed: MemoryType,
    /// Whether its memory could ever appear in this process.
    pub(super) may_appear: fn() -> bool,
    /// The runtime, if the program could have memory of it now. Called for each detection.
    pub(super) find: fn() -> Option<&'static dyn Runtime>,
    /// The runtime, loaded if need be.
    pub(super) load: fn() -> Result<&'static dyn Runtime>,
    /// The process in which we first saw the runtime running. Its forked children cannot use the
    /// runtime.
    pub(super) running_in: OnceLock<Origin>,
}

impl Vendor {
    /// The vendor of `memory_type`.
    #[inline]
    pub(crate) fn of(memory_type: MemoryType) -> Result<&'static Self> {
        let mut vendors = VENDORS.iter().copied();
        vendors
            .find(|vendor| vendor.device == memory_type || vendor.managed == memory_type)
            .ok_or_else(|| Error::invalid("this call needs GPU memory, and was given host memory"))
    }

    /// Initialises the runtime and names its devices, of which there is at least one.
    pub(crate) fn start(&self) -> Result<Vec<String>> {
        let absent = |why: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Unsupported, format!("no {} device: {why}", self.device))
        };
        self.check_origin()?;
        let devices = (self.load)().and_then(Runtime::start).map_err(|error| absent(&error))?;
        if devices.is_empty() {
            return Err(absent(&"the runtime sees none"));
        }
        self.note_running();
        Ok(devices)
    }

    /// The runtime, for a caller that holds its memory or one of its handles.
    #[inline]
    pub(super) fn runtime(&self) -> Result<&'static dyn Runtime> {
        self.check_origin()?;
        (self.load)()
    }

    /// Has detection ask this vendor from now on.
    pub(super) fn watch(&self) {
        if let Some(index) = VENDORS.iter().position(|vendor| vendor.device == self.device) {
            ASKED.fetch_or(1 << index, Relaxed);
        }
    }

    pub(super) fn note_running(&self) {
        self.running_in.get_or_init(|| {
            self.watch();
            Origin::here()
        });
    }

    #[inline]
    pub(super) fn is_inherited(&self) -> bool {
        self.running_in.get().is_some_and(|origin| !origin.is_here())
    }

    #[inline]
    pub(super) fn check_origin(&self) -> Result<()> {
        if self.is_inherited() {
            let message =
                "a process cannot use a GPU runtime that was started before it was forked";
            return Err(Error::new(ErrorKind::Forked, message));
        }
        Ok(())
    }

    #[inline]
    fn present(&self) -> Option<&'static dyn Runtime> {
        if self.is_inherited() { None } else { (self.find)() }
    }
}
