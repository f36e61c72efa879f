//! The functions in a context's table, which post and poll.

use std::ffi::c_int;

use super::fallibly;
use crate::fabric::{Fabric, Receives, Send, read};
use crate::sys::*;

pub(super) unsafe extern "C" fn poll_cq(
    queue: *mut ibv_cq,
    room: c_int,
    out: *mut ibv_wc,
) -> c_int {
    fallibly(-1, |fabric| {
        fabric.advance(true);
        let mut count = 0;
        while count < room
            && let Some((completion, number, freed)) =
                fabric.queue(queue.addr()).entries.pop_front()
        {
            fabric.pair(number).occupied -= freed;
            *out.add(count as usize) = completion;
            count += 1;
        }
        Some(count)
    })
}

pub(super) unsafe extern "C" fn req_notify_cq(
    queue: *mut ibv_cq,
    is_only_solicited: c_int,
) -> c_int {
    assert_eq!(is_only_solicited, 0);
    fallibly(libc::EIO, |fabric| {
        fabric.queue(queue.addr()).is_armed = true;
        fabric.advance(false);
        Some(0)
    })
}

pub(super) unsafe extern "C" fn post_send(
    raw: *mut ibv_qp,
    chain: *mut ibv_send_wr,
    _: *mut *mut ibv_send_wr,
) -> c_int {
    fallibly(libc::EIO, |fabric| {
        let number = (*raw).qp_num;
        for request in std::iter::successors(chain.as_ref(), |request| request.next.as_ref()) {
            let source = if request.num_sge == 0 { ibv_sge::default() } else { *request.sg_list };
            let inline =
                (request.send_flags & IBV_SEND_INLINE != 0).then(|| read(source, usize::MAX));
            if request.num_sge > 0 {
                // To some adapters, an entry of no bytes has 2 GiB.
                assert!(
                    (1..=fabric.controls.longest_message.unwrap_or(1 << 30))
                        .contains(&source.length)
                );
                fabric.check(fabric.pairs[&number].receives.domain, &source, false);
            }
            assert!([IBV_WR_SEND, IBV_WR_SEND_WITH_IMM].contains(&request.opcode));
            let immediate = (request.opcode == IBV_WR_SEND_WITH_IMM).then_some(request.imm_data);
            let (pair, is_signalled) =
                (fabric.pair(number), request.send_flags & IBV_SEND_SIGNALED != 0);
            assert!(inline.is_none() || source.length <= pair.limits.max_inline_data);
            assert!(pair.attributes.qp_state >= IBV_QPS_RTS, "it is not ready to send");
            assert!(pair.occupied < pair.limits.max_send_wr as usize, "a send queue is overfull");
            pair.occupied += 1;
            pair.sends.push_back(Send {
                id: request.wr_id,
                source,
                inline,
                immediate,
                is_signalled,
            });
            fabric.controls.counts.sends += 1;
            fabric.controls.counts.signalled += usize::from(is_signalled);
        }
        fabric.controls.counts.doorbells += 1;
        fabric.sending.insert(number);
        Some(after_post(fabric, number))
    })
}

pub(super) unsafe extern "C" fn post_recv(
    raw: *mut ibv_qp,
    request: *mut ibv_recv_wr,
    _: *mut *mut ibv_recv_wr,
) -> c_int {
    fallibly(libc::EIO, |fabric| {
        let number = (*raw).qp_num;
        assert!(fabric.pair(number).attributes.qp_state >= IBV_QPS_INIT);
        fabric.check(fabric.pairs[&number].receives.domain, &*(*request).sg_list, true);
        add_receive(&mut fabric.pair(number).receives, &*request);
        fabric.controls.counts.receives += 1;
        Some(after_post(fabric, number))
    })
}

pub(super) unsafe extern "C" fn post_srq_recv(
    raw: *mut ibv_srq,
    request: *mut ibv_recv_wr,
    _: *mut *mut ibv_recv_wr,
) -> c_int {
    fallibly(libc::EIO, |fabric| {
        fabric.check(fabric.shared[&raw.addr()].domain, &*(*request).sg_list, true);
        add_receive(fabric.shared.get_mut(&raw.addr())?, &*request);
        fabric.advance(false);
        Some(0)
    })
}

unsafe fn add_receive(queue: &mut Receives, request: &ibv_recv_wr) {
    assert!(request.next.is_null() && request.num_sge == 1);
    assert!(queue.posted.len() < queue.depth, "a receive queue is overfull");
    let target = *request.sg_list;
    assert!(queue.posted.iter().all(|(_, other)| other.addr != target.addr), "it is posted twice");
    queue.posted.push_back((request.wr_id, target));
}

/// A request that is posted to a failed queue pair is flushed at once.
fn after_post(fabric: &mut Fabric, number: u32) -> c_int {
    if fabric.pair(number).attributes.qp_state == IBV_QPS_ERR {
        fabric.halt(number, IBV_WC_WR_FLUSH_ERR);
    }
    fabric.advance(false);
    0
}
