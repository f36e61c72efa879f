// Active messages.
#include <malloc.h>

#include "test.h"

enum { ID = 700 };

#define FLAGS(bits) PARAM(UCP_OP_ATTR_FIELD_FLAGS, .flags = (bits))

// The latest message that `keep` was given.
static struct {
    int count;
    char header[8];
    void *data;
    size_t length;
    ucp_am_recv_param_t param;
} kept;

static ucs_status_t keep(void *argument, const void *header, size_t header_length, void *data, size_t length,
                         const ucp_am_recv_param_t *param) {
    memcpy(kept.header, header, header_length < 8 ? header_length : 8);
    kept.count++;
    kept.data = data;
    kept.length = length;
    kept.param = *param;
    return (intptr_t)argument;
}

static void set_handler(ucp_worker_h worker, ucp_am_recv_callback_t handler, intptr_t argument) {
    ucp_am_handler_param_t param = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = ID, .cb = handler, .arg = (void *)argument};
    OK(ucp_worker_set_am_recv_handler(worker, &param));
}

TEST(a_small_payload_comes_with_its_header_and_may_be_kept) {
    start_with((ucp_params_t){0},
               (ucp_worker_params_t){.field_mask = UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT, .am_alignment = 256});
    set_handler(receiver, keep, UCS_INPROGRESS);
    OK(finish(ucp_am_send_nbx(ep, ID, "head", 5, "first", 6, PLAIN)));
    UNTIL(kept.count == 1);
    char *first = kept.data, copy[8];
    CHECK(!strcmp(kept.header, "head") && kept.length == 6 && (uintptr_t)first % 256 == 0);
    EQUAL(kept.param.recv_attr, UCP_AM_RECV_ATTR_FLAG_DATA);
    OK(finish(ucp_am_send_nbx(ep, ID, NULL, 0, "second", 7, PLAIN)));
    UNTIL(kept.count == 2);
    CHECK(!strcmp(first, "first"));
    ucp_am_data_release(receiver, first);
    OK(finish(ucp_am_recv_data_nbx(receiver, kept.data, copy, 8, PLAIN)));
    CHECK(!strcmp(copy, "second"));
    REFUSED(finish(ucp_am_recv_data_nbx(receiver, kept.data, copy, 8, PLAIN)), UCS_ERR_INVALID_PARAM, "`data_desc`");
}

static char *expected_bytes;

// It keeps every third payload, and checks it again while later ones pass through the same storage.
static ucs_status_t check_bytes(void *unused, const void *header, size_t header_length, void *data, size_t length,
                                const ucp_am_recv_param_t *param) {
    EQUAL(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_DATA, UCP_AM_RECV_ATTR_FLAG_DATA);
    CHECK(header_length == (size_t)kept.count % 41 && !memcmp(header, expected_bytes + 1, header_length));
    CHECK(length == (size_t)kept.count % 43 * (kept.count % 5 ? 1 : 150) && !memcmp(data, expected_bytes, length));
    CHECK(!kept.data || !memcmp(kept.data, expected_bytes, kept.length));
    if (kept.count++ % 3) return UCS_OK;
    if (kept.data) ucp_am_data_release(receiver, kept.data);
    kept.data = data;
    kept.length = length;
    return UCS_INPROGRESS;
}

TEST(small_messages_of_every_shape_arrive_whole_and_in_order) {
    start();
    set_handler(receiver, check_bytes, 0);
    expected_bytes = pattern(8192);
    for (int i = 0; i < 2000; i++) {
        ucp_request_free(ucp_am_send_nbx(ep, ID, expected_bytes + 1, i % 41, expected_bytes, i % 43 * (i % 5 ? 1 : 150),
                                         i % 7 ? PLAIN : FLAGS(UCP_AM_SEND_FLAG_REPLY)));
        if (i % 100 == 99) UNTIL(kept.count > i);
    }
}

TEST(a_large_payload_waits_for_a_buffer) {
    start();
    set_handler(receiver, keep, UCS_INPROGRESS);
    size_t sizes[] = {LARGE, 8};
    for (int i = 0; i < 2; i++) {
        char *sent = pattern(sizes[i]), *received = zeros(sizes[i]);
        void *send = ucp_am_send_nbx(ep, ID, NULL, 0, sent, sizes[i], FLAGS(i ? UCP_AM_SEND_FLAG_RNDV : 0));
        pass_marker();
        CHECK(kept.length == sizes[i] && kept.param.recv_attr == UCP_AM_RECV_ATTR_FLAG_RNDV);
        EQUAL(ucp_request_check_status(send), UCS_INPROGRESS);
        OK(finish(ucp_am_recv_data_nbx(receiver, kept.data, received, sizes[i], PLAIN)));
        OK(finish(send));
        CHECK(!memcmp(sent, received, sizes[i]));
    }
}

static calls_t fetched;

static ucs_status_t fetch(void *buffer, const void *header, size_t header_length, void *data, size_t length,
                          const ucp_am_recv_param_t *param) {
    int before = fetched.count;
    ucp_request_release(ucp_am_recv_data_nbx(receiver, data, buffer, length,
                                             COUNTED(UCP_OP_ATTR_FLAG_NO_IMM_CMPL, recv_am, &fetched)));
    EQUAL(fetched.count, before);
    return UCS_OK;
}

TEST(a_handler_may_receive_and_the_callback_comes_later) {
    start();
    char *sent = pattern(LARGE), *received = zeros(LARGE);
    set_handler(receiver, fetch, (intptr_t)received);
    for (size_t size = 1, count = 1; size <= LARGE; size *= 32, count++) {
        OK(finish(ucp_am_send_nbx(ep, ID, NULL, 0, sent, size, PLAIN)));
        UNTIL(fetched.count == count);
        CHECK(fetched.status == UCS_OK && fetched.info.length == size && !memcmp(sent, received, size));
    }
}

TEST(a_payload_that_is_not_taken_completes_its_send) {
    start();
    set_handler(receiver, keep, UCS_OK);
    OK(finish(ucp_am_send_nbx(ep, ID, NULL, 0, pattern(LARGE), LARGE, PLAIN)));
    EQUAL(kept.count, 1);
}

TEST(a_handlers_error_is_that_of_the_rendezvous_send) {
    start();
    set_handler(receiver, keep, UCS_ERR_NO_MEMORY);
    EQUAL(finish(ucp_am_send_nbx(ep, ID, NULL, 0, pattern(LARGE), LARGE, PLAIN)), UCS_ERR_NO_MEMORY);
    set_handler(receiver, keep, UCS_ERR_REJECTED);
    EQUAL(finish(ucp_am_send_nbx(ep, ID, NULL, 0, "a", 1, FLAGS(UCP_AM_SEND_FLAG_RNDV))), UCS_ERR_REJECTED);
    pass_marker();
}

TEST(a_rendezvous_that_cannot_be_received_fails_its_send) {
    start();
    char *sent = pattern(LARGE);
    REFUSED(finish(ucp_am_send_nbx(ep, ID, NULL, 0, sent, LARGE, PLAIN)), UCS_ERR_INVALID_PARAM, "no handler");
    set_handler(receiver, keep, UCS_INPROGRESS);
    void *send = ucp_am_send_nbx(ep, ID, NULL, 0, sent, LARGE, PLAIN);
    UNTIL(kept.count);
    EQUAL(ucp_am_recv_data_nbx(receiver, kept.data, NULL, LARGE, PLAIN), UCS_ERR_INVALID_PARAM);
    EQUAL(finish(send), UCS_ERR_INVALID_PARAM);
}

TEST(fast_or_immediate_completion_does_not_wait_for_the_handler) {
    start();
    set_handler(receiver, keep, UCS_INPROGRESS);
    char *sent = pattern(LARGE);
    EQUAL(ucp_am_send_nbx(ep, ID, NULL, 0, sent, LARGE, IMMEDIATE), UCS_ERR_NO_RESOURCE);
    OK(ucp_am_send_nbx(ep, ID, "head", 5, sent, 8, IMMEDIATE));
    OK(finish(ucp_am_send_nbx(ep, ID, NULL, 0, sent, 250000, PARAM(UCP_OP_ATTR_FLAG_FAST_CMPL))));
    UNTIL(kept.count == 2);
    CHECK(kept.param.recv_attr == UCP_AM_RECV_ATTR_FLAG_DATA && !memcmp(kept.data, sent, 250000));
}

TEST(a_count_of_zero_declines_a_rendezvous) {
    start();
    set_handler(receiver, keep, UCS_INPROGRESS);
    void *send = ucp_am_send_nbx(ep, ID, NULL, 0, pattern(LARGE), LARGE, PLAIN);
    UNTIL(kept.count);
    size_t length = 1;
    OK(finish(ucp_am_recv_data_nbx(receiver, kept.data, NULL, 0,
                                   PARAM(UCP_OP_ATTR_FIELD_RECV_INFO, .recv_info.length = &length))));
    EQUAL(length, 0);
    OK(finish(send));
}

TEST(a_reply_endpoint_needs_no_address) {
    start();
    set_handler(receiver, keep, UCS_OK);
    OK(finish(ucp_am_send_nbx(ep, ID, NULL, 0, NULL, 0, FLAGS(UCP_AM_SEND_FLAG_REPLY))));
    UNTIL(kept.count == 1);
    CHECK(kept.param.recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP);
    set_handler(sender, keep, UCS_OK);
    OK(finish(ucp_am_send_nbx(kept.param.reply_ep, ID, "back", 5, NULL, 0, FLAGS(UCP_AM_SEND_FLAG_REPLY))));
    UNTIL(kept.count == 2);
    CHECK(!strcmp(kept.header, "back") && kept.param.reply_ep == ep);
}

static size_t size_of(int index) { return index % 3 ? index : LARGE / 4 + index; }

static ucs_status_t check_turn(void *expected, void *data, size_t length, ucp_ep_h reply, unsigned flags) {
    EQUAL(length, size_of(kept.count++));
    CHECK(!memcmp(data, expected, length));
    return UCS_OK;
}

TEST(the_older_handler_gets_whole_messages_in_order) {
    start();
    char *sent = pattern(LARGE);
    OK(ucp_worker_set_am_handler(receiver, ID, check_turn, sent, UCP_AM_FLAG_WHOLE_MSG));
    void *sends[30];
    for (int i = 0; i < 30; i++) sends[i] = ucp_am_send_nb(ep, ID, sent, size_of(i), ucp_dt_make_contig(1), NULL, 0);
    for (int i = 0; i < 30; i++) OK(finish(sends[i]));
    UNTIL(kept.count == 30);
}

TEST(an_eager_payload_is_there_however_large) {
    start();
    set_handler(receiver, keep, UCS_INPROGRESS);
    char *sent = pattern(LARGE);
    OK(finish(ucp_am_send_nbx(ep, ID, NULL, 0, sent, LARGE, FLAGS(UCP_AM_SEND_FLAG_EAGER))));
    UNTIL(kept.count);
    CHECK(kept.param.recv_attr == UCP_AM_RECV_ATTR_FLAG_DATA && !memcmp(kept.data, sent, LARGE));
}

static size_t most_allocated;

static ucs_status_t weigh_heap(void *unused, const void *header, size_t header_length, void *data, size_t length,
                               const ucp_am_recv_param_t *param) {
    struct mallinfo2 heap = mallinfo2();
    if (heap.uordblks + heap.hblkhd > most_allocated) most_allocated = heap.uordblks + heap.hblkhd;
    CHECK(param->recv_attr == UCP_AM_RECV_ATTR_FLAG_DATA && ((char *)data)[length - 1]);
    EQUAL(*(int *)header, kept.count++);
    return UCS_OK;
}

TEST(eager_payloads_for_a_late_target_stay_within_the_budget) {
    enum { COUNT = 128, BUDGET = 64 << 20 };
    setenv("TAGWIRE_UNMATCHED_BUDGET", "64m", 1);
    start();
    set_handler(receiver, weigh_heap, 0);
    char *sent = pattern(4 * LARGE);
    void *sends[COUNT];
    for (int i = 0; i < COUNT; i++) {
        sends[i] = ucp_am_send_nbx(ep, ID, &i, sizeof i, sent, i % 4 ? 4 * LARGE : 8, FLAGS(UCP_AM_SEND_FLAG_EAGER));
    }
    for (int i = 0; i < COUNT; i++) OK(finish(sends[i]));
    UNTIL(kept.count == COUNT);
    CHECK(most_allocated < BUDGET);
}

TEST(a_small_payload_is_there_even_without_credit) {
    setenv("TAGWIRE_UNMATCHED_BUDGET", "0", 1);
    start();
    set_handler(receiver, keep, UCS_INPROGRESS);
    char *sent = pattern(4096);
    for (int i = 0; i < 200; i++) ucp_request_free(ucp_tag_send_nbx(ep, sent, 4096, 9, PLAIN));
    void *send = ucp_am_send_nbx(ep, ID, NULL, 0, sent, 4096, PLAIN);
    UNTIL(kept.count);
    CHECK(kept.param.recv_attr == UCP_AM_RECV_ATTR_FLAG_DATA && !memcmp(kept.data, sent, 4096));
    OK(finish(send));
}

TEST(a_header_may_be_as_long_as_the_worker_says) {
    start();
    set_handler(receiver, keep, UCS_OK);
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER};
    OK(ucp_worker_query(sender, &attr));
    char *header = pattern(attr.max_am_header + 1);
    REFUSED(finish(ucp_am_send_nbx(ep, ID, header, attr.max_am_header + 1, NULL, 0, PLAIN)), UCS_ERR_INVALID_PARAM,
            "header");
    REFUSED(finish(ucp_am_send_nbx(ep, 1 << 16 | ID, NULL, 0, NULL, 0, PLAIN)), UCS_ERR_INVALID_PARAM, "`id`");
    OK(finish(ucp_am_send_nbx(ep, ID, header, attr.max_am_header, NULL, 0, PLAIN)));
    pass_marker();
    EQUAL(kept.count, 1);
}
