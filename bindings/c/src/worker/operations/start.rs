//! Starting an operation, and choosing between a request and an immediate answer.

use std::ffi::c_void;

use tagwire::engine::{
    Buffer, EndpointId, Engine, Envelope, Handle, Outcome, Quick, Started, Token,
};
use tagwire::memory::Region;

use super::Operations;
use super::complete::summarise;
use super::completions::OnComplete;
use crate::abi::*;
use crate::boundary::{Result, status_pointer};
use crate::data::Data;
use crate::generic::Staged;
use crate::options::{Kind, Options};
use crate::request::{Callback, Owner, Request, Stage};

impl Operations {
    /// As [`transfer`](Self::transfer), on the engine's fast path. Gives nothing if that does not apply.
    #[inline(always)]
    pub(crate) fn transfer_quickly(
        &self,
        options: &Options,
        region: Region,
        operation: impl FnOnce(&mut Engine, Region, Token) -> Option<Quick>,
    ) -> Option<ucs_status_ptr_t> {
        let options = &options.knowing(Some(region));
        let request = self.next_request(options).ok()?;
        let quick = operation(&mut self.engine(), region, request.token())?;
        Some(match quick {
            Quick::Pending(handle) => self.open(request, options, handle).handle(),
            Quick::Done(Envelope { tag, length, .. })
                if !options.wants_request || options.kind == Kind::Receive =>
            {
                let info = ucp_tag_recv_info_t { sender_tag: tag, length };
                if options.wants_request {
                    // `MPI_Irecv` of a message that is waiting.
                    options.report(info);
                    self.open(request, options, Handle::default()).complete(UCS_OK, info);
                    request.handle()
                } else {
                    self.answer(request, options, UCS_OK, info)
                }
            }
            done => self.follow(request, Options { ..*options }, done.into(), None),
        })
    }

    /// [`transfer`](Self::transfer), out of line, for when the fast path does not apply. Data that
    /// `is_settled` has no blocking GPU copy to wait for. A send gives its `peer`.
    ///
    /// # Safety
    /// As [`Data::new`].
    #[inline(never)]
    pub(crate) unsafe fn transfer_slowly(
        &self,
        options: Options,
        (start, count): (*const c_void, usize),
        (is_settled, peer): (bool, Option<EndpointId>),
        operation: impl FnOnce(&mut Engine, Buffer, Token) -> Started,
    ) -> Result<ucs_status_ptr_t> {
        // SAFETY: the caller's promise.
        let data = unsafe {
            match is_settled.then(|| Data::contiguous(start, count, &options)).flatten() {
                Some(memory) => Data { buffer: memory.region().into(), staged: None },
                None => self.message((start, count), &options, peer)?,
            }
        };
        self.transfer(&options, data, operation)
    }

    /// See [`Data::of_message`].
    ///
    /// # Safety
    /// As [`Data::new`].
    #[inline(always)]
    pub(crate) unsafe fn message(
        &self,
        data: (*const c_void, usize),
        options: &Options,
        peer: Option<EndpointId>,
    ) -> Result<Data> {
        // SAFETY: the caller's promise.
        unsafe { Data::of_message(data, options, (&self.engine, peer)) }
    }

    /// Starts an operation on `data`, and gives what an `_nbx` function returns.
    #[inline(always)]
    pub(crate) fn transfer(
        &self,
        options: &Options,
        Data { buffer, staged }: Data,
        operation: impl FnOnce(&mut Engine, Buffer, Token) -> Started,
    ) -> Result<ucs_status_ptr_t> {
        let options = &Options { memory: Some(buffer.memory_type()), ..*options };
        let request = self.next_request(options)?;
        let started = operation(&mut self.engine(), buffer, request.token());
        Ok(match (started, staged) {
            (Started::Pending(handle), None) => self.open(request, options, handle).handle(),
            (Started::Done(outcome), staged)
                if !options.wants_request && staged.as_ref().is_none_or(Staged::is_packed) =>
            {
                let (status, info) = summarise(outcome);
                self.answer(request, options, status, info)
            }
            (started, staged) => {
                self.follow(request, *options, started, staged.map(OnComplete::Unpack))
            }
        })
    }

    /// As [`transfer`](Self::transfer), for an operation that the engine reports by an event even
    /// if it is over at once.
    pub(crate) fn transfer_queued(
        &self,
        options: &Options,
        data: Data,
        operation: impl FnOnce(&mut Engine, Buffer, Token) -> Started,
    ) -> Result<ucs_status_ptr_t> {
        self.transfer(options, data, |engine, buffer, token| {
            match operation(engine, buffer, token) {
                pending @ Started::Pending(_) => {
                    engine.take_outcome(token).map_or(pending, Started::Done)
                }
                done => done,
            }
        })
    }

    /// What an `_nbx` function returns when there is nothing to do.
    pub(crate) fn skip(&self, options: &Options) -> Result<ucs_status_ptr_t> {
        self.transfer(options, Data::NONE, |_, _, _| self.done())
    }

    /// The start of an operation that had nothing to do.
    pub(super) fn done(&self) -> Started {
        let envelope = Envelope { tag: 0, length: 0, sender: self.id };
        Started::Done(Outcome { envelope, error: None })
    }

    /// The request that the next operation will have, if it needs one.
    #[inline(always)]
    pub(crate) fn next_request(&self, options: &Options) -> Result<Request> {
        options.request.map_or_else(|| self.pool.peek(), Ok)
    }

    /// Gives an operation that has just started its request, whether or not it is over.
    #[inline(never)]
    pub(crate) fn follow(
        &self,
        request: Request,
        options: Options,
        started: Started,
        action: Option<OnComplete>,
    ) -> ucs_status_ptr_t {
        let (handle, outcome) = match started {
            Started::Pending(handle) => (handle, None),
            Started::Done(outcome) => (Handle::default(), Some(outcome)),
        };
        self.open(request, &options, handle);
        if let Some(action) = action {
            self.completions.set_action(request, action);
        }
        outcome.map_or(request.handle(), |outcome| self.finish_at_once(request, &options, outcome))
    }

    /// Reports an operation that was over at once, and needs no request of ours.
    #[inline(always)]
    fn answer(
        &self,
        request: Request,
        options: &Options,
        status: ucs_status_t,
        info: ucp_tag_recv_info_t,
    ) -> ucs_status_ptr_t {
        if options.request.is_some() {
            // A blocking `MPI_Recv` looks only there.
            let silent = Options { callback: Callback::None, ..*options };
            self.open(request, &silent, Handle::default()).complete(status, info);
        }
        options.report(info);
        status_pointer(status)
    }

    #[inline(always)]
    fn open(&self, request: Request, options: &Options, handle: Handle) -> Request {
        let owner = if options.request.is_some() {
            Owner::Nobody
        } else {
            self.pool.take(request);
            if options.is_implicit { Owner::Worker } else { Owner::Client }
        };
        let stage = options.endpoint.map_or(Stage::Pending(handle), Stage::Accessing);
        request.open((self.worker, self.origin), owner, stage, options.for_request());
        request
    }

    fn finish_at_once(
        &self,
        request: Request,
        options: &Options,
        outcome: Outcome,
    ) -> ucs_status_ptr_t {
        // Only a tagged receive's callback may run before its call returns.
        let may_call = options.kind == Kind::Receive;
        let is_returned = options.wants_request && (may_call || outcome.error.is_none());
        if is_returned && !may_call && !matches!(options.callback, Callback::None) {
            options.report(ucp_tag_recv_info_t { sender_tag: 0, length: outcome.envelope.length });
            self.completions.defer(request, outcome);
            return request.handle();
        }
        if !is_returned {
            request.header().callback.set(Callback::None);
        }
        let (status, info) = summarise(outcome);
        let (status, _) = self.run_action(request, status, info.length);
        options.report(info);
        request.complete(status, info);
        if is_returned {
            return request.handle();
        }
        if options.request.is_none() {
            self.pool.put(request);
        }
        status_pointer(status)
    }
}
