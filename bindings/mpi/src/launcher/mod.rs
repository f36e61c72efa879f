//! Learning our rank and the others' addresses from whatever started us.

mod pmi;
mod pmix;
mod table;

use std::env;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tagwire::{Address, Error, Result};

pub(crate) use self::table::Table;
use crate::error::unsupported;

/// A rank's connection to its launcher. Dropping it says that the rank has left.
pub(crate) trait Launcher: Send {
    /// Gives our address. Once it has returned, every rank's can be asked for.
    fn publish(&mut self, address: &Address) -> Result<()>;

    fn address_of(&mut self, rank: usize) -> Result<Address>;
}

/// A place in a job.
pub(crate) struct Seat {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(crate) launcher: Box<dyn Launcher>,
}

/// The seat that the environment gives this process.
pub(crate) fn find() -> Result<Seat> {
    static IS_TAKEN: AtomicBool = AtomicBool::new(false);
    let is_set = |name| env::var_os(name).is_some();
    let connect = if is_set("PMI_FD") {
        pmi::connect
    } else if is_set("PMIX_RANK") {
        pmix::connect
    } else if is_set("PMI_PORT") {
        return Err(unsupported("the launcher offers PMI on a port; run it without -pmi-port"));
    } else if number("SLURM_STEP_NUM_TASKS").is_ok_and(|tasks: usize| tasks > 1) {
        // Each task would otherwise do the whole work as a world of one.
        return Err(unsupported("srun offers no PMI; run it with --mpi=pmi2 or --mpi=pmix"));
    } else {
        return Ok(Seat::alone());
    };
    if IS_TAKEN.swap(true, Relaxed) {
        return Err(Error::invalid("World::init can be called only once under a launcher"));
    }
    let seat = connect()?;
    if seat.rank >= seat.size {
        let Seat { rank, size, .. } = seat;
        return Err(Error::invalid(format!("the launcher gave us rank {rank} of only {size}")));
    }
    Ok(seat)
}

/// Under Yama, lets `launcher` and its descendants read our memory, so that a large message between
/// ranks takes one copy. Naming process 1 would name everyone.
fn allow_reads_from(launcher: libc::pid_t) {
    if launcher > 1 {
        // SAFETY: it takes only numbers. Without Yama it fails, and is not needed.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, launcher as libc::c_ulong, 0, 0, 0) };
    }
}

fn number<T: std::str::FromStr>(name: &str) -> Result<T> {
    let text = env::var(name).unwrap_or_default();
    text.trim().parse().map_err(|_| Error::invalid(format!("{name} is {text:?}, not a number")))
}
