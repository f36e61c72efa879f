//! Signs that this process was started as one of several, or by a rank, and so must not run alone.

use std::{env, fs};

use tagwire::Error;

use crate::error::unsupported;

const ELSEWHERE: &str = "start it with tagwire-run, or with a launcher that offers PMI or PMIx";

/// What launchers set in their ranks: the variable, its value in a job of one, and the remedy.
///
/// Those that a batch script has too, such as `SLURM_NTASKS`, do not belong here.
const SIGNS: [(&str, u64, &str); 8] = [
    ("PMI_SIZE", 1, ELSEWHERE),
    ("PMI_RANK", 0, ELSEWHERE),
    ("OMPI_COMM_WORLD_SIZE", 1, ELSEWHERE),
    ("MV2_COMM_WORLD_SIZE", 1, ELSEWHERE),
    ("FLUX_JOB_SIZE", 1, ELSEWHERE),
    ("PALS_LOCAL_SIZE", 1, ELSEWHERE),
    ("PALS_RANKID", 0, ELSEWHERE),
    ("SLURM_STEP_NUM_TASKS", 1, "give srun --mpi=pmi2 or --mpi=pmix"),
];
/// The variables through which a launcher is reached.
const CONTACTS: [&str; 3] = ["PMI_FD", "PMIX_RANK", "PMI_PORT"];

/// Why a process that has found no launcher may not be a world of one, if there is a reason.
///
/// Each rank of the job would otherwise do the whole work, and none would know.
pub(super) fn objection_to_running_alone() -> Option<Error> {
    let sign = signs().next();
    let says_one = value("PMI_SIZE").is_some_and(|size| size.parse() == Ok(1));
    match (value("PMI_FD"), sign) {
        (Some(descriptor), sign) if sign.is_some() || !says_one => {
            Some(refusal(format!("PMI_FD={descriptor} is no socket to a launcher")))
        }
        (_, Some((name, text, remedy))) => Some(refusal(format!(
            "{name}={text} says that there are several ranks, but their launcher is out of reach; \
             {remedy}"
        ))),
        _ => None,
    }
}

/// An error that also says how to run the program as a world of one.
pub(super) fn refusal(cause: impl std::fmt::Display) -> Error {
    let contacts = CONTACTS.into_iter().filter(|name| value(name).is_some());
    let names: Vec<_> = contacts.chain(signs().map(|(name, ..)| name)).collect();
    unsupported(format!("{cause}. In a program that is not a rank, unset {}", names.join(" ")))
}

/// Whether the process `pid` is connected to a PMIx server, rather than being a wrapper.
///
/// A preloaded profiler brings libpmix into a shell too, but only a connection starts its thread.
pub(super) fn is_pmix_client(pid: u32) -> bool {
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    String::from_utf8_lossy(&maps).contains("/libpmix.so")
        && fs::read_dir(format!("/proc/{pid}/task")).is_ok_and(|threads| threads.count() > 1)
}

/// Each variable that speaks of several ranks, with its value and its remedy.
fn signs() -> impl Iterator<Item = (&'static str, String, &'static str)> {
    SIGNS.into_iter().filter_map(|(name, alone, remedy)| {
        let text = value(name).filter(|text| text.parse() != Ok(alone))?;
        Some((name, text, remedy))
    })
}

/// A blank variable counts as unset.
fn value(name: &str) -> Option<String> {
    Some(env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty())
}
