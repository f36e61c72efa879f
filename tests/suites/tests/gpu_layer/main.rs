//! The GPU layer under the protocols, on a real NVIDIA card and on the simulated HIP runtime.
//!
//! Most cases exit without cleaning up. `TAGWIRE_TEST_REQUIRE=hip-library` asks for the real HIP
//! runtime on a machine with no AMD card.

mod common;
mod copies;
mod cuda_only;
mod guest;
mod ipc;
mod memory;
mod simulated;

use tagwire_tests::gpu::Vendor;
use tagwire_tests::{Case, Memory};

type Body = (&'static str, fn(Vendor));

macro_rules! cases {
    ($($case:ident),* $(,)?) => {
        pub(crate) const CASES: &[crate::Body] = &[$((stringify!($case), $case)),*];
    };
}
use cases;

fn main() {
    let shared = [memory::CASES, copies::CASES, guest::CASES, ipc::CASES].concat();
    let groups = [
        ("cuda", Vendor::Cuda, cuda_only::CASES),
        ("rocm5_simulated", Vendor::Simulated(5), simulated::CASES),
        ("rocm6_simulated", Vendor::Simulated(6), simulated::CASES),
        ("rocm7_simulated", Vendor::Simulated(7), simulated::CASES),
    ];
    let cases = groups.into_iter().flat_map(|(group, vendor, own)| {
        shared.iter().chain(own).map(move |&(name, body)| {
            let body = if std::env::var_os(ipc::EXPORTER).is_some() { ipc::serve } else { body };
            Case::new(format!("{group}::{name}"), move |_| body(vendor))
                .memory(Memory::Device(vendor))
        })
    });
    let real_hip = Case::new("hip_library::reports_no_device", memory::real_hip_reports_no_device)
        .needs("hip-library", memory::has_real_hip_and_no_card);
    tagwire_tests::run(cases.chain([real_hip]).map(|case| case.ranks(1)));
}
