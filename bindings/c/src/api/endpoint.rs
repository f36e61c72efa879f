//! Endpoints.

use std::ffi::c_uint;

use libc::FILE;
use tagwire::Transport;

use crate::abi::*;
use crate::boundary::*;
use crate::context::ucx_name;
use crate::options::{Kind, Options};
use crate::worker::Profile;

/// Makes an endpoint from a worker's address, without waiting for that worker.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_create(
    worker: ucp_worker_h,
    params: *const ucp_ep_params_t,
    ep: *mut ucp_ep_h,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        if has!(params, UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_CONN_REQUEST) {
            return Err(UNSUPPORTED);
        }
        let address = field!(params.address, UCP_EP_PARAM_FIELD_REMOTE_ADDRESS).ok_or(INVALID)?;
        let (address, out) = (super::worker::import(address)?, given(ep)?);
        let profile = Profile {
            on_error: field!(params.err_handler, UCP_EP_PARAM_FIELD_ERR_HANDLER).into(),
            user_data: field!(params.user_data, UCP_EP_PARAM_FIELD_USER_DATA),
            name: field!(params.name, UCP_EP_PARAM_FIELD_NAME).and_then(|name| text(name)),
        };
        out.write(borrow(worker)?.enter().connect(&address, profile)?);
        Ok(())
    })
}

/// Closes an endpoint, whose handle is dead from this call on. The request completes once every
/// send has completed or, with `UCP_EP_CLOSE_FLAG_FORCE`, has been cancelled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_close_nbx(
    ep: ucp_ep_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(|| unsafe { close(ep, &Options::read(Kind::Send, param)?) })
}

/// As `ucp_ep_close_nbx`, in a `UCP_EP_CLOSE_MODE_*`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_close_nb(ep: ucp_ep_h, mode: c_uint) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(|| unsafe {
        let mut options = Options::plain(Kind::Send);
        if mode == UCP_EP_CLOSE_MODE_FORCE {
            options.flags = UCP_EP_CLOSE_FLAG_FORCE;
        }
        close(ep, &options)
    })
}

/// As `ucp_ep_close_nbx` without force.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_disconnect_nb(ep: ucp_ep_h) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(|| unsafe { close(ep, &Options::plain(Kind::Send)) })
}

/// As `ucp_disconnect_nb`, and waits for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_destroy(ep: ucp_ep_h) {
    // SAFETY: the C contract.
    to_nothing(|| unsafe {
        let worker = borrow(ep)?.worker();
        worker.block_on(ucp_disconnect_nb(ep))
    })
}

/// Answers questions about an endpoint.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_query(ep: ucp_ep_h, attr: *mut ucp_ep_attr_t) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        let endpoint = borrow(ep)?;
        if has!(attr, UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR) {
            return Err(Failure(UCS_ERR_NOT_CONNECTED));
        }
        answer!(attr {
            UCP_EP_ATTR_FIELD_NAME => name: name_field(&endpoint.name()),
            UCP_EP_ATTR_FIELD_USER_DATA => user_data: endpoint.profile.user_data.unwrap_or_default(),
        });
        if has!(attr, UCP_EP_ATTR_FIELD_TRANSPORTS) {
            let room = &mut (*attr).transports;
            let fits =
                room.num_entries > 0 && room.entry_size >= size_of::<ucp_transport_entry_t>();
            room.num_entries = fits.into();
            if fits {
                let device =
                    if endpoint.transport == Transport::Tcp { c"network" } else { c"memory" };
                given(room.entries)?.write(ucp_transport_entry_t {
                    transport_name: ucx_name(endpoint.transport).as_ptr(),
                    device_name: device.as_ptr(),
                });
            }
        }
        Ok(())
    })
}

/// Prints an endpoint's peer and transport.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_print_info(ep: ucp_ep_h, stream: *mut FILE) {
    // SAFETY: the C contract.
    to_nothing(|| unsafe {
        let endpoint = borrow(ep)?;
        let (name, remote, transport) = (endpoint.name(), endpoint.remote, endpoint.transport);
        print(stream, &format!("# UCP endpoint {name}: to worker {remote} over {transport}\n"))
    })
}

unsafe fn close(ep: ucp_ep_h, options: &Options) -> Result<ucs_status_ptr_t> {
    // SAFETY: the C contract.
    let (worker, remote) = unsafe { borrow(ep) }.map(|it| (it.worker(), it.remote))?;
    worker.enter().close((ep, remote), options.flags & UCP_EP_CLOSE_FLAG_FORCE != 0, options)
}
