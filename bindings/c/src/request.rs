//! A request: our header, and after it the address that the client holds.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::atomic::AtomicI8;
use std::sync::atomic::Ordering::{Acquire, Release};

use tagwire::MemoryType;
use tagwire::engine::{EndpointId, Handle, Token};
use tagwire_ucs::sys::fork::Origin;

use crate::abi::*;
use crate::boundary::{FORKED, INVALID, Result, is_request};

/// The address of the client's area. It is valid until the request is free or, if the client
/// supplied the memory, until it is complete. All but its status is used inside its worker only.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Request(NonNull<c_void>);

/// One cache line, so that a deep queue of receives stays small.
pub(crate) struct Header {
    status: AtomicI8,
    pub(crate) owner: Cell<Owner>,
    /// Whether the worker holds an `OnComplete` step for it.
    pub(crate) has_action: Cell<bool>,
    /// Where the operation's buffer lives, if it has one.
    pub(crate) memory: Option<MemoryType>,
    origin: Origin,
    pub(crate) worker: ucp_worker_h,
    pub(crate) stage: Cell<Stage>,
    pub(crate) callback: Cell<Callback>,
    user_data: *mut c_void,
}

const _: () = assert!(size_of::<Header>() <= 64);

/// Who ends a request's life.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    /// The client, by freeing it.
    Client,
    /// The worker, once it completes.
    Worker,
    /// Nobody: it is in the pool, or the client supplied the memory.
    Nobody,
}

#[derive(Clone, Copy)]
pub(crate) enum Stage {
    /// In the pool, with the next free request.
    Free(Option<Request>),
    Pending(Handle),
    /// A pending one-sided operation. If the client does not hold it, a flush reports its failure.
    Accessing(EndpointId),
    Done(ucp_tag_recv_info_t),
}

/// What a request keeps of its operation's options.
pub(crate) struct Details {
    pub(crate) callback: Callback,
    pub(crate) user_data: *mut c_void,
    pub(crate) memory: Option<MemoryType>,
}

/// A client's function, by its signature.
#[derive(Clone, Copy)]
pub(crate) enum Callback {
    None,
    Send(ucp_send_nbx_callback_t),
    SendNb(ucp_send_callback_t),
    Receive(ucp_tag_recv_nbx_callback_t),
    ReceiveNb(ucp_tag_recv_callback_t),
    Payload(ucp_am_recv_data_nbx_callback_t),
    StreamNb(ucp_stream_recv_callback_t),
}

impl Request {
    /// The bytes before the client's area, with room to align a header in memory that it supplies.
    pub(crate) const SIZE: usize =
        (size_of::<Header>() + align_of::<Header>()).next_multiple_of(16);

    /// # Safety
    /// `handle` is null, or a request, or is preceded by [`Request::SIZE`] bytes that become one.
    #[inline(always)]
    pub(crate) unsafe fn new(handle: *mut c_void) -> Result<Self> {
        // Clients do pass on what an operation returned without looking at it.
        // SAFETY: a request is not null.
        is_request(handle).then(|| Self(unsafe { NonNull::new_unchecked(handle) })).ok_or(INVALID)
    }

    /// # Safety
    /// `token` is that of a request that is not complete.
    #[inline(always)]
    pub(crate) unsafe fn from_token(token: Token) -> Self {
        // SAFETY: a request is not null.
        Self(unsafe { NonNull::new_unchecked(std::ptr::with_exposed_provenance_mut(token)) })
    }

    #[inline(always)]
    pub(crate) fn token(self) -> Token {
        self.0.as_ptr().expose_provenance()
    }

    #[inline(always)]
    pub(crate) fn handle(self) -> *mut c_void {
        self.0.as_ptr()
    }

    /// Writes a new header, whatever was there.
    #[inline(always)]
    pub(crate) fn open(
        self,
        (worker, origin): (ucp_worker_h, Origin),
        owner: Owner,
        stage: Stage,
        Details { callback, user_data, memory }: Details,
    ) {
        let header = Header {
            status: AtomicI8::new(UCS_INPROGRESS),
            owner: Cell::new(owner),
            has_action: Cell::new(false),
            memory,
            origin,
            worker,
            stage: Cell::new(stage),
            callback: Cell::new(callback),
            user_data,
        };
        // SAFETY: `new` was promised the room.
        unsafe { self.header_pointer().write(header) }
    }

    #[inline(always)]
    pub(crate) fn header(&self) -> &Header {
        // SAFETY: a request is opened before it is handed to anyone.
        unsafe { &*self.header_pointer() }
    }

    /// Any thread may ask. It acquires what [`Request::complete`] released.
    #[inline(always)]
    pub(crate) fn status(self) -> ucs_status_t {
        self.header().status.load(Acquire)
    }

    /// The status for the client. A forked child would wait for ever on what it inherited.
    #[inline(always)]
    pub(crate) fn reported_status(self) -> ucs_status_t {
        match self.status() {
            UCS_INPROGRESS if !self.header().origin.is_here() => FORKED.0,
            status => status,
        }
    }

    /// Whether its success runs none of the client's code, and needs nothing of the engine.
    #[inline(always)]
    pub(crate) fn is_silent(self) -> bool {
        let header = self.header();
        matches!(header.callback.get(), Callback::None) && !header.has_action.get()
    }

    /// Marks it complete and then calls its callback, either of which may end its life.
    #[inline(always)]
    pub(crate) fn complete(self, status: ucs_status_t, info: ucp_tag_recv_info_t) {
        let header = self.header();
        let (callback, user_data) = (header.callback.get(), header.user_data);
        header.stage.set(Stage::Done(info));
        header.status.store(status, Release);
        if !matches!(callback, Callback::None) {
            self.call(callback, status, info, user_data);
        }
    }

    #[inline]
    fn call(
        self,
        callback: Callback,
        status: ucs_status_t,
        mut info: ucp_tag_recv_info_t,
        user_data: *mut c_void,
    ) {
        let request = self.handle();
        // SAFETY: the C contract.
        unsafe {
            match callback {
                Callback::Send(Some(call)) => call(request, status, user_data),
                Callback::SendNb(Some(call)) => call(request, status),
                Callback::Receive(Some(call)) => call(request, status, &info, user_data),
                Callback::ReceiveNb(Some(call)) => call(request, status, &mut info),
                Callback::Payload(Some(call)) => call(request, status, info.length, user_data),
                Callback::StreamNb(Some(call)) => call(request, status, info.length),
                _ => {}
            }
        }
    }

    #[inline(always)]
    fn header_pointer(self) -> *mut Header {
        // `map_addr` would cost two more instructions at each use.
        let start = self.token().wrapping_sub(size_of::<Header>()) & !(align_of::<Header>() - 1);
        std::ptr::with_exposed_provenance_mut(start)
    }
}
