//! Every queue and registration of the process, and the moving of messages between them.
//!
//! Objects go by the addresses of their C structures, but queue pairs and registrations by their numbers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::os::fd::RawFd;

use fastrand::Rng;

use crate::devices::Device;
use crate::sys::*;
use crate::{Controls, Message};

/// A longer message moves in two steps.
const PACKET_BYTES: usize = 1024;

pub(crate) struct Fabric {
    pub(crate) controls: Controls,
    pub(crate) random: Rng,
    /// Each object's owners, which must outlive it.
    pub(crate) objects: BTreeMap<usize, Vec<usize>>,
    /// Each open device's descriptor for incidents.
    pub(crate) contexts: BTreeMap<usize, RawFd>,
    pub(crate) regions: BTreeMap<u32, MemoryRegion>,
    pub(crate) queues: BTreeMap<usize, CompletionQueue>,
    pub(crate) shared: BTreeMap<usize, Receives>,
    pub(crate) pairs: BTreeMap<u32, Pair>,
    /// The queue pairs that have sends.
    pub(crate) sending: BTreeSet<u32>,
    pub(crate) latest_number: u32,
}

pub(crate) struct MemoryRegion {
    pub(crate) domain: usize,
    pub(crate) range: Range<u64>,
    pub(crate) is_writable: bool,
}

pub(crate) struct CompletionQueue {
    pub(crate) depth: usize,
    /// Each with the queue pair that gets room when it is polled, and how much.
    pub(crate) entries: VecDeque<(ibv_wc, u32, usize)>,
    pub(crate) channel: RawFd,
    pub(crate) is_armed: bool,
    pub(crate) unacknowledged_events: u32,
}

#[derive(Default)]
pub(crate) struct Receives {
    pub(crate) domain: usize,
    pub(crate) depth: usize,
    pub(crate) posted: VecDeque<(u64, ibv_sge)>,
}

pub(crate) struct Pair {
    pub(crate) device: Device,
    pub(crate) context: usize,
    pub(crate) queue: usize,
    pub(crate) shared: Option<usize>,
    pub(crate) limits: ibv_qp_cap,
    pub(crate) attributes: ibv_qp_attr,
    pub(crate) receives: Receives,
    /// The receive that a message has begun to fill.
    pub(crate) filling: Option<(u64, ibv_sge)>,
    /// Those that have not been acknowledged, of which the first `delivered` have arrived.
    pub(crate) sends: VecDeque<Send>,
    pub(crate) delivered: usize,
    /// How many sends take room in its queue, and how many of those are over with no completion.
    pub(crate) occupied: usize,
    pub(crate) silent: usize,
}

pub(crate) struct Send {
    pub(crate) id: u64,
    pub(crate) source: ibv_sge,
    pub(crate) inline: Option<Vec<u8>>,
    pub(crate) immediate: Option<u32>,
    pub(crate) is_signalled: bool,
}

impl Fabric {
    pub(crate) fn new() -> Self {
        let (controls, objects, contexts, regions, queues, shared, pairs, sending) =
            Default::default();
        let random = Rng::with_seed(0);
        Self {
            controls,
            random,
            objects,
            contexts,
            regions,
            queues,
            shared,
            pairs,
            sending,
            latest_number: 0,
        }
    }

    pub(crate) fn pair(&mut self, number: u32) -> &mut Pair {
        self.pairs.get_mut(&number).expect("a queue pair of this process")
    }

    pub(crate) fn queue(&mut self, address: usize) -> &mut CompletionQueue {
        self.queues.get_mut(&address).expect("a completion queue of this process")
    }

    /// Aborts unless `entry` lies in a registration of `domain` that allows its use.
    pub(crate) fn check(&self, domain: usize, entry: &ibv_sge, is_written: bool) {
        let region = self.regions.get(&entry.lkey).expect("a key that is registered");
        let end = entry.addr + u64::from(entry.length);
        assert!(region.range.start <= entry.addr && end <= region.range.end, "outside its region");
        assert!(region.domain == domain && (region.is_writable || !is_written), "not allowed");
    }

    /// Whether a request that is not over names the registration `key`.
    pub(crate) fn is_in_use(&self, key: u32) -> bool {
        let queues = self.pairs.values().map(|pair| &pair.receives).chain(self.shared.values());
        let receives = queues.flat_map(|queue| &queue.posted);
        let receives = receives.chain(self.pairs.values().flat_map(|pair| &pair.filling));
        let sends = self.pairs.values().flat_map(|pair| &pair.sends).map(|send| &send.source);
        receives.map(|(_, target)| target).chain(sends).any(|entry| entry.lkey == key)
    }

    /// Moves all that a sleeper could be waiting for, and if a queue `is_polled`, some of the rest.
    pub(crate) fn advance(&mut self, is_polled: bool) {
        for number in self.sending.clone() {
            let pair = &self.pairs[&number];
            let ends = [Some(pair), self.pairs.get(&pair.attributes.dest_qp_num)];
            let is_awaited = ends.into_iter().flatten().any(|end| self.queues[&end.queue].is_armed);
            while (is_awaited || (is_polled && self.random.u8(..4) > 0)) && self.step(number) {}
            if self.pair(number).sends.is_empty() {
                self.sending.remove(&number);
            }
        }
    }

    /// Puts a queue pair in the error state. Its oldest send fails with `status`.
    pub(crate) fn halt(&mut self, number: u32, mut status: u32) {
        let is_reported = self.random.bool();
        let pair = self.pair(number);
        (pair.attributes.qp_state, pair.delivered) = (IBV_QPS_ERR, 0);
        let filling = pair.filling.take().filter(|_| is_reported || pair.shared.is_none());
        let receives: Vec<_> = filling.into_iter().chain(pair.receives.posted.drain(..)).collect();
        for send in std::mem::take(&mut pair.sends) {
            let status = std::mem::replace(&mut status, IBV_WC_WR_FLUSH_ERR);
            self.complete(number, ibv_wc { wr_id: send.id, status, ..Default::default() }, 1);
        }
        for (wr_id, _) in receives {
            let status = IBV_WC_WR_FLUSH_ERR;
            self.complete(number, ibv_wc { wr_id, status, ..Default::default() }, 0);
        }
    }

    /// Delivers or acknowledges one of a queue pair's sends. Returns whether it could.
    fn step(&mut self, number: u32) -> bool {
        let pair = &self.pairs[&number];
        if pair.sends.is_empty() {
            return false;
        }
        if self.controls.is_cut || !pair.device.reaches(&pair.attributes.ah_attr) {
            self.halt(number, IBV_WC_RETRY_EXC_ERR);
            return false;
        }
        // Giving up on a queue pair that has gone takes seconds, and its socket tells sooner.
        let peer = self.pairs.get(&pair.attributes.dest_qp_num);
        let Some(peer) = peer.filter(|peer| peer.attributes.qp_state != IBV_QPS_ERR) else {
            return false;
        };
        let (ours, theirs) = (&pair.attributes, &peer.attributes);
        assert_eq!((theirs.qp_state, theirs.dest_qp_num), (IBV_QPS_RTS, number), "not joined");
        assert_eq!((theirs.rq_psn, theirs.path_mtu), (ours.sq_psn, ours.path_mtu));
        if pair.delivered > 0 && self.random.u8(..4) == 0 {
            return self.acknowledge(number);
        }
        self.deliver(number) || self.acknowledge(number)
    }

    fn acknowledge(&mut self, number: u32) -> bool {
        let pair = self.pair(number);
        let is_delivered = pair.delivered > 0;
        let Some(send) = pair.sends.pop_front_if(|_| is_delivered) else { return false };
        (pair.delivered, pair.silent) = (pair.delivered - 1, pair.silent + 1);
        if send.is_signalled {
            let room = std::mem::take(&mut pair.silent);
            self.complete(number, ibv_wc { wr_id: send.id, ..Default::default() }, room);
        }
        true
    }

    fn deliver(&mut self, number: u32) -> bool {
        let pair = &self.pairs[&number];
        let Some(send) = pair.sends.get(pair.delivered) else { return false };
        let (sender, to, source) = (pair.context, pair.attributes.dest_qp_num, send.source);
        let (inline, mut immediate) = (send.inline.clone(), send.immediate);
        let is_begun = self.pair(to).filling.is_some();
        // With no receive, the sender tries again for ever.
        let Some((wr_id, target)) = self.take_receive(to) else { return false };
        let is_whole = is_begun || source.length as usize <= PACKET_BYTES;
        let mut bytes = inline
            .unwrap_or_else(|| read(source, if is_whole { usize::MAX } else { PACKET_BYTES }));
        if !is_whole {
            write(target, &bytes);
            self.pair(to).filling = Some((wr_id, target));
            return true;
        }
        self.controls.tamper.take_if(|tamper| tamper(&mut bytes, &mut immediate));
        if bytes.len() > target.length as usize {
            self.complete(
                to,
                ibv_wc { wr_id, status: IBV_WC_LOC_LEN_ERR, ..Default::default() },
                0,
            );
            self.halt(to, IBV_WC_WR_FLUSH_ERR);
            self.halt(number, IBV_WC_REM_INV_REQ_ERR);
            return false;
        }
        write(target, &bytes);
        if let Some(log) = &mut self.controls.log {
            let (source, target) = (source.addr as usize, target.addr as usize);
            log.push(Message { sender, source, target, length: bytes.len() });
        }
        let completion = ibv_wc {
            wr_id,
            byte_len: bytes.len() as u32,
            imm_data: immediate.unwrap_or(0),
            wc_flags: immediate.map_or(0, |_| IBV_WC_WITH_IMM),
            ..Default::default()
        };
        self.complete(to, completion, 0);
        self.pair(number).delivered += 1;
        true
    }

    fn take_receive(&mut self, number: u32) -> Option<(u64, ibv_sge)> {
        let pair = self.pair(number);
        match (pair.filling.take(), pair.shared) {
            (Some(receive), _) => Some(receive),
            (None, Some(shared)) => self.shared.get_mut(&shared)?.posted.pop_front(),
            (None, None) => pair.receives.posted.pop_front(),
        }
    }

    fn complete(&mut self, number: u32, completion: ibv_wc, room: usize) {
        let address = self.pair(number).queue;
        let queue = self.queue(address);
        assert!(queue.entries.len() < queue.depth, "a completion queue has overrun");
        queue.entries.push_back((completion, number, room));
        if std::mem::take(&mut queue.is_armed) {
            ring(queue.channel);
        }
    }
}

pub(crate) fn ring(descriptor: RawFd) {
    // SAFETY: it takes only numbers.
    assert_eq!(unsafe { libc::eventfd_write(descriptor, 1) }, 0);
}

/// Up to `most` bytes of an entry.
pub(crate) fn read(entry: ibv_sge, most: usize) -> Vec<u8> {
    let length = most.min(entry.length as usize);
    if length == 0 {
        return Vec::new();
    }
    // SAFETY: the entry is registered, and its owner leaves it alone while a request names it.
    unsafe { std::slice::from_raw_parts(entry.addr as *const u8, length) }.to_vec()
}

fn write(entry: ibv_sge, bytes: &[u8]) {
    // SAFETY: as in `read`.
    unsafe {
        (entry.addr as *mut u8).copy_from(bytes.as_ptr(), bytes.len().min(entry.length as usize))
    }
}
