//! Applying an operation to whole buffers, wherever they live.

use std::marker::PhantomData;

use tagwire::{Error, Pod, Result};

use super::{Kernel, Op};
use crate::memory::{ScratchPool, View, ViewMut};

/// Which operand the second buffer is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Left,
    Right,
}

/// An operation without its type, so that each algorithm is compiled once.
pub(crate) struct Reducer<'a> {
    on_host: &'a dyn OnHost,
    kernel: Option<Kernel>,
    pub(crate) element_size: usize,
}

trait OnHost {
    /// `None` if a buffer is not aligned for the elements.
    fn combine(&self, target: &mut [u8], other: &[u8], side: Side) -> Option<()>;
}

impl Reducer<'_> {
    #[inline]
    pub(crate) fn with<T: Pod, R>(op: impl Op<T>, action: impl FnOnce(&Reducer<'_>) -> R) -> R {
        let (kernel, element_size) = (op.kernel(), size_of::<T>().max(1));
        action(&Reducer { on_host: &(op, PhantomData::<T>), kernel, element_size })
    }

    /// The same at ranks that use the same built-in operation, and zero for any other.
    #[inline]
    pub(crate) fn identity(&self) -> usize {
        self.kernel.map_or(0, Kernel::identity)
    }

    /// Combines each element of `other` into that of `target`, which is as long.
    pub(crate) fn combine(
        &self,
        target: &mut ViewMut<'_>,
        other: View<'_>,
        side: Side,
        scratch: &ScratchPool,
    ) -> Result<()> {
        if other.len() == 0 {
            return Ok(());
        }
        if let Some((target, other)) = target.on_host().zip(other.on_host()) {
            let misaligned = || Error::invalid("a buffer is not aligned for its elements");
            return self.on_host.combine(target, other, side).ok_or_else(misaligned);
        }
        if let Some(kernel) = self.kernel
            && kernel.run(target, other, side)?
        {
            return Ok(());
        }
        scratch.on_host(2 * other.len(), |mut ours| {
            let mut theirs = ours.take_front(other.len());
            theirs.copy_from(other)?;
            ours.copy_from(target.view())?;
            self.combine(&mut ours, theirs.view(), side, scratch)?;
            target.copy_from(ours.view())
        })
    }
}

impl<T: Pod, O: Op<T>> OnHost for (O, PhantomData<T>) {
    fn combine(&self, target: &mut [u8], other: &[u8], side: Side) -> Option<()> {
        let target: &mut [T] = bytemuck::try_cast_slice_mut(target).ok()?;
        let pairs = target.iter_mut().zip(bytemuck::try_cast_slice(other).ok()?);
        match side {
            Side::Left => pairs.for_each(|(ours, &other)| *ours = self.0.combine(other, *ours)),
            Side::Right => pairs.for_each(|(ours, &other)| *ours = self.0.combine(*ours, other)),
        }
        Some(())
    }
}
