// Which operations a flush covers, and which failures it reports.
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

TEST(a_failed_get_fails_the_flush_of_its_endpoint_alone) {
    start();
    window_t window = stale_window();
    ucp_ep_h sibling = connect_to(sender, receiver, (ucp_ep_params_t){0});
    EQUAL(ucp_get_nbi(ep, zeros(8), 8, window.base, window.key), UCS_INPROGRESS);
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
    start();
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
