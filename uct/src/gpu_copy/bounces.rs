//! Copies between a transfer's GPU memory and bytes of our own, for messages that travel in frames.

use std::collections::VecDeque;

use tagwire_ucs::Result;
use tagwire_ucs::memory::{MemoryType, Region};

use super::{CopyId, GpuCopies};

/// One link's copies of that kind. They end in the order in which they began.
#[derive(Default)]
pub struct Bounces {
    copies: VecDeque<(u64, CopyId, Vec<u8>)>,
    reported: u64,
}

/// Names one such copy.
#[derive(Clone, Copy, Debug)]
pub struct BounceCopy(u64);

/// The end of one.
pub struct Bounced {
    /// The transfer that it was for.
    pub transfer: u64,
    /// The bytes, if they were copied.
    pub result: Result<Vec<u8>>,
}

impl Bounces {
    /// Starts gathering the first `length` bytes of `parts`.
    pub fn download(
        &mut self,
        gpu: &mut GpuCopies,
        transfer: u64,
        parts: impl Iterator<Item = Region>,
        length: usize,
    ) -> BounceCopy {
        self.start(transfer, vec![0; length], |flat| gpu.gather(parts, flat))
    }

    /// Starts scattering `bytes` over `parts`.
    pub fn upload(
        &mut self,
        gpu: &mut GpuCopies,
        transfer: u64,
        bytes: Vec<u8>,
        parts: impl Iterator<Item = Region>,
    ) -> BounceCopy {
        self.start(transfer, bytes, |flat| gpu.scatter(flat, parts))
    }

    /// The oldest copy, if it has ended.
    #[inline]
    pub fn next_done(&mut self, gpu: &mut GpuCopies) -> Option<Bounced> {
        let result = gpu.take(self.copies.front()?.1)?.result;
        let (transfer, _, bytes) = self.copies.pop_front()?;
        self.reported += 1;
        Some(Bounced { transfer, result: result.map(|()| bytes) })
    }

    /// Whether any copy has yet to be [reported](Self::next_done).
    #[inline]
    pub fn is_copying(&self) -> bool {
        !self.copies.is_empty()
    }

    /// Whether `copy` has been reported, and so have all before it.
    #[inline]
    pub fn has_ended(&self, BounceCopy(copy): BounceCopy) -> bool {
        copy < self.reported
    }

    fn start(
        &mut self,
        transfer: u64,
        mut bytes: Vec<u8>,
        submit: impl FnOnce(Region) -> CopyId,
    ) -> BounceCopy {
        // SAFETY: the bytes are left alone until their copy is reported: see `drop`.
        let copy =
            submit(unsafe { Region::new(bytes.as_mut_ptr(), bytes.len(), MemoryType::Host) });
        self.copies.push_back((transfer, copy, bytes));
        BounceCopy(self.reported + self.copies.len() as u64 - 1)
    }
}

impl Drop for Bounces {
    /// The copier may still make the copies that have not been reported.
    fn drop(&mut self) {
        if self.is_copying() {
            std::mem::forget(std::mem::take(&mut self.copies));
        }
    }
}
