//! Ending the whole job.

use crate::{Communicator, launcher};

impl Communicator {
    /// Ends every rank of the job, not only those of this communicator, with the exit code `code`.
    ///
    /// It is not collective, and runs no destructors. The launcher exits with `code`, except
    /// `srun --mpi=pmi2`, whose protocol carries none. Without a launcher, as under
    /// [`run_ranks`](crate::run_ranks), this process exits with it.
    ///
    /// ```no_run
    /// let world = tagwire_mpi::World::init()?;
    /// if let Err(error) = std::fs::read("mesh.bin") {
    ///     eprintln!("cannot read the mesh: {error}");
    ///     world.abort(3);
    /// }
    /// # Ok::<(), tagwire_mpi::Error>(())
    /// ```
    #[doc(alias = "MPI_Abort")]
    pub fn abort(&self, code: u8) -> ! {
        launcher::abort(code)
    }
}
