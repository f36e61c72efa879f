//! Collectives by messages, which work on any links and any memory, for any number of ranks.

mod allgather;
mod alltoall;
mod barrier;
mod broadcast;
mod exchange;
mod gather;
mod halving;
mod neighbours;
mod partial;
mod reduce;
mod reduce_scatter;
mod scan;
mod scatter;
mod tree;

pub(super) use self::exchange::copy_by_message;
use super::call::Call;

/// The ranks that an algorithm runs among: all of a communicator's, or its hosts' leaders.
#[derive(Clone, Copy)]
pub(super) struct Ranks<'a> {
    call: &'a Call<'a>,
    /// Each one's rank in the world.
    members: &'a [usize],
    rank: usize,
    pub(super) size: usize,
}

impl<'a> Ranks<'a> {
    pub(super) fn all(call: &'a Call<'a>) -> Self {
        Self::among(call, &call.team.members, call.team.rank)
    }

    pub(super) fn among(call: &'a Call<'a>, members: &'a [usize], rank: usize) -> Self {
        Self { call, members, rank, size: members.len() }
    }

    /// The rank `distance` places above ours, around the ring. It is at most the size.
    fn above(self, distance: usize) -> usize {
        let rank = self.rank + distance;
        if rank >= self.size { rank - self.size } else { rank }
    }

    fn below(self, distance: usize) -> usize {
        self.above(self.size - distance)
    }

    /// The other ranks, going up the ring from ours.
    fn others(self) -> impl Iterator<Item = usize> {
        (1..self.size).map(move |distance| self.above(distance))
    }

    /// 1, 2, 4 and so on, below the size.
    fn doubling_distances(self) -> impl Iterator<Item = usize> {
        (0..self.size.next_power_of_two().ilog2()).map(|power| 1 << power)
    }
}
