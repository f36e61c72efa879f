// Which operations a flush or a fence covers, and which failures a flush reports.
#include "test.h"

static ucs_status_t flush_worker(void) { return finish(ucp_worker_flush_nbx(sender, PLAIN)); }
static ucs_status_t flush_endpoint(ucp_ep_h endpoint) { return finish(ucp_ep_flush_nbx(endpoint, PLAIN)); }

// A key whose region is gone.
static window_t stale_window(void) {
    window_t window = register_memory(zeros(8), 8);
    OK(ucp_mem_unmap(context, window.memory));
    return window;
}

TEST(a_dead_peer_fails_its_own_flush_and_one_of_the_worker) {
    start();
    window_t window = register_memory(zeros(LARGE), LARGE);
    ucp_ep_h doomed;
    pid_t child = connect_to_child((ucp_ep_params_t){0}, &doomed);
    EQUAL(ucp_put_nbi(doomed, pattern(LARGE), LARGE, window.base, window.key), UCS_INPROGRESS);
    end_child(child);
    EQUAL(finish(ucp_tag_send_sync_nbx(doomed, NULL, 0, 9, PLAIN)), UCS_ERR_CONNECTION_RESET);
    OK(flush_endpoint(ep));
    EQUAL(flush_worker(), UCS_ERR_CONNECTION_RESET);
    OK(flush_worker());
    EQUAL(flush_endpoint(doomed), UCS_ERR_CONNECTION_RESET);
    OK(flush_worker());
}

TEST(a_put_that_a_dead_peer_never_read_fails_the_flush) {
    start();
    window_t window = register_memory(zeros(8), 8);
    ucp_ep_h doomed;
    pid_t child = connect_to_child((ucp_ep_params_t){0}, &doomed);
    OK(finish(ucp_put_nbx(doomed, "a", 1, window.base, window.key, PLAIN)));
    end_child(child);
    UNTIL(ucp_tag_send_nbx(doomed, zeros(LARGE), LARGE, 9, IMMEDIATE) == UCS_STATUS_PTR(UCS_ERR_CONNECTION_RESET));
    EQUAL(flush_endpoint(doomed), UCS_ERR_CONNECTION_RESET);
}

TEST(a_failed_get_fails_the_flush_of_its_endpoint_alone) {
    start();
    window_t window = stale_window();
    ucp_ep_h sibling = connect_to(sender, receiver, (ucp_ep_params_t){0});
    EQUAL(ucp_get_nbi(ep, zeros(8), 8, window.base, window.key), UCS_INPROGRESS);
    OK(flush_endpoint(sibling));
    EQUAL(flush_endpoint(ep), UCS_ERR_INVALID_ADDR);
    OK(flush_worker());
}

TEST(a_refused_put_fails_the_flush_of_its_endpoint_alone) {
    start();
    window_t stale = stale_window(), window = register_memory(zeros(8), 8);
    ucp_ep_h sibling = connect_to(sender, receiver, (ucp_ep_params_t){0});
    CHECK(ucp_put_nbi(ep, "a", 1, stale.base, stale.key) >= UCS_OK);
    CHECK(ucp_put_nbi(sibling, "b", 1, window.base, window.key) >= UCS_OK);
    OK(flush_endpoint(sibling));
    EQUAL(flush_endpoint(ep), UCS_ERR_INVALID_ADDR);
    OK(flush_worker());
}

TEST(a_flush_reports_an_operation_whose_request_was_freed) {
    start();
    window_t window = stale_window();
    ucp_request_free(ucp_get_nbx(ep, zeros(8), 8, window.base, window.key, PLAIN));
    EQUAL(flush_endpoint(ep), UCS_ERR_INVALID_ADDR);
    OK(flush_endpoint(ep));
}

TEST(a_graceful_close_reports_what_no_flush_has) {
    start();
    window_t window = stale_window();
    EQUAL(ucp_get_nbi(ep, zeros(8), 8, window.base, window.key), UCS_INPROGRESS);
    EQUAL(finish(ucp_ep_close_nbx(ep, PLAIN)), UCS_ERR_INVALID_ADDR);
    OK(flush_worker());
}

TEST(what_a_forced_close_cancels_fails_no_flush) {
    start_manual();
    window_t window = register_memory(zeros(8), 8);
    EQUAL(ucp_get_nbi(ep, zeros(8), 8, window.base, window.key), UCS_INPROGRESS);
    OK(finish(ucp_ep_close_nbx(ep, FORCE)));
    OK(flush_worker());
}

TEST(a_workers_flush_covers_an_endpoint_that_is_closing) {
    start();
    char *sent = pattern(LARGE), *target = zeros(LARGE);
    window_t window = register_memory(target, LARGE);
    EQUAL(ucp_put_nbi(ep, sent, LARGE, window.base, window.key), UCS_INPROGRESS);
    void *close = ucp_ep_close_nbx(ep, PLAIN);
    OK(flush_worker());
    CHECK(!memcmp(sent, target, LARGE));
    OK(finish(close));
}

// The put that must have been applied when a later message arrives.
static struct {
    char *sent, *target;
    size_t length;
    int arrivals;
} fenced;

static void check_put(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *unused) {
    CHECK(!memcmp(fenced.sent, fenced.target, fenced.length));
    fenced.arrivals++;
}

static ucs_status_t check_put_in_handler(void *unused, void *data, size_t length, ucp_ep_h reply, unsigned flags) {
    check_put(NULL, UCS_OK, NULL, NULL);
    return UCS_OK;
}

TEST(a_fence_holds_back_tagged_and_active_messages) {
    start();
    OK(ucp_worker_set_am_handler(receiver, 1, check_put_in_handler, NULL, UCP_AM_FLAG_WHOLE_MSG));
    fenced.sent = pattern(4 * LARGE);
    for (fenced.length = 1024; fenced.length <= 4 * LARGE; fenced.length *= 4) {
        for (int is_tagged = 0; is_tagged < 2; is_tagged++) {
            fenced.arrivals = 0;
            window_t window = register_memory(fenced.target = zeros(fenced.length), fenced.length);
            CHECK(ucp_put_nbi(ep, fenced.sent, fenced.length, window.base, window.key) >= UCS_OK);
            OK(ucp_worker_fence(sender));
            if (is_tagged) {
                ucp_request_release(ucp_tag_recv_nbx(receiver, NULL, 0, 9, EXACT,
                                                     PARAM(UCP_OP_ATTR_FIELD_CALLBACK, .cb.recv = check_put)));
                OK(finish(ucp_tag_send_nbx(ep, NULL, 0, 9, PLAIN)));
            } else {
                OK(finish(ucp_am_send_nbx(ep, 1, NULL, 0, NULL, 0, PLAIN)));
            }
            UNTIL(fenced.arrivals);
            OK(flush_endpoint(ep));
        }
    }
}
