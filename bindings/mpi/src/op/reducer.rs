//! Applying an operation to whole buffers, wherever they live.

use std::marker::PhantomData;

use smallvec::SmallVec;
use tagwire::{Pod, Result};

use super::fold::{Fold, Typed};
use super::{Average, Kernel, Op};
use crate::memory::{ScratchPool, View, ViewMut};

/// Which operand the second buffer is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Left,
    Right,
}

/// Any operation on any type of element.
pub(crate) struct Reducer<'a> {
    /// A built-in operation has no size, so this allocates nothing for it.
    on_host: Box<dyn Fold + 'a>,
    kernel: Option<Kernel>,
    element_size: usize,
}

impl<'a> Reducer<'a> {
    #[inline]
    pub(crate) fn new<T: Pod>(op: impl Op<T> + 'a) -> Self {
        let (kernel, element_size) = (op.kernel(), size_of::<T>().max(1));
        Self { on_host: Box::new(Typed(op, PhantomData)), kernel, element_size }
    }

    #[inline]
    pub(crate) fn element_size(&self) -> usize {
        self.element_size
    }

    /// Its number, if it is built in. All such operations are commutative.
    #[inline]
    pub(crate) fn built_in(&self) -> Option<u8> {
        self.kernel.map(Kernel::operation)
    }

    /// Combines the `operands` in order into `out`, which is one of them or overlaps none.
    ///
    /// # Panics
    /// Unless there is one, and all are host memory and as long as `out`.
    #[inline]
    pub(crate) fn fold<'v>(&self, out: ViewMut<'_>, operands: impl IntoIterator<Item = View<'v>>) {
        let address = |view: View<'_>| {
            assert!(view.region().holds_on_host(out.len()) || out.len() == 0);
            view.region().as_ptr().cast_const()
        };
        let mut addresses = SmallVec::<[*const u8; 32]>::new();
        addresses.extend(operands.into_iter().map(address));
        assert!(!addresses.is_empty());
        // SAFETY: that was just checked.
        unsafe { self.on_host.fold(address(out.view()).cast_mut(), &addresses, out.len()) }
    }

    /// Combines each element of `other` into that of `target`, which is as long.
    pub(crate) fn combine(
        &self,
        target: ViewMut<'_>,
        other: View<'_>,
        side: Side,
        scratch: &ScratchPool,
    ) -> Result<()> {
        if other.len() == 0 || (other.is_on_host() && target.view().is_on_host()) {
            let ours = target.view();
            self.fold(target, if side == Side::Left { [other, ours] } else { [ours, other] });
            return Ok(());
        }
        if let Some(kernel) = self.kernel
            && kernel.combine(target, other, side)?
        {
            return Ok(());
        }
        let theirs = scratch.on_host(other.len())?;
        theirs.bytes().copy_from(other)?;
        through_host(target, scratch, |ours| {
            self.combine(ours, theirs.bytes().view(), side, scratch)
        })
    }

    /// Turns `values`, which have been combined from that many `ranks`, into the result.
    #[inline]
    pub(crate) fn finish(
        &self,
        values: ViewMut<'_>,
        ranks: usize,
        scratch: &ScratchPool,
    ) -> Result<()> {
        match self.kernel.filter(|kernel| kernel.operation() == Average::NUMBER) {
            Some(kernel) if ranks > 1 && values.len() > 0 => {
                self.divide(kernel, values, ranks, scratch)
            }
            _ => Ok(()),
        }
    }

    fn divide(
        &self,
        kernel: Kernel,
        sums: ViewMut<'_>,
        ranks: usize,
        scratch: &ScratchPool,
    ) -> Result<()> {
        if sums.view().is_on_host() {
            // SAFETY: the view has that many bytes of host memory.
            unsafe { self.on_host.divide(sums.view().region().as_ptr(), sums.len(), ranks) };
        } else if !kernel.divide(sums, ranks)? {
            through_host(sums, scratch, |sums| self.divide(kernel, sums, ranks, scratch))?;
        }
        Ok(())
    }
}

/// Has `change` work on a copy of `values` in host memory.
fn through_host(
    values: ViewMut<'_>,
    scratch: &ScratchPool,
    change: impl FnOnce(ViewMut<'_>) -> Result<()>,
) -> Result<()> {
    let copy = scratch.on_host(values.len())?;
    copy.bytes().copy_from(values.view())?;
    change(copy.bytes())?;
    values.copy_from(copy.bytes().view())
}
