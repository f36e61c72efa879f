//! Running the kernels of `reduce.cu`.

use std::ffi::CStr;

use tagwire::{CudaModule, Result};

use super::Side;
use crate::memory::{View, ViewMut};

static MODULE: CudaModule = CudaModule::new(include_str!("reduce.ptx"));

/// One built-in operation on one type of element.
#[derive(Clone, Copy)]
pub struct Kernel {
    name: &'static CStr,
    operation: u8,
    size: usize,
    alignment: usize,
}

impl Kernel {
    #[inline]
    pub(super) fn new<T>(name: &'static CStr, operation: u8) -> Self {
        Self { name, operation, size: size_of::<T>(), alignment: align_of::<T>() }
    }

    /// Tells operations apart, and signed, unsigned and floating types by their letter.
    #[inline]
    pub(super) fn identity(self) -> usize {
        usize::from(self.name.to_bytes()["reduce_".len()]) << 8 | usize::from(self.operation)
    }

    /// Combines `other` into `target`. Returns false if no kernel can reach both.
    pub(super) fn run(self, target: &mut ViewMut<'_>, other: View<'_>, side: Side) -> Result<bool> {
        let [to, from] = [target.view(), other].map(|view| view.region().as_ptr().cast_const());
        let is_aligned = (to.addr() | from.addr()).is_multiple_of(self.alignment);
        if !is_aligned || !CudaModule::can_reach(&[to, from]) {
            return Ok(false);
        }
        let operands = if side == Side::Left { [to, from, to] } else { [to, to, from] };
        let count = target.len().min(other.len()) / self.size;
        // SAFETY: these are the kernel's parameters. It reads `count` elements of each view, and
        // writes those of `target`.
        unsafe { MODULE.run(self.name, count, &operands, &[count as u64, self.operation.into()]) }?;
        Ok(true)
    }
}
