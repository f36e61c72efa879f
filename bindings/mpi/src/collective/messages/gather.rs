//! Gather: small equal blocks up a tree, and any others straight to the root.

use smallvec::SmallVec;
use tagwire::{RecvBuffer, Result, SendBuffer};

use super::blocks::{Blocks, Counts, expect_length};
use super::call::{Call, Kind};
use super::exchange::Leg;
use super::tree::{self, Tree};
use crate::Communicator;
use crate::memory::{View, ViewMut};

impl Communicator {
    /// Puts every rank's `send`, in the order of the ranks, into `recv` at `root`.
    ///
    /// Other ranks ignore their `recv`, which may be empty.
    pub fn gather<S, R>(&self, send: &S, recv: &mut R, root: usize) -> Result<()>
    where
        S: SendBuffer + ?Sized,
        R: RecvBuffer<Element = S::Element> + ?Sized,
    {
        self.collective(Kind::Gather, |call| {
            let send = call.input(send)?;
            call.agree_on(&[send.len(), size_of::<S::Element>()]);
            call.agree_on_root(root)?;
            let at_root = destination(call, recv, Counts::Each(send.len()), root)?;
            if tree::suits_blocks(send.len(), call.size) {
                up_the_tree(call, send, at_root.map(|(recv, _)| recv), root)
            } else {
                directly(call, send, at_root, root)
            }
        })
    }

    /// As [`gather`](Self::gather), where rank `r` sends `counts[r]` elements.
    ///
    /// Only `root` looks at `counts`.
    pub fn gatherv<S, R>(&self, send: &S, recv: &mut R, counts: &[usize], root: usize) -> Result<()>
    where
        S: SendBuffer + ?Sized,
        R: RecvBuffer<Element = S::Element> + ?Sized,
    {
        self.collective(Kind::Gatherv, |call| {
            let send = call.input(send)?;
            call.agree_on(&[size_of::<S::Element>()]);
            call.agree_on_root(root)?;
            let at_root = destination(call, recv, Counts::ByRank(counts), root)?;
            if let Some((_, blocks)) = &at_root {
                expect_length::<S::Element>("send", send.len(), blocks.one(root).len())?;
            }
            directly(call, send, at_root, root)
        })
    }
}

type Destination<'a> = Option<(ViewMut<'a>, Blocks)>;

fn destination<'a, R: RecvBuffer + ?Sized>(
    call: &Call<'_>,
    recv: &'a mut R,
    counts: Counts<'_>,
    root: usize,
) -> Result<Destination<'a>> {
    if call.rank != root {
        return Ok(None);
    }
    let recv = call.output(recv)?;
    Blocks::of::<R::Element>(call, "recv", recv.len(), counts).map(|blocks| Some((recv, blocks)))
}

fn directly(call: &Call<'_>, send: View<'_>, at_root: Destination<'_>, root: usize) -> Result<()> {
    let Some((recv, blocks)) = at_root else { return call.exchange(&mut [Leg::To(root, send)]) };
    let (mut ours, others) = blocks.cut(call, recv);
    let mut legs: SmallVec<[_; 4]> = others.map(|(rank, block)| Leg::From(rank, block)).collect();
    call.exchange_while(&mut legs, || ours.copy_from(send))
}

fn up_the_tree(
    call: &Call<'_>,
    send: View<'_>,
    recv: Option<ViewMut<'_>>,
    root: usize,
) -> Result<()> {
    let (tree, block) = (Tree::new(call.rank, call.size, root), send.len());
    let collect = |mut held: ViewMut<'_>| {
        held.part(tree.place(call.rank..call.rank + 1, block)).copy_from(send)?;
        for (child, ranks) in tree.children.iter().rev().cloned() {
            call.exchange(&mut [Leg::From(child, held.part(tree.place(ranks, block)))])?;
        }
        tree.parent.map_or(Ok(()), |parent| call.exchange(&mut [Leg::To(parent, held.view())]))
    };
    recv.map_or_else(|| call.scratch().on_host(tree.ranks.len() * block, collect), collect)
}
