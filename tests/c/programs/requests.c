// The life of a request: its memory, its callback, and the ways to give it back.
#include "test.h"

typedef struct {
    long mark;
    int uses;
} area_t;

static int initialised, cleaned;

static void init_area(void *area) {
    EQUAL((uintptr_t)area % 16, 0);
    *(area_t *)area = (area_t){.mark = 77};
    initialised++;
}

static void clean_area(void *area) {
    EQUAL(((area_t *)area)->mark, 77);
    cleaned++;
}

TEST(the_clients_area_is_prepared_once_and_kept) {
    start_with((ucp_params_t){.field_mask = UCP_PARAM_FIELD_REQUEST_SIZE | UCP_PARAM_FIELD_REQUEST_INIT |
                                            UCP_PARAM_FIELD_REQUEST_CLEANUP,
                              .request_size = sizeof(area_t) + 1,
                              .request_init = init_area,
                              .request_cleanup = clean_area},
               (ucp_worker_params_t){0});
    enum { COUNT = 1000 };
    area_t *requests[COUNT];
    int uses = 0, before = 0;
    for (int round = 0; round < 2; round++) {
        before = initialised;
        for (int i = 0; i < COUNT; i++) {
            requests[i] = ucp_tag_recv_nbx(receiver, NULL, 0, i, EXACT, PLAIN);
            EQUAL(requests[i]->mark, 77);
            uses += requests[i]->uses++;
        }
        for (int i = 0; i < COUNT; i++) {
            OK(finish(ucp_tag_send_nbx(ep, NULL, 0, i, PLAIN)));
            OK(finish(requests[i]));
        }
    }
    EQUAL(uses, COUNT);
    EQUAL(initialised, before);
    ucp_worker_destroy(sender);
    ucp_worker_destroy(receiver);
    sender = receiver = NULL;
    EQUAL(cleaned, initialised);
}

TEST(a_supplied_request_holds_the_outcome_even_if_done_at_once) {
    start();
    ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};
    OK(ucp_context_query(context, &attr));
    for (int is_early = 0; is_early < 2; is_early++) {
        // Junk, at an odd address, with a guard byte on each side.
        char *memory = memset(zeros(attr.request_size + 2), 0x5a, attr.request_size + 2);
        char *request = memory + 1 + attr.request_size, buffer[8];
        if (is_early) {
            OK(finish(ucp_tag_send_nbx(ep, "abc", 3, 9, PLAIN)));
            await_message(9);
        }
        void *returned = ucp_tag_recv_nbx(receiver, buffer, 8, 0, 0,
                                          PARAM(UCP_OP_ATTR_FIELD_REQUEST, .request = request));
        CHECK(returned == (is_early ? NULL : request));
        if (!is_early) OK(finish(ucp_tag_send_nbx(ep, "abc", 3, 9, PLAIN)));
        ucp_tag_recv_info_t info;
        UNTIL(ucp_request_test(request, &info) != UCS_INPROGRESS);
        OK(ucp_request_check_status(request));
        CHECK(info.sender_tag == 9 && info.length == 3 && memory[0] == 0x5a && *request == 0x5a);
    }
}

TEST(a_null_return_has_no_callback) {
    start();
    calls_t calls = {0};
    char buffer[8];
    ucp_tag_recv_info_t info;
    CHECK(!ucp_tag_send_nbx(ep, "abc", 3, 9, COUNTED(0, send, &calls)));
    await_message(9);
    ucp_request_param_t *param = COUNTED(UCP_OP_ATTR_FIELD_RECV_INFO, recv, &calls);
    param->recv_info.tag_info = &info;
    CHECK(!ucp_tag_recv_nbx(receiver, buffer, 8, 9, EXACT, param));
    pass_marker();
    CHECK(calls.count == 0 && info.sender_tag == 9 && info.length == 3);
}

TEST(a_sends_callback_waits_for_the_call_to_return) {
    start();
    calls_t calls = {0};
    void *send = ucp_tag_send_nbx(ep, "abc", 3, 9, COUNTED(UCP_OP_ATTR_FLAG_NO_IMM_CMPL, send, &calls));
    CHECK(UCS_PTR_IS_PTR(send) && calls.count == 0);
    OK(finish(send));
    EQUAL(calls.count, 1);
}

static int releases;

static void release_own(void *request, ucs_status_t status, ucp_tag_recv_info_t *info) {
    OK(status);
    ucp_request_release(request);
    EQUAL(info->length, 3);
    releases++;
}

TEST(a_receives_callback_may_release_it_before_the_call_returns) {
    start();
    char buffer[8];
    OK(finish(ucp_tag_send_nbx(ep, "abc", 3, 9, PLAIN)));
    await_message(9);
    CHECK(UCS_PTR_IS_PTR(ucp_tag_recv_nb(receiver, buffer, 8, ucp_dt_make_contig(1), 9, EXACT, release_own)));
    EQUAL(releases, 1);
    // It went back to the pool exactly once.
    CHECK(ucp_tag_recv_nbx(receiver, NULL, 0, 1, EXACT, PLAIN) != ucp_tag_recv_nbx(receiver, NULL, 0, 1, EXACT, PLAIN));
}

TEST(free_disables_the_callback_and_release_keeps_it) {
    start();
    calls_t freed = {0}, released = {0};
    char first[4] = "", second[4] = "";
    ucp_request_free(ucp_tag_recv_nbx(receiver, first, 4, 1, EXACT, COUNTED(0, recv, &freed)));
    ucp_request_release(ucp_tag_recv_nbx(receiver, second, 4, 2, EXACT, COUNTED(0, recv, &released)));
    OK(finish(ucp_tag_send_nbx(ep, "one", 4, 1, PLAIN)));
    OK(finish(ucp_tag_send_nbx(ep, "two", 4, 2, PLAIN)));
    pass_marker();
    CHECK(freed.count == 0 && released.count == 1 && !strcmp(first, "one") && !strcmp(second, "two"));
}

static int hops;

static void pass_on(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *unused) {
    if (request) ucp_request_free(request);
    if (++hops == 1000) return;
    CHECK(UCS_PTR_IS_PTR(ucp_tag_recv_nbx(receiver, NULL, 0, hops, EXACT,
                                          PARAM(UCP_OP_ATTR_FIELD_CALLBACK, .cb.recv = pass_on))));
    void *send = ucp_tag_send_nbx(ep, NULL, 0, hops, PLAIN);
    CHECK(!UCS_PTR_IS_ERR(send));
    if (send) ucp_request_free(send);
}

TEST(callbacks_may_free_send_and_receive) {
    start();
    pass_on(NULL, UCS_OK, NULL, NULL);
    UNTIL(hops == 1000);
}

TEST(cancel_runs_only_that_callback_and_at_once) {
    start();
    calls_t calls = {.info.length = 1};
    char buffer[8];
    void *receive = ucp_tag_recv_nbx(receiver, buffer, 8, 9, EXACT, COUNTED(0, recv, &calls));
    ucp_request_cancel(receiver, receive);
    CHECK(calls.count == 1 && calls.status == UCS_ERR_CANCELED && calls.info.length == 0);
    ucp_request_cancel(receiver, receive);
    EQUAL(finish(receive), UCS_ERR_CANCELED);
    EQUAL(calls.count, 1);
    OK(finish(ucp_tag_send_nbx(ep, "abc", 3, 9, PLAIN)));
    OK(finish(ucp_tag_recv_nbx(receiver, buffer, 8, 9, EXACT, PLAIN)));
}

TEST(cancel_leaves_sends_and_matched_receives_alone) {
    start();
    char *sent = pattern(LARGE), *received = zeros(LARGE);
    void *send = ucp_tag_send_nbx(ep, sent, LARGE, 9, PLAIN);
    ucp_request_cancel(sender, send);
    await_message(9);
    void *receive = ucp_tag_recv_nbx(receiver, received, LARGE, 9, EXACT, PLAIN);
    if (receive) ucp_request_cancel(receiver, receive);
    OK(finish(receive));
    OK(finish(send));
    CHECK(!memcmp(sent, received, LARGE));
}

TEST(fields_without_their_bit_and_unknown_bits_are_ignored) {
    ucp_params_t params;
    ucp_worker_params_t worker_params;
    ucp_request_param_t param;
    memset(&params, 0x5a, sizeof params);
    memset(&worker_params, 0x5a, sizeof worker_params);
    memset(&param, 0x5a, sizeof param);
    params.field_mask = 1ull << 50;
    params.features = 0;
    worker_params.field_mask = 1ull << 50 | UCP_WORKER_PARAM_FIELD_FLAGS;
    param.op_attr_mask = 1 << 30;
    start_with(params, worker_params);
    char buffer[4];
    void *receive = ucp_tag_recv_nbx(receiver, buffer, 4, 9, EXACT, &param);
    OK(finish(ucp_tag_send_nbx(ep, "abc", 4, 9, &param)));
    OK(finish(receive));
    CHECK(!strcmp(buffer, "abc"));
}

TEST(a_request_describes_itself) {
    start();
    char text[64];
    ucp_request_attr_t attr = {.field_mask = UCP_REQUEST_ATTR_FIELD_STATUS | UCP_REQUEST_ATTR_FIELD_INFO_STRING |
                                             UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE,
                               .debug_string = text,
                               .debug_string_size = 10};
    OK(ucp_request_query(ucp_tag_recv_nbx(receiver, NULL, 0, 9, EXACT, PLAIN), &attr));
    CHECK(attr.status == UCS_INPROGRESS && !strcmp(text, "Operation"));
}
