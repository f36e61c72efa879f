//! Device memory as a slice on the host.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::{fmt, slice};

use super::{AccessMode, Data, Span, WriteMode};
use crate::order::HostTurn;
use crate::{Backend, Result};

/// The elements of a buffer or of SVM as a slice. Conflicting commands are held until it is gone.
///
/// SVM, and a buffer over it, is mapped in place, unless another reader has some of the range
/// mapped. Anything else is copied to the host, and back if the accessor writes.
///
/// ```no_run
/// # use tagwire_sycl::*;
/// # let context = Context::new(&Device::<OpenCl>::first()?)?;
/// let values = Svm::<u32, _>::zeroed(&context, 4)?;
/// values.slice(2..)?.host_write()?.fill(7);
/// assert_eq!(*values.host_read()?, [0, 0, 7, 7]);
/// # Ok::<(), Error>(())
/// ```
///
/// Making one fails as [`Event::wait`](crate::Event::wait) does: with an earlier writer's error unless it
/// only writes, or because this thread still holds a conflicting one.
pub struct HostAccessor<'a, T: Data, M: AccessMode, B: Backend> {
    span: &'a Span<T, B>,
    /// `None` once unmapped.
    elements: Option<Elements<T>>,
    turn: HostTurn<B>,
    mode: PhantomData<M>,
}

impl<'a, T: Data, M: AccessMode, B: Backend> HostAccessor<'a, T, M, B> {
    /// Gives the memory back to the device, as dropping does, and reports any failure.
    pub fn unmap(mut self) -> Result<()> {
        self.give_back()
    }

    pub(super) fn new(span: &'a Span<T, B>) -> Result<Self> {
        let (turn, inputs) = HostTurn::take(span.view().claim(M::MODE))?;
        // SAFETY: we have the turn.
        match inputs.and_then(|()| unsafe { Elements::fetch(span, M::MODE.writes) }) {
            Ok(elements) => Ok(Self { span, elements: Some(elements), turn, mode: PhantomData }),
            Err(error) => {
                turn.end(Err(error.clone()));
                Err(error)
            }
        }
    }

    fn give_back(&mut self) -> Result<()> {
        let view = self.span.view();
        let result = match self.elements.take() {
            // SAFETY: this is what `map` gave, and no slice of it is left.
            Some(Elements::Mapped(start)) => unsafe { view.unmap(start.cast()) },
            // SAFETY: we still have the turn, and these are valid elements.
            Some(Elements::Copied(copy)) if M::MODE.writes => unsafe { view.upload(&copy) },
            _ => Ok(()),
        };
        self.turn.end(result.clone());
        result
    }
}

impl<T: Data, M: AccessMode, B: Backend> Deref for HostAccessor<'_, T, M, B> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match &self.elements {
            // SAFETY: the elements are mapped, and our turn keeps writers away.
            Some(Elements::Mapped(start)) => unsafe {
                slice::from_raw_parts(*start, self.span.len())
            },
            Some(Elements::Copied(copy)) => copy,
            None => &[],
        }
    }
}

impl<T: Data, M: WriteMode, B: Backend> DerefMut for HostAccessor<'_, T, M, B> {
    fn deref_mut(&mut self) -> &mut [T] {
        match &mut self.elements {
            // SAFETY: the elements are mapped for writing, and our turn keeps everyone away.
            Some(Elements::Mapped(start)) => unsafe {
                slice::from_raw_parts_mut(*start, self.span.len())
            },
            Some(Elements::Copied(copy)) => copy,
            None => &mut [],
        }
    }
}

impl<T: Data, M: AccessMode, B: Backend> Drop for HostAccessor<'_, T, M, B> {
    fn drop(&mut self) {
        // Whoever reads the range next is told of a failure.
        let _ = self.give_back();
    }
}

impl<T: Data + fmt::Debug, M: AccessMode, B: Backend> fmt::Debug for HostAccessor<'_, T, M, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.deref().fmt(f)
    }
}

enum Elements<T> {
    Mapped(*mut T),
    Copied(Vec<T>),
}

impl<T: Data> Elements<T> {
    /// # Safety
    /// The caller holds a `HostTurn` on the range.
    unsafe fn fetch<B: Backend>(span: &Span<T, B>, writable: bool) -> Result<Self> {
        let view = span.view();
        // SAFETY: the caller's promise.
        if let Some(start) = unsafe { view.map(writable) }? {
            return Ok(Self::Mapped(start.cast()));
        }
        // SAFETY: the caller's promise, and a span's elements are valid.
        unsafe { view.to_vec() }.map(Self::Copied)
    }
}
