//! What the GPU layer's own steps cost in one process, as CSV.
//!
//! `cargo run --release -p tagwire-uct --example gpu_costs [cuda|rocm]`

use std::hint::black_box;
use std::time::{Duration, Instant};

use tagwire_ucs::Result;
use tagwire_ucs::gpu::Device;
use tagwire_ucs::memory::{self, Allocation, MemoryType, Region, detect};
use tagwire_uct::gpu_copy::{Copier, Pinned, export};

const SIZE: usize = 64 << 20;

fn main() -> Result<()> {
    let vendor = std::env::args().nth(1).unwrap_or("cuda".into());
    let (device, managed) = (vendor.parse()?, format!("{vendor}-managed").parse()?);
    println!("step,copies,bytes,microseconds,GB/s");
    time("detect host before the runtime starts", 1, 0, || Ok(detect(black_box(&0))))?;

    let host = MemoryType::Host;
    let kept = [device, device, managed, managed, host, host].map(|it| Allocation::new(it, SIZE));
    let kept = kept.into_iter().collect::<Result<Vec<_>>>()?;
    // SAFETY: the allocations outlive every copy.
    let [a, b, managed_a, managed_b, pinned, pageable] =
        std::array::from_fn(|it| unsafe { kept[it].region() });
    let _pinned = Pinned::new(pinned, a)?;
    let (mut copier, began) = (Copier::default(), Instant::now());
    copier.warm_up(Device::near(a)?)?;
    println!("load the kernel,,,{:.0},", began.elapsed().as_secs_f64() * 1e6);

    time("detect host", 1, 0, || Ok(detect(black_box(pageable.as_ptr()))))?;
    time("detect device", 1, 0, || Ok(detect(black_box(a.as_ptr()))))?;
    time("find the device", 1, 0, || Device::near(black_box(a)))?;
    time("export", 1, 0, || Ok(export(black_box(a))))?;
    for bytes in [8, 64 << 10, SIZE] {
        time("blocking device to pageable", 1, bytes, || {
            memory::copy(a.take(bytes), pageable.take(bytes))
        })?;
        time("blocking pageable to device", 1, bytes, || {
            memory::copy(pageable.take(bytes), a.take(bytes))
        })?;
    }
    for (name, from, to) in [
        ("device to device", a, b),
        ("device to device misaligned", a.skip(1), b),
        ("managed to managed", managed_a, managed_b),
        ("managed to pinned", managed_a, pinned),
        ("device to pinned", a, pinned),
        ("pinned to device", pinned, a),
        ("pageable to device", pageable, a),
    ] {
        for (copies, bytes) in [
            (1, 8),
            (1, 4096),
            (1, 64 << 10),
            (256, 8),
            (256, 4096),
            (16, 64 << 10),
            (1, 1 << 20),
            (16, 1 << 20),
            (1, 16 << 20),
        ] {
            time_batch(name, &mut copier, [from, to], copies, bytes)?;
        }
    }
    Ok(())
}

fn time_batch(
    name: &str,
    copier: &mut Copier,
    sides: [Region; 2],
    copies: usize,
    bytes: usize,
) -> Result<()> {
    let mut done = Vec::new();
    time(name, copies, bytes, || {
        for index in 0..copies {
            let [from, to] = sides.map(|side| side.skip(index * bytes).take(bytes));
            copier.submit(from, to, 0);
        }
        copier.launch();
        while !copier.is_idle() {
            copier.poll(&mut done);
        }
        done.drain(..).try_for_each(|copied| copied.result)
    })
}

/// Prints the mean time of `step`, after one call to warm it up.
fn time<T>(
    name: &str,
    copies: usize,
    bytes: usize,
    mut step: impl FnMut() -> Result<T>,
) -> Result<()> {
    step()?;
    for calls in (0..).map(|power| 1_u64 << power) {
        let began = Instant::now();
        (0..calls).try_for_each(|_| step().map(|answer| drop(black_box(answer))))?;
        if began.elapsed() >= Duration::from_millis(30) {
            let micros = began.elapsed().as_secs_f64() * 1e6 / calls as f64;
            println!(
                "{name},{copies},{bytes},{micros:.3},{:.1}",
                (copies * bytes) as f64 / micros / 1e3
            );
            break;
        }
    }
    Ok(())
}
