//! The communicator of all ranks.

use std::ops::Deref;

use tagwire::{Context, Result};

use crate::Communicator;
use crate::launcher::{self, Seat};
use crate::peers::Peers;

/// The [`Communicator`] of all the ranks that were started together.
///
/// Any number of threads may use it at once. The rank leaves the job when the world and all the
/// communicators and requests made from it are dropped, so return from `main` rather than call
/// [`exit`](std::process::exit). Leaving does not wait for the other ranks to leave.
#[derive(Debug)]
#[doc(alias("MPI_COMM_WORLD", "MPI_Finalize"))]
pub struct World(Communicator);

impl World {
    /// Joins the job that this process was started in, once every rank has called it.
    ///
    /// Without a launcher the world has one rank. See the [example](crate).
    ///
    /// # Errors
    /// | Kind | When |
    /// |---|---|
    /// | [`InvalidInput`](crate::ErrorKind::InvalidInput) | It is called a second time under a launcher, or a `TAGWIRE_*` variable is malformed |
    /// | [`Unsupported`](crate::ErrorKind::Unsupported) | The environment shows a job of several ranks whose launcher cannot be reached, or the launcher's PMIx library cannot be loaded |
    /// | [`PeerLost`](crate::ErrorKind::PeerLost) | A PMI launcher hangs up or refuses a request |
    /// | [`System`](crate::ErrorKind::System) | A PMIx call fails |
    #[doc(alias("MPI_Init", "MPI_Init_thread"))]
    pub fn init() -> Result<Self> {
        // The launcher comes first, so that a rank which can make no context can still end the job.
        let seat = launcher::find()?;
        Self::join(&Context::new()?, seat)
    }

    pub(crate) fn join(context: &Context, seat: Seat) -> Result<Self> {
        Peers::join(context, seat).map(|peers| Self(Communicator::of_all(peers)))
    }
}

impl Deref for World {
    type Target = Communicator;

    #[inline]
    fn deref(&self) -> &Communicator {
        &self.0
    }
}
