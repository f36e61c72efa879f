// Closing endpoints, and losing peers.
#include <fcntl.h>
#include <malloc.h>
#include <sys/wait.h>

#include <pthread.h>

#include "test.h"

static void count_loss(void *argument, ucp_ep_h lost, ucs_status_t status) {
    calls_t *calls = argument;
    calls->count++;
    calls->status = status;
}

static void close_lost(void *calls, ucp_ep_h lost, ucs_status_t status) {
    count_loss(calls, lost, status);
    void *close = ucp_ep_close_nbx(lost, FORCE);
    if (UCS_PTR_IS_PTR(close)) ucp_request_free(close);
}

static ucp_ep_params_t with_handler(ucp_err_handler_cb_t handler, calls_t *calls) {
    return (ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_ERR_HANDLER | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE,
                             .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                             .err_handler = {handler, calls}};
}

TEST(a_worker_connects_to_itself) {
    start();
    char buffer[4];
    ucp_ep_h self = connect_to(sender, sender, (ucp_ep_params_t){0});
    OK(finish(ucp_tag_send_nbx(self, "abc", 4, 9, PLAIN)));
    OK(finish(ucp_tag_recv_nbx(sender, buffer, 4, 9, EXACT, PLAIN)));
    ucp_ep_destroy(self);
    CHECK(!strcmp(buffer, "abc"));
}

TEST(a_graceful_close_hands_over_what_is_not_received) {
    start();
    char *sent = pattern(LARGE), *received = zeros(LARGE);
    calls_t calls = {0};
    void *send = ucp_tag_send_nbx(ep, sent, LARGE, 9, PLAIN);
    OK(finish(ucp_ep_close_nbx(ep, COUNTED(0, send, &calls))));
    OK(ucp_request_check_status(send));
    memset(sent, 0, LARGE);
    ucp_worker_destroy(sender);
    sender = NULL;
    OK(finish(ucp_tag_recv_nbx(receiver, received, LARGE, 9, EXACT, PLAIN)));
    CHECK(calls.count == 1 && !memcmp(pattern(LARGE), received, LARGE));
}

static void *destroy_sender(void *unused) {
    ucp_worker_destroy(sender);
    return NULL;
}

// It leaves a send that the receiver has no room for.
static void leave_a_send(size_t length, uint32_t flags) {
    void *send = ucp_tag_send_nbx(ep, pattern(length), length, 9, PARAM(flags));
    await_message(9), pass_marker();
    OK(finish(ucp_disconnect_nb(ep)));
    EQUAL(ucp_request_check_status(send), UCS_INPROGRESS);
}

// The same, and another thread destroying its worker.
static pthread_t disconnect_past_the_budget(void) {
    pthread_t thread;
    setenv("TAGWIRE_UNMATCHED_BUDGET", "0", 1);
    start();
    leave_a_send(LARGE, 0);
    OK(pthread_create(&thread, NULL, destroy_sender, NULL));
    return thread;
}

TEST(a_disconnect_ends_though_the_peer_had_no_room_before_it) {
    setenv("TAGWIRE_UNMATCHED_BUDGET", "0", 1);
    setenv("TAGWIRE_HANG_AFTER", "100ms", 1);
    start();
    leave_a_send(256 << 10, UCP_OP_ATTR_FLAG_FAST_CMPL);
    // One thread has both workers, so nothing can receive it now.
    capture_warnings();
    ucp_worker_destroy(sender);
    sender = NULL;
    CHECK(warned("they are cancelled"));
}

TEST(a_disconnect_that_leaves_a_send_waits_for_a_get) {
    setenv("TAGWIRE_UNMATCHED_BUDGET", "0", 1);
    start();
    char *exposed = pattern(16 * LARGE), *fetched = zeros(16 * LARGE);
    window_t window = register_memory(exposed, 16 * LARGE);
    void *send = ucp_tag_send_nbx(ep, exposed, LARGE, 9, PLAIN);
    CHECK(ucp_get_nbi(ep, fetched, 16 * LARGE, window.base, window.key) >= 0);
    OK(finish(ucp_disconnect_nb(ep)));
    CHECK(!memcmp(exposed, fetched, 16 * LARGE));
    OK(finish(ucp_tag_recv_nbx(receiver, fetched, LARGE, 9, EXACT, PLAIN)));
    OK(finish(send));
}

TEST(what_a_disconnect_leaves_can_still_be_received) {
    pthread_t thread = disconnect_past_the_budget();
    char *received = zeros(LARGE);
    void *receive = ucp_tag_recv_nb(receiver, received, LARGE, ucp_dt_make_contig(1), 9, EXACT, NULL);
    while (ucp_request_check_status(receive) == UCS_INPROGRESS) ucp_worker_progress(receiver);
    OK(pthread_join(thread, NULL));
    sender = NULL;
    OK(finish(receive));
    CHECK(!memcmp(pattern(LARGE), received, LARGE));
}

TEST(what_a_disconnect_leaves_ends_with_its_receiver) {
    pthread_t thread = disconnect_past_the_budget();
    ucp_worker_destroy(receiver);
    OK(pthread_join(thread, NULL));
    sender = receiver = NULL;
}

TEST(a_synchronous_send_outlasts_a_graceful_close) {
    start();
    char *sent = pattern(LARGE), *received = zeros(LARGE);
    void *send = ucp_tag_send_sync_nbx(ep, sent, LARGE, 9, PLAIN);
    OK(finish(ucp_ep_close_nbx(ep, PLAIN)));
    EQUAL(ucp_request_check_status(send), UCS_INPROGRESS);
    OK(finish(ucp_tag_recv_nbx(receiver, received, LARGE, 9, EXACT, PLAIN)));
    OK(finish(send));
    CHECK(!memcmp(sent, received, LARGE));
}

TEST(destroying_a_worker_does_not_wait_for_an_unfinished_send_to_a_stalled_peer) {
    enum { HUGE = 64 * LARGE };
    start_manual();
    char *received = zeros(HUGE), small[4];
    OK(finish(ucp_tag_send_nbx(ep, "abc", 4, 8, PLAIN)));
    // The link fills once the receiver stops.
    void *receive = ucp_tag_recv_nbx(receiver, received, HUGE, 9, EXACT, PLAIN);
    void *send = send_streamed(pattern(HUGE), HUGE);
    UNTIL(received[0]);
    while (ucp_worker_progress(sender)) {}
    EQUAL(ucp_request_check_status(send), UCS_INPROGRESS);
    ucp_worker_destroy(sender);
    sender = NULL;
    EQUAL(finish(receive), UCS_ERR_CONNECTION_RESET);
    OK(finish(ucp_tag_recv_nbx(receiver, small, 4, 8, EXACT, PLAIN)));
    CHECK(!strcmp(small, "abc"));
}

TEST(a_forced_close_cancels_its_sends_and_the_peer_hears) {
    start();
    calls_t lost = {0};
    connect_to(receiver, sender, with_handler(count_loss, &lost));
    void *send = ucp_tag_send_nbx(ep, pattern(LARGE), LARGE, 9, PLAIN);
    OK(finish(ucp_ep_close_nb(ep, UCP_EP_CLOSE_MODE_FORCE)));
    EQUAL(ucp_request_check_status(send), UCS_ERR_CANCELED);
    UNTIL(lost.count);
    EQUAL(lost.status, UCS_ERR_CONNECTION_RESET);
}

TEST(a_forced_close_spares_other_endpoints_to_that_peer) {
    start();
    OK(finish(ucp_ep_close_nbx(connect_to(sender, receiver, (ucp_ep_params_t){0}), FORCE)));
    pass_marker();
}

TEST(a_forced_close_cancels_its_own_operations_alone) {
    start_manual();
    ucp_ep_h sibling = connect_to(sender, receiver, (ucp_ep_params_t){0});
    window_t window = register_memory(zeros(8), 8);
    char *received = zeros(8 * LARGE);
    void *doomed = ucp_tag_send_nbx(sibling, zeros(8 * LARGE), 8 * LARGE, 9, PLAIN);
    void *get = ucp_get_nbx(sibling, zeros(8), 8, window.base, window.key, PLAIN);
    void *spared = ucp_tag_send_nbx(ep, pattern(8 * LARGE), 8 * LARGE, 9, PLAIN);
    void *close = ucp_ep_close_nbx(sibling, FORCE);
    while (ucp_request_check_status(close) == UCS_INPROGRESS) ucp_worker_progress(sender);
    EQUAL(ucp_request_check_status(doomed), UCS_ERR_CANCELED);
    EQUAL(ucp_request_check_status(get), UCS_ERR_CANCELED);
    pass_marker();
    OK(finish(ucp_tag_recv_nbx(receiver, received, 8 * LARGE, 9, EXACT, PLAIN)));
    OK(finish(spared));
    CHECK(!memcmp(received, pattern(8 * LARGE), 8 * LARGE));
}

TEST(a_close_does_not_wait_for_a_siblings_operations) {
    start_manual();
    window_t window = register_memory(zeros(8), 8);
    void *send = ucp_tag_send_nbx(ep, pattern(8 * LARGE), 8 * LARGE, 9, PLAIN);
    CHECK(ucp_get_nbi(ep, zeros(8), 8, window.base, window.key) >= UCS_OK);
    void *close = ucp_ep_close_nbx(connect_to(sender, receiver, (ucp_ep_params_t){0}), PLAIN);
    while (ucp_request_check_status(close) == UCS_INPROGRESS) ucp_worker_progress(sender);
    OK(finish(close));
    pass_marker();
    EQUAL(ucp_request_check_status(send), UCS_INPROGRESS);
}

static int open_descriptors(void) {
    int count = 0;
    for (int descriptor = 0; descriptor < 1024; descriptor++) count += fcntl(descriptor, F_GETFD) >= 0;
    return count;
}

TEST(opening_and_closing_at_a_busy_peer_takes_one_link) {
    start_manual();
    int before = open_descriptors();
    for (int round = 0; round < 3000; round++) {
        void *close = ucp_ep_close_nbx(ep, PLAIN);
        while (ucp_request_check_status(close) == UCS_INPROGRESS) ucp_worker_progress(sender);
        ucp_request_free(close);
        ep = connect_to(sender, receiver, (ucp_ep_params_t){0});
    }
    EQUAL(open_descriptors(), before);
    pass_marker();
}

static ucs_status_t keep_reply_endpoint(void *kept, const void *header, size_t header_length, void *data,
                                        size_t length, const ucp_am_recv_param_t *param) {
    *(ucp_ep_h *)kept = param->reply_ep;
    return UCS_OK;
}

// The `reply_ep` that the receiver's handler gets for a message sent on `from`.
static ucp_ep_h reply_endpoint_for(ucp_ep_h from, ucp_worker_h worker) {
    ucp_ep_h reply = NULL;
    ucp_am_handler_param_t handler = {UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                                          UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                      .id = 1, .cb = keep_reply_endpoint, .arg = &reply};
    OK(ucp_worker_set_am_recv_handler(receiver, &handler));
    void *send = ucp_am_send_nbx(from, 1, NULL, 0, NULL, 0,
                                 PARAM(UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_AM_SEND_FLAG_REPLY));
    if (UCS_PTR_IS_PTR(send)) ucp_request_free(send);
    UNTIL((ucp_worker_progress(worker), reply));
    return reply;
}

TEST(the_reply_endpoint_is_the_one_paired_with_the_senders) {
    start();
    ucp_ep_h second = connect_to(sender, receiver, (ucp_ep_params_t){0});
    ucp_ep_h first_back = connect_to(receiver, sender, (ucp_ep_params_t){0});
    ucp_ep_h second_back = connect_to(receiver, sender, (ucp_ep_params_t){0});
    CHECK(reply_endpoint_for(second, sender) == second_back);
    CHECK(reply_endpoint_for(ep, sender) == first_back);
}

TEST(a_client_that_has_gone_leaves_only_the_handle_of_its_reply_endpoint) {
    enum { WARM_UP = 50, CLIENTS = 300 };
    start();
    size_t before = 0;
    for (int round = 0; round < WARM_UP + CLIENTS; round++) {
        if (round == WARM_UP) before = mallinfo2().uordblks;
        ucp_worker_h client;
        OK(ucp_worker_create(context, &(ucp_worker_params_t){0}, &client));
        ucp_ep_h reply = reply_endpoint_for(connect_to(client, receiver, (ucp_ep_params_t){0}), client);
        ucp_worker_destroy(client);
        UNTIL(finish(ucp_tag_send_sync_nbx(reply, NULL, 0, 9, PLAIN)) == UCS_ERR_CONNECTION_RESET);
        progress();
        EQUAL(finish(ucp_tag_send_nbx(reply, "a", 1, 9, PLAIN)), UCS_ERR_CONNECTION_RESET);
    }
    CHECK(mallinfo2().uordblks < before + 128 * CLIENTS);
}

TEST(a_peer_can_be_reached_again_after_any_close) {
    start();
    for (int round = 0; round < 20; round++) {
        OK(finish(ucp_ep_close_nbx(ep, round % 2 ? FORCE : PLAIN)));
        ep = connect_to(sender, receiver, (ucp_ep_params_t){0});
        pass_marker();
    }
}

TEST(a_killed_peer_fails_its_requests_and_calls_the_handler_once) {
    start();
    calls_t lost = {0};
    ucp_ep_h doomed;
    pid_t child = connect_to_child(with_handler(count_loss, &lost), &doomed);
    void *send = ucp_tag_send_nbx(doomed, pattern(LARGE), LARGE, 9, PLAIN);
    end_child(child);
    EQUAL(finish(send), UCS_ERR_CONNECTION_RESET);
    UNTIL(lost.count);
    EQUAL(finish(ucp_tag_send_nbx(doomed, "a", 1, 9, PLAIN)), UCS_ERR_CONNECTION_RESET);
    EQUAL(finish(ucp_ep_close_nbx(doomed, PLAIN)), UCS_ERR_CONNECTION_RESET);
    pass_marker();
    CHECK(lost.count == 1 && lost.status == UCS_ERR_CONNECTION_RESET);
}

TEST(user_data_is_the_error_handlers_argument) {
    start();
    calls_t lost = {0}, overridden = {0};
    for (int i = 0; i < 2; i++) {
        ucp_ep_params_t params = with_handler(count_loss, i ? &overridden : NULL);
        params.field_mask |= UCP_EP_PARAM_FIELD_USER_DATA;
        params.user_data = &lost;
        connect_to(sender, receiver, params);
    }
    ucp_worker_destroy(receiver);
    receiver = NULL;
    UNTIL(lost.count + overridden.count == 2);
    EQUAL(overridden.count, 0);
}

TEST(closing_does_not_need_the_peer) {
    start();
    ucp_ep_h doomed;
    end_child(connect_to_child((ucp_ep_params_t){0}, &doomed));
    OK(finish(ucp_disconnect_nb(doomed)));
}

TEST(an_error_handler_may_close_its_endpoint) {
    start();
    calls_t lost = {0};
    for (int i = 0; i < 3; i++) connect_to(sender, receiver, with_handler(close_lost, &lost));
    ucp_worker_destroy(receiver);
    receiver = NULL;
    UNTIL(lost.count == 3);
}

TEST(a_forked_child_cannot_disturb_its_parent) {
    start();
    pid_t child = fork();
    if (child == 0) {
        EQUAL(UCS_PTR_STATUS(ucp_tag_send_nbx(ep, "a", 1, 9, PLAIN)), UCS_ERR_INVALID_PARAM);
        ucp_worker_destroy(sender);
        ucp_worker_destroy(receiver);
        exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    pass_marker();
}
