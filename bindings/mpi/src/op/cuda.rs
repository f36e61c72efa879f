//! Running the kernels of `reduce.cu` and `floats.cu`.

use std::ffi::CStr;

use tagwire::{CudaModule, Result};

use super::{Average, Side, Sum};
use crate::memory::{View, ViewMut};

static REDUCE: CudaModule = CudaModule::new(include_str!("reduce.ptx"));
static FLOATS: CudaModule = CudaModule::new(include_str!("floats.ptx"));

/// One built-in operation on one type of element.
#[derive(Clone, Copy)]
pub struct Kernel {
    names: &'static Names,
    operation: u8,
    size: usize,
    alignment: usize,
}

/// The kernels of one type.
pub(super) struct Names {
    module: &'static CudaModule,
    reduce: &'static CStr,
    /// In `floats.cu`. Integers have none.
    divide: Option<&'static CStr>,
}

impl Names {
    pub(super) const fn integer(reduce: &'static CStr) -> Self {
        Self { module: &REDUCE, reduce, divide: None }
    }

    pub(super) const fn float(reduce: &'static CStr, divide: &'static CStr) -> Self {
        Self { module: &REDUCE, reduce, divide: Some(divide) }
    }

    /// Of a type that `reduce.cu` lacks.
    #[cfg(any(feature = "half", feature = "num-complex"))]
    pub(super) const fn optional(reduce: &'static CStr, divide: &'static CStr) -> Self {
        Self { module: &FLOATS, reduce, divide: Some(divide) }
    }
}

impl Kernel {
    #[inline]
    pub(super) fn new<T>(names: &'static Names, operation: u8) -> Self {
        Self { names, operation, size: size_of::<T>(), alignment: align_of::<T>() }
    }

    #[inline]
    pub(super) fn operation(self) -> u8 {
        self.operation
    }

    /// Combines `other` into `target`. Returns false if no kernel can reach both.
    pub(super) fn combine(self, target: ViewMut<'_>, other: View<'_>, side: Side) -> Result<bool> {
        let [to, from] = [target.view(), other].map(address);
        if !self.can_reach(&[to, from]) {
            return Ok(false);
        }
        let operands = if side == Side::Left { [to, from, to] } else { [to, to, from] };
        let count = target.len().min(other.len()) / self.size;
        let operation =
            if self.operation == Average::NUMBER { Sum::NUMBER } else { self.operation };
        let Names { module, reduce, .. } = self.names;
        // SAFETY: these are the kernel's parameters. It reads `count` elements of each view, and
        // writes those of `target`.
        unsafe { module.run(reduce, count, &operands, &[count as u64, operation.into()]) }?;
        Ok(true)
    }

    /// Divides each of `sums` by `ranks`. Returns false if no kernel can reach them.
    pub(super) fn divide(self, sums: ViewMut<'_>, ranks: usize) -> Result<bool> {
        let (values, count) = ([address(sums.view())], sums.len() / self.size);
        let Some(name) = self.names.divide.filter(|_| self.can_reach(&values)) else {
            return Ok(false);
        };
        // SAFETY: these are the kernel's parameters. It reads and writes `count` elements.
        unsafe { FLOATS.run(name, count, &values, &[count as u64, ranks as u64]) }?;
        Ok(true)
    }

    fn can_reach(self, pointers: &[*const u8]) -> bool {
        pointers.iter().all(|pointer| pointer.addr().is_multiple_of(self.alignment))
            && CudaModule::can_reach(pointers)
    }
}

fn address(view: View<'_>) -> *const u8 {
    view.region().as_ptr()
}
