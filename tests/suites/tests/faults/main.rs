//! Nothing is lost, doubled or hung when peers die, links fail or input is bad.

mod common;
mod crowds;
mod ends;
mod floods;
mod guest;
mod idle_peers;
mod inquiries;
mod listeners;
mod long_waits;
mod mock_peer;
mod namespaces;
mod parsers;
mod rdma;
mod reconnecting;
mod restrictions;
mod shared_sockets;
mod shortages;
mod simulation;

fn main() {
    tagwire_tests::run(
        OVER_RDMA.added_to(
            [
                crowds::cases(),
                idle_peers::cases(),
                listeners::cases(),
                ends::cases(),
                floods::cases(),
                guest::cases(),
                inquiries::cases(),
                long_waits::cases(),
                mock_peer::cases(),
                namespaces::cases(),
                parsers::cases(),
                rdma::cases(),
                reconnecting::cases(),
                restrictions::cases(),
                shared_sockets::cases(),
                shortages::cases(),
                simulation::cases(),
            ]
            .concat(),
        ),
    );
}

const OVER_RDMA: tagwire_tests::OverRdma = tagwire_tests::OverRdma {
    both: &[
        "two_workers_call_each_other_at_once",
        "a_child_that_drops_what_it_inherited_does_no_harm",
    ],
    double: &[
        "messages_keep_their_order_across_links",
        "replies_keep_their_order_across_links",
        "a_caller_that_dropped_its_endpoint_gets_its_reply",
        "small_sends_do_not_wait_once_a_flood_is_drained",
        "each_is_heard_by_a_worker_that_polls",
        "each_wakes_a_worker_that_sleeps",
        "nothing_writes_to_a_buffer_after_a_close_by_force",
        "nothing_touches_a_buffer_after_its_scope_unwinds",
    ],
    soft_roce: &[
        "killed_while_idle",
        "killed_in_mid_message",
        "killed_with_its_queue_full",
        "what_a_killed_peer_had_flushed_arrives",
        "a_flush_succeeds_if_a_dead_peer_had_taken_everything",
        "a_thousand_sends_outlive_their_sender",
        "signal_dispositions_stay_as_they_were",
    ],
};
