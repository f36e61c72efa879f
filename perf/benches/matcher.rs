//! The matcher alone: the time to add one entry to a queue of a given depth, and to match it.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use tagwire::internals::{Posted, Stamp, Unexpected};
use tagwire::{Match, WorkerId};

const DEPTHS: [u64; 3] = [16, 512, 16384];
/// The low bits of a tag that a mask may leave open.
const OPEN_BITS: u64 = 24;

/// A name, whether entries are matched newest first, and the pattern for the entry with an index.
type Traffic = (&'static str, bool, fn(u64) -> Match);

const TRAFFIC: [Traffic; 4] = [
    ("in_order", false, |index| Match::tag(index << OPEN_BITS)),
    ("reversed", true, |index| Match::tag(index << OPEN_BITS)),
    ("reversed_masked", true, |index| Match::masked(index << OPEN_BITS, !0 << OPEN_BITS)),
    ("reversed_8_masks", true, |index| Match::masked(index << OPEN_BITS, !0 << (index % 8))),
];

fn matcher(criterion: &mut Criterion) {
    let sender = WorkerId::from_bits(1).unwrap();
    let stamp = |index: u64| Stamp { tag: index << OPEN_BITS, sender };
    for (name, is_reversed, pattern) in TRAFFIC {
        let mut group = criterion.benchmark_group(name);
        for depth in DEPTHS {
            let patterns: Vec<Match> = (0..depth).map(pattern).collect();
            let order = || (0..depth).map(|turn| if is_reversed { depth - 1 - turn } else { turn });
            group.throughput(Throughput::Elements(depth));
            let mut posted = Posted::default();
            group.bench_function(BenchmarkId::new("posted", depth), |bencher| {
                bencher.iter(|| {
                    for (index, &pattern) in (0..).zip(&patterns) {
                        posted.push(pattern, index);
                    }
                    order().for_each(|index| {
                        assert_eq!(posted.take(black_box(stamp(index))), Some(index))
                    });
                });
            });
            let mut unexpected = Unexpected::default();
            group.bench_function(BenchmarkId::new("unexpected", depth), |bencher| {
                bencher.iter(|| {
                    for index in 0..depth {
                        unexpected.push(black_box(stamp(index)), index);
                    }
                    for index in order() {
                        assert_eq!(
                            unexpected.take(patterns[index as usize]),
                            Some((stamp(index), index))
                        );
                    }
                });
            });
        }
    }
}

criterion_group!(benches, matcher);
criterion_main!(benches);
