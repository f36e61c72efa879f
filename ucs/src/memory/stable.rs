//! Host memory whose owner says when it goes, so that a costly registration of it can be kept.
//!
//! An address alone says nothing: other pages may lie there tomorrow. So a registration is kept only
//! with a range that has been declared here, and goes when the declaration does.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Region;
use crate::sys::fork::PerProcess;

/// A range is registered in sections of this size, so that a message pins little that it does not use.
const SECTION_BYTES: usize = 64 << 20;
/// How far each section reaches into the next, so that a part of up to this size lies within one.
pub const LONGEST_PART: usize = 1 << 20;

/// By address, and then by a serial number, as declarations may overlap.
static RANGES: PerProcess<BTreeMap<(usize, u64), Range>> = PerProcess::new();

/// The promise that a range keeps its pages. Drop it before they are freed.
pub struct Stable((usize, u64));

/// One that keeps registrations with stable ranges. They go when this is dropped, if not before.
pub struct Keeper(u64);

struct Range {
    region: Region,
    /// By keeper and section. One that could not be made is not tried again.
    kept: BTreeMap<(u64, usize), Option<Arc<dyn Any + Send + Sync>>>,
}

impl Stable {
    /// Declares `region`, unless it is empty or on a GPU.
    pub fn new(region: Region) -> Option<Self> {
        if region.is_empty() || !region.memory_type().is_host() {
            return None;
        }
        let key = (region.as_ptr().addr(), next_serial());
        RANGES.lock().insert(key, Range { region, kept: BTreeMap::new() });
        Some(Self(key))
    }
}

impl Drop for Stable {
    fn drop(&mut self) {
        // It outlives the lock, as ending a registration is slow.
        let _range = RANGES.lock().remove(&self.0);
    }
}

impl Keeper {
    /// The registration that covers `part`, if that lies in a stable range. The first call for each
    /// section has `register` make it.
    pub fn covering<T: Any + Send + Sync>(
        &self,
        part: Region,
        register: impl FnOnce(Region) -> Option<T>,
    ) -> Option<Arc<T>> {
        let (ranges, address) = (RANGES.lock(), part.as_ptr().addr());
        let (&key, range) = ranges.range(..=(address, u64::MAX)).next_back()?;
        let (index, offset) =
            ((address - key.0) / SECTION_BYTES, (address - key.0) % SECTION_BYTES);
        let section = range.region.skip(index * SECTION_BYTES).take(SECTION_BYTES + LONGEST_PART);
        section.part(offset, part.len())?;
        if let Some(kept) = range.kept.get(&(self.0, index)) {
            return kept.clone()?.downcast().ok();
        }
        // Registering takes milliseconds, for which other threads must not wait.
        drop(ranges);
        let made = register(section).map(Arc::new);
        RANGES.lock().get_mut(&key)?.kept.insert((self.0, index), made.clone().map(|it| it as _));
        made
    }
}

impl Default for Keeper {
    fn default() -> Self {
        Self(next_serial())
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        for range in RANGES.lock().values_mut() {
            range.kept.retain(|&(keeper, _), _| keeper != self.0);
        }
    }
}

fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::{Allocation, MemoryType};

    #[test]
    fn a_registration_covers_its_part_and_goes_with_its_range_or_its_keeper() {
        let allocation = Allocation::new(MemoryType::Host, 2 * SECTION_BYTES).unwrap();
        // SAFETY: only addresses are taken.
        let (whole, keeper) = (unsafe { allocation.region() }, Keeper::default());
        let at = |keeper: &Keeper, offset| {
            let part = whole.skip(offset).take(LONGEST_PART);
            keeper.covering(part, Some).map(|section| Arc::downgrade(&section))
        };
        let first = at(&keeper, 0).unwrap();
        assert!(first.ptr_eq(&at(&keeper, SECTION_BYTES - 1).unwrap()));
        let second = at(&keeper, SECTION_BYTES).unwrap();
        assert_eq!(*second.upgrade().unwrap(), whole.skip(SECTION_BYTES));

        let others = at(&Keeper::default(), 0).unwrap();
        assert_eq!((others.strong_count(), first.strong_count()), (0, 1));
        drop(allocation);
        assert_eq!(first.strong_count() + second.strong_count(), 0);
    }
}
