//! Calls that fail, an adapter that dies, links that are cut or stalled, and a peer's bad messages.

use tagwire::buffer::Part;
use tagwire::{ErrorKind, Match, Path};
use tagwire_tests::{Adapter, Case, Rank, assert_same, cases, pattern};
use tagwire_verbs_double::{Tamper, control, counts};

use super::{Ends, alone_on, worker_with};
use crate::common::{LARGE, drive, finish, warnings_of};

pub(super) fn cases() -> Vec<Case> {
    let all = cases![
        any_call_may_fail,
        a_message_that_cannot_be_registered_is_copied,
        a_failed_device_wakes_and_ends_its_idle_links,
        links_that_are_cut_in_mid_frame_leave_the_pools_whole,
        stalled_peers_do_not_starve_another,
        a_bad_message_ends_the_link_and_writes_nothing_outside,
        a_stalled_transfer_lets_its_receiver_sleep,
    ];
    alone_on(Adapter::Double, all)
}

/// The link stays on TCP, goes on by copying, or ends. Nothing hangs, and nothing is left behind.
fn any_call_may_fail(_: &Rank) {
    control(|controls| controls.longest_message = Some(64 << 10));
    let mut losses = 0;
    warnings_of(|_| {
        for calls in 0.. {
            control(|it| (it.seed, it.calls_until_failure) = (Some(calls as u64), Some(calls)));
            let (sender, receiver) = (worker_with(&[]), worker_with(&[]));
            let ends = Ends { peer: sender.connect(&receiver.address()).unwrap(), receiver };
            if let Err(error) =
                [8, 20_000, 200_000].into_iter().try_for_each(|it| ends.try_pass(it))
            {
                assert_eq!(error.kind(), ErrorKind::PeerLost, "after {calls} calls: {error}");
                losses += 1;
            }
            // A worker that is dropped would wait for a peer that this thread does not drive.
            ends.peer.abort();
            drive(&ends.both(), || !ends.receiver.progress());
            drop((ends, sender));
            assert_eq!(counts().objects, 0, "after {calls} calls");
            if control(|controls| controls.calls_until_failure.is_some()) {
                break;
            }
        }
    });
    assert!(losses > 10, "only {losses} failures came while the link was in use");
}

fn a_message_that_cannot_be_registered_is_copied(_: &Rank) {
    let ends = Ends::new();
    let warnings = warnings_of(|_| {
        // No piece fits; then only the receiver's, and not the sender's beside it.
        for room in [0, 300 << 10] {
            control(|controls| controls.lockable = Some(controls.counts.pinned + room));
            ends.pass(3 * LARGE);
        }
    });
    assert_eq!(ends.receiver.statistics().received(Path::Stream), 2);
    assert_eq!(warnings.matches("raise `ulimit -l`").count(), 2, "{warnings}");
    control(|controls| controls.lockable = None);
    ends.pass(3 * LARGE);
    assert_eq!(ends.receiver.statistics().received(Path::Dma), 1);
}

fn a_failed_device_wakes_and_ends_its_idle_links(_: &Rank) {
    let ends = Ends::new();
    control(|controls| controls.is_failing = true);
    let error = ends.peer.worker().probe(Match::ANY.from(&ends.peer)).unwrap_err();
    assert!(error.to_string().contains("device of roce0:1 has failed"), "{error}");
    let later = Ends::from(ends.peer.worker(), worker_with(&[]));
    assert!(later.route().refusal.unwrap().contains("the adapter has failed"));
}

fn links_that_are_cut_in_mid_frame_leave_the_pools_whole(_: &Rank) {
    let (sender, receiver) = (worker_with(&[]), worker_with(&[]));
    let (both, at_rest) = ([&sender, &receiver], counts());
    for round in 0..100 {
        let peer = sender.connect(&receiver.address()).unwrap();
        finish(&both, peer.isend(0, "")).unwrap();
        let sends: Vec<_> = (0..20).map(|_| peer.isend(1, vec![0u8; 5000])).collect();
        (0..round % 3).for_each(|_| _ = receiver.progress());
        control(|controls| controls.is_cut = true);
        let _ = finish(&both, peer.isend(2, "after the cut")).unwrap_err();
        let error = peer.status().unwrap_err().to_string();
        assert!(
            error.contains("roce0:1, GID 3") && error.contains("TAGWIRE_LINK_TIMEOUT"),
            "{error}"
        );
        drop((sends, peer));
        drive(&both, || counts().objects == at_rest.objects);
        control(|controls| controls.is_cut = false);
        assert_eq!(counts().shared_receives, at_rest.shared_receives, "in round {round}");
    }
}

/// They hold all the slots that can be borrowed, for as long as they make no progress.
fn stalled_peers_do_not_starve_another(_: &Rank) {
    let sender = worker_with(&[]);
    let [stalled @ .., living] = [(); 4].map(|()| Ends::from(&sender, worker_with(&[])));
    let flood =
        |ends: &Ends| -> Vec<_> { (0..400u64).map(|it| ends.peer.isend(2, vec![it])).collect() };
    let mut floods = stalled.each_ref().map(flood);
    for length in [8, 100_000, LARGE].repeat(10) {
        living.pass(length);
    }
    for (ends, sends) in stalled.iter().zip(&mut floods) {
        assert!(!sends[399].is_complete());
        for number in 0..400 {
            assert_eq!(finish(&ends.both(), ends.receiver.irecv(2, vec![0u64])).unwrap(), [number]);
        }
        finish(&ends.both(), ends.peer.iflush()).unwrap();
    }
}

fn a_bad_message_ends_the_link_and_writes_nothing_outside(_: &Rank) {
    const GUARD: usize = 64;
    const LENGTH: usize = 200_000;
    /// Changes the message if it is a grant, which is a header of kind zero and a length.
    fn regrant(bytes: &mut [u8], length: u32) -> bool {
        let is_grant = bytes.len() == 20 && bytes[0] == 0;
        is_grant.then(|| bytes[16..].copy_from_slice(&length.to_ne_bytes())).is_some()
    }
    let table: [(Tamper, &str); 10] = [
        (|bytes, piece| piece.map(|_| bytes.push(0)).is_some(), "more than its receive holds"),
        (|bytes, piece| piece.map(|_| bytes.pop()).is_some(), "a piece other than"),
        (|_, piece| piece.as_mut().map(|it| *it ^= 1).is_some(), "a piece other than"),
        (|_, piece| piece.take().is_some(), "a piece other than"),
        (|bytes, _| bytes.split_off(15).len() < LENGTH, "no frame"),
        (|bytes, _| bytes.get_mut(3).map(|it| *it ^= 1).is_some(), "no frame"),
        (
            |bytes, _| !std::mem::replace(bytes, vec![0; 9000]).is_empty(),
            "more than its receive holds",
        ),
        (|bytes, _| regrant(bytes, 0), "a piece of 0 bytes"),
        (|bytes, _| regrant(bytes, u32::MAX), "a piece of 4294967295 bytes"),
        (|bytes, _| regrant(bytes, LENGTH as u32 + 1), "more bytes than its message has"),
    ];
    for (tamper, words) in table {
        let ends = Ends::new();
        let back = ends.receiver.connect(&ends.peer.worker().address()).unwrap();
        let friend = Ends::from(&worker_with(&[]), ends.receiver.clone());
        control(|controls| controls.tamper = Some(tamper));
        let guarded = Part(vec![0xEEu8; LENGTH + 2 * GUARD], GUARD..GUARD + LENGTH);
        let mut receive = ends.receiver.irecv(Match::ANY.from(&back), guarded);
        finish(&ends.both(), ends.peer.isend(1, pattern(1, LENGTH))).unwrap_err();
        drive(&ends.both(), || receive.is_complete());
        let Part(bytes, inside) = receive.wait().expect_err("it fails").buffer;
        assert_same(
            &[&bytes[..inside.start], &bytes[inside.end..]].concat(),
            &[0xEE; 2 * GUARD],
            words,
        );
        let errors = [&ends.peer, &back].map(|end| end.status().unwrap_err());
        let refusal = errors.iter().find(|error| error.kind() == ErrorKind::Protocol);
        assert!(refusal.is_some_and(|it| it.to_string().contains(words)), "{words}: {errors:?}");
        friend.pass(LARGE);
    }
}

/// Only the adapter's event wakes it: it does not poll, as it would for a GPU.
fn a_stalled_transfer_lets_its_receiver_sleep(_: &Rank) {
    let ends = Ends::new();
    let send = ends.peer.isend(1, pattern(1, LARGE));
    let mut receive = ends.receiver.irecv(1, vec![0u8; LARGE]);
    assert!(super::wake_ups_in_vain(&mut receive) < 20);
    finish(&ends.both(), send).unwrap();
    assert_same(&finish(&ends.both(), receive).unwrap(), &pattern(1, LARGE), "the message");
}
