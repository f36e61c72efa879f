//! A sleeper is rung, or finds what it waits for by its second look.
//!
//! The waker makes no fence between its store and its look at the ticket, so both can miss the
//! other. What saves the sleeper is time, which loom does not have. The model's one assumption
//! stands for it: a store made before a look that missed the ticket is visible a millisecond
//! later. Where the waker has *seen* the ticket, no second look is modelled, and it must ring.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use loom::sync::atomic::fence;
use loom::thread;
use tagwire_uct::shm::doorbell::Doorbell;
use tagwire_uct::shm::ring::Word;

use crate::assert_breaks;
use crate::memory::{CELLS, Shared, Weakened, drain, frame, ring};

const MISSED: &str = "it sleeps for ever";

#[derive(Clone, Copy, PartialEq)]
enum Cover {
    /// What the library does.
    SecondLook,
    /// The usual protocol, in which the waker pays. It shows that the sleeper's half is right alone.
    WakersFence,
    Nothing,
}

#[test]
fn a_reader_is_woken_for_a_frame() {
    loom::model(|| wait_for_a_frame(Cover::SecondLook, true));
}

#[test]
fn a_writer_is_woken_for_room() {
    loom::model(|| wait_for_room(Cover::SecondLook));
}

#[test]
fn only_the_missing_fence_calls_for_the_second_look() {
    loom::model(|| wait_for_a_frame(Cover::WakersFence, true));
    loom::model(|| wait_for_room(Cover::WakersFence));
}

#[test]
fn a_reader_needs_the_second_look() {
    assert_breaks(MISSED, || wait_for_a_frame(Cover::Nothing, true));
}

#[test]
fn a_writer_needs_the_second_look() {
    assert_breaks(MISSED, || wait_for_room(Cover::Nothing));
}

#[test]
fn the_sleeper_needs_its_fence() {
    assert_breaks(MISSED, || wait_for_a_frame(Cover::WakersFence, false));
}

#[test]
fn each_ticket_is_rung_for_once() {
    loom::model(|| {
        let (ticket, mut sleeper, mut waker) =
            (Shared::default(), Doorbell::default(), Doorbell::default());
        for _ in 0..2 {
            assert!(!waker.after_write(&ticket));
            assert!(sleeper.arm(&ticket, false) && !sleeper.arm(&ticket, false));
            assert!(!waker.after_read(&ticket));
            assert!(waker.after_write(&ticket) && !waker.after_write(&ticket));
            assert!(sleeper.arm(&ticket, true) && !sleeper.arm(&ticket, false));
            assert!(waker.after_read(&ticket) && !waker.after_read(&ticket));
            sleeper.disarm(&ticket);
        }
    });
}

fn wait_for_a_frame(cover: Cover, sleeper_fences: bool) {
    let (mut writer, reader) = ring(Weakened::Nothing);
    let write = move || assert!(writer.try_write(&[], frame(1, 1)));
    race(cover, (false, sleeper_fences), write, || reader.is_ready());
}

fn wait_for_room(cover: Cover) {
    let (mut writer, mut reader) = ring(Weakened::Nothing);
    assert!(writer.try_write(&[], frame(1, CELLS)));
    let read = move || drain(&mut reader, &mut Vec::new());
    race(cover, (true, true), read, || writer.try_write(&[], frame(2, 1)));
}

/// One side does `act` and perhaps rings, while the other arms and does `look`.
fn race(
    cover: Cover,
    (wants_room, sleeper_fences): (bool, bool),
    act: impl FnOnce() + 'static,
    mut look: impl FnMut() -> bool,
) {
    let ticket = Arc::new(Shared::default());
    let theirs = Seen(ticket.clone(), Default::default());
    let waker = thread::spawn(move || {
        act();
        if cover == Cover::WakersFence {
            fence(SeqCst);
        }
        let mut doorbell = Doorbell::default();
        let rings =
            if wants_room { doorbell.after_read(&theirs) } else { doorbell.after_write(&theirs) };
        (rings, theirs.1.load(Relaxed) != 0)
    });

    let looks_again = Doorbell::default().arm(&*ticket, wants_room) && cover == Cover::SecondLook;
    if sleeper_fences {
        fence(SeqCst);
    }
    let found = look();
    // Joining makes the waker's stores visible, as the socket or the millisecond would.
    let (rings, saw_ticket) = waker.join().unwrap();
    let wakes = rings || (looks_again && !saw_ticket);
    assert!(found || (wakes && look()), "{MISSED}");
}

/// The ticket, and the value that was last read from it.
struct Seen(Arc<Shared>, std::sync::atomic::AtomicU64);

impl Word for Seen {
    fn get(&self, order: std::sync::atomic::Ordering) -> u64 {
        self.1.store(self.0.get(order), Relaxed);
        self.1.load(Relaxed)
    }

    fn set(&self, _: u64, _: std::sync::atomic::Ordering) {
        unreachable!("only its owner writes a ticket")
    }
}
