//! Any `libucp.so.0`, through UCX's C API, called as a C program would.
//!
//! Nothing but a window is ever freed: a side keeps its worker and its buffers until it exits, so an operation
//! that a failure leaves in flight harms nothing.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ptr::null_mut;

use tagwire::buffer::Chunk;
use tagwire::{Error, ErrorKind, MemoryType, Result};

use super::ucp_abi::{
    ATTRIBUTE_MEMORY_TYPES, Api, ContextAttributes, FEATURE_TAG, FIRST_ERROR, Fields, Handle,
    Handler, IN_PROGRESS, OTHER_FEATURES, PLAIN, Status,
};
use super::ucp_window::UcpWindows;
use super::{Library, Link, Pattern, Style, Windows};
use crate::case::{Memory, ThreadMode};
use crate::control::Setup;

const HANDLER: u32 = 1;

/// The descriptor and length of each active message whose payload has not been taken.
type Arrivals = RefCell<VecDeque<(Handle, usize)>>;

pub(crate) struct Ucp {
    pub(super) api: Api,
    pub(super) context: Handle,
    worker: Handle,
    pub(super) endpoint: Handle,
    arrivals: &'static Arrivals,
    /// Kept between batches, to spare an allocation.
    requests: RefCell<Vec<Handle>>,
}

impl Ucp {
    /// Makes a worker, and connects it to the address for which `exchange` trades the library's
    /// name and our own address.
    pub(crate) fn connect(
        api: Api,
        setup: Setup,
        exchange: impl FnOnce(String, Vec<u8>) -> anyhow::Result<Vec<u8>>,
    ) -> anyhow::Result<Self> {
        // Other features may cost tagged messages something, so they are asked for only if needed.
        let features = FEATURE_TAG | if setup.is_only_tagged { 0 } else { OTHER_FEATURES };
        let context = make_context(&api, setup.memory, features)?;
        let (worker, arrivals) =
            (make_worker(&api, context, setup.thread_mode)?, Box::leak(Box::default()));
        if !setup.is_only_tagged {
            keep_arrivals(&api, worker, arrivals)?;
        }
        let (mut address, mut length, mut endpoint) = (null_mut(), 0, null_mut());
        // SAFETY: the worker is live, and its address is read before it is released.
        let ours = unsafe {
            let status = (api.ucp_worker_get_address)(worker, &mut address, &mut length);
            api.check(status, "get the worker's address")?;
            let bytes = std::slice::from_raw_parts(address, length).to_vec();
            (api.ucp_worker_release_address)(worker, address);
            bytes
        };
        let [major, minor, release] = api.version();
        let theirs = exchange(format!("libucp {major}.{minor}.{release}"), ours)?;
        // SAFETY: UCP takes an address without its length, so whoever gives the orders is trusted
        // to pass on that of the other side's worker.
        let status =
            unsafe { (api.ucp_ep_create)(worker, &Fields::first(theirs.as_ptr()), &mut endpoint) };
        api.check(status, "connect")?;
        Ok(Self { api, context, worker, endpoint, arrivals, requests: RefCell::default() })
    }

    #[inline(always)]
    fn start_send(&self, tag: u64, buffer: &Chunk<'_>, is_sync: bool) -> Handle {
        let send = if is_sync { self.api.ucp_tag_send_sync_nbx } else { self.api.ucp_tag_send_nbx };
        // SAFETY: the endpoint and the buffer outlive the operation; see the module.
        unsafe { send(self.endpoint, buffer.as_ptr(), buffer.len(), tag, &PLAIN) }
    }

    #[inline(always)]
    fn start_recv(&self, Pattern(tag, mask): Pattern, buffer: &mut Chunk<'_>) -> Handle {
        let (start, length) = (buffer.as_ptr(), buffer.len());
        // SAFETY: as above.
        unsafe { (self.api.ucp_tag_recv_nbx)(self.worker, start, length, tag, mask, &PLAIN) }
    }

    /// Makes each of `starts`, and then waits for them all.
    #[inline(always)]
    pub(super) fn finish_all(&self, starts: impl Iterator<Item = Handle>) -> Result<()> {
        let mut requests = self.requests.borrow_mut();
        requests.extend(starts);
        requests.drain(..).try_for_each(|request| self.finish(request))
    }

    /// Takes what a start returned, once: a request, or a status in place of one.
    #[inline(always)]
    pub(super) fn finish(&self, request: Handle) -> Result<()> {
        let mut status = request.addr() as Status;
        if (1..FIRST_ERROR).contains(&request.addr()) {
            // SAFETY: the request is live until it is freed here.
            unsafe {
                status = (self.api.ucp_request_check_status)(request);
                while status == IN_PROGRESS {
                    (self.api.ucp_worker_progress)(self.worker);
                    status = (self.api.ucp_request_check_status)(request);
                }
                (self.api.ucp_request_free)(request);
            }
        }
        self.api.check(status, "transfer a message")
    }
}

impl Link for Ucp {
    #[inline]
    fn send(&self, tag: u64, buffer: &Chunk<'_>, is_sync: bool) -> Result<()> {
        self.finish(self.start_send(tag, buffer, is_sync))
    }

    #[inline]
    fn recv(&self, pattern: Pattern, buffer: &mut Chunk<'_>) -> Result<()> {
        self.finish(self.start_recv(pattern, buffer))
    }

    fn probe(&self, Pattern(tag, mask): Pattern) -> Result<()> {
        // SAFETY: the worker is live, and the array is as large as a `ucp_tag_recv_info_t`.
        unsafe {
            while (self.api.ucp_tag_probe_nb)(self.worker, tag, mask, 0, &mut [0; 2]).is_null() {
                (self.api.ucp_worker_progress)(self.worker);
            }
        }
        Ok(())
    }

    fn batch<'a, 'b: 'a>(
        &self,
        receives: impl Iterator<Item = (Pattern, &'a mut Chunk<'b>)>,
        sends: impl Iterator<Item = (u64, &'a Chunk<'b>)>,
        style: Style,
    ) -> Result<()> {
        let mut requests = self.requests.borrow_mut();
        for (pattern, buffer) in receives {
            if style.probes {
                self.probe(pattern)?;
            }
            requests.push(self.start_recv(pattern, buffer));
        }
        requests.extend(sends.map(|(tag, buffer)| self.start_send(tag, buffer, style.is_sync)));
        requests.drain(..).try_for_each(|request| self.finish(request))
    }
}

impl Library for Ucp {
    fn send_active<'a, 'b: 'a>(&self, payloads: impl Iterator<Item = &'a Chunk<'b>>) -> Result<()> {
        // SAFETY: the endpoint and the buffers outlive the operations; see the module.
        self.finish_all(payloads.map(|it| unsafe {
            (self.api.ucp_am_send_nbx)(
                self.endpoint,
                HANDLER,
                null_mut(),
                0,
                it.as_ptr(),
                it.len(),
                &PLAIN,
            )
        }))
    }

    fn recv_active(&self, buffer: &mut Chunk<'_>) -> Result<()> {
        let (data, length) = loop {
            if let Some(arrival) = self.arrivals.borrow_mut().pop_front() {
                break arrival;
            }
            self.progress();
        };
        let (start, length) = (buffer.as_ptr(), length.min(buffer.len()));
        // SAFETY: the handler kept the descriptor for this one call.
        self.finish(unsafe {
            (self.api.ucp_am_recv_data_nbx)(self.worker, data, start, length, &PLAIN)
        })
    }

    fn windows(
        &self,
        memory: MemoryType,
        bytes: usize,
        exchange: impl FnOnce(Vec<u8>) -> Result<Vec<u8>>,
    ) -> Result<impl Windows> {
        UcpWindows::new(self, memory, bytes, exchange)
    }

    fn progress(&self) {
        // SAFETY: the worker is live.
        unsafe { (self.api.ucp_worker_progress)(self.worker) };
    }
}

/// Sets a handler that leaves each payload with the library, and notes it in `arrivals`.
fn keep_arrivals(api: &Api, worker: Handle, arrivals: &'static Arrivals) -> Result<()> {
    const ALL_FIELDS: u64 = 0b1111;
    const WHOLE_AND_PERSISTENT: u32 = 0b11;
    unsafe extern "C" fn call(
        arrivals: Handle,
        _: Handle,
        _: usize,
        data: Handle,
        length: usize,
        _: Handle,
    ) -> Status {
        // SAFETY: it is the argument below, which is never borrowed across a call of the library.
        unsafe { &*arrivals.cast::<Arrivals>() }.borrow_mut().push_back((data, length));
        IN_PROGRESS
    }
    let argument = std::ptr::from_ref(arrivals).cast_mut().cast();
    let handler = Fields::masked(
        ALL_FIELDS,
        Handler { id: HANDLER, flags: WHOLE_AND_PERSISTENT, call, argument },
    );
    // SAFETY: the worker is live, and the mask names only fields that are there.
    api.check(unsafe { (api.ucp_worker_set_am_recv_handler)(worker, &handler) }, "set a handler")
}

fn make_context(api: &Api, memory: Memory, features: u64) -> Result<Handle> {
    let ([major, minor, _], mut context) = (api.version(), null_mut());
    let mut attributes = Fields::masked(ATTRIBUTE_MEMORY_TYPES, ContextAttributes::default());
    // SAFETY: the masks name only fields that are there. Without a configuration it reads its own.
    unsafe {
        let features = Fields::first(features);
        api.check(
            (api.ucp_init_version)(major, minor, &features, null_mut(), &mut context),
            "start libucp",
        )?;
        api.check((api.ucp_context_query)(context, &mut attributes), "query the context")?;
    }
    // It would take memory of a type that it does not know for host memory, and crash.
    let is_unknown = |kind| attributes.first.memory_types >> kind as u8 & 1 == 0;
    match memory.types().into_iter().find(|&kind| !kind.is_host() && is_unknown(kind)) {
        Some(kind) => Err(Error::new(
            ErrorKind::Unsupported,
            format!("this libucp has no support for {kind} memory"),
        )),
        None => Ok(context),
    }
}

fn make_worker(api: &Api, context: Handle, thread_mode: ThreadMode) -> Result<Handle> {
    let wanted = match thread_mode {
        ThreadMode::Single => 0,
        ThreadMode::Serialized => 1,
        ThreadMode::Multi => 2,
    };
    let (mut worker, mut granted) = (null_mut(), Fields::first(0));
    // SAFETY: the context is live, and the masks name only fields that are there.
    unsafe {
        api.check(
            (api.ucp_worker_create)(context, &Fields::first(wanted), &mut worker),
            "make a worker",
        )?;
        api.check((api.ucp_worker_query)(worker, &mut granted), "query the worker")?;
    }
    if thread_mode == ThreadMode::Multi && granted.first != wanted {
        return Err(Error::invalid("this libucp was built without thread-safe workers"));
    }
    Ok(worker)
}
