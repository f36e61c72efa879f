//! Ordered sets of ranks.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use tagwire::{Error, Result};

use crate::Communicator;

/// Some of the world's ranks, in an order. Working with groups involves no other rank.
///
/// Two are equal if they have the same ranks in the same order.
/// [`Communicator::create`] makes a communicator of one.
///
/// ```
/// # tagwire_mpi::run_ranks(3, |world| {
/// let workers = world.group().exclude([0])?;
/// if let Some(workers) = world.create(&workers)? {
///     assert_eq!(workers.sum(world.rank())?, 1 + 2);
/// }
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Debug)]
#[doc(alias("MPI_Group", "MPI_Group_compare"))]
pub struct Group {
    members: Arc<[usize]>,
    /// This rank's rank in the world.
    us: usize,
}

impl Communicator {
    /// This communicator's ranks, as a [`Group`].
    #[doc(alias("MPI_Comm_group", "MPI_Comm_compare"))]
    pub fn group(&self) -> Group {
        Group { members: self.team().members.clone(), us: self.peers().rank }
    }
}

impl Group {
    /// The number of ranks.
    #[doc(alias = "MPI_Group_size")]
    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// This rank's number in the group, if it is in it.
    #[doc(alias = "MPI_Group_rank")]
    pub fn rank(&self) -> Option<usize> {
        self.find(self.us)
    }

    /// Each rank's rank in the world.
    pub fn members(&self) -> &[usize] {
        &self.members
    }

    /// The number in `other` of this group's `rank`, if both have it.
    #[doc(alias = "MPI_Group_translate_ranks")]
    pub fn translate(&self, rank: usize, other: &Self) -> Option<usize> {
        other.find(*self.members.get(rank)?)
    }

    /// The group of these `ranks` of this one, in that order.
    ///
    /// It fails as [`InvalidInput`](crate::ErrorKind::InvalidInput) if one is out of range or is
    /// named twice.
    #[doc(alias("MPI_Group_incl", "MPI_Group_range_incl"))]
    pub fn include(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Self> {
        let mut seen = FxHashSet::default();
        let member = |rank| match self.members.get(rank) {
            Some(&member) if seen.insert(rank) => Ok(member),
            Some(_) => Err(Error::invalid(format!("rank {rank} is named twice"))),
            None => Err(Error::invalid(format!(
                "there is no rank {rank} in a group of {}",
                self.size()
            ))),
        };
        Ok(Self { members: ranks.into_iter().map(member).collect::<Result<_>>()?, us: self.us })
    }

    /// All but these of its `ranks`. It fails as [`include`](Self::include) does.
    #[doc(alias("MPI_Group_excl", "MPI_Group_range_excl"))]
    pub fn exclude(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Self> {
        Ok(self.difference(&self.include(ranks)?))
    }

    /// Its ranks, and then those that only `other` has.
    #[doc(alias = "MPI_Group_union")]
    pub fn union(&self, other: &Self) -> Self {
        let members = [self.members(), other.difference(self).members()].concat();
        Self { members: members.into(), us: self.us }
    }

    /// Those of its ranks that `other` has too.
    #[doc(alias = "MPI_Group_intersection")]
    pub fn intersection(&self, other: &Self) -> Self {
        self.difference(&self.difference(other))
    }

    /// Those of its ranks that `other` lacks.
    #[doc(alias = "MPI_Group_difference")]
    pub fn difference(&self, other: &Self) -> Self {
        let theirs: FxHashSet<_> = other.members.iter().collect();
        let members = self.members.iter().filter(|member| !theirs.contains(member));
        Self { members: members.copied().collect(), us: self.us }
    }

    fn find(&self, member: usize) -> Option<usize> {
        self.members.iter().position(|&it| it == member)
    }
}

impl PartialEq for Group {
    fn eq(&self, other: &Self) -> bool {
        self.members == other.members
    }
}

impl Eq for Group {}
