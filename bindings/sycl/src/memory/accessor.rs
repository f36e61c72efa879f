//! A command's declaration of what it does to some memory.

use std::marker::PhantomData;

use super::View;
use crate::Backend;
use crate::order::{Claim, Mode};

/// Declares that a command reads or writes a buffer or some SVM. The queue orders commands by these.
///
/// Pass it to a kernel, which sees a `T*`, or to [`Handler::require`](crate::Handler::require).
/// It keeps the memory alive, and can be used for any number of commands. See the
/// [example](crate#example).
#[derive(Clone)]
pub struct Accessor<T, M, B: Backend> {
    pub(crate) view: View<B>,
    marker: PhantomData<fn(T, M) -> T>,
}

/// An accessor for a `constant T*` parameter in OpenCL C, or a `const T*` in CUDA.
pub type ConstantAccessor<T, B> = Accessor<T, Read, B>;

/// [`Read`], [`Write`] or [`ReadWrite`].
#[expect(private_bounds, reason = "there are no other modes")]
pub trait AccessMode: Copy + Send + Sync + 'static + Effects {}

/// [`Write`] or [`ReadWrite`].
pub trait WriteMode: AccessMode {}

/// The command reads. It follows earlier writers, and fails if one of them did.
#[derive(Clone, Copy, Debug)]
pub struct Read;

/// The command writes. It follows earlier readers and writers, whether or not they succeeded.
#[derive(Clone, Copy, Debug)]
pub struct Write;

/// The command reads and writes. It follows earlier readers and writers, and fails if a writer did.
#[derive(Clone, Copy, Debug)]
pub struct ReadWrite;

impl AccessMode for Read {}
impl AccessMode for Write {}
impl AccessMode for ReadWrite {}
impl WriteMode for Write {}
impl WriteMode for ReadWrite {}

impl<T, M: AccessMode, B: Backend> Accessor<T, M, B> {
    pub(super) fn new(view: &View<B>) -> Self {
        Self { view: view.clone(), marker: PhantomData }
    }

    pub(crate) fn claim(&self) -> Claim<B> {
        self.view.claim(M::MODE)
    }
}

/// What one command touches.
pub(crate) struct Needs<B: Backend> {
    pub(crate) claims: Vec<Claim<B>>,
    /// To be kept alive until the command has ended.
    pub(crate) memory: Vec<View<B>>,
}

impl<B: Backend> Needs<B> {
    pub(crate) fn add<T, M: AccessMode>(&mut self, accessor: &Accessor<T, M, B>) {
        self.claims.push(accessor.claim());
        self.memory.push(accessor.view.clone());
    }
}

pub(crate) trait Effects {
    const MODE: Mode;
}

impl Effects for Read {
    const MODE: Mode = Mode { reads: true, writes: false };
}

impl Effects for Write {
    const MODE: Mode = Mode { reads: false, writes: true };
}

impl Effects for ReadWrite {
    const MODE: Mode = Mode { reads: true, writes: true };
}
