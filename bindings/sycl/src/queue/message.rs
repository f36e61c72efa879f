//! Sends and receives as commands.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use bytemuck::Pod;
use futures_lite::future;
use tagwire::buffer::RawBuffer;
use tagwire::{Done, Endpoint, Envelope, Failed, Match, Request, Shared, SharedWorker};

use super::Handler;
use super::lanes::Lane;
use crate::memory::{View, staging};
use crate::order::Node;
use crate::{Backend, Data, ErrorKind, Event, Result, Span};

impl<B: Backend> Handler<'_, B> {
    /// Submits a send of `data`, which is a buffer, a sub-buffer or a range of SVM.
    ///
    /// It follows the commands that write `data`, and the work that is on the native queue now. A
    /// queue's sends with one tag to one peer leave in the order in which they were submitted.
    /// See the [example](crate::Queue). Its event fails [as any send does](Endpoint#how-sends-fail).
    ///
    /// Elements are plain data. `bool` and padded types are for kernels only:
    ///
    /// ```compile_fail,E0277
    /// # use {tagwire::{Endpoint, Shared, SharedWorker}, tagwire_sycl::*};
    /// fn send(queue: &Queue<Cuda>, peer: &Endpoint<Shared>, data: &Buffer<bool, Cuda>) {
    ///     queue.handler().send(peer, 0, data);
    /// }
    /// ```
    /// ```compile_fail,E0277
    /// # use {tagwire::{Endpoint, Shared, SharedWorker}, tagwire_sycl::*};
    /// fn recv(queue: &Queue<Cuda>, worker: &SharedWorker, data: &Buffer<Vector<f32, 3>, Cuda>) {
    ///     queue.handler().recv(worker, 0, data);
    /// }
    /// ```
    pub fn send<T: Data + Pod>(
        self,
        peer: &Endpoint<Shared>,
        tag: u64,
        data: &impl Deref<Target = Span<T, B>>,
    ) -> Result<Event<B>> {
        let lane = Lane::Send { from: peer.worker().id(), to: peer.id(), tag };
        let accessor = data.read();
        let (peer, view) = (peer.clone(), accessor.view.clone());
        self.require(&accessor).submit_in_lane(lane, move |node| async move {
            // SAFETY: the command has the turn to read until it ends.
            if let Some(direct) = unsafe { in_place(&view) } {
                return Ok(complete(&node, peer.isend(tag, direct)).await.map(drop)?);
            }
            // SAFETY: as above, and plain data has no uninitialised byte.
            let copy = unsafe { view.to_vec::<u8>() }?;
            Ok(complete(&node, peer.isend(tag, copy)).await.map(drop)?)
        })
    }

    /// Submits a receive into `data`, of a message that `pattern`, or a bare tag, accepts.
    ///
    /// It follows the commands that use `data`, and the work that is on the native queue now.
    /// Commands that use `data` later are held on the host until the message is all there. A
    /// queue's receives that could take the same message are posted in the order of submission.
    ///
    /// A shorter message leaves the rest of `data` alone. A longer one fills it, and is
    /// [`Truncated`](ErrorKind::Truncated). See the [example](crate::Queue) and
    /// [how receives fail](tagwire::Worker#how-receives-fail).
    pub fn recv<T: Data + Pod>(
        self,
        worker: &SharedWorker,
        pattern: impl Into<Match>,
        data: &impl Deref<Target = Span<T, B>>,
    ) -> Result<Receive<B>> {
        let (pattern, envelope) = (pattern.into(), Arc::new(OnceLock::new()));
        let lane = Lane::Receive { at: worker.id(), pattern };
        // Safe code may make `data` another span each time that it is dereferenced.
        let accessor = data.write();
        let (worker, view, report) = (worker.clone(), accessor.view.clone(), envelope.clone());
        let event = self.require(&accessor).submit_in_lane(lane, move |node| async move {
            // SAFETY: the command has the turn to write until it ends, and any bytes are valid.
            let envelope = unsafe { receive(&node, &worker, pattern, &view) }.await?;
            report.get_or_init(|| envelope);
            Ok(())
        })?;
        Ok(Receive { event, envelope })
    }
}

/// A submitted receive: an [`Event`] that also tells what arrived.
#[derive(Clone)]
pub struct Receive<B: Backend> {
    event: Event<B>,
    envelope: Arc<OnceLock<Envelope>>,
}

impl<B: Backend> Receive<B> {
    /// As [`Event::wait`], and gives the message's tag, length in bytes and sender.
    pub fn wait(&self) -> Result<Envelope> {
        self.event.wait().map(|()| *self.envelope.wait())
    }
}

impl<B: Backend> Deref for Receive<B> {
    type Target = Event<B>;

    fn deref(&self) -> &Event<B> {
        &self.event
    }
}

impl<B: Backend> fmt::Debug for Receive<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Receive").field(&self.event).field(&self.envelope.get()).finish()
    }
}

/// # Safety
/// The caller has the turn to write until this is done, and the elements are plain data.
async unsafe fn receive<B: Backend>(
    node: &Node<B>,
    worker: &SharedWorker,
    pattern: Match,
    view: &View<B>,
) -> Result<Envelope> {
    // SAFETY: the caller's promise.
    if let Some(direct) = unsafe { in_place(view) } {
        return Ok(complete(node, worker.irecv(pattern, direct)).await?.envelope);
    }
    let mut copy = staging::<u8>(view.size())?;
    copy.resize(view.size(), 0);
    let (arrived, result) = match complete(node, worker.irecv(pattern, copy)).await {
        Ok(Done { mut buffer, envelope }) => {
            buffer.truncate(envelope.length);
            (buffer, Ok(envelope))
        }
        Err(Failed { buffer, error }) if matches!(error.kind(), ErrorKind::Truncated { .. }) => {
            (buffer, Err(error))
        }
        Err(failed) => return Err(failed.error),
    };
    // SAFETY: the caller's promise.
    unsafe { view.upload(&arrived) }.and(result)
}

/// The memory itself, if Tagwire can reach it. Otherwise it must go through a host copy.
///
/// # Safety
/// The caller has the turn for what it does with the result, until that is complete.
unsafe fn in_place<B: Backend>(view: &View<B>) -> Option<RawBuffer> {
    // SAFETY: the caller's promise, and a command keeps its memory alive.
    B::transfer_address(view.place()).map(|start| unsafe { RawBuffer::new(start, view.size()) })
}

/// Sees a request that has just been posted through to its end, even if it is cancelled.
async fn complete<B: Backend, D: Send + 'static>(
    node: &Node<B>,
    mut request: Request<D, Shared>,
) -> Result<Done<D>, Failed<D>> {
    node.begin();
    let cancelled = async {
        node.cancelled().await;
        None
    };
    if let Some(result) = future::or(async { Some((&mut request).await) }, cancelled).await {
        return result;
    }
    request.cancel();
    request.await
}
