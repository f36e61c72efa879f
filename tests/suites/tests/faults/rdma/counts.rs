//! What a message costs in work requests, doorbells, copies, round trips and pinned memory.

use tagwire::buffer::RawBuffer;
use tagwire::memory::Region;
use tagwire::{Allocation, MemoryType, Path, Transport};
use tagwire_tests::{Adapter, Case, Rank, assert_same, cases, pattern};
use tagwire_verbs_double::{Counts, Message, control, counts};

use super::{Ends, alone_on};
use crate::common::{LARGE, MANUAL, context_with, finish};
use crate::parsers::checks::allocating_at_most;

/// What the harness's limit on locked memory makes it.
const PIECE: usize = 256 << 10;

pub(super) fn cases() -> Vec<Case> {
    let all = cases![
        a_small_message_is_one_send_and_one_doorbell,
        a_burst_shares_doorbells_and_completions,
        a_message_up_to_the_copy_limit_is_not_registered,
        a_large_message_takes_one_round_trip_and_no_copy,
        allocated_and_mapped_memory_is_registered_once,
        pinned_memory_does_not_grow_and_nothing_outlives_the_workers,
    ];
    alone_on(Adapter::Double, all)
}

/// What `body` adds to the counts, and the messages that it moves. It must leave nothing pinned.
fn cost_of(body: impl FnOnce()) -> (Counts, Vec<Message>) {
    let before = counts();
    control(|controls| controls.log = Some(Vec::new()));
    body();
    let after = counts();
    assert_eq!(after.pinned, before.pinned, "a registration has outlived its request");
    let added = Counts {
        sends: after.sends - before.sends,
        signalled: after.signalled - before.signalled,
        doorbells: after.doorbells - before.doorbells,
        receives: after.receives - before.receives,
        registrations: after.registrations - before.registrations,
        ..Counts::default()
    };
    (added, control(|controls| controls.log.take().unwrap()))
}

/// Passes `source` to `target`, and gives both back.
fn pass(ends: &Ends, (source, target): (Vec<u8>, Vec<u8>)) -> (Vec<u8>, Vec<u8>) {
    let (receive, send) = (ends.receiver.irecv(1, target), ends.peer.isend(1, source));
    (finish(&ends.both(), send).unwrap(), finish(&ends.both(), receive).unwrap())
}

fn a_small_message_is_one_send_and_one_doorbell(_: &Rank) {
    let ends = Ends::new();
    for length in [0, 8, 8 << 10] {
        let mut buffers = pass(&ends, pass(&ends, (pattern(1, length), vec![0; length])));
        buffers.1.fill(0);
        let (cost, messages) = cost_of(|| {
            buffers = allocating_at_most(0, || pass(&ends, std::mem::take(&mut buffers)))
        });
        assert_eq!(cost, Counts { sends: 1, signalled: 1, doorbells: 1, ..Counts::default() });
        // So there was no round trip. The bytes were copied into one slot, and out of another.
        let [message] = messages[..] else { panic!("{messages:?}") };
        assert_eq!(message.length, 16 + length);
        assert_same(&buffers.1, &buffers.0, length);
    }
}

fn a_burst_shares_doorbells_and_completions(_: &Rank) {
    let ends = Ends::new();
    let (cost, _) = cost_of(|| {
        let sends: Vec<_> = (0..40).map(|tag| ends.peer.isend(tag, "burst")).collect();
        sends.into_iter().for_each(|send| _ = finish(&ends.both(), send).unwrap());
    });
    // Eight leave at once, and then two chains of 16.
    assert_eq!(cost, Counts { sends: 40, signalled: 10, doorbells: 10, ..Counts::default() });
}

fn a_message_up_to_the_copy_limit_is_not_registered(_: &Rank) {
    let ends = Ends::new();
    for (length, path, registrations) in
        [(128 << 10, Path::Stream, 0), ((128 << 10) + 1, Path::Dma, 2)]
    {
        let route = ends.peer.route(&vec![0u8; length], MemoryType::Host).unwrap();
        assert_eq!((route.transport, route.path), (Transport::Rdma, path));
        assert_eq!(cost_of(|| ends.pass(length)).0.registrations, registrations);
        assert_eq!(ends.receiver.statistics().received(path), 1);
        assert_eq!(ends.receiver.statistics().last_refusal(), route.refusal);
    }
}

fn a_large_message_takes_one_round_trip_and_no_copy(_: &Rank) {
    let (ends, length, pieces) = (Ends::new(), 20 * PIECE + 1, 21);
    let mut buffers = (pattern(1, length), vec![0; length]);
    let (cost, messages) = cost_of(|| buffers = pass(&ends, std::mem::take(&mut buffers)));
    assert_same(&buffers.1, &buffers.0, "the message");
    // Beside the pieces there are their grants, the RTS and the receipt.
    assert_eq!(
        (cost.sends, cost.receives, cost.registrations),
        (2 * pieces + 2, pieces, 2 * pieces)
    );

    let [source, target] = [&buffers.0, &buffers.1].map(|bytes| bytes.as_ptr().addr());
    let sender = messages[0].sender;
    let piece = |at| Message {
        sender,
        source: source + at,
        target: target + at,
        length: PIECE.min(length - at),
    };
    let expected: Vec<_> = (0..length).step_by(PIECE).map(piece).collect();
    let after_rts: Vec<_> =
        messages[1..].iter().copied().filter(|it| it.sender == sender).collect();
    assert_eq!(after_rts, expected, "the sender says nothing but its RTS and its own bytes");
    assert_eq!(ends.peer.worker().statistics().sent(Path::Dma), 1);
}

fn allocated_and_mapped_memory_is_registered_once(_: &Rank) {
    let (ends, mut own) = (Ends::new(), vec![0u8; LARGE]);
    let at_rest = counts();
    let mut source = Allocation::from_slice(MemoryType::Host, &pattern(1, LARGE)).unwrap();
    // SAFETY: the vector outlives the mapping, and is read only between the messages.
    let (region, target) = unsafe {
        let start = own.as_mut_ptr();
        (Region::new(start, LARGE, MemoryType::Host), move || RawBuffer::new(start, LARGE))
    };
    let mapping = context_with(&[MANUAL]).register(region).unwrap();
    for seed in 0..3 {
        source.write(0, &pattern(seed, LARGE)).unwrap();
        let (receive, send) = (ends.receiver.irecv(1, target()), ends.peer.isend(1, source));
        source = finish(&ends.both(), send).unwrap();
        finish(&ends.both(), receive).unwrap();
        tagwire_tests::assert_holds(region, &pattern(seed, LARGE), seed);
        assert_eq!(counts().registrations, at_rest.registrations + 2);
    }
    drop(source);
    assert_eq!(counts().pinned, at_rest.pinned + LARGE);
    drop(mapping);
    assert_eq!(counts().pinned, at_rest.pinned);
}

fn pinned_memory_does_not_grow_and_nothing_outlives_the_workers(_: &Rank) {
    let ends = Ends::new();
    assert!(counts().pinned < (4 << 20) + (64 << 10), "{:?}", counts());
    cost_of(|| (0..200).for_each(|step| ends.pass(step * step * 7)));

    let lasting = Allocation::<u8>::zeroed(MemoryType::Host, LARGE).unwrap();
    let receive = ends.receiver.irecv(1, vec![0u8; LARGE]);
    let _lasting = finish(&ends.both(), ends.peer.isend(1, lasting)).unwrap();
    drop((receive, ends));
    assert_eq!((counts().objects, counts().pinned), (0, 0));
}
