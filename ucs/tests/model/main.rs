//! The biased lock under loom, which tries every interleaving and every stale read.

#[expect(unreachable_pub, reason = "the file is the library's own")]
#[path = "../../src/biased/lock.rs"]
mod lock;
mod primitives;

use std::mem::ManuallyDrop;
use std::panic::catch_unwind;
use std::sync::Arc;

use loom::thread;

use self::lock::{Guest, Owner, Presence};
use self::primitives::{Barrier, with_barrier};

/// What each side has added, and whether the owner has yet to hear of the guest's turn.
#[derive(Default)]
struct Tally {
    owners: u32,
    guests: u32,
    is_news: bool,
}

/// The owner enters twice while the guest tries for two turns. Loom fails if their accesses overlap.
fn hand_over(take: fn(&Guest<Tally>) -> Option<lock::Turn<'_, Tally>>) {
    // Dropping it would touch the model again while a failure unwinds.
    let mut owner = ManuallyDrop::new(Owner::new(Tally::default()));
    let guest = owner.invite();
    let helper = thread::spawn(move || {
        let turn = |_: &u32| {
            take(&guest).is_some_and(|mut tally| {
                (tally.guests, tally.is_news) = (tally.guests + 1, true);
                true
            })
        };
        (0..2).filter(turn).count() as u32
    });
    let enter = || owner.enter(|tally| tally.is_news = false);
    for _ in 0..2 {
        let mut tally = enter();
        assert!(!tally.is_news, "the owner was not told of a turn");
        tally.owners += 1;
    }
    let turns = helper.join().unwrap();
    let tally = enter();
    assert_eq!((tally.owners, tally.guests, tally.is_news), (2, turns, false));
}

fn after_a_look(guest: &Guest<Tally>) -> Option<lock::Turn<'_, Tally>> {
    (guest.look() != Presence::Inside).then(|| guest.take(|| false))?
}

#[test]
fn the_two_sides_never_overlap() {
    with_barrier(Barrier::Heavy, || hand_over(after_a_look));
}

#[test]
fn nor_do_they_without_membarrier() {
    with_barrier(Barrier::Missing, || hand_over(after_a_look));
}

#[test]
fn a_guest_that_persists_always_gets_its_turn() {
    with_barrier(Barrier::Heavy, || hand_over(|guest| Some(guest.take(|| true).unwrap())));
}

#[test]
fn the_model_fails_if_the_barrier_does_nothing() {
    let panic = catch_unwind(|| with_barrier(Barrier::Broken, || hand_over(after_a_look)));
    let panic = panic.expect_err("the weakened model passed");
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap();
    assert!(text.contains("Causality violation") || text.contains("not told"), "{text}");
}

#[test]
fn dropping_the_owner_drops_the_value_and_ends_the_turns() {
    with_barrier(Barrier::Heavy, || {
        let value = Arc::new(());
        let mut owner = Owner::new(value.clone());
        let guest = owner.invite();
        let helper = thread::spawn(move || {
            if let Some(turn) = guest.take(|| false) {
                let _ = turn.is_wanted();
                assert_eq!(Arc::strong_count(&turn), 2);
            }
        });
        drop(owner);
        assert_eq!(Arc::strong_count(&value), 1);
        helper.join().unwrap();
    });
}
