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
    pub(super) async fn allreduce(mut self, is_large: bool) -> Result<()> {
        let (ranks, cube) = (self.ranks, Cube::new(self.ranks.size));
        let Some(corner) = self.enter(cube).await? else {
            return ranks.exchange([Leg::From(ranks.rank - 1, self.output)]).await;
        };
        if is_large {
            self.halve(cube, corner).await?;
            for dimension in (0..cube.dimensions).rev() {
                let other = corner ^ 1 << dimension;
                let share = |corner| self.output.part(self.share(corner, dimension + 1));
                let (ours, partner) = (share(corner).view(), cube.rank_at(other));
                ranks.exchange([Leg::To(partner, ours), Leg::From(partner, share(other))]).await?;
            }
        } else {
            for dimension in 0..cube.dimensions {
                let partner = cube.rank_at(corner ^ 1 << dimension);
                self.trade(partner, Some(self.everything()), self.everything()).await?;
            }
        }
        if corner < cube.pairs {
            ranks.exchange([Leg::To(ranks.rank + 1, self.values())]).await?;
        }
        self.settle()
    }

    /// Combines each share at one corner, and gathers the shares at `root`. There are several ranks.
    pub(super) async fn reduce_by_halving(mut self, root: usize) -> Result<()> {
        let (ranks, cube) = (self.ranks, Cube::new(self.ranks.size));
        if let Some(corner) = self.enter(cube).await? {
            self.halve(cube, corner).await?;
            if ranks.rank != root {
                let share = self.values().part(self.share(corner, cube.dimensions));
                ranks.exchange([Leg::To(root, share)]).await?;
            }
        }
        let corners = 0..if ranks.rank == root { 1 << cube.dimensions } else { 0 };
        let share = |corner| self.output.part(self.share(corner, cube.dimensions));
        let others = corners.filter(|&corner| cube.rank_at(corner) != root);
        ranks.exchange(others.map(|corner| Leg::From(cube.rank_at(corner), share(corner)))).await
    }

    /// Our corner, unless we are the second of a pair and have handed our values to the first.
    async fn enter(&mut self, cube: Cube) -> Result<Option<usize>> {
        let rank = self.ranks.rank;
        if rank >= 2 * cube.pairs {
            Ok(Some(rank - cube.pairs))
        } else if rank.is_multiple_of(2) {
            self.trade(rank + 1, None, self.everything()).await.map(|()| Some(rank / 2))
        } else {
            self.ranks.exchange([Leg::To(rank - 1, self.values())]).await.map(|()| None)
        }
    }

    async fn halve(&mut self, cube: Cube, corner: usize) -> Result<()> {
        for dimension in 0..cube.dimensions {
            let other = corner ^ 1 << dimension;
            let [given, kept] = [other, corner].map(|it| self.share(it, dimension + 1));
            self.trade(cube.rank_at(other), Some(given), kept).await?;
        }
        Ok(())
    }

    /// The range of bytes that `corner` reduces after that many halvings.
    fn share(&self, corner: usize, halvings: u32) -> Range<usize> {
        let element = self.reducer.element_size();
        (0..halvings).fold(self.everything(), |share, dimension| {
            let middle = share.start + share.len() / element / 2 * element;
            if corner & 1 << dimension == 0 { share.start..middle } else { middle..share.end }
        })
    }
}
