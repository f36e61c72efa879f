//! Broadcast: down a tree, or when large a scatter and then a ring, which load all links evenly.

use smallvec::SmallVec;
use tagwire::{RecvBuffer, Result};

use super::allgather::ring;
use super::blocks::Blocks;
use super::call::{Call, Kind};
use super::exchange::Leg;
use super::tree::Tree;
use crate::Communicator;
use crate::memory::ViewMut;

/// The ring takes a step for each rank, which pays once each moves this much.
const RING_BLOCK: usize = 64 << 10;

impl Communicator {
    /// Copies the `buffer` of rank `root` into that of every other rank.
    pub fn broadcast<B: RecvBuffer + ?Sized>(&self, buffer: &mut B, root: usize) -> Result<()> {
        self.collective(Kind::Broadcast, |call| {
            let buffer = call.output(buffer)?;
            call.agree_on(&[buffer.len(), size_of::<B::Element>()]);
            call.agree_on_root(root)?;
            broadcast(call, buffer, root)
        })
    }
}

fn broadcast(call: &Call<'_>, mut buffer: ViewMut<'_>, root: usize) -> Result<()> {
    let (tree, length) = (Tree::new(call.rank, call.size, root), buffer.len());
    let is_large = call.size > 3 && length / call.size >= RING_BLOCK;
    let blocks = is_large.then(|| Blocks::spread(length, call.size));
    let share = |ranks| blocks.as_ref().map_or(0..length, |blocks| blocks.span(ranks));
    if let Some(parent) = tree.parent {
        call.exchange(&mut [Leg::From(parent, buffer.part(share(tree.ranks)))])?;
    }
    let to_child = |(child, ranks)| Leg::To(child, buffer.view().part(share(ranks)));
    call.exchange(&mut tree.children.into_iter().map(to_child).collect::<SmallVec<[_; 4]>>())?;
    blocks.map_or(Ok(()), |blocks| ring(call, buffer, &blocks, Some(root)))
}
