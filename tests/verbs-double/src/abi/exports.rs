//! The functions that the library exports, which make and destroy its objects.

use std::collections::VecDeque;
use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;

use super::operations::{poll_cq, post_recv, post_send, post_srq_recv, req_notify_cq};
use super::{create, destroy, event_descriptor, fallibly, take_event, with};
use crate::Controls;
use crate::devices::Device;
use crate::fabric::{CompletionQueue, Fabric, MemoryRegion, Pair, Receives};
use crate::sys::*;

/// Each export has the type that Tagwire declares.
const _: Api = Api {
    ibv_get_device_list,
    ibv_free_device_list,
    ibv_is_fork_initialized,
    ibv_open_device,
    ibv_close_device,
    ibv_query_device,
    ibv_query_port,
    _ibv_query_gid_table,
    ibv_get_async_event,
    ibv_ack_async_event,
    ibv_alloc_pd,
    ibv_dealloc_pd,
    ibv_reg_mr,
    ibv_dereg_mr,
    ibv_create_comp_channel,
    ibv_destroy_comp_channel,
    ibv_create_cq,
    ibv_destroy_cq,
    ibv_get_cq_event,
    ibv_ack_cq_events,
    ibv_create_srq,
    ibv_destroy_srq,
    ibv_create_qp,
    ibv_modify_qp,
    ibv_destroy_qp,
    ibv_wc_status_str,
};

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_get_device_list(_: *mut c_int) -> *mut *mut ibv_device {
    fallibly(null_mut(), |fabric| {
        let mut list = [null_mut(); Device::ALL.len() + 1];
        if !fabric.controls.lacks_devices {
            let listings = Device::ALL.map(|device| Box::into_raw(Box::new(device.listing())));
            list[..listings.len()].copy_from_slice(&listings);
        }
        Some(create(fabric, list, &[]).cast())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_free_device_list(list: *mut *mut ibv_device) {
    let list = list.cast::<[*mut ibv_device; Device::ALL.len() + 1]>();
    (*list).into_iter().filter(|it| !it.is_null()).for_each(|it| drop(Box::from_raw(it)));
    with(|fabric| destroy(fabric, list));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_is_fork_initialized() -> u32 {
    match with(|fabric| fabric.controls.is_fork_guarded) {
        None => IBV_FORK_UNNEEDED,
        Some(true) => IBV_FORK_ENABLED,
        Some(false) => IBV_FORK_DISABLED,
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_open_device(listing: *mut ibv_device) -> *mut ibv_context {
    assert!(Device::of(&*listing) != Device::Iwarp, "iWARP needs a connection manager");
    fallibly(null_mut(), |fabric| {
        let ops = ibv_context_ops {
            poll_cq: Some(poll_cq),
            req_notify_cq: Some(req_notify_cq),
            post_srq_recv: Some(post_srq_recv),
            post_send: Some(post_send),
            post_recv: Some(post_recv),
            ..Default::default()
        };
        let (device, async_fd) = (Box::into_raw(Box::new(*listing)), event_descriptor());
        let context = ibv_context { device, ops, cmd_fd: event_descriptor(), async_fd };
        let context = create(fabric, context, &[]);
        fabric.contexts.insert(context.addr(), async_fd);
        Some(context)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_close_device(context: *mut ibv_context) -> c_int {
    with(|fabric| {
        libc::close(fabric.contexts.remove(&context.addr()).expect("a device of this process"));
        libc::close((*context).cmd_fd);
        drop(Box::from_raw((*context).device));
        destroy(fabric, context)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_device(_: *mut ibv_context, limits: *mut ibv_device_attr) -> c_int {
    fallibly(libc::EIO, |fabric| {
        let max_srq = if fabric.controls.is_basic { 0 } else { 1024 };
        *limits = ibv_device_attr {
            max_srq,
            max_srq_wr: max_srq,
            phys_port_cnt: 1,
            ..Default::default()
        };
        Some(0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_port(
    context: *mut ibv_context,
    _: u8,
    port: *mut ibv_port_attr,
) -> c_int {
    fallibly(libc::EIO, |fabric| {
        *port = Device::of(&*(*context).device)
            .port(fabric.controls.longest_message.unwrap_or(1 << 30));
        Some(0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _ibv_query_gid_table(
    context: *mut ibv_context,
    table: *mut ibv_gid_entry,
    room: usize,
    _: u32,
    size: usize,
) -> isize {
    fallibly(-(libc::EIO as isize), |_| {
        let gids = Device::of(&*(*context).device).gids();
        assert!(gids.len() <= room && size == size_of::<ibv_gid_entry>());
        table.copy_from(gids.as_ptr(), gids.len());
        Some(gids.len() as isize)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_get_async_event(
    context: *mut ibv_context,
    event: *mut ibv_async_event,
) -> c_int {
    (*event).event_type = IBV_EVENT_DEVICE_FATAL;
    if take_event(with(|fabric| fabric.contexts[&context.addr()])) { 0 } else { -1 }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_ack_async_event(_: *mut ibv_async_event) {}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    fallibly(null_mut(), |fabric| Some(create(fabric, ibv_pd { context }, &[context.addr()])))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_dealloc_pd(domain: *mut ibv_pd) -> c_int {
    with(|fabric| destroy(fabric, domain))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr(
    domain: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    access: c_int,
) -> *mut ibv_mr {
    assert!(access & !IBV_ACCESS_LOCAL_WRITE == 0 && length > 0, "remote access, or no bytes");
    fallibly(null_mut(), |fabric| {
        let Controls { counts, lockable, .. } = &mut fabric.controls;
        counts.pinned =
            Some(counts.pinned + length).filter(|&all| all <= lockable.unwrap_or(all))?;
        counts.registrations += 1;
        fabric.latest_number += 1;
        let (lkey, range) = (fabric.latest_number, addr as u64..addr as u64 + length as u64);
        fabric
            .regions
            .insert(lkey, MemoryRegion { domain: domain.addr(), range, is_writable: access != 0 });
        Some(create(fabric, ibv_mr { addr, length, lkey, ..Default::default() }, &[domain.addr()]))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_dereg_mr(region: *mut ibv_mr) -> c_int {
    with(|fabric| {
        assert!(!fabric.is_in_use((*region).lkey), "a request still names this registration");
        fabric.regions.remove(&(*region).lkey).expect("a registration of this process");
        fabric.controls.counts.pinned -= (*region).length;
        destroy(fabric, region)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel {
    fallibly(null_mut(), |fabric| {
        Some(create(
            fabric,
            ibv_comp_channel { context, fd: event_descriptor() },
            &[context.addr()],
        ))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int {
    libc::close((*channel).fd);
    with(|fabric| destroy(fabric, channel))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_cq(
    context: *mut ibv_context,
    depth: c_int,
    cq_context: *mut c_void,
    channel: *mut ibv_comp_channel,
    _: c_int,
) -> *mut ibv_cq {
    fallibly(null_mut(), |fabric| {
        let raw = create(fabric, ibv_cq { context, channel, cq_context }, &[channel.addr()]);
        let (depth, entries, channel) = (depth as usize, VecDeque::new(), (*channel).fd);
        let queue =
            CompletionQueue { depth, entries, channel, is_armed: false, unacknowledged_events: 0 };
        fabric.queues.insert(raw.addr(), queue);
        Some(raw)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_cq(queue: *mut ibv_cq) -> c_int {
    with(|fabric| {
        assert_eq!(fabric.queue(queue.addr()).unacknowledged_events, 0, "it would wait for ever");
        fabric.queues.remove(&queue.addr());
        destroy(fabric, queue)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_get_cq_event(
    channel: *mut ibv_comp_channel,
    raw: *mut *mut ibv_cq,
    _: *mut *mut c_void,
) -> c_int {
    with(|fabric| {
        let mut queues = fabric.queues.iter_mut();
        let (&address, queue) =
            queues.find(|(_, it)| it.channel == (*channel).fd).expect("its queue");
        if !take_event(queue.channel) {
            return -1;
        }
        (*raw, queue.unacknowledged_events) = (address as _, queue.unacknowledged_events + 1);
        0
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_ack_cq_events(queue: *mut ibv_cq, count: u32) {
    with(|fabric| fabric.queue(queue.addr()).unacknowledged_events -= count);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_srq(
    domain: *mut ibv_pd,
    wanted: *mut ibv_srq_init_attr,
) -> *mut ibv_srq {
    fallibly(null_mut(), |fabric| {
        assert!(!fabric.controls.is_basic, "this device has no shared receive queue");
        let raw = create(fabric, ibv_srq { context: (*domain).context }, &[domain.addr()]);
        let (domain, depth) = (domain.addr(), (*wanted).attr.max_wr as usize);
        fabric.shared.insert(raw.addr(), Receives { domain, depth, ..Default::default() });
        Some(raw)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_srq(queue: *mut ibv_srq) -> c_int {
    with(|fabric| {
        fabric.shared.remove(&queue.addr());
        destroy(fabric, queue)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_qp(
    domain: *mut ibv_pd,
    wanted: *mut ibv_qp_init_attr,
) -> *mut ibv_qp {
    let ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all } = *wanted;
    assert_eq!((qp_type, sq_sig_all, send_cq), (IBV_QPT_RC, 0, recv_cq));
    fallibly(null_mut(), |fabric| {
        if fabric.controls.is_basic && cap.max_inline_data > 0 {
            return None;
        }
        fabric.latest_number += 1;
        let (context, qp_num) = ((*domain).context, fabric.latest_number);
        let shared = (!srq.is_null()).then_some(srq.addr());
        let pair = Pair {
            device: Device::of(&*(*context).device),
            context: context.addr(),
            queue: send_cq.addr(),
            shared,
            limits: cap,
            attributes: ibv_qp_attr::default(),
            receives: Receives {
                domain: domain.addr(),
                depth: cap.max_recv_wr as usize,
                ..Default::default()
            },
            filling: None,
            sends: VecDeque::new(),
            delivered: 0,
            occupied: 0,
            silent: 0,
        };
        fabric.pairs.insert(qp_num, pair);
        let owners = [domain.addr(), send_cq.addr(), shared.unwrap_or(domain.addr())];
        Some(create(fabric, ibv_qp { context, qp_context, qp_num, ..Default::default() }, &owners))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_modify_qp(
    raw: *mut ibv_qp,
    attributes: *mut ibv_qp_attr,
    fields: c_int,
) -> c_int {
    fallibly(libc::EIO, |fabric| {
        modify(fabric, (*raw).qp_num, *attributes, fields);
        Some(0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_qp(raw: *mut ibv_qp) -> c_int {
    with(|fabric| {
        let number = (*raw).qp_num;
        let pair = fabric.pairs.remove(&number).expect("a queue pair of this process");
        // As Mellanox's driver does.
        fabric.queue(pair.queue).entries.retain(|&(_, owner, _)| owner != number);
        fabric.sending.remove(&number);
        destroy(fabric, raw)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_wc_status_str(status: u32) -> *const c_char {
    if status == IBV_WC_RETRY_EXC_ERR { c"retry counter exceeded" } else { c"an error" }.as_ptr()
}

/// Takes exactly the steps, each with exactly the fields, that `ibv_modify_qp`'s manual requires.
fn modify(fabric: &mut Fabric, number: u32, wanted: ibv_qp_attr, fields: c_int) {
    let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    let retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
    let required = match (fabric.pair(number).attributes.qp_state, wanted.qp_state) {
        (_, IBV_QPS_ERR) => return fabric.halt(number, IBV_WC_WR_FLUSH_ERR),
        (IBV_QPS_RESET, IBV_QPS_INIT) => IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        (IBV_QPS_INIT, IBV_QPS_RTR) => path | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
        (IBV_QPS_RTR, IBV_QPS_RTS) => retries | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
        (from, to) => panic!("no queue pair goes from state {from} to {to}"),
    };
    assert_eq!((fields, wanted.qp_access_flags), (IBV_QP_STATE | required, 0));
    if wanted.qp_state == IBV_QPS_RTS {
        assert!(wanted.retry_cnt < 7 && wanted.rnr_retry == 7 && wanted.timeout > 0);
        fabric.controls.last_path =
            [wanted.ah_attr.sl, wanted.ah_attr.grh.traffic_class, wanted.timeout];
    }
    fabric.pair(number).attributes = wanted;
}
