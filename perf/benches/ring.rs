//! The shared-memory ring alone, written and read by one thread: its cost in instructions,
//! without the cost of moving cache lines between cores.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use tagwire::internals::uct::shm::RingMemory;
use tagwire::internals::uct::shm::ring::{Reader, Writer};
use tagwire::internals::uct::{Frame, Segment, Side};
use tagwire::memory::Span;

const RING_BYTES: usize = 256 << 10;
const BURST: u64 = 16;

fn ring(criterion: &mut Criterion) {
    let (segment, _descriptor) = Segment::create(RING_BYTES).unwrap();
    let mut writer = Writer::new(RingMemory::new(&segment, Side::Ours));
    let mut reader = Reader::new(RingMemory::new(&segment, Side::Ours));
    let mut group = criterion.benchmark_group("ring");
    group.bench_function("empty_poll", |bencher| bencher.iter(|| black_box(&reader).is_ready()));
    group.throughput(Throughput::Elements(BURST));
    for size in [8, 256, 4096] {
        let (outgoing, mut incoming) = (vec![7; size], vec![0; size]);
        group.bench_function(BenchmarkId::new("burst", size), |bencher| {
            bencher.iter(|| {
                for word in 0..BURST {
                    let body = Span::new(black_box(&outgoing));
                    assert!(writer.try_write(&[], Frame { kind: 2, word, body }));
                }
                let deliver = |frame: Frame<'_>| {
                    frame.body.copy_to_slice(black_box(&mut incoming));
                    Ok(())
                };
                reader.read(u64::MAX, deliver).unwrap();
            });
        });
    }
}

criterion_group!(benches, ring);
criterion_main!(benches);
