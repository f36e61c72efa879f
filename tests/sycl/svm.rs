//! OpenCL's SVM and CUDA's managed memory, as pointers and under buffers.

use tagwire_sycl::{Buffer, Context, Device, Queue, Result, Svm, get_native};

use crate::harness::{Rig, SLOW, Suite, assert_refused, churned, tests};
use crate::native::Native;

pub(crate) fn add<B: Native>(suite: &mut Suite<'_, B>) {
    tests!(suite.add_with_svm:
        pointer_passing_at_all_256_offsets,
        both_names_are_mapped_in_place,
        commands_are_ordered_across_both_names,
        ranges_are_mapped_side_by_side,
        lent_memory_is_used_and_not_freed,
        a_host_task_gets_the_pointer,
    );
}

fn pointer_passing_at_all_256_offsets<B: Native>(rig: &Rig<B>) -> Result<()> {
    const SOURCE: &str = "
        KERNEL find(GLOBAL const unsigned char *byte, GLOBAL unsigned *found, unsigned char wanted) {
            if (ID(0) == 0) *found = *byte == wanted;
        }";
    // On OpenCL, one context and one allocation serve every device of the platform.
    let mut devices = rig.device.platform().devices()?;
    devices
        .retain(|device| Device::has_svm(device) && (B::NAME == "opencl" || *device == rig.device));
    let context = Context::with_devices(&devices)?;
    let rig = Rig { device: rig.device.clone(), queue: Queue::new(&context)?, context };
    let find = rig.program(SOURCE)?.kernel("find")?;

    let bytes = Svm::<u8, B>::zeroed(&rig.context, 256)?;
    let found = Buffer::over_svm(&Svm::<u32, B>::zeroed(&rig.context, 1)?)?;
    let over_bytes = Buffer::over_svm(&bytes)?;
    let mut mapped = over_bytes.host_read_write()?;
    mapped.iter_mut().zip(0..=255).for_each(|(byte, value)| *byte = value);
    mapped.unmap()?;

    for device in &devices {
        let queue = Queue::on_device(&rig.context, device)?;
        for offset in 0..=255_u8 {
            let pointer = bytes.slice(usize::from(offset)..)?.read();
            // The wrong value goes second, so that a stale answer cannot pass.
            for (wanted, answer) in [(offset, 1), (!offset, 0)] {
                // SAFETY: the kernel reads one byte and writes one word.
                unsafe { queue.parallel_for(256, &find, &[&pointer, &found.write(), &wanted]) }?;
                assert_eq!(found.host_read()?[0], answer, "offset {offset} on {device:?}");
            }
        }
    }
    Ok(())
}

fn both_names_are_mapped_in_place<B: Native>(rig: &Rig<B>) -> Result<()> {
    let svm = Svm::from_slice(&rig.context, &Vec::from_iter(0..512_u32))?;
    let odd = svm.slice(3..)?;
    assert_eq!(odd.as_ptr(), svm.as_ptr().wrapping_add(3));
    assert_eq!(odd.host_read()?.as_ptr(), odd.as_ptr());
    assert_eq!(Buffer::over_svm(&svm)?.host_read()?.as_ptr(), svm.as_ptr());

    let half = Buffer::over_svm(&svm.slice(256..)?)?;
    assert_eq!(half.host_read()?[..2], [256, 257]);
    half.host_read_write()?[1] = 9;
    assert_eq!(odd.host_read()?[253..256], [256, 9, 258]);
    Ok(())
}

fn commands_are_ordered_across_both_names<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (churn, affine) = (rig.kernel("churn")?, rig.kernel("affine")?);
    let svm = Svm::from_slice(&rig.context, &[1_u32, 2, 3])?;
    let (buffer, other_queue) = (Buffer::over_svm(&svm)?, Queue::new(&rig.context)?);
    // SAFETY: each launch has no more work-items than elements.
    unsafe {
        rig.queue.parallel_for(3, &churn, &[&buffer.read_write(), &SLOW])?;
        other_queue.parallel_for(2, &affine, &[&svm.slice(1..)?.read_write(), &1_u32, &5_u32])?;
    }
    let expected =
        [(1, 0), (2, 5), (3, 5)].map(|(x, addend)| churned(x, SLOW).wrapping_add(addend));
    assert_eq!(*buffer.host_read()?, expected);
    Ok(())
}

fn ranges_are_mapped_side_by_side<B: Native>(rig: &Rig<B>) -> Result<()> {
    let affine = rig.kernel("affine")?;
    let svm = Svm::from_slice(&rig.context, &[1_u32, 2, 3, 4])?;
    let (left, middle, right) = (svm.slice(..1)?, svm.slice(1..2)?, svm.slice(2..)?);
    let (mut first, mut second) = (left.host_read_write()?, middle.host_read_write()?);
    first[0] += 10;
    second[0] += 10;
    // SAFETY: there are two elements.
    unsafe { rig.queue.parallel_for(2, &affine, &[&right.read_write(), &2_u32, &0_u32]) }?
        .wait()?;
    first.unmap()?;
    second[0] += 10;
    second.unmap()?;

    let (once, twice) = (svm.host_read()?, svm.host_read()?);
    once.unmap()?;
    assert_eq!(*twice, [11, 22, 6, 8]);
    twice.unmap()?;
    // SAFETY: there are four elements.
    unsafe { rig.queue.parallel_for(4, &affine, &[&svm.read_write(), &1_u32, &1_u32]) }?;
    assert_eq!(*svm.host_read()?, [12, 23, 7, 9]);
    Ok(())
}

fn lent_memory_is_used_and_not_freed<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (affine, queue) = (rig.kernel("affine")?, get_native(&rig.queue)?);
    // SAFETY: the memory has three elements, and is freed after its wrappers and their commands.
    unsafe {
        let start = B::create_svm(queue, &[1, 2, 3]);
        {
            let svm = Svm::from_native(&rig.context, start, 3)?;
            let buffer = Buffer::over_svm(&svm)?;
            rig.queue.parallel_for(3, &affine, &[&buffer.read_write(), &2_u32, &1_u32])?;
            assert_eq!(*svm.host_read()?, [3, 5, 7]);
        }
        rig.queue.wait()?;
        assert_eq!(B::take_svm(queue, start, 3), [3, 5, 7]);
        assert_refused(Svm::<u32, B>::from_native(&rig.context, std::ptr::null_mut(), 3), "null");
    }
    Ok(())
}

fn a_host_task_gets_the_pointer<B: Native>(rig: &Rig<B>) -> Result<()> {
    let tail = Svm::<u16, B>::zeroed(&rig.context, 8)?.slice(5..)?;
    let (accessor, address) = (tail.read(), tail.as_ptr().addr());
    let task = rig.queue.handler().require(&accessor).host_task(move |handle| {
        assert_eq!(handle.get_native_pointer(&accessor)?.addr(), address);
        assert_refused(handle.get_native_mem(&accessor), "SVM has a native pointer");
        Ok(())
    });
    task?.wait()
}
