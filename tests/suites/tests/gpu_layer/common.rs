//! What the cases have in common.

pub(crate) use tagwire_tests::gpu::{Allocator, Program, Vendor};
pub(crate) use tagwire_tests::{assert_holds, in_forked_child, pattern, read, write};
use tagwire_ucs::gpu::Device;
use tagwire_ucs::memory::Region;
use tagwire_uct::gpu_copy::{Copied, Copier};

/// Starts the runtime, and loads the copy kernel as a worker does.
pub(crate) fn start_warm(vendor: Vendor) -> &'static dyn Program {
    let program = vendor.start();
    Device::current(program.types()[0]).unwrap().load_kernel();
    program
}

/// Launches, and polls until all is reported.
pub(crate) fn finish(copier: &mut Copier) -> Vec<Copied> {
    let mut done = Vec::new();
    copier.launch();
    while !copier.is_idle() {
        copier.poll(&mut done);
    }
    done
}

#[track_caller]
pub(crate) fn copy(copier: &mut Copier, from: Region, to: Region) {
    copier.submit(from, to, 7);
    let [Copied { ticket: 7, result, .. }] = &finish(copier)[..] else { panic!("not one report") };
    result.clone().unwrap();
}

/// Copies a pattern between every pair of `regions`, which have 4 KiB each.
pub(crate) fn copy_between_all(copier: &mut Copier, regions: &[Region]) {
    for (seed, (&from, &to)) in
        regions.iter().flat_map(|from| regions.iter().map(move |to| (from, to))).enumerate()
    {
        let (from, to) = (from.part(1, 1000).unwrap(), to.part(2050, 1000).unwrap());
        write(from, &pattern(seed, 1000));
        copy(copier, from, to);
        assert_holds(to, &pattern(seed, 1000), (from, to));
    }
}

pub(crate) fn one_of_each(program: &dyn Program) -> Vec<Region> {
    program.allocators().iter().map(|&allocator| program.allocate(allocator, 4096)).collect()
}
