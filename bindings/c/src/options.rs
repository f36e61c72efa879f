//! How a client wants one operation done, whichever generation of function it called.

use std::ffi::c_void;
use std::ptr;

use tagwire::MemoryType;
use tagwire::engine::{EndpointId, SendMode};
use tagwire::memory::Region;

use crate::abi::*;
use crate::boundary::{INVALID, Result, UNSUPPORTED, offer, refusal};
use crate::datatype::{BYTES, memory_type};
use crate::request::{Callback, Details, Request};

/// Which members of the unions in `ucp_request_param_t` an operation means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Send,
    Receive,
    /// The receive of an active message's payload, or from a stream: their callbacks are alike.
    Payload,
}

#[derive(Clone, Copy)]
pub(crate) struct Options {
    pub(crate) kind: Kind,
    pub(crate) callback: Callback,
    pub(crate) user_data: *mut c_void,
    pub(crate) datatype: ucp_datatype_t,
    pub(crate) memory: Option<MemoryType>,
    pub(crate) flags: u32,
    /// How soon the client wants it complete: standard, prompt or immediate.
    pub(crate) mode: SendMode,
    /// Memory that the client supplies for the request.
    pub(crate) request: Option<Request>,
    /// Whether a request is returned even if the operation is done at once.
    pub(crate) wants_request: bool,
    /// Whether the client gets no request, and learns of the outcome from a flush.
    pub(crate) is_implicit: bool,
    /// The endpoint of a one-sided operation.
    pub(crate) endpoint: Option<EndpointId>,
    pub(crate) reply_buffer: *mut c_void,
    pub(crate) recv_info: ucp_request_recv_info_t,
}

impl Options {
    /// Those of an `_nbi` function.
    pub(crate) const IMPLICIT: Self = Self { is_implicit: true, ..Self::plain(Kind::Send) };

    /// Bytes, and no callback.
    #[inline(always)]
    pub(crate) const fn plain(kind: Kind) -> Self {
        Self {
            kind,
            callback: Callback::None,
            user_data: ptr::null_mut(),
            datatype: BYTES,
            memory: None,
            flags: 0,
            mode: SendMode::Standard,
            request: None,
            wants_request: false,
            is_implicit: false,
            endpoint: None,
            reply_buffer: ptr::null_mut(),
            recv_info: ucp_request_recv_info_t { length: ptr::null_mut() },
        }
    }

    /// The same, without a second detection of memory that has been found to be `region`.
    #[inline(always)]
    pub(crate) fn knowing(&self, region: Option<Region>) -> Self {
        Self { memory: region.map(Region::memory_type).or(self.memory), ..*self }
    }

    /// Whether an operation that succeeds at once need touch no request.
    #[inline(always)]
    pub(crate) fn may_be_silent(&self) -> bool {
        !self.wants_request && self.request.is_none()
    }

    /// The same, for a one-sided operation on `endpoint`.
    pub(crate) fn through(&self, endpoint: EndpointId) -> Self {
        Self { endpoint: Some(endpoint), ..*self }
    }

    /// Those of an `_nb` function that is not a receive.
    #[inline(always)]
    pub(crate) fn send_nb(datatype: ucp_datatype_t, callback: ucp_send_callback_t) -> Self {
        Self { datatype, callback: Callback::SendNb(callback), ..Self::plain(Kind::Send) }
    }

    /// Those of an `_nb` receive.
    #[inline(always)]
    pub(crate) fn receive_nb(datatype: ucp_datatype_t, callback: ucp_tag_recv_callback_t) -> Self {
        let callback = Callback::ReceiveNb(callback);
        Self { datatype, callback, wants_request: true, ..Self::plain(Kind::Receive) }
    }

    /// Those of an `_nbr` function.
    pub(crate) fn supplied(kind: Kind, datatype: ucp_datatype_t, request: Request) -> Self {
        Self { datatype, request: Some(request), ..Self::plain(kind) }
    }

    /// For describing the buffer of a get, which is written although its callback is a send's.
    pub(crate) fn as_destination(&self) -> Self {
        Self { kind: Kind::Receive, ..*self }
    }

    #[inline(always)]
    pub(crate) fn for_request(&self) -> Details {
        Details { callback: self.callback, user_data: self.user_data, memory: self.memory }
    }

    /// Whether `param` asks for nothing but [`Options::plain`].
    ///
    /// # Safety
    /// The C contract.
    #[inline(always)]
    pub(crate) unsafe fn are_plain(param: *const ucp_request_param_t) -> bool {
        // SAFETY: the caller's promise.
        !param.is_null() && unsafe { (*param).op_attr_mask } == 0
    }

    /// The same, leaving aside what makes no difference to a send that is done at once.
    ///
    /// # Safety
    /// The C contract.
    #[inline(always)]
    pub(crate) unsafe fn are_plain_if_done(param: *const ucp_request_param_t) -> bool {
        const UNUSED: u32 =
            UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FLAG_FAST_CMPL;
        // SAFETY: the caller's promise.
        !param.is_null() && unsafe { (*param).op_attr_mask } & !UNUSED == 0
    }

    /// Those that matter to a one-sided operation on host memory that succeeds at once. Gives nothing
    /// unless it [may be silent](Self::may_be_silent).
    ///
    /// # Safety
    /// The C contract.
    #[inline(always)]
    pub(crate) unsafe fn read_silent(param: *const ucp_request_param_t) -> Option<Self> {
        const RULING_OUT: u32 = UCP_OP_ATTR_FIELD_REQUEST
            | UCP_OP_ATTR_FLAG_NO_IMM_CMPL
            | UCP_OP_ATTR_FIELD_REMOTE_DATATYPE;
        let mut options = Self::plain(Kind::Send);
        // SAFETY: the caller's promise; each field is read only if its bit is set.
        unsafe {
            let mask = if param.is_null() { RULING_OUT } else { (*param).op_attr_mask };
            let has = |bit| mask & bit != 0;
            if has(RULING_OUT) {
                return None;
            }
            if has(UCP_OP_ATTR_FIELD_DATATYPE) {
                options.datatype = (*param).datatype;
            }
            if has(UCP_OP_ATTR_FIELD_REPLY_BUFFER) {
                options.reply_buffer = (*param).reply_buffer;
            }
            if has(UCP_OP_ATTR_FIELD_MEMORY_TYPE) {
                let is_host = (*param).memory_type == UCS_MEMORY_TYPE_HOST;
                options.memory = Some(is_host.then_some(MemoryType::Host)?);
            }
        }
        Some(options)
    }

    /// Those of an `_nbx` function.
    ///
    /// # Safety
    /// The C contract. The result must not outlive the call.
    #[inline(always)]
    pub(crate) unsafe fn read(kind: Kind, param: *const ucp_request_param_t) -> Result<Self> {
        let mut options = Self::plain(kind);
        if param.is_null() {
            return Err(INVALID);
        }
        // SAFETY: the caller's promise; each field is read only if its bit is set.
        unsafe {
            let mask = (*param).op_attr_mask;
            let has = |bit| mask & bit != 0;
            if has(UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL) {
                options.mode = SendMode::Immediate;
            } else if has(UCP_OP_ATTR_FLAG_FAST_CMPL) {
                options.mode = SendMode::Prompt;
            }
            if has(UCP_OP_ATTR_FIELD_REMOTE_DATATYPE)
                && !(has(UCP_OP_ATTR_FIELD_DATATYPE) && (*param).datatype == UCP_DATATYPE_SGL)
            {
                return Err(refusal!(UNSUPPORTED, "`remote_datatype` is only for a put of an SGL"));
            }
            options.wants_request = has(UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
            if has(UCP_OP_ATTR_FIELD_REQUEST) {
                options.request = Some(Request::new((*param).request)?);
            }
            if has(UCP_OP_ATTR_FIELD_CALLBACK) {
                options.callback = match kind {
                    Kind::Send => Callback::Send((*param).cb.send),
                    Kind::Receive => Callback::Receive((*param).cb.recv),
                    Kind::Payload => Callback::Payload((*param).cb.recv_am),
                };
            }
            if has(UCP_OP_ATTR_FIELD_USER_DATA) {
                options.user_data = (*param).user_data;
            }
            if has(UCP_OP_ATTR_FIELD_DATATYPE) {
                options.datatype = (*param).datatype;
            }
            if has(UCP_OP_ATTR_FIELD_FLAGS) {
                options.flags = (*param).flags;
            }
            if has(UCP_OP_ATTR_FIELD_REPLY_BUFFER) {
                options.reply_buffer = (*param).reply_buffer;
            }
            if has(UCP_OP_ATTR_FIELD_MEMORY_TYPE) {
                options.memory = memory_type((*param).memory_type)?;
            }
            if has(UCP_OP_ATTR_FIELD_RECV_INFO) {
                options.recv_info = (*param).recv_info;
            }
        }
        Ok(options)
    }

    /// Describes the message of a receive that is done at once, if the client asked for that.
    #[inline(always)]
    pub(crate) fn report(&self, info: ucp_tag_recv_info_t) {
        // SAFETY: `read` was promised that the pointer is valid during the call.
        unsafe {
            match self.kind {
                Kind::Send => {}
                Kind::Receive => offer(self.recv_info.tag_info, info),
                Kind::Payload => offer(self.recv_info.length, info.length),
            }
        }
    }
}
