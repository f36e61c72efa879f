//! Active messages on their way to a handler, and the payloads that handlers keep.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr;

use rustc_hash::FxHashMap;
use tagwire::WorkerId;
use tagwire::engine::{Arrival, Started};

use super::complete::summarise;
use super::payload::Payload;
use super::{Entered, Epilogue};
use crate::abi::*;
use crate::boundary::{Failure, INVALID, Result, check, refusal};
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

/// The most that we fetch ahead of the handlers, unless the worker's budget is smaller.
const FETCH_WINDOW: usize = 16 << 20;
/// What a letter takes beyond its header and payload.
const LETTER_OVERHEAD: usize = 256;

pub(super) struct Mailroom {
    handlers: FxHashMap<u16, Handler>,
    /// For each sender, its messages in order from the first whose payload we are fetching.
    queues: FxHashMap<WorkerId, Queue>,
    /// The memory that all letters in the queues take, and how much they may.
    queued_bytes: usize,
    window: usize,
    /// The payloads that the client may still name, by the address that it was given.
    held: FxHashMap<*mut c_void, Payload>,
}

#[derive(Default)]
struct Queue {
    letters: VecDeque<Letter>,
    /// Later messages, left with the engine, where they take their sender's credit.
    unopened: VecDeque<Arrival>,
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

impl Letter {
    fn cost(&self) -> usize {
        let payload = if self.payload.is_here() { self.payload.parts().1 } else { 0 };
        LETTER_OVERHEAD + self.header.len() + payload
    }
}

impl Mailroom {
    pub(super) fn new(budget: usize) -> Self {
        Self {
            handlers: FxHashMap::default(),
            queues: FxHashMap::default(),
            queued_bytes: 0,
            window: budget.min(FETCH_WINDOW),
            held: FxHashMap::default(),
        }
    }

    fn push(&mut self, letter: Letter) {
        self.queued_bytes += letter.cost();
        self.queues.entry(letter.payload.sender()).or_default().letters.push_back(letter);
    }

    /// The next letter of `sender`, unless its payload is still on its way.
    fn pop_ready(&mut self, sender: WorkerId) -> Option<Letter> {
        let letter = self.queues.get_mut(&sender)?.letters.pop_front_if(|it| it.fetch.is_none())?;
        self.queued_bytes -= letter.cost();
        Some(letter)
    }

    /// The next unopened message of `sender`, if there is room for it. There always is for its
    /// first, so that a stalled sender cannot hold up the others.
    fn pop_unopened(&mut self, sender: WorkerId) -> Option<Arrival> {
        let Queue { letters, unopened } = self.queues.get_mut(&sender)?;
        if letters.is_empty() && unopened.is_empty() {
            self.queues.remove(&sender);
            return None;
        }
        let room = self.window.saturating_sub(self.queued_bytes);
        unopened.pop_front_if(|next| letters.is_empty() || next.envelope.length < room)
    }

    fn end_fetch(&mut self, sender: WorkerId, fetch: Request, has_succeeded: bool) {
        let Some(Queue { letters, .. }) = self.queues.get_mut(&sender) else { return };
        let Some(index) = letters.iter().position(|it| it.fetch == Some(fetch)) else { return };
        letters[index].fetch = None;
        if !has_succeeded {
            // The sender is lost or gave up, and its send has not succeeded either.
            self.queued_bytes -= letters[index].cost();
            letters.remove(index);
        }
    }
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
        let payload = self.mailroom.borrow_mut().held.remove(&data);
        let payload = payload.ok_or_else(|| {
            refusal!(INVALID, "ucp_am_recv_data_nbx: `data_desc` is no payload that a handler kept")
        })?;
        if into.buffer.is_empty() && !payload.is_here() {
            // This is how a client declines a rendezvous. It is no truncation.
            payload.discard(&mut self.engine.borrow_mut());
            return self.skip(options);
        }
        self.transfer_queued(options, into, |engine, buffer, token| {
            payload.receive(engine, buffer, token)
        })
    }

    /// Ends the client's hold on a payload without receiving it. The send of a rendezvous ends
    /// with `status`.
    pub(crate) fn release_payload(&self, data: *mut c_void, status: ucs_status_t) {
        let Some(payload) = self.mailroom.borrow_mut().held.remove(&data) else { return };
        match check(status) {
            Ok(()) => payload.discard(&mut self.engine.borrow_mut()),
            Err(failure) => payload.reject(&mut self.engine.borrow_mut(), failure),
        }
    }

    #[inline(never)]
    pub(super) fn on_arrival(&self, arrival: Arrival) {
        let sender = arrival.envelope.sender;
        let mut mailroom = self.mailroom.borrow_mut();
        if let Some(queue) = mailroom.queues.get_mut(&sender) {
            queue.unopened.push_back(arrival);
            drop(mailroom);
            return self.advance(sender);
        }
        drop(mailroom);
        match self.open_letter(arrival) {
            Some(letter) if letter.fetch.is_some() => self.mailroom.borrow_mut().push(letter),
            Some(letter) => self.deliver(letter),
            None => {}
        }
    }

    pub(super) fn on_fetched(&self, sender: WorkerId, fetch: Request, status: ucs_status_t) {
        self.mailroom.borrow_mut().end_fetch(sender, fetch, status == UCS_OK);
        self.advance(sender);
    }

    /// Delivers the messages of `sender` that are ready, and opens those that there is room for.
    fn advance(&self, sender: WorkerId) {
        loop {
            let ready = self.mailroom.borrow_mut().pop_ready(sender);
            if let Some(letter) = ready {
                self.deliver(letter);
                continue;
            }
            let Some(arrival) = self.mailroom.borrow_mut().pop_unopened(sender) else { return };
            if let Some(letter) = self.open_letter(arrival) {
                self.mailroom.borrow_mut().push(letter);
            }
        }
    }

    /// Takes a message from the engine, and starts fetching its payload if the handler needs it.
    fn open_letter(
        &self,
        Arrival { id, flags, header, envelope, claim }: Arrival,
    ) -> Option<Letter> {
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
            && let Err(failure) = self.fetch(&mut letter)
        {
            self.drop_letter(letter, failure, "its payload could not be fetched");
            return None;
        }
        Some(letter)
    }

    fn fetch(&self, letter: &mut Letter) -> Result<()> {
        let options = Options { is_implicit: true, ..Options::plain(Kind::Payload) };
        let request = self.next_request(&options)?;
        let started = letter.payload.fetch(
            &mut self.engine.borrow_mut(),
            request.token(),
            self.worker.payload_alignment,
        )?;
        if let Started::Done(outcome) = started {
            return check(summarise(outcome).0);
        }
        self.follow(request, options, started, Some(Epilogue::Deliver(letter.payload.sender())));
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
            _ => return self.drop_letter(letter, INVALID, "it has no handler"),
        };
        if status != UCS_INPROGRESS {
            self.release_payload(data, status);
        }
    }

    #[cold]
    fn drop_letter(&self, Letter { id, payload, .. }: Letter, failure: Failure, reason: &str) {
        let sender = payload.sender();
        tagwire_ucs::warn(format_args!(
            "dropped active message {id} from worker {sender}: {reason}"
        ));
        payload.reject(&mut self.engine.borrow_mut(), failure);
    }
}
