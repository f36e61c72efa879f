//! An open device with its protection domain, and the memory that is registered there.

use std::ffi::{CStr, c_char};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use nix::errno::Errno;
use tagwire_ucs::memory::Region;
use tagwire_ucs::sys::fork::Origin;

use super::sys::*;
use super::{Failure, Verbs, done, made, stop_blocking};

/// Room for the GIDs of all of a device's ports.
const MOST_GIDS: usize = 1024;

/// Its descriptor is readable when it has an [incident](Self::next_incident).
pub(crate) struct Device {
    pub(super) verbs: Verbs,
    pub(super) context: NonNull<ibv_context>,
    /// Null only while the device is being opened.
    pub(super) domain: *mut ibv_pd,
    pub(super) origin: Origin,
}

/// Memory that this host's adapter may use. No peer's may, whatever key it has.
pub(crate) struct MemoryRegion {
    raw: NonNull<ibv_mr>,
    device: Arc<Device>,
}

/// What the adapter reports outside any completion queue.
pub(crate) enum Incident {
    /// A queue that was made for this owner has failed.
    QueueFailed(u64),
    DeviceFailed,
    PortDown,
    Harmless,
}

// SAFETY: libibverbs lets any thread use any object, also at the same time as another.
unsafe impl Send for Device {}
// SAFETY: as above.
unsafe impl Sync for Device {}
// SAFETY: as above.
unsafe impl Send for MemoryRegion {}
// SAFETY: as above.
unsafe impl Sync for MemoryRegion {}

impl Device {
    /// Tries to open each InfiniBand or RoCE device.
    pub(crate) fn open_all(verbs: Verbs) -> Vec<Result<Arc<Self>, Failure>> {
        // SAFETY: the list ends with a null. A device that has been opened outlives it.
        unsafe {
            let list = (verbs.0.ibv_get_device_list)(null_mut());
            if list.is_null() {
                return Vec::new();
            }
            let devices = (0..).map(|index| *list.add(index)).take_while(|it| !it.is_null());
            let devices = devices.filter(|&device| (*device).transport_type == IBV_TRANSPORT_IB);
            let opened = devices.map(|device| Self::open(verbs, device)).collect();
            (verbs.0.ibv_free_device_list)(list);
            opened
        }
    }

    pub(crate) fn verbs(&self) -> Verbs {
        self.verbs
    }

    pub(crate) fn name(&self) -> String {
        text(&self.listing().name)
    }

    /// Its folder in sysfs.
    pub(crate) fn folder(&self) -> PathBuf {
        text(&self.listing().ibdev_path).into()
    }

    pub(crate) fn limits(&self) -> Result<ibv_device_attr, Failure> {
        let mut limits = ibv_device_attr::default();
        // SAFETY: it fills in the structure.
        let status = unsafe { (self.verbs.0.ibv_query_device)(self.context.as_ptr(), &mut limits) };
        done("ibv_query_device", status).map(|()| limits)
    }

    pub(crate) fn port(&self, number: u8) -> Result<ibv_port_attr, Failure> {
        // The structure has grown with time, and a library may fill in more than we declare.
        let (mut room, context) = ([ibv_port_attr::default(); 4], self.context.as_ptr());
        // SAFETY: it fills in the structure.
        let status = unsafe { (self.verbs.0.ibv_query_port)(context, number, room.as_mut_ptr()) };
        done("ibv_query_port", status).map(|()| room[0])
    }

    /// The GIDs of all its ports.
    pub(crate) fn gids(&self) -> Result<Vec<ibv_gid_entry>, Failure> {
        let mut entries = vec![ibv_gid_entry::default(); MOST_GIDS];
        let (query, size) = (self.verbs.0._ibv_query_gid_table, size_of::<ibv_gid_entry>());
        // SAFETY: it fills in at most that many entries.
        let count =
            unsafe { query(self.context.as_ptr(), entries.as_mut_ptr(), MOST_GIDS, 0, size) };
        done("ibv_query_gid_table", count.min(0) as i32)?;
        entries.truncate(count as usize);
        Ok(entries)
    }

    /// Pins `region` for sending, and if it `is_written`, for receiving too.
    pub(crate) fn register(
        self: &Arc<Self>,
        region: Region,
        is_written: bool,
    ) -> Result<MemoryRegion, Failure> {
        let access = if is_written { IBV_ACCESS_LOCAL_WRITE } else { 0 };
        let (register, start) = (self.verbs.0.ibv_reg_mr, region.as_ptr().cast());
        // SAFETY: registering touches no byte, and fails if the range is not mapped.
        let raw =
            made("ibv_reg_mr", unsafe { register(self.domain, start, region.len(), access) })?;
        Ok(MemoryRegion { raw, device: self.clone() })
    }

    pub(crate) fn next_incident(&self) -> Option<Incident> {
        let mut event = ibv_async_event::default();
        // SAFETY: the event's type says what its element is, which lives until it is acknowledged.
        unsafe {
            if (self.verbs.0.ibv_get_async_event)(self.context.as_ptr(), &mut event) != 0 {
                return (Errno::last() == Errno::EINTR).then_some(Incident::Harmless);
            }
            let incident = match event.event_type {
                IBV_EVENT_CQ_ERR => {
                    Incident::QueueFailed((*event.element.cast::<ibv_cq>()).cq_context.addr() as u64)
                }
                IBV_EVENT_QP_FATAL | IBV_EVENT_QP_REQ_ERR | IBV_EVENT_QP_ACCESS_ERR => {
                    Incident::QueueFailed((*event.element.cast::<ibv_qp>()).qp_context.addr() as u64)
                }
                IBV_EVENT_DEVICE_FATAL | IBV_EVENT_SRQ_ERR => Incident::DeviceFailed,
                IBV_EVENT_PORT_ERR => Incident::PortDown,
                _ => Incident::Harmless,
            };
            (self.verbs.0.ibv_ack_async_event)(&mut event);
            Some(incident)
        }
    }

    /// The driver's own functions, for posting and polling.
    #[inline]
    pub(super) fn operations(&self) -> &ibv_context_ops {
        // SAFETY: the table lives as long as the context, and never changes.
        unsafe { &(*self.context.as_ptr()).ops }
    }

    /// # Safety
    /// `device` must be in a list that has not been freed.
    unsafe fn open(verbs: Verbs, device: *mut ibv_device) -> Result<Arc<Self>, Failure> {
        // SAFETY: the caller's promise.
        let context = made("ibv_open_device", unsafe { (verbs.0.ibv_open_device)(device) })?;
        let mut device = Self { verbs, context, domain: null_mut(), origin: Origin::here() };
        // SAFETY: the context is open.
        let domain = unsafe { (verbs.0.ibv_alloc_pd)(context.as_ptr()) };
        device.domain = made("ibv_alloc_pd", domain)?.as_ptr();
        stop_blocking(device.as_fd())?;
        Ok(Arc::new(device))
    }

    fn listing(&self) -> &ibv_device {
        // SAFETY: an open context keeps its device.
        unsafe { &*(*self.context.as_ptr()).device }
    }
}

impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: it is open for as long as the context.
        unsafe { BorrowedFd::borrow_raw((*self.context.as_ptr()).async_fd) }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        let context = self.context.as_ptr();
        // SAFETY: all that was made from it has gone, and it is not used again.
        unsafe {
            if !self.origin.is_here() {
                nix::libc::close((*context).cmd_fd);
                nix::libc::close((*context).async_fd);
                return;
            }
            if !self.domain.is_null() {
                (self.verbs.0.ibv_dealloc_pd)(self.domain);
            }
            (self.verbs.0.ibv_close_device)(context);
        }
    }
}

impl MemoryRegion {
    /// How a work request names `part` of it. The adapter checks that it lies inside.
    #[inline]
    pub(crate) fn entry(&self, part: Region) -> ibv_sge {
        // SAFETY: the registration is alive.
        let lkey = unsafe { self.raw.as_ref() }.lkey;
        ibv_sge { addr: part.as_ptr().expose_provenance() as u64, length: part.len() as u32, lkey }
    }
}

impl Drop for MemoryRegion {
    fn drop(&mut self) {
        if self.device.origin.is_here() {
            // SAFETY: it is not used again. A request that still names it fails, and touches nothing.
            unsafe { (self.device.verbs.0.ibv_dereg_mr)(self.raw.as_ptr()) };
        }
    }
}

fn text(field: &[c_char]) -> String {
    let string = CStr::from_bytes_until_nul(bytemuck::cast_slice(field)).unwrap_or_default();
    string.to_string_lossy().into()
}
