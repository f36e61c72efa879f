//! The exchange between a grid's neighbours.

use tagwire::Result;

use super::Ranks;
use super::exchange::Leg;
use crate::collective::blocks::Blocks;
use crate::memory::{View, ViewMut};

impl Ranks<'_> {
    /// Sends neighbour number `i` its `part_for(i)`, and fills block `i` of `output` from it.
    pub(in crate::collective) async fn among_neighbours<'v>(
        self,
        part_for: impl Fn(usize) -> View<'v>,
        output: ViewMut<'_>,
        blocks: &Blocks,
    ) -> Result<()> {
        let neighbours = self.call.team.neighbours.as_deref().unwrap_or_default().as_flattened();
        // What goes down an axis arrives from above. Where both neighbours are one rank, only the
        // order of the messages tells them apart.
        let legs = (0..neighbours.len()).flat_map(|way| {
            let opposite = way ^ 1;
            let place = output.part(blocks.one(opposite));
            let receive = neighbours[opposite].map(|from| Leg::From(from, place));
            receive.into_iter().chain(neighbours[way].map(|to| Leg::To(to, part_for(way))))
        });
        self.exchange(legs).await
    }
}
