//! Sub-buffers as arguments of kernels that the user built.

use tagwire_sycl::{Buffer, Kernel, Result};

use crate::harness::{Rig, Suite, tests};
use crate::native::Native;

const LENGTH: usize = 512;

const SOURCE: &str = "
    KERNEL set_one(GLOBAL const int *whole, GLOBAL int *part, unsigned length, int value) {
        if (ID(0) < length) part[ID(0)] = value;
    }
    KERNEL clear_two(GLOBAL const int *whole, GLOBAL int *first, GLOBAL int *third) {
        size_t quarter = ID(0) / 128, at = ID(0) % 128;
        if (quarter == 0) first[at] = 0;
        if (quarter == 2) third[at] = 0;
    }
    KERNEL triple(GLOBAL int *element) { *element *= 3; }
";

pub(crate) fn add<B: Native>(suite: &mut Suite<'_, B>) {
    tests!(suite.add:
        one_beside_its_parent,
        two_in_one_kernel,
        overlapping_in_two_kernels,
        reinterpreted_keeps_its_origin,
        nested_origins_add_up,
        overlapping_ones_are_dropped_in_any_order,
    );
}

fn one_beside_its_parent<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (set, mut values) = (kernel(rig, "set_one")?, counting());
    {
        let whole = Buffer::with_host_data(&rig.context, &mut values)?;
        let half = whole.sub_buffer(256..)?;
        // SAFETY: the kernel writes the 256 elements of `half`.
        unsafe {
            rig.queue.parallel_for(LENGTH, &set, &[&whole.read(), &half.write(), &256_u32, &0])
        }?;
    }
    assert_eq!(values, by_quarter([None, None, Some(0), Some(0)]));
    Ok(())
}

fn two_in_one_kernel<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (clear, mut values) = (kernel(rig, "clear_two")?, counting());
    {
        let whole = Buffer::with_host_data(&rig.context, &mut values)?;
        let (first, third) =
            (whole.sub_buffer(..128)?.write(), whole.sub_buffer(256..384)?.write());
        // SAFETY: the kernel writes the 128 elements of each.
        unsafe { rig.queue.parallel_for(LENGTH, &clear, &[&whole.read(), &first, &third]) }?;
    }
    assert_eq!(values, by_quarter([Some(0), None, Some(0), None]));
    Ok(())
}

fn overlapping_in_two_kernels<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (set, mut values) = (kernel(rig, "set_one")?, counting());
    {
        let whole = Buffer::with_host_data(&rig.context, &mut values)?;
        let (half, second) =
            (whole.sub_buffer(..256)?.write(), whole.sub_buffer(128..256)?.write());
        // SAFETY: each launch writes the elements of its sub-buffer.
        unsafe {
            rig.queue.parallel_for(LENGTH, &set, &[&whole.read(), &half, &256_u32, &0])?;
            rig.queue.parallel_for(LENGTH, &set, &[&whole.read(), &second, &128_u32, &1])?;
        }
    }
    assert_eq!(values, by_quarter([Some(0), Some(1), None, None]));
    Ok(())
}

fn reinterpreted_keeps_its_origin<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (triple, mut values) = (kernel(rig, "triple")?, counting());
    let whole = Buffer::with_host_data(&rig.context, &mut values)?;
    let half = whole.sub_buffer(256..)?.reinterpret::<i32>()?;
    assert_eq!(half.host_read()?[0], 256);
    // SAFETY: the kernel changes the first element.
    unsafe { rig.queue.single_task(&triple, &[&half.read_write()]) }?;
    rig.queue.wait()?;
    assert_eq!(half.host_read()?[..2], [768, 257]);
    assert_eq!(half.reinterpret::<[i32; 2]>()?.host_read()?[..2], [[768, 257], [258, 259]]);
    assert_eq!(half.reinterpret::<u8>()?.host_read()?[..4], 768_i32.to_ne_bytes());
    Ok(())
}

fn nested_origins_add_up<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (set, mut values) = (kernel(rig, "set_one")?, counting());
    // The only handle left is the innermost, so the write-back is its job.
    let last =
        Buffer::with_host_data(&rig.context, &mut values)?.sub_buffer(256..)?.sub_buffer(128..)?;
    // SAFETY: the kernel writes the 128 elements of `last`.
    unsafe { rig.queue.parallel_for(LENGTH, &set, &[&last.read(), &last.write(), &128_u32, &7]) }?;
    last.close()?;
    assert_eq!(values, by_quarter([None, None, None, Some(7)]));
    Ok(())
}

fn overlapping_ones_are_dropped_in_any_order<B: Native>(rig: &Rig<B>) -> Result<()> {
    let ranges = [0..128, 256..384, 128..384, 256..512, 0..384, 128..256, 128..512, 0..256];
    for last in 0..ranges.len() {
        let whole = Buffer::from_slice(&rig.context, &counting())?;
        let mut parts = Vec::new();
        for range in ranges.clone() {
            let part = whole.sub_buffer(range)?;
            part.host_read_write()?[0] += 1000;
            parts.push(part);
        }
        let survivor = parts.remove(last);
        drop((whole, parts));
        let start = ranges[last].start;
        let writes = ranges.iter().filter(|range| range.start == start).count();
        assert_eq!(survivor.host_read()?[0] as usize, start + 1000 * writes);
    }
    Ok(())
}

fn kernel<B: Native>(rig: &Rig<B>, name: &str) -> Result<Kernel<B>> {
    B::lent_kernel(&rig.context, &format!("{}\n{SOURCE}", B::DIALECT), name)
}

fn counting() -> Vec<i32> {
    by_quarter([None; 4])
}

/// Each element is its quarter's value or, if that has none, its own index.
fn by_quarter(quarters: [Option<i32>; 4]) -> Vec<i32> {
    (0..LENGTH).map(|at| quarters[at / 128].unwrap_or(at as i32)).collect()
}
