//! Reduce and allreduce: whole buffers in few steps when small, and shares of them when large.

use tagwire::{RecvBuffer, Result, SendBuffer};

use super::blocks::expect_length;
use super::call::{Call, Kind};
use super::exchange::Leg;
use super::partial::Partial;
use super::tree::Tree;
use crate::Communicator;
use crate::memory::{View, ViewMut};
use crate::op::{Op, Reducer};

/// From this size on, halving is faster: it takes twice the steps, but each moves and combines only
/// a share of the buffer.
const LARGE: usize = 64 << 10;

impl Communicator {
    /// Combines the ranks' `send` by `op`, element by element, into `recv` at `root`.
    ///
    /// Other ranks ignore their `recv`, which may be empty.
    pub fn reduce<S, R>(
        &self,
        send: &S,
        recv: &mut R,
        op: impl Op<S::Element>,
        root: usize,
    ) -> Result<()>
    where
        S: SendBuffer + ?Sized,
        R: RecvBuffer<Element = S::Element> + ?Sized,
    {
        self.collective(Kind::Reduce, |call| {
            call.agree_on_root(root)?;
            let send = call.input(send)?;
            let recv = (call.rank == root).then(|| call.output(recv)).transpose()?;
            if let Some(recv) = &recv {
                expect_length::<S::Element>("recv", recv.len(), send.len())?;
            }
            Reducer::with(op, |reducer| reduce(call, reducer, send, recv, root))
        })
    }

    /// As [`reduce`](Self::reduce), into `recv` at every rank. All get the same bits.
    #[inline]
    pub fn allreduce<S, R>(&self, send: &S, recv: &mut R, op: impl Op<S::Element>) -> Result<()>
    where
        S: SendBuffer + ?Sized,
        R: RecvBuffer<Element = S::Element> + ?Sized,
    {
        self.collective(Kind::Allreduce, |call| {
            let (send, recv) = (call.input(send)?, call.output(recv)?);
            expect_length::<S::Element>("recv", recv.len(), send.len())?;
            Reducer::with(op, |reducer| allreduce(call, reducer, Some(send), recv))
        })
    }

    /// As [`allreduce`](Self::allreduce), where the result replaces each rank's own values.
    #[inline]
    pub fn allreduce_in_place<B>(&self, buffer: &mut B, op: impl Op<B::Element>) -> Result<()>
    where
        B: RecvBuffer + ?Sized,
    {
        self.collective(Kind::Allreduce, |call| {
            let buffer = call.output(buffer)?;
            Reducer::with(op, |reducer| allreduce(call, reducer, None, buffer))
        })
    }
}

fn allreduce(
    call: &mut Call<'_>,
    reducer: &Reducer<'_>,
    input: Option<View<'_>>,
    output: ViewMut<'_>,
) -> Result<()> {
    call.agree_on(&[output.len(), reducer.element_size, reducer.identity()]);
    let is_large = output.len() >= LARGE;
    Partial { call, reducer, input, output }.allreduce(is_large)
}

fn reduce(
    call: &mut Call<'_>,
    reducer: &Reducer<'_>,
    send: View<'_>,
    recv: Option<ViewMut<'_>>,
    root: usize,
) -> Result<()> {
    call.agree_on(&[send.len(), reducer.element_size, reducer.identity()]);
    let (call, tree) = (&*call, Tree::new(call.rank, call.size, root));
    let is_large = send.len() >= LARGE && call.size > 2;
    if let Some(parent) = tree.parent.filter(|_| tree.children.is_empty() && !is_large) {
        return call.exchange(&mut [Leg::To(parent, send)]);
    }
    let run = |output: ViewMut<'_>| {
        let mut partial = Partial { call, reducer, input: Some(send), output };
        if is_large {
            return partial.reduce_by_halving(root);
        }
        for &(child, _) in tree.children.iter().rev() {
            partial.trade(child, None, partial.everything())?;
        }
        match tree.parent {
            Some(parent) => call.exchange(&mut [Leg::To(parent, partial.values())]),
            None => partial.settle(),
        }
    };
    recv.map_or_else(|| call.scratch().like(send.region(), run), run)
}
