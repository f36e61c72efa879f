//! Learning our rank and the others' addresses from whatever started us.

mod ending;
mod pmi;
mod pmix;
mod signs;
mod slurm;
mod table;
mod watcher;

use std::env;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tagwire::{Address, Error, Result};
use tagwire_ucs::sys::ptracer::{self, Protocol};

pub(crate) use self::ending::abort;
pub(crate) use self::table::Table;
pub(crate) use self::watcher::Watcher;

/// A rank's connection to its launcher. Dropping it says that the rank has left.
pub(crate) trait Launcher: Send {
    /// Gives our address. Once it has returned, every rank's can be asked for.
    fn publish(&mut self, address: &Address) -> Result<()>;

    fn address_of(&mut self, rank: usize) -> Result<Address>;

    /// Says that a call of ours fails for want of `rank`. Unless we `saw_it_go`, that rank may only
    /// be out of reach.
    fn note_loss(&mut self, _rank: usize, _saw_it_go: bool) {}

    /// Its deadlock detector, if it has one.
    fn watcher(&self) -> Option<Watcher> {
        None
    }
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
    let only_once = || Error::invalid("World::init can be called only once under a launcher");
    if IS_TAKEN.load(Relaxed) {
        return Err(only_once());
    }
    let Some(launcher) = ptracer::Launcher::nearest() else {
        return signs::objection_to_running_alone().map_or_else(|| Ok(Seat::alone()), Err);
    };
    let connect = match launcher.protocol {
        Protocol::Pmi => pmi::connect,
        // We inherited a rank's environment. The PMIx server would take us for that rank, and our
        // fence would never end.
        Protocol::Pmix if launcher.wrappers.iter().any(|&it| signs::is_pmix_client(it)) => {
            return Err(signs::refusal(
                "the process that started this one has joined as this rank",
            ));
        }
        Protocol::Pmix => pmix::connect,
        Protocol::PmiPort => {
            return Err(signs::refusal("PMI_PORT is not supported; run mpiexec without -pmi-port"));
        }
    };
    if IS_TAKEN.swap(true, Relaxed) {
        return Err(only_once());
    }
    let seat = connect()?;
    if seat.rank >= seat.size {
        let Seat { rank, size, .. } = seat;
        return Err(Error::invalid(format!("the launcher gave us rank {rank} of only {size}")));
    }
    Ok(seat)
}

fn number<T: std::str::FromStr>(name: &str) -> Result<T> {
    let text = env::var(name).unwrap_or_default();
    text.trim().parse().map_err(|_| Error::invalid(format!("{name} is {text:?}, not a number")))
}
