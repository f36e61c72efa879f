//! Active messages: a handler at the peer, in place of a receive.

use std::future::poll_fn;
use std::task::Poll;

use super::Launch;
use crate::buffer::{Lease, reading};
use crate::engine::{Arrival, Engine, Handle, Started};
use crate::{
    Claimed, Endpoint, Error, Local, Mode, OwnedBuffer, Request, Result, SendBuffer, Shared, Worker,
};

/// A message that runs a handler at the peer, in place of matching a receive.
///
/// ```
/// # let worker = tagwire::Context::new()?.worker()?;
/// const SUM: u16 = 5;
/// worker.on_message(SUM, |message| {
///     let numbers = message.payload.recv_vec::<u64>().unwrap();
///     let (client, tag) = (message.payload.reply_endpoint().unwrap(), message.header[0]);
///     client.send(tag.into(), &[numbers.iter().sum::<u64>()]).unwrap();
/// });
///
/// # let server = worker.connect(&worker.address())?;
/// // At a client. The header names the tag of the reply.
/// server.send_active(SUM, &[42], &[1u64, 2, 3])?;
/// assert_eq!(server.worker().recv_vec::<u64>(42)?.0, [6]);
/// # Ok::<(), tagwire::Error>(())
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub struct ActiveMessage<M: Mode = Local> {
    /// The header, which always comes at once.
    pub header: Vec<u8>,
    /// The payload, to be received into any buffer, now or later. Its tag is the handler's id.
    pub payload: Claimed<M>,
}

impl Worker<Local> {
    /// Has `handler` called with each active message for `id`, including those that have already come.
    ///
    /// Handlers run one at a time, in the order of arrival, inside calls that wait or make progress.
    /// They may use the worker. One that captures the worker or an endpoint keeps the worker alive
    /// until it is [removed](Self::remove_handler); the message gives both without that.
    ///
    /// See [`ActiveMessage`] for an example.
    pub fn on_message(&self, id: u16, handler: impl FnMut(ActiveMessage) + 'static) {
        self.set_handler(id, Box::new(handler));
    }
}

impl Worker<Shared> {
    /// As for a [`Local`] worker. The handler runs on whichever thread makes progress.
    pub fn on_message(&self, id: u16, handler: impl FnMut(ActiveMessage<Shared>) + Send + 'static) {
        self.set_handler(id, Box::new(handler));
    }
}

impl<M: Mode> Worker<M> {
    /// Drops the handler for `id`. Messages for `id` are then queued until another is set.
    pub fn remove_handler(&self, id: u16) {
        drop(self.enter(|state| state.handlers().remove(id)));
    }

    /// Runs the handlers as messages come, for as long as it is awaited. It is all that an async
    /// server needs to do. It ends only in a forked child, as [`Forked`](crate::ErrorKind::Forked).
    ///
    /// ```
    /// # async fn server(worker: tagwire::Worker) -> tagwire::Result<()> {
    /// worker.on_message(1, |message| println!("{:?}", message.header));
    /// Err(worker.serve().await)
    /// # }
    /// ```
    pub async fn serve(&self) -> Error {
        let endless = |_: &mut Engine, _| Started::Pending(Handle::default());
        let serving = Serving(self, self.enter(|state| state.launch(endless)));
        poll_fn(|context| {
            self.poll(serving.1, context.waker());
            self.enter(|state| state.engine().check()).err().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Runs the handlers of the messages that have come. Returns whether there were any.
    #[inline(never)]
    pub(super) fn dispatch(&self) -> bool {
        let mut worked = false;
        while let Some((mut running, arrival)) = self.next_call() {
            let Arrival { header, claim, envelope, .. } = arrival;
            let message =
                ActiveMessage { header, payload: Claimed::new(self.clone(), claim, envelope) };
            if let Some(handler) = &mut running.handler {
                handler(message);
            }
            worked = true;
        }
        worked
    }

    fn set_handler(&self, id: u16, handler: Box<M::Handler>) {
        let replaced = self.enter(|state| {
            state.wake();
            state.handlers().insert(id, handler)
        });
        drop(replaced);
    }

    #[inline(always)]
    fn next_call(&self) -> Option<(Running<'_, M>, Arrival)> {
        self.enter(
            #[inline(always)]
            |state| {
                let (handler, arrival) = state.handlers().begin_call()?;
                Some((Running { worker: self, id: arrival.id, handler: Some(handler) }, arrival))
            },
        )
    }
}

/// The place among a worker's operations under which a task that serves it is woken.
struct Serving<'w, M: Mode>(&'w Worker<M>, Launch);

impl<M: Mode> Drop for Serving<'_, M> {
    fn drop(&mut self) {
        self.0.enter(|state| state.forget(self.1));
    }
}

/// A handler that is out of its table. It goes back on drop, unless it was replaced or removed meanwhile.
struct Running<'w, M: Mode> {
    worker: &'w Worker<M>,
    id: u16,
    handler: Option<Box<M::Handler>>,
}

impl<M: Mode> Drop for Running<'_, M> {
    #[inline(always)]
    fn drop(&mut self) {
        self.worker.enter(
            #[inline(always)]
            |state| {
                state.handlers().end_call(self.id, &mut self.handler);
                // Another thread may be waiting for what the handler has done.
                state.wake_any();
            },
        );
    }
}

impl<M: Mode> Endpoint<M> {
    /// Sends an active message to the peer's handler `id`, and waits until `payload` is free again.
    ///
    /// A large payload waits here until the handler receives it. See [`ActiveMessage`] for an example.
    ///
    /// # Errors
    /// Those of [any send](Endpoint#how-sends-fail), and [`InvalidInput`](crate::ErrorKind::InvalidInput)
    /// for a header of over 4 KiB. If the peer has no such handler, the message waits there for one.
    pub fn send_active<B: SendBuffer + ?Sized>(
        &self,
        id: u16,
        header: &[u8],
        payload: &B,
    ) -> Result<()> {
        reading(payload, |payload| {
            self.worker
                .complete_with(|state| state.send_active(self.peer, id, header, payload))
                .map(drop)
        })
    }

    /// Starts a [`send_active`](Self::send_active). The header is copied at once.
    pub fn isend_active<B: SendBuffer + OwnedBuffer>(
        &self,
        id: u16,
        header: &[u8],
        payload: B,
    ) -> Request<B, M> {
        Request::start_with(&self.worker, Lease::to_read(payload), |state, payload| {
            state.send_active(self.peer, id, header, payload)
        })
    }
}
