//! A native handle that is valid for as long as it is held.

use std::sync::Arc;

use tagwire_ucs::sys::fork::Origin;

/// A valid native handle. The last clone releases it, unless it was lent.
#[derive(Clone)]
pub(crate) struct Handle<H> {
    raw: H,
    owner: Option<Arc<Owner>>,
}

// SAFETY: CUDA's and OpenCL's objects may be used from any thread. The one exception, the
// arguments of an OpenCL kernel, has a lock in `Kernel`.
unsafe impl<H> Send for Handle<H> {}
// SAFETY: as above.
unsafe impl<H> Sync for Handle<H> {}

impl<H: Copy + 'static> Handle<H> {
    /// Takes over `raw`. Whatever it depends on is kept alive by being captured in `release`.
    ///
    /// # Safety
    /// `raw` must be valid until `release` is called.
    pub(crate) unsafe fn owned(raw: H, release: impl FnOnce(H) + Send + Sync + 'static) -> Self {
        let held = Self { raw, owner: None };
        let release = Box::new(move || release(held.raw()));
        let owner = Owner { origin: Origin::here(), release: Some(release) };
        Self { raw, owner: Some(Arc::new(owner)) }
    }

    /// Refers to `raw`, and never releases it.
    ///
    /// # Safety
    /// `raw` must outlive every clone.
    pub(crate) unsafe fn lent(raw: H) -> Self {
        Self { raw, owner: None }
    }

    /// A handle to something inside this object, which keeps it alive.
    ///
    /// # Safety
    /// `raw` must be valid for as long as this object is.
    pub(crate) unsafe fn part<P>(&self, raw: P) -> Handle<P> {
        Handle { raw, owner: self.owner.clone() }
    }

    pub(crate) fn raw(&self) -> H {
        self.raw
    }
}

struct Owner {
    origin: Origin,
    release: Option<Box<dyn FnOnce() + Send + Sync>>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        // A forked child must not call the driver about its parent's objects.
        if let Some(release) = self.release.take().filter(|_| self.origin.is_here()) {
            release();
        }
    }
}
