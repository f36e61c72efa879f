//! The library's version, and contexts.

use std::ffi::{c_char, c_uint};

use libc::FILE;

use crate::abi::*;
use crate::boundary::*;
use crate::context::Context;
use crate::datatype::MEMORY_TYPES;
use crate::gpu;
use crate::pool::ClientArea;
use crate::request::Request;
use crate::settings::Settings;

/// Gives the version of UCX whose interface this library offers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_get_version(
    major: *mut c_uint,
    minor: *mut c_uint,
    release: *mut c_uint,
) {
    // SAFETY: the C contract.
    unsafe {
        offer(major, UCP_API_MAJOR);
        offer(minor, UCP_API_MINOR);
        offer(release, 0);
    }
}

/// The same version, as text.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_get_version_string() -> *const c_char {
    c"1.22.0".as_ptr()
}

/// Describes a status.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_status_string(status: ucs_status_t) -> *const c_char {
    describe(status).as_ptr()
}

/// Answers questions about the library.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_lib_query(attr: *mut ucp_lib_attr_t) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        answer!(attr { UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL => max_thread_level: UCS_THREAD_MODE_MULTI });
        Ok(())
    })
}

/// Makes a context, for a client built against any version 1.x. A null `config` means the
/// environment's settings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_init_version(
    api_major: c_uint,
    _api_minor: c_uint,
    params: *const ucp_params_t,
    config: *const ucp_config_t,
    context: *mut ucp_context_h,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        if api_major != UCP_API_MAJOR {
            return Err(refusal!(UNSUPPORTED, "version {api_major} of the UCP API is unsupported"));
        }
        let features = field!(params.features, UCP_PARAM_FIELD_FEATURES)
            .ok_or_else(|| refusal!(INVALID, "ucp_init needs `features`"))?;
        let config = borrow(config)
            .ok()
            .map_or_else(|| Settings::read(None, "").to_config(), Settings::to_config);
        let name = field!(params.name, UCP_PARAM_FIELD_NAME).and_then(|name| text(name));
        let made = Context {
            inner: config.and_then(tagwire::Context::with_config).map_err(explain)?,
            client_area: ClientArea {
                size: field!(params.request_size, UCP_PARAM_FIELD_REQUEST_SIZE).unwrap_or(0),
                init: field!(params.request_init, UCP_PARAM_FIELD_REQUEST_INIT).flatten(),
                cleanup: field!(params.request_cleanup, UCP_PARAM_FIELD_REQUEST_CLEANUP).flatten(),
            },
            has_wakeup: features & UCP_FEATURE_WAKEUP != 0,
            name: name.unwrap_or_else(Context::unique_name),
        };
        gpu::on_init();
        given(context)?.write(hand_out(made));
        Ok(())
    })
}

/// Destroys a context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_cleanup(context: ucp_context_h) {
    // SAFETY: the C contract.
    to_nothing(|| unsafe { take_back(context).map(drop) })
}

/// Answers questions about a context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_context_query(
    context: ucp_context_h,
    attr: *mut ucp_context_attr_t,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        let context = borrow(context)?;
        answer!(attr {
            UCP_ATTR_FIELD_REQUEST_SIZE => request_size: Request::SIZE,
            UCP_ATTR_FIELD_THREAD_MODE => thread_mode: UCS_THREAD_MODE_MULTI,
            // To learn which are present, we would have to start the GPU runtimes.
            UCP_ATTR_FIELD_MEMORY_TYPES => memory_types: (1 << MEMORY_TYPES.len()) - 1,
            UCP_ATTR_FIELD_NAME => name: name_field(&context.name),
            UCP_ATTR_FIELD_DEVICE_COUNTER_SIZE => device_counter_size: 0,
        });
        Ok(())
    })
}

/// Prints a context's transports.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_context_print_info(context: ucp_context_h, stream: *mut FILE) {
    // SAFETY: the C contract.
    to_nothing(|| unsafe { print(stream, &borrow(context)?.to_string()) })
}
