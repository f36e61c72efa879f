//! Reductions on a hypercube: recursive doubling, and Rabenseifner's recursive halving.
//!
//! Partners are first next to each other and then ever further apart, so every step combines two
//! neighbouring runs of ranks, and the order of the operands is kept.

use std::ops::Range;

use tagwire::Result;

use super::exchange::Leg;
use super::partial::Partial;

/// The largest hypercube in a communicator. The first few corners each stand for two ranks.
#[derive(Clone, Copy)]
struct Cube {
    dimensions: u32,
    pairs: usize,
}

impl Cube {
    #[inline]
    fn new(size: usize) -> Self {
        Self { dimensions: size.ilog2(), pairs: size - (1 << size.ilog2()) }
    }

    #[inline]
    fn rank_at(self, corner: usize) -> usize {
        corner + corner.min(self.pairs)
    }
}

impl Partial<'_> {
    /// Leaves the whole result at every rank. If `is_large`, each byte is combined at only one.
    pub(super) fn allreduce(mut self, is_large: bool) -> Result<()> {
        let (call, cube) = (self.call, Cube::new(self.call.size));
        let Some(corner) = self.enter(cube)? else {
            return call.exchange(&mut [Leg::From(call.rank - 1, self.output)]);
        };
        if is_large {
            self.halve(cube, corner)?;
            for dimension in (0..cube.dimensions).rev() {
                let other = corner ^ 1 << dimension;
                let shares = [corner, other].map(|it| self.share(it, dimension + 1));
                let ([ours, theirs], partner) = (self.output.parts(shares), cube.rank_at(other));
                call.exchange(&mut [
                    Leg::To(partner, ours.into_view()),
                    Leg::From(partner, theirs),
                ])?;
            }
        } else {
            for dimension in 0..cube.dimensions {
                let partner = cube.rank_at(corner ^ 1 << dimension);
                self.trade(partner, Some(self.everything()), self.everything())?;
            }
        }
        if corner < cube.pairs {
            call.exchange(&mut [Leg::To(call.rank + 1, self.values())])?;
        }
        self.settle()
    }

    /// Combines each share at one corner, and gathers the shares at `root`. There are several ranks.
    pub(super) fn reduce_by_halving(mut self, root: usize) -> Result<()> {
        let (call, cube) = (self.call, Cube::new(self.call.size));
        if let Some(corner) = self.enter(cube)? {
            self.halve(cube, corner)?;
            if call.rank != root {
                let share = self.values().part(self.share(corner, cube.dimensions));
                call.exchange(&mut [Leg::To(root, share)])?;
            }
        }
        let corners = if call.rank == root { 1 << cube.dimensions } else { 0 };
        (0..corners).filter(|&corner| cube.rank_at(corner) != root).try_for_each(|corner| {
            let share = self.share(corner, cube.dimensions);
            call.exchange(&mut [Leg::From(cube.rank_at(corner), self.output.part(share))])
        })
    }

    /// Our corner, unless we are the second of a pair and have handed our values to the first.
    #[inline]
    fn enter(&mut self, cube: Cube) -> Result<Option<usize>> {
        let rank = self.call.rank;
        if rank >= 2 * cube.pairs {
            Ok(Some(rank - cube.pairs))
        } else if rank.is_multiple_of(2) {
            self.trade(rank + 1, None, self.everything()).map(|()| Some(rank / 2))
        } else {
            self.call.exchange(&mut [Leg::To(rank - 1, self.values())]).map(|()| None)
        }
    }

    fn halve(&mut self, cube: Cube, corner: usize) -> Result<()> {
        (0..cube.dimensions).try_for_each(|dimension| {
            let other = corner ^ 1 << dimension;
            let [given, kept] = [other, corner].map(|it| self.share(it, dimension + 1));
            self.trade(cube.rank_at(other), Some(given), kept)
        })
    }

    /// The range of bytes that `corner` reduces after that many halvings.
    fn share(&self, corner: usize, halvings: u32) -> Range<usize> {
        let element = self.reducer.element_size;
        (0..halvings).fold(self.everything(), |share, dimension| {
            let middle = share.start + share.len() / element / 2 * element;
            if corner & 1 << dimension == 0 { share.start..middle } else { middle..share.end }
        })
    }
}
