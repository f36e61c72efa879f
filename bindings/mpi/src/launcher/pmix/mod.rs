//! The client of PMIx: Open MPI's `mpirun`, and `srun --mpi=pmix`.

mod library;
mod types;

use std::ffi::{CStr, CString};

use tagwire::{Address, Error, Result};

use self::library::Session;
use super::ending::{self, Control, GRACE};
use super::{Launcher, Seat, slurm};

const ADDRESS: &CStr = c"tagwire.address";

/// Aborts through a session of its own. That shares the rank's connection while there is one, and
/// connects again after the rank has left.
struct Aborter;

pub(super) fn connect() -> Result<Seat> {
    let session = Session::start()?;
    ending::enrol(session.rank(), Aborter);
    slurm::join_pmix(session.namespace());
    Ok(Seat { rank: session.rank(), size: session.job_size()?, launcher: Box::new(session) })
}

impl Launcher for Session {
    fn publish(&mut self, address: &Address) -> Result<()> {
        let text =
            CString::new(address.to_string()).map_err(|it| Error::invalid(it.to_string()))?;
        self.share(ADDRESS, &text)
    }

    fn address_of(&mut self, rank: usize) -> Result<Address> {
        self.text_of(rank, ADDRESS)?.parse()
    }
}

impl Control for Aborter {
    fn abort(&self, code: u8) {
        if let Ok(session) = Session::start() {
            // If it fails, our exit is all that the launcher has to go by.
            let _ = session.abort(code);
        }
    }

    fn exit_needs_abort(&self, code: u8) -> bool {
        if code != 0 {
            // The rank that made us fail may not have printed its error yet.
            std::thread::sleep(GRACE);
        }
        code != 0
    }
}
