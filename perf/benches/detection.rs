//! The time to learn where a pointer's memory lives, before and after the GPU runtimes start.

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use tagwire::{Allocation, MemoryType, memory};

fn detection(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("detect");
    let mut measure = |name: &str, kind| {
        let buffer = Allocation::<u8>::zeroed(kind, 4096).unwrap();
        let inside = buffer.as_ptr().wrapping_add(100);
        assert_eq!(memory::detect(inside), kind);
        group.bench_function(name, |bencher| bencher.iter(|| memory::detect(black_box(inside))));
    };
    measure("host_before_any_gpu", MemoryType::Host);
    let present = MemoryType::ALL.into_iter().filter(|&kind| memory::availability(kind).is_ok());
    for kind in present.collect::<Vec<_>>() {
        measure(kind.name(), kind);
    }
}

criterion_group!(benches, detection);
criterion_main!(benches);
