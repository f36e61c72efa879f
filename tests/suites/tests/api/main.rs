//! The Rust API, call by call, on each link.

mod abandoning;
mod absence;
mod active;
mod calls;
mod closing;
mod direct;
mod forking;
mod futures;
mod huge;
mod layouts;
mod matching;
mod one_sided;
mod replying;
mod reporting;
mod send_modes;
mod threads;
mod withdrawing;

use tagwire::{Error, ErrorKind, Failed};

/// An eager message, one that is eager only over TCP, and one that is copied in several chunks.
const LENGTHS: [usize; 3] = [100, 40_000, (3 << 20) + 1];

fn main() {
    let suites = [
        calls::cases(),
        layouts::cases(),
        matching::cases(),
        abandoning::cases(),
        withdrawing::cases(),
        closing::cases(),
        send_modes::cases(),
        replying::cases(),
        reporting::cases(),
        forking::cases(),
        huge::cases(),
        futures::cases(),
        threads::cases(),
        active::cases(),
        one_sided::cases(),
        absence::cases(),
        direct::cases(),
    ];
    tagwire_tests::run(OVER_RDMA.added_to(suites.concat()));
}

/// Each of `cases` on each link.
fn over_all_links<const N: usize>(cases: [tagwire_tests::Case; N]) -> Vec<tagwire_tests::Case> {
    cases.into_iter().flat_map(|case| case.over(&tagwire_tests::Link::ALL)).collect()
}

/// The kind of error of a call that must fail.
trait Refusal {
    fn refusal(self) -> ErrorKind;
}

impl<T> Refusal for Result<T, Error> {
    #[track_caller]
    fn refusal(self) -> ErrorKind {
        self.err().expect("it fails").kind()
    }
}

impl<T, B> Refusal for Result<T, Failed<B>> {
    #[track_caller]
    fn refusal(self) -> ErrorKind {
        self.map_err(Error::from).refusal()
    }
}

const OVER_RDMA: tagwire_tests::OverRdma = tagwire_tests::OverRdma {
    both: &[
        "a_short_receive_is_truncated",
        "a_synchronous_send_waits_for_its_match",
        "a_handler_replies_without_an_address",
        "puts_and_gets_reach_any_memory",
        "each_atomic_gives_the_old_value",
        "an_unmatched_send_is_withdrawn_and_never_arrives",
        "a_sleeping_thread_is_woken_by_another_threads_send",
        "an_owner_whose_calls_make_no_progress_is_served",
        "eight_small_sends_leave_at_once_without_the_helper",
    ],
    double: &[
        "lists_are_cut_anywhere",
        "values_pack_and_unpack_themselves",
        "pieces_meet_pieces_and_plain_buffers",
        "a_failure_midway_ends_both_sides_and_spares_the_link",
        "a_scope_exchanges_borrowed_buffers",
        "a_failure_in_a_scope_cancels_what_is_unmatched",
        "a_link_can_be_closed_and_made_again",
        "claimed_messages_are_received_in_any_order",
        "a_receive_can_name_its_sender",
        "a_dropped_claim_discards_its_message",
        "a_dropped_receive_keeps_its_buffer_until_it_is_filled",
        "a_withdrawal_that_races_the_receive_has_one_outcome",
        "a_receive_may_match_at_any_moment_of_a_handover",
        "a_close_hands_over_no_more_than_the_budget",
        "a_rejected_send_fails_with_the_code",
        "payloads_are_fetched_later_into_any_memory",
        "a_fence_or_a_flush_orders_accesses",
        "unmapping_is_final_even_in_the_middle_of_a_transfer",
        "a_prompt_message_meets_any_receive_at_any_moment",
        "each_thread_holds_its_own_conversation",
        "requests_can_be_awaited",
        "a_burst_arrives_without_another_call",
        "a_message_moves_while_its_sender_or_receiver_is_away",
        "a_target_that_never_calls_is_written_and_read",
    ],
    soft_roce: &[
        "what_was_flushed_or_closed_outlives_its_sender",
        "a_close_hands_over_what_was_not_received",
        "a_dropped_worker_does_not_wait_to_deliver_an_unfinished_send",
        "a_fork_during_a_served_transfer_harms_neither_process",
    ],
};
