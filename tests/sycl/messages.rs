//! Sends and receives as commands, between two workers of one process.

use std::cell::Cell;
use std::ops::Deref;

use tagwire::{Endpoint, Match, Shared, SharedWorker};
use tagwire_sycl::{Buffer, ErrorKind, Result, Span, Svm, Vector, get_native};

use crate::harness::{Rig, SLOW, Suite, assert_refused, churned, tests, worker};
use crate::native::Native;

pub(crate) fn add<B: Native>(suite: &mut Suite<'_, B>) {
    tests!(suite.add:
        a_receive_holds_only_what_depends_on_it,
        a_send_is_not_overwritten,
        a_send_follows_native_work,
        sends_with_one_tag_keep_their_order,
        receives_that_compete_keep_their_order,
        short_empty_and_long_messages,
        a_cancelled_receive_loses_no_message,
        more_receives_than_threads,
        a_message_uses_the_memory_that_it_is_ordered_by,
        vectors_are_message_elements,
    );
    tests!(suite.add_with_svm: svm_ranges_at_odd_bytes);
}

fn a_receive_holds_only_what_depends_on_it<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (affine, (sender, receiver)) = (rig.kernel("affine")?, link()?);
    let whole = Buffer::from_slice(&rig.context, &[1_u32; 256])?;
    let (halo, interior) = (whole.sub_buffer(..128)?, whole.sub_buffer(128..)?);
    let receive = rig.queue.recv(&receiver, Match::ANY, &halo)?;
    // SAFETY: each has 128 elements.
    let [held, free] = [&halo, &interior].map(|part| unsafe {
        rig.queue.parallel_for(128, &affine, &[&part.read_write(), &2_u32, &0_u32]).unwrap()
    });
    free.wait()?;
    // The native queue is not blocked either.
    // SAFETY: the queue is alive, and the event is ours.
    unsafe {
        let event = B::record(get_native(&rig.queue)?);
        B::wait(event);
        B::destroy_event(event);
    }
    assert!(receive.test().is_none() && !receive.has_native_event() && !held.has_native_event());

    sender.send(9, &[5_u32; 128])?;
    assert_eq!(*whole.host_read()?, [[10; 128], [2; 128]].concat());
    let envelope = receive.wait()?;
    assert_eq!((envelope.tag, envelope.length, envelope.sender), (9, 512, sender.worker().id()));
    Ok(())
}

fn a_send_is_not_overwritten<B: Native>(rig: &Rig<B>) -> Result<()> {
    // Large enough to stay with its sender until it is received.
    const LENGTH: usize = 1 << 20;
    let (affine, (sender, receiver)) = (rig.kernel("affine")?, link()?);
    let buffer = Buffer::from_slice(&rig.context, &vec![1_u32; LENGTH])?;
    rig.queue.send(&sender, 0, &buffer)?;
    // SAFETY: that is the length.
    unsafe { rig.queue.parallel_for(LENGTH, &affine, &[&buffer.read_write(), &0_u32, &2_u32]) }?;
    assert!(receiver.recv_vec::<u32>(0)?.0 == vec![1; LENGTH]);
    assert!(*buffer.host_read()? == vec![2; LENGTH]);
    Ok(())
}

fn a_send_follows_native_work<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (churn, (sender, receiver)) = (rig.kernel("churn")?, link()?);
    let buffer = Buffer::from_slice(&rig.context, &[7_u32])?;
    // SAFETY: the handles outlive the send, and there is one element.
    unsafe {
        B::churn(get_native(&rig.queue)?, get_native(&churn)?, get_native(&buffer)?, 1, SLOW)
    };
    rig.queue.send(&sender, 0, &buffer)?;
    assert_eq!(receiver.recv_vec::<u32>(0)?.0, [churned(7, SLOW)]);
    rig.queue.wait()
}

fn sends_with_one_tag_keep_their_order<B: Native>(rig: &Rig<B>) -> Result<()> {
    let ((sender, receiver), third) = (link()?, worker()?);
    let [late, early] = [1_u32, 2].map(|value| Buffer::from_slice(&rig.context, &[value]).unwrap());
    let (gate, _) = rig.gate(&late.write())?;
    rig.queue.send(&sender, 0, &late)?;
    let second = rig.queue.send(&sender, 0, &early)?;
    // Another tag, or another peer, does not wait.
    rig.queue.send(&sender, 1, &early)?;
    rig.queue.send(&sender.worker().connect(&third.address())?, 0, &early)?;
    assert_eq!(receiver.recv_vec::<u32>(1)?.0, [2]);
    assert_eq!(third.recv_vec::<u32>(0)?.0, [2]);
    assert!(second.test().is_none());

    drop(gate);
    assert_eq!([receiver.recv_vec::<u32>(0)?.0, receiver.recv_vec(0)?.0], [[1], [2]]);
    rig.queue.wait()
}

fn receives_that_compete_keep_their_order<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (sender, receiver) = link()?;
    let [first, second, apart] =
        [(); 3].map(|()| Buffer::from_slice(&rig.context, &[0_u32]).unwrap());
    let (gate, _) = rig.gate(&first.write())?;
    rig.queue.recv(&receiver, 0x11, &first)?;
    rig.queue.recv(&receiver, Match::masked(0x10, 0xf0), &second)?;
    rig.queue.recv(&receiver, 0x21, &apart)?;
    for (tag, value) in [(0x11, 1_u32), (0x11, 2), (0x21, 3)] {
        sender.send(tag, &[value])?;
    }
    assert_eq!(*apart.host_read()?, [3]);
    drop(gate);
    assert_eq!([first.host_read()?[0], second.host_read()?[0]], [1, 2]);
    Ok(())
}

fn short_empty_and_long_messages<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (affine, (sender, receiver)) = (rig.kernel("affine")?, link()?);
    let whole = Buffer::from_slice(&rig.context, &[9_u32; 4])?;
    let (three, none) = (whole.sub_buffer(..3)?, whole.sub_buffer(4..)?);
    sender.send(0, &[1_u32])?;
    rig.queue.send(&sender, 1, &none)?;
    assert_eq!(rig.queue.recv(&receiver, 0, &three)?.wait()?.length, 4);
    assert_eq!(rig.queue.recv(&receiver, 1, &three)?.wait()?.length, 0);
    assert_eq!(*whole.host_read()?, [1, 9, 9, 9]);

    sender.send(2, &[2_u32; 4])?;
    rig.queue.recv(&receiver, 2, &three)?;
    // SAFETY: there are three elements.
    let reader =
        unsafe { rig.queue.parallel_for(3, &affine, &[&three.read_write(), &0_u32, &0_u32]) }?;
    let truncated = ErrorKind::Truncated { tag: 2, length: 16 };
    assert_eq!(
        [reader.wait(), rig.queue.wait()].map(|result| result.unwrap_err().kind()),
        [truncated; 2]
    );
    assert_eq!(*whole.host_write()?, [2, 2, 2, 9]);
    Ok(())
}

fn a_cancelled_receive_loses_no_message<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (sender, receiver) = link()?;
    let [buffer, probe] = [(); 2].map(|()| Buffer::from_slice(&rig.context, &[0_u32]).unwrap());
    let unwanted = rig.queue.recv(&receiver, 0, &buffer)?;
    // This one is posted after the first, so its end shows that the first is posted.
    sender.send(1, &[1_u32])?;
    rig.queue.recv(&receiver, Match::ANY, &probe)?.wait()?;
    unwanted.cancel();
    assert_eq!(unwanted.wait().unwrap_err().kind(), ErrorKind::Cancelled);
    assert_refused(buffer.host_read(), "cancelled");

    sender.send(0, &[7_u32])?;
    rig.queue.recv(&receiver, 0, &buffer)?;
    assert_eq!(*buffer.host_read()?, [7]);
    Ok(())
}

/// The last receive is answered first, so it would starve if each took one of the pool's threads.
fn more_receives_than_threads<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (sender, receiver) = link()?;
    let mut posted = Vec::new();
    for tag in 0..600 {
        let buffer = Buffer::<u64, B>::zeroed(&rig.context, 1)?;
        rig.queue.recv(&receiver, tag, &buffer)?;
        posted.push((tag, buffer));
    }
    for (tag, buffer) in posted.iter().rev() {
        sender.send(*tag, &[tag + 1])?;
        assert_eq!(*buffer.host_read()?, [tag + 1]);
    }
    rig.queue.wait()
}

fn a_message_uses_the_memory_that_it_is_ordered_by<B: Native>(rig: &Rig<B>) -> Result<()> {
    /// Is the first span once, and the second from then on.
    struct Fickle<'a, B: Native>(Cell<&'a Span<u32, B>>, &'a Span<u32, B>);

    impl<B: Native> Deref for Fickle<'_, B> {
        type Target = Span<u32, B>;

        fn deref(&self) -> &Span<u32, B> {
            self.0.replace(self.1)
        }
    }

    let (sender, receiver) = link()?;
    let [held, free] = [(); 2].map(|()| Buffer::from_slice(&rig.context, &[0_u32]).unwrap());
    let mut host = held.host_write()?;
    let send = rig.queue.send(&sender, 0, &Fickle(Cell::new(&held), &free))?;
    let receive = rig.queue.recv(&receiver, 1, &Fickle(Cell::new(&held), &free))?;
    assert_refused(send.wait(), "wait for ever");
    assert_refused(receive.wait(), "wait for ever");
    host[0] = 7;
    drop(host);
    assert_eq!(receiver.recv_vec::<u32>(0)?.0, [7]);
    sender.send(1, &[8_u32])?;
    assert_eq!([held.host_read()?[0], free.host_read()?[0]], [8, 0]);
    rig.queue.wait()
}

fn vectors_are_message_elements<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (sender, receiver) = link()?;
    let vectors = [[1.0, 2.0, 3.0, 4.0], [5.0, 6.0, 7.0, 8.0_f32]].map(Vector::from);
    let mut arrived = [Vector::from([0.0; 4]); 2];
    rig.queue.send(&sender, 0, &Buffer::from_slice(&rig.context, &vectors)?)?;
    // The buffer is dropped at once, which waits for the message.
    rig.queue.recv(&receiver, 0, &Buffer::with_host_data(&rig.context, &mut arrived)?)?;
    assert_eq!(arrived, vectors);
    rig.queue.wait()
}

fn svm_ranges_at_odd_bytes<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (sender, receiver) = link()?;
    let svm = Svm::from_slice(&rig.context, b"abcdefghijkl")?;
    rig.queue.recv(&receiver, 0, &svm.slice(7..10)?)?;
    rig.queue.send(&sender, 0, &svm.slice(1..4)?)?;
    assert_eq!(*svm.host_read()?, *b"abcdefgbcdkl");
    rig.queue.wait()
}

/// A sender's endpoint, and the worker that it leads to.
fn link() -> Result<(Endpoint<Shared>, SharedWorker)> {
    let receiver = worker()?;
    Ok((worker()?.connect(&receiver.address())?, receiver))
}
