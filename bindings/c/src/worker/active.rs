//! Active messages on their way to a handler, and the payloads that handlers keep.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr;

use rustc_hash::FxHashMap;
use tagwire::WorkerId;
use tagwire::engine::Arrival;

use super::payload::Payload;
use super::{Entered, Epilogue};
use crate::abi::*;
use crate::boundary::{INVALID, Result, check, pointer_status};
use crate::data::Data;
use crate::options::{Kind, Options};
use crate::request::Request;

/// A client's handler and its first argument.
#[derive(Clone, Copy)]
pub(crate) enum Handler {
    Current(ucp_am_recv_callback_t, *mut c_void),
    /// It cannot fetch a payload, so we do.
    Older(ucp_am_callback_t, *mut c_void),
}

#[derive(Default)]
pub(super) struct Mailroom {
    handlers: FxHashMap<u16, Handler>,
    /// For each sender, its messages in order from the first whose payload we are fetching.
    queues: FxHashMap<WorkerId, VecDeque<Letter>>,
    /// The payloads that the client may still name, by the address that it was given.
    held: FxHashMap<*mut c_void, Payload>,
}

/// A message that has not been to its handler.
struct Letter {
    id: u16,
    header: Vec<u8>,
    payload: Payload,
    wants_reply: bool,
    /// The receive that is filling the payload.
    fetch: Option<Request>,
}

impl Entered<'_> {
    pub(crate) fn set_handler(&self, id: u16, handler: Handler) {
        self.mailroom.borrow_mut().handlers.insert(id, handler);
    }

    /// Receives the payload that a handler was given as `data`, which ends the client's hold on it.
    pub(crate) fn receive_payload(
        &self,
        data: *mut c_void,
        into: Data,
        options: &Options,
    ) -> Result<ucs_status_ptr_t> {
        let mut mailroom = self.mailroom.borrow_mut();
        let payload = mailroom.held.remove(&data).ok_or(INVALID)?;
        drop(mailroom);
        self.transfer_queued(options, into, |engine, buffer, token| {
            payload.receive(engine, buffer, token)
        })
    }

    /// Ends the client's hold on a payload without receiving it.
    pub(crate) fn release_payload(&self, data: *mut c_void) {
        if let Some(payload) = self.mailroom.borrow_mut().held.remove(&data) {
            payload.discard(&mut self.engine.borrow_mut());
        }
    }

    #[inline(never)]
    pub(super) fn on_arrival(&self, Arrival { id, flags, header, envelope, claim }: Arrival) {
        let has = |flag| u32::from(flags) & flag != 0;
        let wants_reply = has(UCP_AM_SEND_FLAG_REPLY);
        if wants_reply {
            self.keep_reply_endpoint(envelope.sender, claim);
        }
        let payload = Payload::new(
            &mut self.engine.borrow_mut(),
            claim,
            envelope,
            self.worker.payload_alignment,
        );
        let mut letter = Letter { id, header, payload, wants_reply, fetch: None };
        let is_older = matches!(self.mailroom.borrow().handlers.get(&id), Some(Handler::Older(..)));
        if !letter.payload.is_here()
            && (is_older || has(UCP_AM_SEND_FLAG_EAGER))
            && self.fetch(&mut letter).is_err()
        {
            return self.drop_letter(letter, "its payload could not be fetched");
        }
        let mut mailroom = self.mailroom.borrow_mut();
        if letter.fetch.is_some() || mailroom.queues.contains_key(&envelope.sender) {
            return mailroom.queues.entry(envelope.sender).or_default().push_back(letter);
        }
        drop(mailroom);
        self.deliver(letter);
    }

    /// Delivers the messages of `sender` that waited only for the receive `fetch`.
    pub(super) fn on_fetched(&self, sender: WorkerId, fetch: Request, status: ucs_status_t) {
        if let Some(queue) = self.mailroom.borrow_mut().queues.get_mut(&sender)
            && let Some(index) = queue.iter().position(|letter| letter.fetch == Some(fetch))
        {
            queue[index].fetch = None;
            if status != UCS_OK {
                // The sender is lost or gave up, and its send has not succeeded either.
                queue.remove(index);
            }
        }
        let next = || {
            let queues = &mut self.mailroom.borrow_mut().queues;
            let letter = queues.get_mut(&sender)?.pop_front_if(|letter| letter.fetch.is_none());
            if queues[&sender].is_empty() {
                queues.remove(&sender);
            }
            letter
        };
        std::iter::from_fn(next).for_each(|letter| self.deliver(letter));
    }

    fn fetch(&self, letter: &mut Letter) -> Result<()> {
        let options = Options::plain(Kind::Payload);
        let request = self.next_request(&options)?;
        let started = letter.payload.fetch(
            &mut self.engine.borrow_mut(),
            request.token(),
            self.worker.payload_alignment,
        )?;
        let epilogue = Epilogue::Deliver(letter.payload.sender());
        let returned = self.follow(request, options, started, Some(epilogue));
        if returned != request.handle() {
            return check(pointer_status(returned));
        }
        self.release(request);
        letter.fetch = Some(request);
        Ok(())
    }

    fn deliver(&self, letter: Letter) {
        let handler = self.mailroom.borrow().handlers.get(&letter.id).copied();
        let (header, is_here) = (&letter.header, letter.payload.is_here());
        let (data, length) = letter.payload.parts();
        let reply_ep =
            letter.wants_reply.then(|| self.endpoint_to(letter.payload.sender())).flatten();
        let recv_attr =
            if is_here { UCP_AM_RECV_ATTR_FLAG_DATA } else { UCP_AM_RECV_ATTR_FLAG_RNDV }
                | reply_ep.map_or(0, |_| UCP_AM_RECV_ATTR_FIELD_REPLY_EP);
        let param =
            ucp_am_recv_param_t { recv_attr, reply_ep: reply_ep.unwrap_or(ptr::null_mut()) };
        let hold = |payload| self.mailroom.borrow_mut().held.insert(data, payload);
        let status = match handler {
            Some(Handler::Current(Some(call), arg)) => {
                hold(letter.payload);
                // SAFETY: the C contract.
                unsafe { call(arg, header.as_ptr().cast(), header.len(), data, length, &param) }
            }
            Some(Handler::Older(Some(call), arg)) if is_here => {
                hold(letter.payload);
                // SAFETY: the C contract.
                unsafe { call(arg, data, length, param.reply_ep, UCP_CB_PARAM_FLAG_DATA) }
            }
            _ => return self.drop_letter(letter, "it has no handler"),
        };
        if status != UCS_INPROGRESS {
            self.release_payload(data);
        }
    }

    #[cold]
    fn drop_letter(&self, Letter { id, payload, .. }: Letter, reason: &str) {
        let sender = payload.sender();
        tagwire_ucs::warn(format_args!(
            "dropped active message {id} from worker {sender}: {reason}"
        ));
        payload.discard(&mut self.engine.borrow_mut());
    }
}
