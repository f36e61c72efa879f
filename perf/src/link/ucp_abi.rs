//! The part of UCX's C ABI that the tests call, found in a library at run time.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::Path;

use anyhow::{Context, Result};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use tagwire::{Error, ErrorKind};

pub(super) type Handle = *mut c_void;
pub(super) type Status = i8;

pub(super) const IN_PROGRESS: Status = 1;
/// A request pointer from here up is a negative status.
pub(super) const FIRST_ERROR: usize = -100isize as usize;
pub(super) const FEATURE_TAG: u64 = 1;
/// Put and get, atomics of 8 bytes, and active messages.
pub(super) const OTHER_FEATURES: u64 = 1 << 1 | 1 << 3 | 1 << 6;
pub(super) const ATTRIBUTE_MEMORY_TYPES: u64 = 1 << 2;

/// Any of UCP's structures of parameters or attributes. Each starts with a mask of the fields that
/// are valid, and the lowest bit of those that we give selects the first field.
#[repr(C)]
pub(super) struct Fields<T> {
    mask: u64,
    pub(super) first: T,
    /// The largest such structure has 200 bytes.
    rest: [u64; 62],
}

/// A `ucp_request_param_t` that asks for nothing.
pub(super) static PLAIN: Fields<u64> = Fields::masked(0, 0);

/// The start of a `ucp_context_attr_t`.
#[derive(Default)]
#[repr(C)]
pub(super) struct ContextAttributes {
    request_size: usize,
    thread_mode: c_int,
    /// A bit for each type, in the order of [`tagwire::MemoryType::ALL`].
    pub(super) memory_types: u64,
}

/// A `ucp_am_handler_param_t` after its mask.
#[repr(C)]
pub(super) struct Handler {
    pub(super) id: c_uint,
    pub(super) flags: u32,
    pub(super) call: unsafe extern "C" fn(Handle, Handle, usize, Handle, usize, Handle) -> Status,
    pub(super) argument: Handle,
}

/// A `ucp_mem_map_params_t` after its mask. A `ucp_mem_attr_t` starts in the same way.
#[derive(Default)]
#[repr(C)]
pub(super) struct MapParameters {
    pub(super) address: usize,
    pub(super) length: usize,
    pub(super) flags: c_uint,
    pub(super) rights: c_uint,
    pub(super) memory_type: c_uint,
}

/// A `ucp_request_param_t` after its mask and flags, as far as an atomic needs it.
#[derive(Default)]
#[repr(C)]
pub(super) struct AtomicParameters {
    pub(super) request_and_callback: [usize; 2],
    pub(super) datatype: u64,
    pub(super) user_data: usize,
    pub(super) reply_buffer: Handle,
}

impl<T> Fields<T> {
    pub(super) const fn first(first: T) -> Self {
        Self::masked(1, first)
    }

    pub(super) const fn masked(mask: u64, first: T) -> Self {
        Self { mask, first, rest: [0; 62] }
    }
}

macro_rules! api {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// The functions of a `libucp.so.0` that stays loaded.
        pub(crate) struct Api {
            $(pub(super) $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Api {
            pub(crate) fn load(path: &Path) -> Result<Self> {
                // SAFETY: the user has asked for this library to be run.
                let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL) };
                let library = Box::leak(Box::new(library.context("cannot load the library")?));
                Ok(Self {$(
                    // SAFETY: the type is the one in UCX's header, and the library is never unloaded.
                    $name: *unsafe { library.get(stringify!($name)) }.context("it is not a libucp")?,
                )*})
            }
        }
    };
}

api! {
    ucp_get_version(&mut c_uint, &mut c_uint, &mut c_uint);
    ucp_init_version(c_uint, c_uint, &Fields<u64>, Handle, &mut Handle) -> Status;
    ucp_context_query(Handle, &mut Fields<ContextAttributes>) -> Status;
    ucp_worker_create(Handle, &Fields<c_int>, &mut Handle) -> Status;
    ucp_worker_query(Handle, &mut Fields<c_int>) -> Status;
    ucp_worker_get_address(Handle, &mut *mut u8, &mut usize) -> Status;
    ucp_worker_release_address(Handle, *mut u8);
    ucp_worker_progress(Handle) -> c_uint;
    ucp_ep_create(Handle, &Fields<*const u8>, &mut Handle) -> Status;
    ucp_tag_send_nbx(Handle, *const u8, usize, u64, &Fields<u64>) -> Handle;
    ucp_tag_send_sync_nbx(Handle, *const u8, usize, u64, &Fields<u64>) -> Handle;
    ucp_tag_recv_nbx(Handle, *mut u8, usize, u64, u64, &Fields<u64>) -> Handle;
    ucp_tag_probe_nb(Handle, u64, u64, c_int, &mut [u64; 2]) -> Handle;
    ucp_worker_set_am_recv_handler(Handle, &Fields<Handler>) -> Status;
    ucp_am_send_nbx(Handle, c_uint, Handle, usize, *const u8, usize, &Fields<u64>) -> Handle;
    ucp_am_recv_data_nbx(Handle, Handle, *mut u8, usize, &Fields<u64>) -> Handle;
    ucp_mem_map(Handle, &Fields<MapParameters>, &mut Handle) -> Status;
    ucp_mem_query(Handle, &mut Fields<MapParameters>) -> Status;
    ucp_mem_unmap(Handle, Handle) -> Status;
    ucp_rkey_pack(Handle, Handle, &mut *mut u8, &mut usize) -> Status;
    ucp_rkey_buffer_release(*mut u8);
    ucp_ep_rkey_unpack(Handle, *const u8, &mut Handle) -> Status;
    ucp_rkey_destroy(Handle);
    ucp_put_nbx(Handle, *mut u8, usize, u64, Handle, &Fields<u64>) -> Handle;
    ucp_get_nbx(Handle, *mut u8, usize, u64, Handle, &Fields<u64>) -> Handle;
    ucp_atomic_op_nbx(Handle, c_uint, &u64, usize, u64, Handle, &Fields<AtomicParameters>) -> Handle;
    ucp_ep_flush_nbx(Handle, &Fields<u64>) -> Handle;
    ucp_request_check_status(Handle) -> Status;
    ucp_request_free(Handle);
    ucs_status_string(Status) -> *const c_char;
}

impl Api {
    pub(super) fn version(&self) -> [c_uint; 3] {
        let [mut major, mut minor, mut release] = [0; 3];
        // SAFETY: it only writes the three numbers.
        unsafe { (self.ucp_get_version)(&mut major, &mut minor, &mut release) };
        [major, minor, release]
    }

    #[inline]
    pub(super) fn check(&self, status: Status, action: &str) -> tagwire::Result<()> {
        if status == 0 { Ok(()) } else { Err(self.error(status, action)) }
    }

    #[cold]
    fn error(&self, status: Status, action: &str) -> Error {
        // SAFETY: every status has a name that ends in a zero.
        let cause = unsafe { CStr::from_ptr((self.ucs_status_string)(status)) }.to_string_lossy();
        Error::new(ErrorKind::System, format!("cannot {action}: {cause}"))
    }
}
