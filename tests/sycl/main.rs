//! The suites of `tagwire-sycl`. A test is named `<back end><device>::<suite>::<test>`.
//!
//! Tests whose device is absent are ignored, unless `TAGWIRE_TEST_REQUIRE` lists its back end.

mod buffers;
mod get_native;
mod harness;
mod kernels;
mod messages;
mod misuse;
mod native;
mod ordering;
mod plan;
mod processes;
mod sub_buffers;
mod svm;

use harness::{Slot, Suite};
use native::Native;
use tagwire_sycl::{Cuda, OpenCl};

fn main() -> std::process::ExitCode {
    if let Some(code) = processes::act_as_peer() {
        return code;
    }
    let arguments = libtest_mimic::Arguments::from_args();
    let (cuda, opencl) = (Slot::<Cuda>::all(), Slot::<OpenCl>::all());
    let mut trials = Vec::new();
    for slot in &cuda {
        let suite = &mut Suite::new(slot, &mut trials);
        add_portable(suite);
        plan::add_cuda(suite);
        processes::add(suite, &cuda, &opencl);
    }
    for slot in &opencl {
        let suite = &mut Suite::new(slot, &mut trials);
        add_portable(suite);
        plan::add_opencl(suite);
        processes::add(suite, &cuda, &opencl);
    }
    trials.extend(plan::native_types());
    libtest_mimic::run(&arguments, trials).exit_code()
}

fn add_portable<B: Native>(suite: &mut Suite<'_, B>) {
    get_native::add(suite);
    plan::add(suite);
    sub_buffers::add(suite);
    svm::add(suite);
    buffers::add(suite);
    kernels::add(suite);
    ordering::add(suite);
    misuse::add(suite);
    messages::add(suite);
}
