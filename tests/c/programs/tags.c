// Tagged messages.
#include <poll.h>

#include "test.h"

TEST(messages_of_every_size_arrive_expected_or_not) {
    start();
    for (size_t size = 0; size <= 4 * LARGE; size = size * 3 + 1) {
        for (int is_expected = 0; is_expected < 2; is_expected++) {
            char *sent = pattern(size), *received = zeros(size + 1);
            void *send = ucp_tag_send_nbx(ep, sent, size, 0x1234, PLAIN);
            if (!is_expected) await_message(0x1234);
            calls_t calls = {0};
            OK(finish(ucp_tag_recv_nbx(receiver, received, size + 1, 0x12ff, 0xff00,
                                       COUNTED(UCP_OP_ATTR_FLAG_NO_IMM_CMPL, recv, &calls))));
            OK(finish(send));
            CHECK(calls.count == 1 && calls.info.sender_tag == 0x1234 && calls.info.length == size);
            CHECK(!memcmp(sent, received, size) && received[size] == 0);
        }
    }
}

TEST(truncation_reports_the_message_and_spares_the_sender) {
    start();
    for (size_t size = 8; size <= LARGE; size *= 32) {
        char *sent = pattern(size), *received = zeros(size);
        calls_t calls = {0};
        void *receive = ucp_tag_recv_nbx(receiver, received, size / 2, 9, EXACT, COUNTED(0, recv, &calls));
        OK(finish(ucp_tag_send_nbx(ep, sent, size, 9, PLAIN)));
        EQUAL(finish(receive), UCS_ERR_MESSAGE_TRUNCATED);
        CHECK(calls.info.sender_tag == 9 && calls.info.length == size && received[size / 2] == 0);
    }
}

TEST(a_synchronous_send_waits_for_its_receive) {
    start();
    char buffer[4];
    void *send = ucp_tag_send_sync_nb(ep, "abc", 4, ucp_dt_make_contig(1), 9, NULL);
    pass_marker();
    EQUAL(ucp_request_check_status(send), UCS_INPROGRESS);
    OK(finish(ucp_tag_recv_nbx(receiver, buffer, 4, 9, EXACT, PLAIN)));
    OK(finish(send));
}

TEST(a_probe_leaves_a_message_or_sets_it_aside) {
    start();
    ucp_tag_recv_info_t info;
    CHECK(!ucp_tag_probe_nb(receiver, 0, 0, 0, &info));
    char *sent = pattern(LARGE), *received = zeros(LARGE), small[4];
    void *large = ucp_tag_send_nbx(ep, sent, LARGE, 9, PLAIN);
    OK(finish(ucp_tag_send_nbx(ep, "abc", 4, 9, PLAIN)));
    pass_marker();
    ucp_tag_message_h left = ucp_tag_probe_nb(receiver, 0, 0, 0, &info);
    CHECK(left && info.sender_tag == 9 && info.length == LARGE);
    EQUAL(finish(ucp_tag_msg_recv_nbx(receiver, received, LARGE, left, PLAIN)), UCS_ERR_INVALID_PARAM);

    ucp_tag_message_h first = ucp_tag_probe_nb(receiver, 9, EXACT, 1, &info);
    ucp_tag_message_h second = ucp_tag_probe_nb(receiver, 9, EXACT, 1, &info);
    CHECK(info.length == 4 && !ucp_tag_probe_nb(receiver, 0, 0, 0, &info));
    OK(finish(ucp_tag_msg_recv_nb(receiver, small, 4, ucp_dt_make_contig(1), second, NULL)));
    OK(finish(ucp_tag_msg_recv_nbx(receiver, received, LARGE, first, PLAIN)));
    OK(finish(large));
    CHECK(!strcmp(small, "abc") && !memcmp(sent, received, LARGE));
}

TEST(the_nbr_forms_use_the_clients_request) {
    start();
    ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};
    OK(ucp_context_query(context, &attr));
    char *send = zeros(attr.request_size) + attr.request_size;
    char *receive = zeros(attr.request_size) + attr.request_size;
    char *sent = pattern(LARGE), *received = zeros(LARGE);
    EQUAL(ucp_tag_send_nbr(ep, sent, LARGE / 4, ucp_dt_make_contig(4), 9, send), UCS_INPROGRESS);
    OK(ucp_tag_recv_nbr(receiver, received, LARGE / 8, ucp_dt_make_contig(8), 9, EXACT, receive));
    UNTIL(ucp_request_is_completed(send) && ucp_request_is_completed(receive));
    CHECK(!memcmp(sent, received, LARGE));
}

TEST(both_sides_may_send_with_fast_completion_before_they_receive) {
    start();
    ucp_ep_h back = connect_to(receiver, sender, (ucp_ep_params_t){0});
    ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};
    OK(ucp_context_query(context, &attr));
    char *request = zeros(attr.request_size) + attr.request_size;
    size_t sizes[] = {9000, 70000, 250000, 256 << 10};
    for (int i = 0; i < 4; i++) {
        char *sent = pattern(sizes[i]), *here = zeros(sizes[i]), *there = zeros(sizes[i]);
        OK(finish(ucp_tag_send_nbx(ep, sent, sizes[i], 9, PARAM(UCP_OP_ATTR_FLAG_FAST_CMPL))));
        ucs_status_t status = ucp_tag_send_nbr(back, sent, sizes[i], ucp_dt_make_contig(1), 9, request);
        UNTIL(status != UCS_INPROGRESS || ucp_request_is_completed(request));
        OK(finish(ucp_tag_recv_nbx(sender, here, sizes[i], 9, EXACT, PLAIN)));
        OK(finish(ucp_tag_recv_nbx(receiver, there, sizes[i], 9, EXACT, PLAIN)));
        CHECK(!memcmp(sent, here, sizes[i]) && !memcmp(sent, there, sizes[i]));
    }
}

TEST(an_immediate_send_is_done_or_sends_nothing) {
    start_manual();
    EQUAL(ucp_tag_send_nbx(ep, pattern(LARGE), LARGE, 9, IMMEDIATE), UCS_ERR_NO_RESOURCE);
    long sent = 0, received;
    ucs_status_ptr_t outcome;
    while (!(outcome = ucp_tag_send_nbx(ep, &sent, sizeof sent, 9, IMMEDIATE))) sent++;
    CHECK(sent > 0 && UCS_PTR_STATUS(outcome) == UCS_ERR_NO_RESOURCE);
    UNTIL(!ucp_tag_send_nbx(ep, &sent, sizeof sent, 9, IMMEDIATE));
    pass_marker();
    for (long expected = 0; expected <= sent; expected++) {
        OK(ucp_tag_recv_nbx(receiver, &received, sizeof received, 9, EXACT, IMMEDIATE));
        EQUAL(received, expected);
    }
    EQUAL(ucp_tag_recv_nbx(receiver, &received, sizeof received, 9, EXACT, IMMEDIATE), UCS_ERR_NO_RESOURCE);
}

TEST(an_immediate_receive_that_is_refused_leaves_its_message) {
    start();
    char *sent = pattern(LARGE), *received = zeros(LARGE), small[4];
    ucp_tag_recv_info_t info;
    EQUAL(ucp_tag_recv_nbx(receiver, received, LARGE, 9, EXACT, IMMEDIATE), UCS_ERR_NO_RESOURCE);
    void *send = ucp_tag_send_nbx(ep, sent, LARGE, 9, PLAIN);
    for (int i = 0; i < 2; i++) OK(finish(ucp_tag_send_nbx(ep, "abc", 4, 9, PLAIN)));
    pass_marker();
    EQUAL(ucp_tag_recv_nbx(receiver, received, LARGE, 9, EXACT, IMMEDIATE), UCS_ERR_NO_RESOURCE);
    ucp_tag_message_h message = ucp_tag_probe_nb(receiver, 9, EXACT, 1, &info);
    EQUAL(ucp_tag_msg_recv_nbx(receiver, received, LARGE, message, IMMEDIATE), UCS_ERR_NO_RESOURCE);
    OK(finish(ucp_tag_msg_recv_nbx(receiver, received, LARGE, message, PLAIN)));
    OK(finish(send));
    EQUAL(ucp_tag_recv_nbx(receiver, small, 2, 9, EXACT, IMMEDIATE), UCS_ERR_MESSAGE_TRUNCATED);
    message = ucp_tag_probe_nb(receiver, 9, EXACT, 1, &info);
    OK(finish(ucp_tag_msg_recv_nbx(receiver, small, 4, message, IMMEDIATE)));
    CHECK(!memcmp(sent, received, LARGE) && !strcmp(small, "abc"));
}

TEST(bad_arguments_are_refused_and_send_nothing) {
    start();
    ucp_tag_recv_info_t info;
    EQUAL(finish(ucp_tag_send_nbx(NULL, "a", 1, 9, PLAIN)), UCS_ERR_INVALID_PARAM);
    EQUAL(finish(ucp_tag_send_nbx(ep, NULL, 1, 9, PLAIN)), UCS_ERR_INVALID_PARAM);
    EQUAL(finish(ucp_tag_send_nbx(ep, "a", 1, 9, NULL)), UCS_ERR_INVALID_PARAM);
    EQUAL(finish(ucp_tag_send_nb(ep, "a", SIZE_MAX, ucp_dt_make_contig(2), 9, NULL)), UCS_ERR_INVALID_PARAM);
    REFUSED(finish(ucp_tag_send_nb(ep, "a", 1, 1, 9, NULL)), UCS_ERR_UNSUPPORTED, "STRIDED");
    ucp_request_free(NULL);
    ucp_request_free(UCS_STATUS_PTR(UCS_ERR_CANCELED));
    pass_marker();
    CHECK(!ucp_tag_probe_nb(receiver, 0, 0, 0, &info));
}

static void wait_for_the_warning(void (*wait)(void)) {
    setenv("TAGWIRE_HANG_AFTER", "20ms", 1);
    capture_warnings();
    start_with((ucp_params_t){.features = UCP_FEATURE_WAKEUP}, (ucp_worker_params_t){0});
    OK(finish(ucp_tag_send_nbx(ep, "a", 1, 1, PLAIN)));
    await_message(1);
    void *receive = ucp_tag_recv_nbx(receiver, NULL, 0, 2, EXACT, PLAIN);
    while (!warned("in its own loop; posted: recv(from anyone, tag 2); unmatched: tag 1 from worker")) wait();
    OK(finish(ucp_tag_send_nbx(ep, NULL, 0, 2, PLAIN)));
    OK(finish(receive));
    EQUAL(warning_count(), 1);
}

static void poll_a_while(void) {
    for (int i = 0; i < 1000; i++) ucp_worker_progress(receiver);
}

static void sleep_unless_warned(void) {
    struct pollfd events = {.events = POLLIN};
    OK(ucp_worker_get_efd(receiver, &events.fd));
    if (!ucp_worker_progress(receiver) && ucp_worker_arm(receiver) == UCS_OK && !warning_count()) poll(&events, 1, -1);
}

TEST(a_client_that_polls_is_warned_of_a_likely_hang) {
    wait_for_the_warning(poll_a_while);
}

TEST(a_client_that_sleeps_is_warned_of_a_likely_hang) {
    wait_for_the_warning(sleep_unless_warned);
}
