//! The matcher against a model that scans two plain lists.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tagwire_uct::WorkerId;

use super::*;

#[derive(Clone, Debug)]
enum Step {
    Arrive(Stamp),
    Receive(Match),
    Probe(Match),
    CancelReceive(usize),
    WithdrawMessage(usize),
    LoseSender(WorkerId),
}

fn sender() -> impl Strategy<Value = WorkerId> {
    (1..4u64).prop_map(|bits| WorkerId::from_bits(bits).unwrap())
}

/// Mostly narrow patterns, so that queues grow deep, in more shapes than there are indexes.
fn pattern() -> impl Strategy<Value = Match> {
    let mask = prop_oneof![8 => Just(!0), 4 => Just(!3), 4 => (0..8u32).prop_map(|bit| !(1 << bit)), 1 => any::<u64>()];
    (0..256u64, mask, prop::option::of(sender()))
        .prop_map(|(tag, mask, sender)| Match { sender, ..Match::masked(tag, mask) })
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        200 => (0..256u64, sender()).prop_map(|(tag, sender)| Step::Arrive(Stamp { tag, sender })),
        200 => pattern().prop_map(Step::Receive),
        40 => pattern().prop_map(Step::Probe),
        20 => any::<usize>().prop_map(Step::CancelReceive),
        20 => any::<usize>().prop_map(Step::WithdrawMessage),
        1 => sender().prop_map(Step::LoseSender),
    ]
}

fn accepts(pattern: &Match, stamp: Stamp) -> bool {
    (pattern.tag ^ stamp.tag) & pattern.mask == 0
        && pattern.sender.unwrap_or(stamp.sender) == stamp.sender
}

fn take_first<K>(
    list: &mut Vec<(K, usize)>,
    wanted: impl Fn(&(K, usize)) -> bool,
) -> Option<usize> {
    list.iter().position(wanted).map(|position| list.remove(position).1)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn agrees_with_two_lists(steps in prop::collection::vec(step(), 0..2000)) {
        let (mut posted, mut unexpected) = (Posted::default(), Unexpected::default());
        let (mut receives, mut messages) = (Vec::<(Match, usize)>::new(), Vec::<(Stamp, usize)>::new());
        let (mut receive_places, mut message_places) = (Vec::new(), Vec::new());
        for (id, step) in steps.into_iter().enumerate() {
            match step {
                Step::Arrive(stamp) => {
                    let expected = take_first(&mut receives, |(pattern, _)| accepts(pattern, stamp));
                    prop_assert_eq!(posted.take(stamp), expected);
                    if expected.is_none() {
                        messages.push((stamp, id));
                        message_places.push((unexpected.push(stamp, id).0, id));
                    }
                }
                Step::Receive(pattern) => {
                    let expected = take_first(&mut messages, |(stamp, _)| accepts(&pattern, *stamp));
                    prop_assert_eq!(unexpected.take(pattern).map(|(_, id)| id), expected);
                    if expected.is_none() {
                        receives.push((pattern, id));
                        receive_places.push((posted.push(pattern, id), id));
                    }
                }
                Step::Probe(pattern) => {
                    let expected = messages.iter().find(|(stamp, _)| accepts(&pattern, *stamp)).copied();
                    prop_assert_eq!(unexpected.find(pattern).map(|(stamp, &id)| (stamp, id)), expected);
                }
                Step::CancelReceive(pick) => if let Some(&(place, id)) = receive_places.get(pick % (receive_places.len() + 1)) {
                    prop_assert_eq!(posted.cancel(place), take_first(&mut receives, |entry| entry.1 == id));
                },
                Step::WithdrawMessage(pick) => if let Some(&(place, id)) = message_places.get(pick % (message_places.len() + 1)) {
                    prop_assert_eq!(unexpected.remove(place), take_first(&mut messages, |entry| entry.1 == id));
                },
                Step::LoseSender(lost) => {
                    let expected: Vec<usize> = receives.extract_if(.., |(pattern, _)| pattern.sender == Some(lost)).map(|(_, id)| id).collect();
                    prop_assert_eq!(posted.cancel_all(|pattern| pattern.sender == Some(lost)), expected);
                }
            }
        }
        for (_, id) in messages {
            prop_assert_eq!(unexpected.take(Match::ANY).map(|(_, id)| id), Some(id));
        }
        prop_assert_eq!(posted.cancel_all(|_| true), receives.into_iter().map(|(_, id)| id).collect::<Vec<_>>());
    }
}

#[test]
fn deep_queues_drain_backwards_and_fill_again() {
    let stamp =
        |number: u64| Stamp { tag: number << 24 | 5, sender: WorkerId::from_bits(1).unwrap() };
    let pattern = |number: u64| Match::masked(number << 24, !0 << 24);
    let (mut posted, mut unexpected) = (Posted::default(), Unexpected::default());
    for depth in [100_000, 100] {
        for number in 0..depth {
            posted.push(pattern(number), number);
            unexpected.push(stamp(number), number);
        }
        for number in (0..depth).rev() {
            assert_eq!(posted.take(stamp(number)), Some(number));
            assert_eq!(unexpected.take(pattern(number)), Some((stamp(number), number)));
        }
    }
}

#[test]
fn more_masks_than_indexes_take_turns_and_find_the_oldest() {
    let (mut unexpected, mut random) = (Unexpected::default(), 1_u64);
    let stamp = |tag| Stamp { tag, sender: WorkerId::from_bits(1).unwrap() };
    let mut messages = Vec::new();
    for id in 0..60_000 {
        random = random.wrapping_mul(6364136223846793005).wrapping_add(1);
        // The masks in use drift, so that indexes fall idle and are evicted.
        let (tag, mask) = (random >> 54, !(((random >> 20) % 80 + id as u64 / 500) << 10));
        let pattern = Match::masked(tag, mask);
        let expected = take_first(&mut messages, |(stamp, _)| accepts(&pattern, *stamp));
        assert_eq!(unexpected.take(pattern).map(|(_, id)| id), expected);
        if messages.len() < 100 {
            messages.push((stamp(random >> 30 & 1023), id));
            unexpected.push(stamp(random >> 30 & 1023), id);
        }
    }
}
