//! The arguments of a collective, without their types.

use tagwire::buffer::Buffer;
use tagwire::{Pod, RecvBuffer, Result, SendBuffer};

use super::signature::Kind;
use crate::element::Element;
use crate::op::{Op, Reducer};

/// From this many bytes on, it is worth waking the driver for a collective.
const LARGE: usize = 16 << 10;

/// Each argument has a method of its own name, by which [`forms`](super::forms) passes it.
pub(super) struct Task<'a> {
    pub(super) kind: Kind,
    pub(super) element: Element,
    /// Absent if the call works in place. An error counts only if this rank uses the buffer.
    pub(super) send: Option<Result<Buffer>>,
    pub(super) recv: Result<Buffer>,
    pub(super) root: usize,
    pub(super) counts: Vec<usize>,
    pub(super) send_counts: Vec<usize>,
    pub(super) op: Option<Reducer<'a>>,
}

impl<'a> Task<'a> {
    /// # Safety
    /// The buffers that it is given must stay borrowed, or be owned and untouched, for as long as
    /// the task or the collective made from it exists.
    #[inline(always)]
    pub(super) unsafe fn new<T: Pod>(kind: Kind) -> Self {
        let (element, counts, send_counts) = (Element::of::<T>(), Vec::new(), Vec::new());
        Self {
            kind,
            element,
            send: None,
            recv: Ok(Buffer::EMPTY),
            root: 0,
            counts,
            send_counts,
            op: None,
        }
    }

    #[inline(always)]
    pub(super) fn send(&mut self, send: &(impl SendBuffer + ?Sized)) {
        // SAFETY: the promise made to `new`.
        self.send = Some(unsafe { send.source() });
    }

    #[inline(always)]
    pub(super) fn recv(&mut self, recv: &mut (impl RecvBuffer + ?Sized)) {
        // SAFETY: the promise made to `new`.
        self.recv = unsafe { recv.destination() };
    }

    #[inline(always)]
    pub(super) fn buffer(&mut self, buffer: &mut (impl RecvBuffer + ?Sized)) {
        self.recv(buffer);
    }

    #[inline(always)]
    pub(super) fn root(&mut self, root: usize) {
        self.root = root;
    }

    #[inline(always)]
    pub(super) fn op<T: Pod>(&mut self, op: impl Op<T> + 'a) {
        self.op = Some(Reducer::new(op));
    }

    pub(super) fn counts(&mut self, counts: &[usize]) {
        self.counts = counts.into();
    }

    pub(super) fn recv_counts(&mut self, counts: &[usize]) {
        self.counts(counts);
    }

    pub(super) fn send_counts(&mut self, counts: &[usize]) {
        self.send_counts = counts.into();
    }

    /// Whether it has an operation of the program's.
    pub(super) fn needs_caller(&self) -> bool {
        self.op.as_ref().is_some_and(|op| op.built_in().is_none())
    }

    /// Whether its first step would hold up the caller.
    pub(super) fn is_large(&self) -> bool {
        let mut buffers = self.send.iter().chain([&self.recv]).flatten();
        buffers.any(|buffer| buffer.len() >= LARGE || !buffer.memory_type().is_host())
    }
}
