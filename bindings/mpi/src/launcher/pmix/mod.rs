//! The client of PMIx: Open MPI's `mpirun`, and `srun --mpi=pmix`.

mod library;
mod types;

use std::ffi::{CStr, CString};

use tagwire::{Address, Error, Result};

use self::library::Session;
use super::{Launcher, Seat};

const ADDRESS: &CStr = c"tagwire.address";

pub(super) fn connect() -> Result<Seat> {
    let session = Session::start()?;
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
