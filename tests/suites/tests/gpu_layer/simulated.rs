//! The cases that only the simulated HIP runtime can show.

use tagwire_ucs::ErrorKind;
use tagwire_ucs::memory::{Allocation, MemoryType, availability, detect};
use tagwire_uct::gpu_copy::{Copier, allocate_near, export};

use crate::common::Allocator::*;
use crate::common::*;

crate::cases![
    the_double_faults_when_the_cpu_touches_it,
    a_second_card_is_used_without_becoming_current,
    our_queries_leave_no_last_error,
    a_hidden_card_is_absent,
    the_programs_last_error_is_not_cleared,
    detection_does_not_start_the_runtime,
    cards_without_peer_access_exchange_bytes,
];

fn the_double_faults_when_the_cpu_touches_it(vendor: Vendor) {
    for allocator in [Device, Managed, Pool] {
        let start = vendor.start().allocate(allocator, 64).as_ptr();
        // SAFETY: the child is there to fault, and leaves no core.
        let status = in_forked_child(|| unsafe {
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
            start.read_volatile();
        });
        assert_eq!(libc::WTERMSIG(status), libc::SIGSEGV);
    }
}

fn a_second_card_is_used_without_becoming_current(_: Vendor) {
    let hip = tagwire_hip_double::load();
    let on_first = one_of_each(hip);
    hip.set_device(1);
    let on_second = one_of_each(hip);
    let (far, own) = (hip.allocate(Device, 64), Allocation::new(MemoryType::Rocm, 64).unwrap());
    hip.set_device(0);
    let near = hip.allocate(Device, 64);

    copy_between_all(&mut Copier::default(), &[on_first, on_second].concat());
    assert!(own.is_near(far) && !own.is_near(near));
    assert!(allocate_near(far, 64).unwrap().is_near(far));
    assert!(!export(far).unwrap().shares_card_with(&export(near).unwrap()));
    assert_eq!(hip.device(), 0);
}

fn our_queries_leave_no_last_error(_: Vendor) {
    let hip = tagwire_hip_double::load();
    assert_eq!(detect(&0), MemoryType::Host);
    assert!(export(hip.allocate(Pool, 64)).is_err());
    assert_eq!(hip.take_last_error(), 0);
}

fn a_hidden_card_is_absent(_: Vendor) {
    // SAFETY: this process has one thread.
    unsafe { std::env::set_var("HIP_VISIBLE_DEVICES", "-1") };
    tagwire_hip_double::load();
    assert_eq!(detect(&0), MemoryType::Host);
    assert_eq!(availability(MemoryType::Rocm).unwrap_err().kind(), ErrorKind::Unsupported);
}

fn the_programs_last_error_is_not_cleared(_: Vendor) {
    let hip = tagwire_hip_double::load();
    let pool = hip.allocate(Pool, 64);
    hip.fail();
    assert_eq!(detect(&0), MemoryType::Host);
    assert!(export(pool).is_err());
    assert_ne!(hip.take_last_error(), 0);
}

fn detection_does_not_start_the_runtime(_: Vendor) {
    let hip = tagwire_hip_double::load();
    assert_eq!(detect(&0), MemoryType::Host);
    assert!(!hip.is_started());
    assert_eq!(detect(hip.malloc(1)), MemoryType::Rocm);
}

fn cards_without_peer_access_exchange_bytes(_: Vendor) {
    // SAFETY: this process has one thread.
    unsafe { std::env::set_var("HIP_VISIBLE_DEVICES", "0,2") };
    let hip = tagwire_hip_double::load();
    let regions = [0, 1].map(|device| {
        hip.set_device(device);
        one_of_each(hip)
    });
    copy_between_all(&mut Copier::default(), &regions.concat());
}
