//! A point in the program's own GPU work, which a transfer must not start before.

use std::sync::Arc;

use super::runtime::{Entered, Handle};
use super::{Device, Vendor};
use crate::{Error, Result, lock};

/// The work queued so far on a GPU stream, or before an event. `tagwire::buffer::After` has a transfer
/// wait for it, and shows an example.
///
/// It only observes that work: no stream is ever made to wait for a transfer. Making one for an
/// idle stream costs a query; otherwise it takes an event from a pool. `Fence::default()` is
/// already reached.
///
/// Making one fails as [`InvalidInput`](crate::ErrorKind::InvalidInput) for a null event, or a stream
/// that is capturing a graph.
#[derive(Default)]
pub struct Fence(Option<Pending>);

struct Pending {
    vendor: &'static Vendor,
    event: Handle,
    /// Where the event goes back to, unless it is the program's.
    pool: Option<&'static Device>,
    /// What keeps the event's context alive, for a fence made by safe code.
    keeper: Option<Arc<dyn Send + Sync>>,
}

impl Fence {
    /// Whether the work is complete. It does not block.
    #[inline]
    pub fn is_reached(&self) -> Result<bool> {
        let Some(pending) = &self.0 else { return Ok(true) };
        // SAFETY: the event is ours, or its owner promised to keep it.
        unsafe { pending.enter()?.is_event_done(pending.event) }
    }

    /// Blocks until the work is complete.
    pub fn wait(&self) -> Result<()> {
        let Some(pending) = &self.0 else { return Ok(()) };
        // SAFETY: the event is ours, or its owner promised to keep it.
        unsafe { pending.enter()?.wait_for_event(pending.event) }
    }

    pub(super) fn keeping<T: Send + Sync + 'static>(
        mut self,
        keeper: impl FnOnce() -> Arc<T>,
    ) -> Self {
        if let Some(pending) = &mut self.0 {
            pending.keeper = Some(keeper());
        }
        self
    }

    /// # Safety
    /// `stream` must be a live stream of `vendor`, whose context outlives the fence's last query.
    pub(super) unsafe fn after_stream(vendor: &'static Vendor, stream: Handle) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let device = Device::in_context(vendor, vendor.runtime()?.context_of(stream)?)?;
            let runtime = device.enter()?;
            if runtime.is_capturing(stream)? {
                return Err(Error::invalid("a transfer cannot follow a stream that is capturing"));
            }
            // Record no event on an idle stream: on a shared GPU it would wait for this process's
            // time slice.
            if runtime.is_stream_done(stream)? {
                return Ok(Self(None));
            }
            Self::record(device, &runtime, stream)
        }
    }

    /// # Safety
    /// `event` must be an event of `vendor` that outlives the fence's last query.
    pub(super) unsafe fn after_event(vendor: &'static Vendor, event: Handle) -> Result<Self> {
        if event == 0 {
            return Err(Error::invalid("the event is null"));
        }
        let fence = Self(Some(Pending { vendor, event, pool: None, keeper: None }));
        let is_reached = fence.is_reached()?;
        vendor.note_running();
        Ok(if is_reached { Self(None) } else { fence })
    }

    /// # Safety
    /// `stream` must be a live stream of `device`, which `runtime` has entered.
    pub(super) unsafe fn record(
        device: &'static Device,
        runtime: &Entered,
        stream: Handle,
    ) -> Result<Self> {
        let idle = lock(&device.idle_events).pop();
        // SAFETY: the caller's promise.
        unsafe {
            let event = idle.map_or_else(|| runtime.new_event(), Ok)?;
            let (vendor, pool) = (device.vendor, Some(device));
            let fence = Self(Some(Pending { vendor, event, pool, keeper: None }));
            runtime.record(event, stream).map(|()| fence)
        }
    }
}

impl std::fmt::Debug for Fence {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Fence").field("event", &self.0.as_ref().map(|it| it.event)).finish()
    }
}

impl Pending {
    fn enter(&self) -> Result<Entered> {
        // SAFETY: no context is named, since an event knows its own.
        unsafe { Entered::new(self.vendor.runtime()?, None) }
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if self.vendor.is_inherited() {
            std::mem::forget(self.keeper.take());
        } else if let Some(device) = self.pool {
            lock(&device.idle_events).push(self.event);
        }
    }
}
