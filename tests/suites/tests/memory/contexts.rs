//! Whichever GPU context or card is current, or none, it stays so.

use tagwire::cudarc::driver::sys::*;
use tagwire_tests::gpu::{Cuda, Program, Vendor};
use tagwire_tests::{Case, Link, Memory, Rank, cases, driver};

use crate::common::*;

pub(crate) fn cases() -> Vec<Case> {
    let [none, created, two, cards] = cases![
        a_thread_with_no_context_is_left_with_none,
        created_contexts_can_come_and_go,
        two_contexts_share_a_link,
        two_cards_share_a_link,
    ];
    let cuda = [Memory::Device(Vendor::Cuda)];
    [
        none.across(&GPU_LINKS, &Memory::DEVICES),
        created.across(&GPU_LINKS, &cuda),
        two.across(&[Link::SameProcess, Link::ShmCma], &cuda),
        cards.across(&GPU_LINKS, &[Memory::Device(Vendor::SIMULATED)]),
    ]
    .concat()
}

fn a_thread_with_no_context_is_left_with_none(rank: &Rank) {
    let program = rank.program();
    let regions = std::thread::scope(|threads| {
        let vendor = rank.memory().vendor().unwrap();
        threads.spawn(move || one_of_each(vendor.start())).join().unwrap()
    });
    if rank.memory().vendor() == Some(Vendor::Cuda) {
        driver!(cuCtxSetCurrent(std::ptr::null_mut()));
    }
    pass_between_all((rank, &rank.pair().1), &regions);
    assert_eq!(program.current(), 0);
}

/// The link outlives each context, and with it whatever the link had made there.
fn created_contexts_can_come_and_go(rank: &Rank) {
    let (_worker, peer) = rank.pair();
    for _ in 0..2 {
        let context = Cuda::create_context();
        pass_between_all((rank, &peer), &one_of_each(&Cuda));
        assert_eq!(Cuda.current(), context as usize);
        rank.barrier();
        driver!(cuCtxDestroy_v2(context));
        rank.barrier();
    }
}

fn two_contexts_share_a_link(rank: &Rank) {
    let in_primary = one_of_each(rank.program());
    let context = Cuda::create_context();
    let regions = [&in_primary[2..], &one_of_each(&Cuda)[2..]].concat();
    pass_between_all((rank, &rank.pair().1), &regions);
    assert_eq!(Cuda.current(), context as usize);
}

fn two_cards_share_a_link(rank: &Rank) {
    let hip = tagwire_hip_double::load();
    let regions = [0, 1].map(|card| {
        hip.set_device(card);
        one_of_each(hip).split_off(2)
    });
    pass_between_all((rank, &rank.pair().1), &regions.concat());
    assert_eq!(hip.device(), 1);
}
