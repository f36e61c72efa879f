//! Misuse is an error that names its cause, and changes nothing.

use std::sync::{Arc, mpsc};

use tagwire_sycl::{
    Buffer, Context, ErrorKind, LocalAccessor, NdRange, Program, Queue, Result, get_native,
    make_context, make_queue,
};

use crate::harness::{Rig, Suite, assert_refused, tests};
use crate::native::Native;

pub(crate) fn add<B: Native>(suite: &mut Suite<'_, B>) {
    tests!(suite.add:
        a_sub_buffer_out_of_range,
        a_misaligned_sub_buffer,
        impossible_elements_and_sizes,
        objects_of_another_context,
        source_that_does_not_build,
        a_launch_that_cannot_work,
        an_accessor_that_was_not_required,
        waiting_for_oneself,
        a_host_task_that_panics,
        a_skipped_host_task_that_owns_its_queue,
        use_in_a_forked_child,
    );
}

fn a_sub_buffer_out_of_range<B: Native>(rig: &Rig<B>) -> Result<()> {
    let buffer = Buffer::<u32, B>::zeroed(&rig.context, 512)?;
    assert_refused(buffer.sub_buffer(256..513), "256..513 is out of range: there are 512 elements");
    assert_refused(buffer.sub_buffer(513..), "out of range");
    assert_refused(buffer.sub_buffer(..=usize::MAX), "out of range");
    assert_refused(buffer.sub_buffer(..128)?.sub_buffer(..129), "there are 128 elements");
    Ok(())
}

fn a_misaligned_sub_buffer<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (bytes, alignment) =
        (Buffer::<u8, B>::zeroed(&rig.context, 4096)?, rig.device.sub_buffer_alignment());
    assert_eq!(bytes.sub_buffer(alignment..)?.len(), 4096 - alignment);
    // OpenCL objects to the sub-buffer, and CUDA only to what is made of it.
    let words = bytes.sub_buffer(2..10).and_then(|part| part.reinterpret::<u32>());
    let cause = format!(
        "misaligned: it starts 2 bytes into its allocation, and {}",
        match alignment {
            1 => "u32 needs a multiple of 4".into(),
            _ => format!("the device needs a multiple of {alignment}"),
        }
    );
    assert_refused(words, &cause);
    assert_refused(
        bytes.sub_buffer(..6)?.reinterpret::<u32>(),
        "6 bytes are not a whole number of u32",
    );
    Ok(())
}

fn impossible_elements_and_sizes<B: Native>(rig: &Rig<B>) -> Result<()> {
    #[derive(Clone, Copy)]
    #[repr(align(4096))]
    struct Page(#[expect(dead_code)] u8);

    assert_refused(Buffer::from_slice(&rig.context, &[(); 3]), "cannot be an element");
    assert_refused(Buffer::from_slice(&rig.context, &[Page(0)]), "cannot be an element");
    assert_refused(Buffer::<u64, B>::zeroed(&rig.context, usize::MAX / 4), "overflow");
    assert_eq!(
        Buffer::<u8, B>::zeroed(&rig.context, 1 << 50).unwrap_err().kind(),
        ErrorKind::Limit
    );
    assert_refused(Context::<B>::with_devices(&[]), "at least one device");
    Ok(())
}

fn objects_of_another_context<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (affine, ours) = (rig.kernel("affine")?, Buffer::from_slice(&rig.context, &[1_u32])?);
    // SAFETY: no launch is accepted, and the context outlives everything made in it.
    unsafe {
        let raw = B::create_context(get_native(&rig.device)?);
        {
            let context = make_context::<B>(raw)?;
            let (queue, theirs) = (Queue::new(&context)?, Buffer::from_slice(&context, &[1_u32])?);
            let event = queue.handler().host_task(|_| Ok(()))?;
            let cause = |what| format!("the {what} belongs to another context");

            let launch = rig.queue.single_task(&affine, &[&theirs.read_write(), &0_u32, &0_u32]);
            assert_refused(launch, &cause("accessor's memory"));
            let launch = queue.single_task(&affine, &[&theirs.read_write(), &0_u32, &0_u32]);
            assert_refused(launch, &cause("kernel"));
            let task = queue.handler().require(&ours.write()).host_task(|_| Ok(()));
            assert_refused(task, &cause("accessor's memory"));
            assert_refused(
                rig.queue.handler().depends_on(&event).host_task(|_| Ok(())),
                &cause("event"),
            );
            assert_refused(make_queue(get_native(&queue)?, &rig.context), "another context");
            assert_eq!((theirs.host_read()?[0], ours.host_read()?[0]), (1, 1));
        }
        B::destroy_context(raw);
    }
    Ok(())
}

fn source_that_does_not_build<B: Native>(rig: &Rig<B>) -> Result<()> {
    assert_refused(
        rig.program("KERNEL broken(GLOBAL int *x) { *x = never_declared; }"),
        "never_declared",
    );
    assert_refused(Program::build(&rig.context, "", &["--no-such-option"]), "does not build");
    assert_refused(rig.program("\0"), "the source holds a NUL");
    assert_refused(rig.kernel("absent"), "no kernel named \"absent\"");
    Ok(())
}

fn a_launch_that_cannot_work<B: Native>(rig: &Rig<B>) -> Result<()> {
    const SOURCE: &str = "KERNEL set(GLOBAL int *x, LOCAL_ACCESSOR(int) unused) { *x = 2; }";
    let (set, buffer) =
        (rig.program(SOURCE)?.kernel("set")?, Buffer::from_slice(&rig.context, &[1])?);
    let (x, local) = (buffer.write(), LocalAccessor::<i32>::new);
    // SAFETY: no launch is accepted.
    let launch =
        |range, length| unsafe { rig.queue.parallel_for(range, &set, &[&x, &local(length)]) };
    assert_refused(
        launch(NdRange::new([10], [4]), 1),
        "work-groups of [4] do not divide the range [10]",
    );
    assert_refused(launch(NdRange::new([10], [0]), 1), "do not divide");
    assert_refused(launch(NdRange::from([usize::MAX, 2]), 1), "too many work-items");
    assert_refused(launch(NdRange::new([1 << 20], [1 << 20]), 1), "cannot launch");
    assert_refused(launch(NdRange::from(1), 1 << 28), "local memory");
    assert_refused(launch(NdRange::from(1), usize::MAX), "local memory");
    // SAFETY: as above.
    assert_refused(
        unsafe { rig.queue.single_task(&set, &[&x]) },
        "takes 2 arguments, and was given 1",
    );
    rig.queue.wait()?;
    assert_eq!(*buffer.host_read()?, [1]);
    Ok(())
}

fn an_accessor_that_was_not_required<B: Native>(rig: &Rig<B>) -> Result<()> {
    let whole = Buffer::<u32, B>::zeroed(&rig.context, 256)?;
    let (half, other) = (whole.sub_buffer(..128)?, Buffer::<u32, B>::zeroed(&rig.context, 128)?);
    let task = rig.queue.handler().require(&half.read()).host_task(move |handle| {
        assert_refused(handle.get_native_mem(&other.read()), "did not require");
        assert_refused(handle.get_native_mem(&whole.read()), "did not require");
        assert_refused(handle.get_native_mem(&half.write()), "did not require");
        assert_refused(handle.get_native_pointer(&half.read()), "not over SVM");
        Ok(())
    });
    task?.wait()
}

fn waiting_for_oneself<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (buffer, queue) =
        (Buffer::<u32, B>::zeroed(&rig.context, 1)?, Arc::new(Queue::new(&rig.context)?));
    let host = buffer.host_write()?;
    let first = queue.handler().require(&buffer.read()).host_task(|_| Ok(()))?;
    let (inner_buffer, inner_queue) = (buffer.clone(), queue.clone());
    let second =
        queue.handler().depends_on(&first).require(&buffer.read()).host_task(move |_| {
            assert_refused(inner_buffer.host_write(), "wait for ever");
            assert_refused(inner_queue.wait(), "wait for ever");
            Ok(())
        })?;
    assert_refused(buffer.host_read(), "wait for ever");
    assert_refused(second.wait(), "wait for ever");
    assert_refused(queue.wait(), "wait for ever");
    drop(host);
    queue.wait()
}

fn a_host_task_that_panics<B: Native>(rig: &Rig<B>) -> Result<()> {
    // Unlike `panic!`, this prints nothing.
    rig.queue.handler().host_task(|_| std::panic::resume_unwind(Box::new("the reason")))?;
    assert_refused(rig.queue.wait(), "a host task panicked: the reason");
    rig.queue.handler().host_task(|_| Ok(()))?.wait()
}

fn a_skipped_host_task_that_owns_its_queue<B: Native>(rig: &Rig<B>) -> Result<()> {
    let buffer = Buffer::<u32, B>::zeroed(&rig.context, 1)?;
    let (queue, (alive, dropped)) = (Arc::new(Queue::new(&rig.context)?), mpsc::channel::<()>());
    let (gate, _) = rig.gate(&buffer.write())?;
    // The parts are dropped in order, so the channel closes only if the queue's drop returns.
    let owned = (queue.clone(), alive);
    let task = queue.handler().require(&buffer.read()).host_task(move |_| {
        drop(owned);
        Ok(())
    })?;
    task.cancel();
    drop((queue, gate));
    assert_refused(task.wait(), "cancelled");
    assert_eq!(dropped.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    Ok(())
}

fn use_in_a_forked_child<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (queue, mut values) = (Queue::new(&rig.context)?, [1_u32]);
    let buffer = Buffer::with_host_data(&rig.context, &mut values)?;
    let mut host = buffer.host_write()?;
    let held = queue.handler().require(&buffer.read()).host_task(|_| Ok(()))?;
    // SAFETY: the child only allocates, which the C library allows, and then exits at once.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            drop(host);
            let uses = [held.wait(), queue.wait(), buffer.host_read().map(drop)];
            let dead =
                uses.iter().all(|it| it.as_ref().is_err_and(|e| e.kind() == ErrorKind::Forked));
            // Neither may wait for the command, which has no thread to run it here.
            drop((queue, buffer));
            libc::_exit(i32::from(!dead));
        }
        let mut status = -1;
        assert_eq!((libc::waitpid(child, &raw mut status, 0), status), (child, 0));
    }
    host[0] = 2;
    drop(host);
    held.wait().and(buffer.close())?;
    assert_eq!(values, [2]);
    Ok(())
}
