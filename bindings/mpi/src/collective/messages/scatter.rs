//! Scatter: small equal blocks down a tree, and any others straight from the root.

use smallvec::SmallVec;
use tagwire::{RecvBuffer, Result, SendBuffer};

use super::blocks::{Blocks, Counts, expect_length};
use super::call::{Call, Kind};
use super::exchange::Leg;
use super::tree::{self, Tree};
use crate::Communicator;
use crate::memory::{View, ViewMut};

impl Communicator {
    /// Cuts `send` at `root` into equal blocks, and puts block `r` into `recv` at rank `r`.
    ///
    /// Other ranks ignore their `send`, which may be empty.
    pub fn scatter<S, R>(&self, send: &S, recv: &mut R, root: usize) -> Result<()>
    where
        S: SendBuffer + ?Sized,
        R: RecvBuffer<Element = S::Element> + ?Sized,
    {
        self.collective(Kind::Scatter, |call| {
            let recv = call.output(recv)?;
            call.agree_on(&[recv.len(), size_of::<S::Element>()]);
            call.agree_on_root(root)?;
            let at_root = source(call, send, Counts::Each(recv.len()), root)?;
            if tree::suits_blocks(recv.len(), call.size) {
                down_the_tree(call, at_root.map(|(send, _)| send), recv, root)
            } else {
                directly(call, at_root, recv, root)
            }
        })
    }

    /// As [`scatter`](Self::scatter), where rank `r` receives `counts[r]` elements.
    ///
    /// Only `root` looks at `counts`.
    pub fn scatterv<S, R>(
        &self,
        send: &S,
        counts: &[usize],
        recv: &mut R,
        root: usize,
    ) -> Result<()>
    where
        S: SendBuffer + ?Sized,
        R: RecvBuffer<Element = S::Element> + ?Sized,
    {
        self.collective(Kind::Scatterv, |call| {
            call.agree_on_root(root)?;
            call.agree_on(&[size_of::<S::Element>()]);
            let (at_root, recv) =
                (source(call, send, Counts::ByRank(counts), root)?, call.output(recv)?);
            if let Some((_, blocks)) = &at_root {
                expect_length::<S::Element>("recv", recv.len(), blocks.one(root).len())?;
            }
            directly(call, at_root, recv, root)
        })
    }
}

type Source<'a> = Option<(View<'a>, Blocks)>;

fn source<'a, S: SendBuffer + ?Sized>(
    call: &Call<'_>,
    send: &'a S,
    counts: Counts<'_>,
    root: usize,
) -> Result<Source<'a>> {
    let describe = || {
        let send = call.input(send)?;
        Ok((send, Blocks::of::<S::Element>(call, "send", send.len(), counts)?))
    };
    (call.rank == root).then(describe).transpose()
}

fn directly(
    call: &Call<'_>,
    at_root: Source<'_>,
    mut recv: ViewMut<'_>,
    root: usize,
) -> Result<()> {
    let Some((send, blocks)) = at_root else { return call.exchange(&mut [Leg::From(root, recv)]) };
    let block = |rank| send.part(blocks.one(rank));
    let others = (1..call.size).map(|distance| call.above(distance));
    let mut legs: SmallVec<[_; 4]> = others.map(|rank| Leg::To(rank, block(rank))).collect();
    call.exchange_while(&mut legs, || recv.copy_from(block(root)))
}

fn down_the_tree(
    call: &Call<'_>,
    send: Option<View<'_>>,
    mut recv: ViewMut<'_>,
    root: usize,
) -> Result<()> {
    let (tree, block) = (Tree::new(call.rank, call.size, root), recv.len());
    let mut hand_out = |held: View<'_>| {
        let part = |ranks| held.part(tree.place(ranks, block));
        let children = tree.children.iter().cloned();
        let mut legs: SmallVec<[_; 4]> =
            children.map(|(to, ranks)| Leg::To(to, part(ranks))).collect();
        call.exchange_while(&mut legs, || recv.copy_from(part(call.rank..call.rank + 1)))
    };
    let Some(parent) = tree.parent else { return send.map_or(Ok(()), hand_out) };
    call.scratch().on_host(tree.ranks.len() * block, |mut held| {
        call.exchange(&mut [Leg::From(parent, held.reborrow())])?;
        hand_out(held.view())
    })
}
