//! Completion queues, shared receive queues and reliable queue pairs.
//!
//! A work request names memory by an entry of a [`MemoryRegion`](super::MemoryRegion). The adapter may
//! touch that until the request's completion has been polled, or its queue has been dropped.

use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{NonNull, null_mut, without_provenance_mut};
use std::sync::Arc;

use nix::errno::Errno;

use super::sys::*;
use super::{Device, Failure, done, made, stop_blocking};

/// What every adapter that we know takes inside a work request, which spares it a read of our memory.
const INLINE_BYTES: u32 = 64;
/// The code for 0.64 ms: how long a sender waits after "receiver not ready".
const RNR_TIMER: u8 = 12;
/// Such a receiver is only computing, so we try for ever.
const RNR_RETRY_FOR_EVER: u8 = 7;

/// It has a channel of its own, which is readable once a completion follows [`arm`](Self::arm).
pub(crate) struct CompletionQueue {
    /// Null only while it is being made.
    raw: *mut ibv_cq,
    channel: NonNull<ibv_comp_channel>,
    device: Arc<Device>,
}

/// Receives that any number of queue pairs take from.
pub(crate) struct SharedQueue {
    raw: NonNull<ibv_srq>,
    device: Arc<Device>,
}

/// A reliable connection that takes only sends: no peer can read or write through it.
pub(crate) struct QueuePair {
    raw: NonNull<ibv_qp>,
    inline_bytes: u32,
    completions: Arc<CompletionQueue>,
    _shared: Option<Arc<SharedQueue>>,
}

/// Where a queue pair's receives are posted.
pub(crate) enum Receives {
    /// On itself, up to this many.
    Own(usize),
    Shared(Arc<SharedQueue>),
}

/// The way to a peer's port.
pub(crate) struct Route {
    pub(crate) address: ibv_ah_attr,
    pub(crate) mtu: u32,
    /// Each try waits 4.096 us times two to this power.
    pub(crate) timeout: u8,
    /// The first packet numbers: ours, and the peer's.
    pub(crate) first_packets: [u32; 2],
}

impl Route {
    /// How often a packet is sent again. The highest value, 7, means "for ever" to Soft-RoCE.
    pub(crate) const RETRIES: u8 = 6;
}

// SAFETY: libibverbs lets any thread use any object, also at the same time as another.
unsafe impl Send for CompletionQueue {}
// SAFETY: as above.
unsafe impl Sync for CompletionQueue {}
// SAFETY: as above.
unsafe impl Send for SharedQueue {}
// SAFETY: as above.
unsafe impl Sync for SharedQueue {}
// SAFETY: as above.
unsafe impl Send for QueuePair {}

impl CompletionQueue {
    /// An [incident](super::Incident) of it, or of a queue pair on it, names `owner`.
    pub(crate) fn new(
        device: &Arc<Device>,
        entries: usize,
        owner: u64,
    ) -> Result<Arc<Self>, Failure> {
        let (api, context) = (device.verbs.0, device.context.as_ptr());
        // SAFETY: the context is open.
        let channel = unsafe { (api.ibv_create_comp_channel)(context) };
        let channel = made("ibv_create_comp_channel", channel)?;
        let mut queue = Self { raw: null_mut(), channel, device: device.clone() };
        stop_blocking(queue.as_fd())?;
        let owner = without_provenance_mut(owner as usize);
        // SAFETY: the channel is of that context.
        let raw = unsafe { (api.ibv_create_cq)(context, entries as _, owner, channel.as_ptr(), 0) };
        queue.raw = made("ibv_create_cq", raw)?.as_ptr();
        Ok(Arc::new(queue))
    }

    /// Takes the oldest completions into `room`, and returns how many.
    #[inline]
    pub(crate) fn poll(&self, room: &mut [ibv_wc]) -> Result<usize, Failure> {
        let poll = self.device.operations().poll_cq;
        // SAFETY: it fills in at most that many.
        let count = poll.map(|poll| unsafe { poll(self.raw, room.len() as _, room.as_mut_ptr()) });
        let count = count.and_then(|count| count.try_into().ok());
        count.ok_or(Failure { call: "ibv_poll_cq", errno: Errno::EIO })
    }

    /// Asks for one event, at the next completion. Those that are there already bring none.
    pub(crate) fn arm(&self) -> Result<(), Failure> {
        // SAFETY: the queue is alive.
        let status = self.device.operations().req_notify_cq.map(|arm| unsafe { arm(self.raw, 0) });
        done("ibv_req_notify_cq", status.unwrap_or(Errno::ENOSYS as _))
    }

    /// Empties the channel. Returns whether it had an event, after which the queue is not armed.
    pub(crate) fn take_events(&self) -> bool {
        let (api, mut queue, mut owner) = (self.device.verbs.0, null_mut(), null_mut());
        let mut is_any = false;
        // SAFETY: the channel is alive, and serves only this queue.
        unsafe {
            while (api.ibv_get_cq_event)(self.channel.as_ptr(), &mut queue, &mut owner) == 0 {
                (api.ibv_ack_cq_events)(queue, 1);
                is_any = true;
            }
        }
        is_any
    }
}

impl AsFd for CompletionQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: it is open for as long as the channel.
        unsafe { BorrowedFd::borrow_raw((*self.channel.as_ptr()).fd) }
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        let (api, channel) = (self.device.verbs.0, self.channel.as_ptr());
        // SAFETY: its queue pairs have gone, and it is not used again.
        unsafe {
            if !self.device.origin.is_here() {
                nix::libc::close((*channel).fd);
                return;
            }
            if !self.raw.is_null() {
                (api.ibv_destroy_cq)(self.raw);
            }
            (api.ibv_destroy_comp_channel)(channel);
        }
    }
}

impl SharedQueue {
    pub(crate) fn new(device: &Arc<Device>, depth: usize) -> Result<Arc<Self>, Failure> {
        let attr = ibv_srq_attr { max_wr: depth as u32, max_sge: 1, srq_limit: 0 };
        let mut wanted = ibv_srq_init_attr { srq_context: null_mut(), attr };
        // SAFETY: the domain is alive.
        let raw = unsafe { (device.verbs.0.ibv_create_srq)(device.domain, &mut wanted) };
        Ok(Arc::new(Self { raw: made("ibv_create_srq", raw)?, device: device.clone() }))
    }

    #[inline]
    pub(crate) fn receive(&self, id: u64, target: ibv_sge) -> Result<(), Failure> {
        let post = self.device.operations().post_srq_recv;
        // SAFETY: the queue is alive.
        done("ibv_post_srq_recv", unsafe { post_receive(post, self.raw, id, target) })
    }
}

impl Drop for SharedQueue {
    fn drop(&mut self) {
        if self.device.origin.is_here() {
            // SAFETY: its queue pairs have gone, and it is not used again.
            unsafe { (self.device.verbs.0.ibv_destroy_srq)(self.raw.as_ptr()) };
        }
    }
}

impl QueuePair {
    /// The most sends that go under one doorbell.
    pub(crate) const LONGEST_CHAIN: usize = 16;

    /// One with room for so many `sends`. Receives can be posted at once.
    pub(crate) fn new(
        completions: &Arc<CompletionQueue>,
        port: u8,
        sends: usize,
        receives: Receives,
    ) -> Result<Self, Failure> {
        let (max_recv_wr, shared) = match receives {
            Receives::Own(depth) => (depth as u32, None),
            Receives::Shared(queue) => (0, Some(queue)),
        };
        let (device, queue) = (&completions.device, completions.raw);
        let create = |max_inline_data| {
            let mut wanted = ibv_qp_init_attr {
                // SAFETY: the queue is alive.
                qp_context: unsafe { (*queue).cq_context },
                send_cq: queue,
                recv_cq: queue,
                srq: shared.as_ref().map_or(null_mut(), |shared| shared.raw.as_ptr()),
                cap: ibv_qp_cap {
                    max_send_wr: sends as u32,
                    max_recv_wr,
                    max_send_sge: 1,
                    max_recv_sge: shared.is_none().into(),
                    max_inline_data,
                },
                qp_type: IBV_QPT_RC,
                sq_sig_all: 0,
            };
            // SAFETY: all that it names is alive, and we keep it so.
            let raw = unsafe { (device.verbs.0.ibv_create_qp)(device.domain, &mut wanted) };
            made("ibv_create_qp", raw).map(|raw| (raw, wanted.cap.max_inline_data))
        };
        // No call tells how much an adapter takes inline.
        let (raw, inline_bytes) = create(INLINE_BYTES).or_else(|_| create(0))?;
        let pair = Self { raw, inline_bytes, completions: completions.clone(), _shared: shared };
        let start = ibv_qp_attr { qp_state: IBV_QPS_INIT, port_num: port, ..Default::default() };
        pair.modify(start, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS).map(|()| pair)
    }

    pub(crate) fn number(&self) -> u32 {
        // SAFETY: it is alive.
        unsafe { (*self.raw.as_ptr()).qp_num }
    }

    /// Joins it to the queue pair `peer` at the end of `route`.
    pub(crate) fn connect(&self, route: &Route, peer: u32) -> Result<(), Failure> {
        let attributes = ibv_qp_attr {
            ah_attr: route.address,
            path_mtu: route.mtu,
            dest_qp_num: peer,
            sq_psn: route.first_packets[0],
            rq_psn: route.first_packets[1],
            min_rnr_timer: RNR_TIMER,
            timeout: route.timeout,
            retry_cnt: Route::RETRIES,
            rnr_retry: RNR_RETRY_FOR_EVER,
            ..Default::default()
        };
        let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN;
        let receiving = IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        self.modify(ibv_qp_attr { qp_state: IBV_QPS_RTR, ..attributes }, path | receiving)?;
        let retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
        let sending = IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;
        self.modify(ibv_qp_attr { qp_state: IBV_QPS_RTS, ..attributes }, retries | sending)
    }

    /// Has it take and send nothing more, and flush its work requests.
    pub(crate) fn halt(&self) {
        // Dropping it stops it in any case.
        let _ = self.modify(ibv_qp_attr { qp_state: IBV_QPS_ERR, ..Default::default() }, 0);
    }

    /// Posts a send for each of `sources` under one doorbell. Only the last has a completion, as `id`,
    /// unless they fail. An entry may be empty.
    #[inline]
    pub(crate) fn send(
        &self,
        id: u64,
        sources: &mut [ibv_sge],
        immediate: Option<u32>,
    ) -> Result<(), Failure> {
        let mut chain =
            [const { std::mem::MaybeUninit::<ibv_send_wr>::uninit() }; Self::LONGEST_CHAIN];
        let (mut next, mut refused) = (null_mut::<ibv_send_wr>(), null_mut());
        for (place, source) in chain[..sources.len()].iter_mut().zip(sources).rev() {
            let is_inline = (1..=self.inline_bytes).contains(&source.length);
            next = place.write(ibv_send_wr {
                wr_id: id,
                next,
                num_sge: (source.length > 0).into(),
                sg_list: source,
                opcode: if immediate.is_some() { IBV_WR_SEND_WITH_IMM } else { IBV_WR_SEND },
                send_flags: if next.is_null() { IBV_SEND_SIGNALED } else { 0 }
                    | if is_inline { IBV_SEND_INLINE } else { 0 },
                imm_data: immediate.unwrap_or(0).to_be(),
                ..Default::default()
            });
        }
        let post = self.completions.device.operations().post_send;
        // SAFETY: it is alive, and the driver is done with the chain when it returns.
        let status = post.map(|post| unsafe { post(self.raw.as_ptr(), next, &mut refused) });
        done("ibv_post_send", status.unwrap_or(Errno::ENOSYS as _))
    }

    #[inline]
    pub(crate) fn receive(&self, id: u64, target: ibv_sge) -> Result<(), Failure> {
        let post = self.completions.device.operations().post_recv;
        // SAFETY: it is alive.
        done("ibv_post_recv", unsafe { post_receive(post, self.raw, id, target) })
    }

    fn modify(&self, mut attributes: ibv_qp_attr, fields: i32) -> Result<(), Failure> {
        let modify = self.completions.device.verbs.0.ibv_modify_qp;
        // SAFETY: it is alive.
        let status = unsafe { modify(self.raw.as_ptr(), &mut attributes, IBV_QP_STATE | fields) };
        done("ibv_modify_qp", status)
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        let device = &self.completions.device;
        if device.origin.is_here() {
            // SAFETY: it is not used again.
            unsafe { (device.verbs.0.ibv_destroy_qp)(self.raw.as_ptr()) };
        }
    }
}

/// # Safety
/// `queue` must be alive, and `post` its driver's function.
#[inline]
unsafe fn post_receive<Queue>(
    post: Option<Post<Queue, ibv_recv_wr>>,
    queue: NonNull<Queue>,
    id: u64,
    mut target: ibv_sge,
) -> i32 {
    let mut request = ibv_recv_wr { wr_id: id, next: null_mut(), sg_list: &mut target, num_sge: 1 };
    // SAFETY: the caller's promise. The driver is done with the request when it returns.
    let status = post.map(|post| unsafe { post(queue.as_ptr(), &mut request, &mut null_mut()) });
    status.unwrap_or(Errno::ENOSYS as _)
}
