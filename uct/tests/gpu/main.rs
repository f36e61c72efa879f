//! The GPU layer, on a real NVIDIA card and on the simulated HIP runtime.
//!
//! Each case runs in a process of its own, which must succeed and print nothing. Most exit without
//! cleaning up. Cases for absent hardware are ignored, unless `TAGWIRE_TEST_REQUIRE` names `cuda`,
//! or `hip-library` for the real HIP runtime on a machine with no AMD card.

mod copies;
mod cuda;
mod cuda_only;
mod guest;
mod ipc;
mod memory;
mod program;
mod simulated;

use std::process::Command;

use libtest_mimic::{Arguments, Failed, Trial};
use program::Vendor;
use tagwire_ucs::memory::{MemoryType, availability};

/// Holds the name of the case that this process is to run.
const CASE: &str = "GPU_TEST_CASE";
const WATCHDOG_SECONDS: u32 = 60;

type Case = (&'static str, fn(Vendor));

macro_rules! cases {
    ($($case:ident),* $(,)?) => {
        pub(crate) const CASES: &[crate::Case] = &[$((stringify!($case), $case)),*];
    };
}
use cases;

fn main() {
    let shared = [memory::CASES, copies::CASES, guest::CASES, ipc::CASES].concat();
    let mut groups = vec![
        ("cuda", Vendor::Cuda, [&shared, cuda_only::CASES].concat()),
        ("hip_library", Vendor::Simulated(5), memory::WITH_REAL_HIP.to_vec()),
    ];
    for (name, release) in [("rocm5_simulated", 5), ("rocm6_simulated", 6), ("rocm7_simulated", 7)]
    {
        groups.push((name, Vendor::Simulated(release), [&shared, simulated::CASES].concat()));
    }
    let mut all = groups.into_iter().flat_map(|(group, vendor, cases)| {
        cases.into_iter().map(move |(name, run)| (group, format!("{group}::{name}"), vendor, run))
    });

    if let Ok(wanted) = std::env::var(CASE) {
        // SAFETY: it only sets a timer, whose signal ends a case that hangs.
        unsafe { libc::alarm(WATCHDOG_SECONDS) };
        let (.., vendor, run) = all.find(|(_, name, ..)| *name == wanted).expect("a known case");
        return if std::env::var_os(ipc::EXPORTER).is_some() {
            ipc::serve(vendor)
        } else {
            run(vendor)
        };
    }

    let required = std::env::var("TAGWIRE_TEST_REQUIRE").unwrap_or_default().to_lowercase();
    let is_required = |what| required.split(',').any(|it| it.trim() == what);
    let skips_cuda = !is_required("cuda") && availability(MemoryType::Cuda).is_err();
    let skips_hip = !is_required("hip-library") && !memory::has_real_hip_and_no_card();
    let trials = all.map(|(group, name, vendor, _)| {
        Trial::test(name.clone(), move || run_apart(&name, vendor))
            .with_ignored_flag(group == "cuda" && skips_cuda || group == "hip_library" && skips_hip)
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit();
}

fn run_apart(name: &str, vendor: Vendor) -> Result<(), Failed> {
    let mut command = Command::new(std::env::current_exe()?);
    if let Vendor::Simulated(release) = vendor {
        command.env("HIP_SIMULATED_ROCM", release.to_string());
    }
    let output = command.env(CASE, name).output()?;
    let printed = [output.stdout, output.stderr].concat();
    if output.status.success() && printed.is_empty() {
        return Ok(());
    }
    Err(format!("{}\n{}", output.status, String::from_utf8_lossy(&printed)).into())
}
