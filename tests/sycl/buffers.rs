//! The lives of buffers and of their host data.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use tagwire_sycl::{Buffer, Queue, Result};

use crate::harness::{Rig, SLOW, Suite, assert_refused, churned, tests};
use crate::native::Native;

pub(crate) fn add<B: Native>(suite: &mut Suite<'_, B>) {
    tests!(suite.add:
        new_buffers_hold_zeros,
        host_writes_reach_kernels_and_keep_the_rest,
        the_last_handle_waits_and_writes_back,
        a_forgotten_buffer_leaves_its_host_data_alone,
        commands_keep_their_memory_and_kernel,
        empty_buffers_and_ranges_work,
        a_panic_cancels_held_commands_and_does_not_wait,
    );
}

fn new_buffers_hold_zeros<B: Native>(rig: &Rig<B>) -> Result<()> {
    drop(Buffer::from_slice(&rig.context, &[0xff_u8; 4099])?);
    assert_eq!(*Buffer::<u8, B>::zeroed(&rig.context, 4099)?.host_read()?, [0; 4099]);
    Ok(())
}

fn host_writes_reach_kernels_and_keep_the_rest<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (affine, buffer) =
        (rig.kernel("affine")?, Buffer::from_slice(&rig.context, &[1_u32, 2, 3])?);
    buffer.host_write()?[1] = 20;
    // SAFETY: there are three elements.
    unsafe { rig.queue.parallel_for(3, &affine, &[&buffer.read_write(), &2_u32, &0_u32]) }?;
    assert_eq!(*buffer.host_read()?, [2, 40, 6]);
    Ok(())
}

fn the_last_handle_waits_and_writes_back<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (churn, mut values) = (rig.kernel("churn")?, [7_u32]);
    let buffer = Buffer::with_host_data(&rig.context, &mut values)?;
    let clone = buffer.clone();
    assert_refused(buffer.close(), "still shares the host data");
    // SAFETY: there is one element.
    unsafe { rig.queue.single_task(&churn, &[&clone.read_write(), &SLOW]) }?;
    drop(clone);
    assert_eq!(values, [churned(7, SLOW)]);
    Ok(())
}

fn a_forgotten_buffer_leaves_its_host_data_alone<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (affine, mut values) = (rig.kernel("affine")?, [7_u32]);
    let buffer = Buffer::with_host_data(&rig.context, &mut values)?;
    let (gate, _) = rig.gate(&buffer.write())?;
    // SAFETY: there is one element.
    unsafe { rig.queue.single_task(&affine, &[&buffer.read_write(), &0_u32, &1_u32]) }?;
    mem::forget(buffer);
    values[0] = 8;
    drop(gate);
    rig.queue.wait()?;
    assert_eq!(std::hint::black_box(&values), &[8]);
    Ok(())
}

fn commands_keep_their_memory_and_kernel<B: Native>(rig: &Rig<B>) -> Result<()> {
    let result = Buffer::<u32, B>::zeroed(&rig.context, 1)?;
    let (gate, _) = rig.gate(&result.write())?;
    {
        let (late_copy, source) =
            (rig.kernel("late_copy")?, Buffer::from_slice(&rig.context, &[7_u32])?);
        // SAFETY: each buffer has one element.
        unsafe {
            rig.queue.single_task(&late_copy, &[&source.read(), &result.write(), &SLOW, &0_u32])
        }?;
    }
    drop(gate);
    let _would_reuse_it = Buffer::from_slice(&rig.context, &[8_u32])?;
    assert_eq!(*result.host_read()?, [7]);
    Ok(())
}

fn empty_buffers_and_ranges_work<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (affine, full) = (rig.kernel("affine")?, Buffer::from_slice(&rig.context, &[1_u32, 2, 3])?);
    for buffer in
        [Buffer::with_host_data(&rig.context, &mut [])?, full.sub_buffer(3..)?, full.clone()]
    {
        // SAFETY: no work-item runs.
        unsafe { rig.queue.parallel_for(0, &affine, &[&buffer.read_write(), &0_u32, &0_u32]) }?
            .wait()?;
        assert_eq!(buffer.host_read_write()?.len(), buffer.len());
        buffer.close()?;
    }
    assert_eq!(*full.host_read()?, [1, 2, 3]);
    Ok(())
}

fn a_panic_cancels_held_commands_and_does_not_wait<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (mut values, mut left) = ([7_u32], None);
    let unwound = catch_unwind(AssertUnwindSafe(|| -> Result<()> {
        let queue = Queue::new(&rig.context)?;
        let buffer = Buffer::with_host_data(&rig.context, &mut values)?;
        let (gate, _) = rig.gate(&buffer.write())?;
        left = Some((gate, queue.handler().require(&buffer.read()).host_task(|_| Ok(()))?));
        resume_unwind(Box::new(()))
    }));
    assert!(unwound.is_err());
    let (gate, held) = left.expect("the commands were submitted");
    drop(gate);
    assert_refused(held.wait(), "cancelled");
    Ok(())
}
