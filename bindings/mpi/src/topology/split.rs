//! New communicators, and how their ranks agree on a context.

use std::sync::Arc;

use tagwire::{Error, ErrorKind, Result};

use super::Group;
use crate::collective::{Ledger, host_id};
use crate::{Communicator, tag};

impl Communicator {
    /// A new communicator of the same ranks, with messages and collectives of its own. It is collective,
    /// and fails as [`split`](Self::split) does.
    #[doc(alias = "MPI_Comm_dup")]
    pub fn dup(&self) -> Result<Self> {
        Ok(self.sibling(self.new_ledger()?, self.team().members.clone(), None))
    }

    /// A new communicator of the ranks that give the same `color`. It is collective.
    ///
    /// They are numbered in the order of their keys, and then of their ranks here. It fails
    /// [as any collective does](Self#how-collectives-fail), and as [`Limit`](ErrorKind::Limit) once a rank
    /// has made about 8 million communicators.
    ///
    /// ```
    /// # tagwire_mpi::run_ranks(4, |world| {
    /// let same_parity = world.split(world.rank() % 2, world.rank())?;
    /// assert_eq!(same_parity.rank(), world.rank() / 2);
    /// # Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "MPI_Comm_split")]
    pub fn split(&self, color: usize, key: usize) -> Result<Self> {
        let choices = self.allgather_value([color, key])?;
        let mut ranks: Vec<_> = (0..self.size()).filter(|&it| choices[it][0] == color).collect();
        ranks.sort_by_key(|&rank| choices[rank][1]);
        let members = ranks.iter().map(|&rank| self.team().members[rank]).collect();
        Ok(self.sibling(self.new_ledger()?, members, None))
    }

    /// [Splits](Self::split) off the ranks on this host, in their order here. It is collective.
    ///
    /// Processes in different network namespaces, such as most containers, count as different hosts.
    #[doc(alias("MPI_Comm_split_type", "MPI_COMM_TYPE_SHARED"))]
    pub fn split_by_host(&self) -> Result<Self> {
        self.split(host_id() as usize, 0)
    }

    /// This rank's number among those on its host, by which to choose a GPU. It is collective, and
    /// [fails as such](Self#how-collectives-fail).
    pub fn local_rank(&self) -> Result<usize> {
        let hosts = self.allgather_value(host_id())?;
        Ok(hosts[..self.rank()].iter().filter(|&&host| host == host_id()).count())
    }

    /// A new communicator of the ranks of `group`, in its order, if this rank is one of them.
    ///
    /// Each of them must call it with the same group, and other ranks need not call it. One thread
    /// at a time may do so on one communicator.
    ///
    /// See [`Group`] for an example. It fails as [`InvalidInput`](ErrorKind::InvalidInput) if the group has
    /// a rank that this communicator lacks, or if its ranks pass different groups, and as
    /// [`PeerLost`](ErrorKind::PeerLost) if one of them is lost.
    #[doc(alias("MPI_Comm_create", "MPI_Comm_create_group"))]
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        if let Some(stranger) = group.difference(&self.group()).members().first() {
            let message = format!("the group has rank {stranger}, which the communicator lacks");
            return Err(Error::invalid(message));
        }
        if group.rank().is_none() {
            return Ok(None);
        }
        let members: Arc<[usize]> = group.members().into();
        let channel = Ledger::unlisted(self.team().ledger.context | tag::FOUNDING);
        let founders = self.sibling(channel, members.clone(), None);
        let digest = tag::hash(1, &members);
        let ledger = self.agree_on_ledger(|ours| founders.highest_by_messages(ours, digest))?;
        Ok(Some(self.sibling(ledger, members, None)))
    }

    /// The record of a new communicator of some of our ranks. It is collective.
    pub(super) fn new_ledger(&self) -> Result<Arc<Ledger>> {
        self.agree_on_ledger(|ours| self.max(ours))
    }

    /// Opens a context that is new at every rank, given a way to find the `highest` of their numbers.
    fn agree_on_ledger(&self, highest: impl Fn(u32) -> Result<u32>) -> Result<Arc<Ledger>> {
        self.peers().origin.check()?;
        let ledgers = &self.peers().ledgers;
        loop {
            let context = highest(ledgers.unused_context())?;
            if context >= tag::CONTEXTS {
                let message = format!("a rank has made all of its {} communicators", tag::CONTEXTS);
                return Err(Error::new(ErrorKind::Limit, message));
            }
            // Another thread may have taken it meanwhile, here or at another rank.
            let ledger = ledgers.open(context);
            if let (0, Some(ledger)) = (highest(ledger.is_none().into())?, ledger) {
                return Ok(ledger);
            }
        }
    }

    /// The highest of the ranks' numbers, through rank 0. It fails unless all have the same `digest`.
    fn highest_by_messages(&self, ours: u32, digest: u64) -> Result<u32> {
        let mut agreed = [ours.into(), digest];
        if self.rank() == 0 {
            for rank in 1..self.size() {
                let ([number, theirs], _) = self.recv_value::<[u64; 2]>(rank, 0)?;
                agreed = [number.max(agreed[0]), if theirs == digest { agreed[1] } else { 0 }];
            }
            (1..self.size()).try_for_each(|rank| self.send(rank, 0, &agreed))?;
        } else {
            self.send(0, 0, &agreed)?;
            self.recv(0, 0, &mut agreed)?;
        }
        if agreed[1] != digest {
            return Err(Error::invalid("the ranks passed different groups to `create`"));
        }
        Ok(agreed[0] as u32)
    }
}
