//! Active messages on their way to a handler, and the payloads that handlers keep.

mod kept;
mod payload;
mod queues;

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::ptr;

use rustc_hash::FxHashMap;
use tagwire::WorkerId;
use tagwire::engine::{Addressee, Arrival, Started};
use tagwire::progress::EngineGuard;

use self::kept::Kept;
pub(crate) use self::payload::Payload;
use self::queues::{PendingAm, Queues};
use super::endpoints::Endpoints;
use super::operations::{OnComplete, Operations, summarise};
use crate::abi::*;
use crate::boundary::{Failure, INVALID, Result, check, refusal};
use crate::data::Data;
use crate::options::{Kind, Options};
use crate::request::Request;

/// A client's handler and its first argument.
#[derive(Clone, Copy)]
pub(crate) enum Handler {
    Current(ucp_am_recv_callback_t, *mut c_void),
    /// That of `ucp_worker_set_am_handler`. It cannot fetch a payload, so we do.
    Older(ucp_am_callback_t, *mut c_void),
}

/// A worker's handlers, the messages that wait for them, and the payloads that they keep.
pub(crate) struct AmState {
    handlers: RefCell<FxHashMap<u16, Handler>>,
    queues: RefCell<Queues>,
    kept: RefCell<Kept>,
    /// The storage of the last small message, for the next.
    spare_header: Cell<Vec<u8>>,
    spare_payload: Cell<Vec<u8>>,
    payload_alignment: usize,
}

impl AmState {
    pub(super) fn new(budget: usize, payload_alignment: usize) -> Self {
        Self {
            handlers: RefCell::default(),
            queues: RefCell::new(Queues::new(budget)),
            kept: RefCell::default(),
            spare_header: Cell::default(),
            spare_payload: Cell::default(),
            payload_alignment,
        }
    }

    pub(crate) fn set_handler(&self, id: u16, handler: Handler) {
        self.handlers.borrow_mut().insert(id, handler);
    }

    /// Receives the payload that a handler was given as `data`, which ends the client's hold on it.
    pub(crate) fn receive_payload(
        &self,
        operations: &Operations,
        data: *mut c_void,
        into: Data,
        options: &Options,
    ) -> Result<ucs_status_ptr_t> {
        let payload = self.kept.borrow_mut().remove(data);
        let payload = payload.ok_or_else(|| {
            refusal!(INVALID, "ucp_am_recv_data_nbx: `data_desc` is no payload that a handler kept")
        })?;
        if into.buffer.is_empty() && !payload.is_here() {
            // This is how a client declines a rendezvous. It is no truncation.
            payload.discard(&mut operations.engine());
            return operations.skip(options);
        }
        operations.transfer_queued(options, into, |engine, buffer, token| {
            payload.receive(engine, buffer, token)
        })
    }

    /// Ends the client's hold on a payload without receiving it. The send of a rendezvous ends
    /// with `status`.
    #[inline(always)]
    pub(crate) fn release_payload(
        &self,
        operations: &Operations,
        data: *mut c_void,
        status: ucs_status_t,
    ) {
        let Some(payload) = self.kept.borrow_mut().remove(data) else { return };
        match check(status) {
            _ if payload.is_here() => self.spare_payload.set(payload.into_spare()),
            Ok(()) => payload.discard(&mut operations.engine()),
            Err(failure) => payload.reject(&mut operations.engine(), failure),
        }
    }

    /// Runs the handler of the oldest event with no allocation, if that is an active message that
    /// waits for nothing. Otherwise it gives the engine back.
    #[inline(always)]
    pub(super) fn deliver_small<'a>(
        &self,
        operations: &Operations,
        endpoints: &Endpoints,
        mut engine: EngineGuard<'a>,
    ) -> Option<EngineGuard<'a>> {
        let next = engine.peek_active().filter(|_| self.queues.borrow().is_empty());
        let Some((Addressee { id, flags, origin }, envelope)) = next else { return Some(engine) };
        let reply_to = (u32::from(flags) & UCP_AM_SEND_FLAG_REPLY != 0).then_some(origin);
        // Making an endpoint for the reply takes a claim.
        if reply_to.is_some() && !endpoints.can_reply(&engine, envelope.sender) {
            return Some(engine);
        }
        let (mut header, mut bytes) = (self.spare_header.take(), self.spare_payload.take());
        engine.take_active(&mut header, &mut bytes);
        drop(engine);
        let payload = Payload::aligned(bytes, None, envelope, self.payload_alignment);
        self.call(operations, endpoints, (id, reply_to), &header, payload);
        self.spare_header.set(header);
        None
    }

    #[inline(never)]
    pub(super) fn on_arrival(
        &self,
        operations: &Operations,
        endpoints: &Endpoints,
        arrival: Arrival,
    ) {
        let sender = arrival.envelope.sender;
        let Some(arrival) = self.queues.borrow_mut().push_backlog(arrival) else {
            return self.advance(operations, endpoints, sender);
        };
        match self.accept(operations, endpoints, arrival) {
            Some(message) if message.fetch.is_some() => self.queues.borrow_mut().push(message),
            Some(message) => self.deliver(operations, endpoints, message),
            None => {}
        }
    }

    pub(super) fn on_fetched(
        &self,
        operations: &Operations,
        endpoints: &Endpoints,
        sender: WorkerId,
        fetch: Request,
        status: ucs_status_t,
    ) {
        self.queues.borrow_mut().end_fetch(sender, fetch, status == UCS_OK);
        self.advance(operations, endpoints, sender);
    }

    /// Delivers the messages of `sender` that are ready, and accepts those that there is room for.
    fn advance(&self, operations: &Operations, endpoints: &Endpoints, sender: WorkerId) {
        loop {
            let ready = self.queues.borrow_mut().pop_ready(sender);
            if let Some(message) = ready {
                self.deliver(operations, endpoints, message);
                continue;
            }
            let Some(arrival) = self.queues.borrow_mut().pop_backlog(sender) else { return };
            if let Some(message) = self.accept(operations, endpoints, arrival) {
                self.queues.borrow_mut().push(message);
            }
        }
    }

    /// Takes a message from the engine, and starts fetching its payload if the handler needs it.
    fn accept(
        &self,
        operations: &Operations,
        endpoints: &Endpoints,
        Arrival { id, flags, origin, header, envelope, claim }: Arrival,
    ) -> Option<PendingAm> {
        let has = |flag| u32::from(flags) & flag != 0;
        let reply_to = has(UCP_AM_SEND_FLAG_REPLY).then_some(origin);
        if reply_to.is_some() {
            endpoints.keep_reply_endpoint(operations, envelope.sender, claim);
        }
        let payload =
            Payload::new(&mut operations.engine(), claim, envelope, self.payload_alignment);
        let mut message = PendingAm { id, header, payload, reply_to, fetch: None };
        let is_older = matches!(self.handlers.borrow().get(&id), Some(Handler::Older(..)));
        if !message.payload.is_here()
            && (is_older || has(UCP_AM_SEND_FLAG_EAGER))
            && let Err(failure) = self.fetch(operations, &mut message)
        {
            drop_message(
                operations,
                id,
                message.payload,
                failure,
                "its payload could not be fetched",
            );
            return None;
        }
        Some(message)
    }

    fn fetch(&self, operations: &Operations, message: &mut PendingAm) -> Result<()> {
        let options = Options { is_implicit: true, ..Options::plain(Kind::Payload) };
        let request = operations.next_request(&options)?;
        let started = message.payload.fetch(
            &mut operations.engine(),
            request.token(),
            self.payload_alignment,
        )?;
        if let Started::Done(outcome) = started {
            return check(summarise(outcome).0);
        }
        operations.follow(
            request,
            options,
            started,
            Some(OnComplete::Deliver(message.payload.sender())),
        );
        message.fetch = Some(request);
        Ok(())
    }

    fn deliver(&self, operations: &Operations, endpoints: &Endpoints, message: PendingAm) {
        let PendingAm { id, header, payload, reply_to, .. } = message;
        self.call(operations, endpoints, (id, reply_to), &header, payload);
    }

    #[inline(always)]
    fn call(
        &self,
        operations: &Operations,
        endpoints: &Endpoints,
        (id, reply_to): (u16, Option<u32>),
        header: &[u8],
        payload: Payload,
    ) {
        let handler = self.handlers.borrow().get(&id).copied();
        let ((data, length), is_here) = (payload.parts(), payload.is_here());
        let reply_ep =
            reply_to.map(|origin| endpoints.reply_to(operations, payload.sender(), origin));
        let recv_attr =
            if is_here { UCP_AM_RECV_ATTR_FLAG_DATA } else { UCP_AM_RECV_ATTR_FLAG_RNDV }
                | reply_ep.map_or(0, |_| UCP_AM_RECV_ATTR_FIELD_REPLY_EP);
        let param =
            ucp_am_recv_param_t { recv_attr, reply_ep: reply_ep.unwrap_or(ptr::null_mut()) };
        let status = match handler {
            Some(Handler::Current(Some(call), arg)) => {
                self.kept.borrow_mut().insert(payload);
                // SAFETY: the C contract.
                unsafe { call(arg, header.as_ptr().cast(), header.len(), data, length, &param) }
            }
            Some(Handler::Older(Some(call), arg)) if is_here => {
                self.kept.borrow_mut().insert(payload);
                // SAFETY: the C contract.
                unsafe { call(arg, data, length, param.reply_ep, UCP_CB_PARAM_FLAG_DATA) }
            }
            _ => return drop_message(operations, id, payload, INVALID, "it has no handler"),
        };
        if status != UCS_INPROGRESS {
            self.release_payload(operations, data, status);
        }
    }
}

#[cold]
fn drop_message(
    operations: &Operations,
    id: u16,
    payload: Payload,
    failure: Failure,
    reason: &str,
) {
    let sender = payload.sender();
    tagwire_ucs::warn(format_args!("dropped active message {id} from worker {sender}: {reason}"));
    payload.reject(&mut operations.engine(), failure);
}
