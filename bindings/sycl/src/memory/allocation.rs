//! One piece of native memory, and the native objects that stand for parts of it.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use async_lock::OnceCell;
use tagwire_ucs::lock;

use super::sub_buffers::SubBuffers;
use crate::backend::{Handle, Place};
use crate::order::{Resource, overlap};
use crate::{Backend, Context, Error, Result};

pub(super) struct Allocation<B: Backend> {
    pub(super) resource: Arc<Resource<B>>,
    size: usize,
    root: Place<B>,
    /// Made once, because OpenCL does not keep two buffers over the same memory coherent.
    buffer_over_svm: OnceCell<Handle<B::Memory>>,
    sub_buffers: Mutex<SubBuffers<Handle<B::Memory>>>,
    mapped: Mutex<Vec<Range<usize>>>,
}

impl<B: Backend> Allocation<B> {
    pub(super) fn new(context: &Context<B>, root: Place<B>, size: usize) -> Self {
        Self {
            resource: Resource::new(context),
            size,
            root,
            buffer_over_svm: OnceCell::new(),
            sub_buffers: Mutex::new(SubBuffers::new()),
            mapped: Mutex::default(),
        }
    }

    pub(super) fn is_svm(&self) -> bool {
        matches!(self.root, Place::Svm(_))
    }

    pub(super) fn svm(&self) -> Result<&Handle<*mut u8>> {
        match &self.root {
            Place::Svm(svm) => Ok(svm),
            Place::Buffer(_) => Err(Error::invalid("a buffer that is not over SVM has no pointer")),
        }
    }

    /// A native buffer for `range`, or for everything if that is empty.
    pub(super) fn buffer(&self, range: &Range<usize>) -> Result<Handle<B::Memory>> {
        assert!(range.end <= self.size, "a view lies inside its allocation");
        let session = self.resource.context.session()?;
        let whole = match &self.root {
            Place::Buffer(buffer) => buffer,
            Place::Svm(svm) => self.buffer_over_svm.get_or_try_init_blocking(|| {
                // SAFETY: that is the size that was allocated.
                unsafe { B::buffer_over(session, svm, self.size.max(1)) }
            })?,
        };
        if range.is_empty() || range.len() == self.size {
            return Ok(whole.clone());
        }
        // SAFETY: the range is inside, and not empty.
        let create = || unsafe { B::sub_buffer(whole, range.clone()) };
        if B::KEEPS_SUB_BUFFERS {
            lock(&self.sub_buffers).get_or_create(range.clone(), create)
        } else {
            create()
        }
    }

    /// Notes that `range` is about to be mapped, unless some of it is already.
    ///
    /// Only readers can meet here. NVIDIA's OpenCL does not count their maps: one unmap ends both.
    pub(super) fn reserve_map(&self, range: &Range<usize>) -> bool {
        let mut mapped = lock(&self.mapped);
        let is_free = !mapped.iter().any(|other| overlap(other, range));
        mapped.extend(is_free.then(|| range.clone()));
        is_free
    }

    pub(super) fn forget_map(&self, range: &Range<usize>) {
        lock(&self.mapped).retain(|other| other != range);
    }
}
