//! Commands follow exactly what their accessors and events demand.

use std::sync::{Arc, Barrier};
use std::thread;

use tagwire_sycl::{Buffer, Error, ErrorKind, Queue, Result, get_native};

use crate::harness::{Rig, SLOW, Suite, assert_refused, churned, tests};
use crate::native::Native;

pub(crate) fn add<B: Native>(suite: &mut Suite<'_, B>) {
    tests!(suite.add:
        a_reader_follows_a_writer_on_another_queue,
        a_writer_follows_a_reader_on_another_queue,
        only_overlapping_commands_are_held,
        a_host_accessor_holds_kernels,
        readers_run_side_by_side,
        an_event_orders_unrelated_commands,
        a_host_task_includes_its_native_work,
        a_failure_stops_readers_until_the_range_is_rewritten,
        a_long_chain_is_held_and_released,
        random_commands_match_a_serial_model,
        threads_share_buffers_and_a_kernel,
        dropping_a_queue_waits,
    );
}

fn a_reader_follows_a_writer_on_another_queue<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (churn, copy, other) =
        (rig.kernel("churn")?, rig.kernel("copy")?, Queue::new(&rig.context)?);
    let (from, to) = (word(rig, 7)?, word(rig, 0)?);
    // SAFETY: each buffer has one element.
    let reader = unsafe {
        rig.queue.single_task(&churn, &[&from.read_write(), &SLOW])?;
        other.single_task(&copy, &[&from.read(), &to.write()])?
    };
    assert!(reader.has_native_event(), "the device, not the host, orders two kernels");
    assert_eq!(*to.host_read()?, [churned(7, SLOW)]);
    Ok(())
}

fn a_writer_follows_a_reader_on_another_queue<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (late_copy, affine) = (rig.kernel("late_copy")?, rig.kernel("affine")?);
    let (from, to, other) = (word(rig, 7)?, word(rig, 0)?, Queue::new(&rig.context)?);
    // SAFETY: each buffer has one element.
    unsafe {
        rig.queue.single_task(&late_copy, &[&from.read(), &to.write(), &SLOW, &0_u32])?;
        other.single_task(&affine, &[&from.read_write(), &0_u32, &8_u32])?;
    }
    assert_eq!((to.host_read()?[0], from.host_read()?[0]), (7, 8));
    Ok(())
}

fn only_overlapping_commands_are_held<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (affine, whole) = (rig.kernel("affine")?, Buffer::from_slice(&rig.context, &[1_u32; 384])?);
    let (gate, _) = rig.gate(&whole.sub_buffer(..129)?.write())?;
    let (middle, last) = (whole.sub_buffer(128..256)?, whole.sub_buffer(256..)?);
    // SAFETY: each sub-buffer has 128 elements.
    let [held, free] = [&middle, &last].map(|part| unsafe {
        rig.queue.parallel_for(128, &affine, &[&part.read_write(), &2_u32, &0_u32]).unwrap()
    });
    free.wait()?;
    assert_eq!(*last.host_read()?, [2; 128]);
    assert!(held.test().is_none() && !held.has_native_event());
    drop(gate);
    assert_eq!(whole.host_read()?[127..130], [1, 2, 2]);
    Ok(())
}

fn a_host_accessor_holds_kernels<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (affine, buffer) = (rig.kernel("affine")?, word(rig, 1)?);
    let mut host = buffer.host_read_write()?;
    // SAFETY: there is one element.
    let held = unsafe { rig.queue.single_task(&affine, &[&buffer.read_write(), &10_u32, &0_u32]) }?;
    assert!(!held.has_native_event());
    host[0] += 1;
    drop(host);
    assert_eq!(*buffer.host_read()?, [20]);
    Ok(())
}

fn readers_run_side_by_side<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (buffer, all_running) = (word(rig, 1)?, Arc::new(Barrier::new(9)));
    let _host = buffer.host_read()?;
    for _ in 0..8 {
        let all_running = all_running.clone();
        rig.queue.handler().require(&buffer.read()).host_task(move |_| {
            all_running.wait();
            Ok(())
        })?;
    }
    all_running.wait();
    rig.queue.wait()
}

fn an_event_orders_unrelated_commands<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (affine, buffer) = (rig.kernel("affine")?, word(rig, 1)?);
    let (gate, gated) = rig.gate(&word(rig, 0)?.write())?;
    let handler = rig.queue.handler().depends_on(&gated);
    // SAFETY: there is one element.
    let held =
        unsafe { handler.parallel_for(1, &affine, &[&buffer.read_write(), &3_u32, &0_u32]) }?;
    assert!(held.test().is_none() && !held.has_native_event());
    drop(gate);
    assert_eq!(*buffer.host_read()?, [3]);
    Ok(())
}

fn a_host_task_includes_its_native_work<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (churn, buffer) = (rig.kernel("churn")?, word(rig, 0)?);
    let (accessor, kernel) = (buffer.write(), churn.clone());
    rig.queue.handler().require(&accessor).host_task(move |handle| {
        let (queue, memory) = (handle.get_native_queue(), handle.get_native_mem(&accessor)?);
        // SAFETY: the handles are alive, and there is one element.
        unsafe {
            B::fill(queue, memory, 7, 1);
            B::churn(queue, get_native(&kernel)?, memory, 1, SLOW);
        }
        Ok(())
    })?;
    assert_eq!(*buffer.host_read()?, [churned(7, SLOW)]);
    Ok(())
}

fn a_failure_stops_readers_until_the_range_is_rewritten<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (copy, mut values) = (rig.kernel("copy")?, [2]);
    let (from, to) = (word(rig, 1)?, Buffer::with_host_data(&rig.context, &mut values)?);
    let fail = |_: &_| Err(Error::new(ErrorKind::PeerLost, "the cause"));
    rig.queue.handler().require(&from.write()).host_task(fail)?;
    // SAFETY: each buffer has one element.
    let reader = unsafe { rig.queue.single_task(&copy, &[&from.read(), &to.write()]) }?;
    assert_eq!(reader.wait().unwrap_err().kind(), ErrorKind::PeerLost);
    assert_refused(
        rig.queue.handler().depends_on(&reader).host_task(|_| Ok(()))?.wait(),
        "the cause",
    );
    assert_refused(rig.queue.wait(), "the cause");
    rig.queue.wait()?;

    assert_refused(from.host_read_write(), "the cause");
    assert_refused(from.host_read(), "the cause");
    from.host_write()?[0] = 3;
    assert_eq!(*from.host_read()?, [3]);
    assert_refused(to.close(), "the cause");
    assert_eq!(values, [2], "the reader ran");
    Ok(())
}

fn a_long_chain_is_held_and_released<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (affine, buffer) = (rig.kernel("affine")?, word(rig, 0)?);
    let (gate, _) = rig.gate(&buffer.write())?;
    for step in 0..3000_u32 {
        // SAFETY: there is one element.
        unsafe { rig.queue.single_task(&affine, &[&buffer.read_write(), &3_u32, &step]) }?;
    }
    drop(gate);
    let expected = (0..3000).fold(0_u32, |x, step| x.wrapping_mul(3).wrapping_add(step));
    assert_eq!(*buffer.host_read()?, [expected]);
    Ok(())
}

fn random_commands_match_a_serial_model<B: Native>(rig: &Rig<B>) -> Result<()> {
    (1..=4).try_for_each(|seed| random_commands(rig, seed))
}

fn random_commands<B: Native>(rig: &Rig<B>, mut seed: u32) -> Result<()> {
    const BLOCK: usize = 128;
    let (affine, copy) = (rig.kernel("affine")?, rig.kernel("copy")?);
    let queues = [Queue::new(&rig.context)?, Queue::new(&rig.context)?, Queue::new(&rig.context)?];
    let mut model = Vec::from_iter(0..9 * BLOCK as u32);
    let whole = Buffer::from_slice(&rig.context, &model)?;

    let mut below = |limit: usize| {
        seed = churned(seed, 3);
        (seed >> 8) as usize % limit
    };
    for step in 0..200_u32 {
        let (queue, length) = (&queues[below(3)], BLOCK * (1 + below(3)));
        let start = BLOCK * below(7);
        let (range, far) = (start..start + length, (start + 3 * BLOCK) % (7 * BLOCK));
        let part = whole.sub_buffer(range.clone())?;
        match below(8) {
            0 => assert_eq!(*part.host_read()?, model[range], "at step {step}"),
            1 => {
                let accessor = part.write();
                queue.handler().require(&accessor).host_task(move |handle| {
                    let memory = handle.get_native_mem(&accessor)?;
                    // SAFETY: that is the sub-buffer's length.
                    unsafe { B::fill(handle.get_native_queue(), memory, step, length) };
                    Ok(())
                })?;
                model[range].fill(step);
            }
            2..5 => {
                let to = whole.sub_buffer(far..far + length)?;
                // SAFETY: that is the length of both, and they do not overlap.
                unsafe { queue.parallel_for(length, &copy, &[&part.read(), &to.write()]) }?;
                model.copy_within(range, far);
            }
            _ => {
                // SAFETY: that is the sub-buffer's length.
                unsafe {
                    queue.parallel_for(length, &affine, &[&part.read_write(), &3_u32, &step])
                }?;
                model[range].iter_mut().for_each(|x| *x = x.wrapping_mul(3).wrapping_add(step));
            }
        }
    }
    assert_eq!(*whole.host_read()?, model);
    queues.iter().try_for_each(Queue::wait)
}

fn threads_share_buffers_and_a_kernel<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (affine, counters) = (rig.kernel("affine")?, [word(rig, 0)?, word(rig, 0)?]);
    let count = |thread: usize| -> Result<()> {
        let (mine, other) = (&counters[thread % 2], &counters[1 - thread % 2]);
        for _ in 0..100 {
            let handler = rig.queue.handler().require(&other.read());
            // SAFETY: there is one element.
            unsafe { handler.parallel_for(1, &affine, &[&mine.read_write(), &1_u32, &1_u32]) }?;
            other.host_read_write()?[0] += 1000;
        }
        rig.queue.wait()
    };
    thread::scope(|scope| {
        let threads = [0, 1, 2, 3].map(|thread| scope.spawn(move || count(thread)));
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })?;
    assert_eq!([counters[0].host_read()?[0], counters[1].host_read()?[0]], [200_200; 2]);
    Ok(())
}

fn dropping_a_queue_waits<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (churn, buffer, queue) = (rig.kernel("churn")?, word(rig, 7)?, Queue::new(&rig.context)?);
    // SAFETY: there is one element.
    let slow = unsafe { queue.single_task(&churn, &[&buffer.read_write(), &SLOW]) }?;
    let after = queue.handler().depends_on(&slow).host_task(|_| Ok(()))?;
    drop(queue);
    after.test().expect("the command has ended")
}

fn word<B: Native>(rig: &Rig<B>, value: u32) -> Result<Buffer<'static, u32, B>> {
    Buffer::from_slice(&rig.context, &[value])
}
