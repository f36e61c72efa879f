// Listeners, the endpoints that they pair, and streams.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <poll.h>

#include "test.h"

#define WAITALL PARAM(UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_STREAM_RECV_FLAG_WAITALL)

static ucp_listener_h listener;
static struct sockaddr_in port;
// The latest caller.
static ucp_conn_request_h request;

static void keep_request(ucp_conn_request_h caller, void *unused) { request = caller; }

static void count_error(void *argument, ucp_ep_h failed, ucs_status_t status) {
    calls_t *calls = argument;
    calls->count++;
    calls->status = status;
}

static ucs_status_t listen_on_port(void) {
    ucp_listener_params_t params = {
        .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
        .sockaddr = {(struct sockaddr *)&port, sizeof port},
        .conn_handler = {keep_request}};
    return ucp_listener_create(receiver, &params, &listener);
}

static void start_listening(void) {
    start_with((ucp_params_t){.features = UCP_FEATURE_STREAM | UCP_FEATURE_WAKEUP},
               (ucp_worker_params_t){UCP_WORKER_PARAM_FIELD_CLIENT_ID, .client_id = 42});
    port = (struct sockaddr_in){AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    OK(listen_on_port());
    ucp_listener_attr_t attr = {UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    OK(ucp_listener_query(listener, &attr));
    memcpy(&port, &attr.sockaddr, sizeof port);
}

static ucp_ep_h make(ucp_worker_h worker, ucp_ep_params_t params, calls_t *errors) {
    ucp_ep_h made;
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.err_handler = (ucp_err_handler_t){errors ? count_error : NULL, errors};
    OK(ucp_ep_create(worker, &params, &made));
    return made;
}

static ucp_ep_h call(calls_t *errors) {
    request = NULL;
    return make(sender,
                (ucp_ep_params_t){UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR,
                                  .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER | UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID,
                                  .sockaddr = {(struct sockaddr *)&port, sizeof port}},
                errors);
}

static ucp_ep_h answer(calls_t *errors) {
    UNTIL(request);
    return make(receiver, (ucp_ep_params_t){UCP_EP_PARAM_FIELD_CONN_REQUEST, .conn_request = request}, errors);
}

static void pass_word(ucp_ep_h from, ucp_ep_h to, const char *word) {
    char *received = zeros(strlen(word) + 1);
    size_t length;
    OK(finish(ucp_stream_send_nbx(from, word, strlen(word), PLAIN)));
    OK(finish(ucp_stream_recv_nbx(to, received, strlen(word), &length, WAITALL)));
    CHECK(!strcmp(received, word));
}

TEST(a_call_fails_by_its_receives_and_then_its_handler) {
    start_listening();
    REFUSED(listen_on_port(), UCS_ERR_BUSY, "in use");
    calls_t rejected = {0}, refused = {0};
    call(&rejected);
    UNTIL(request);
    OK(ucp_listener_reject(listener, request));
    UNTIL(rejected.count);
    EQUAL(rejected.status, UCS_ERR_REJECTED);

    ucp_listener_destroy(listener);
    size_t length;
    void *receive = ucp_stream_recv_nbx(call(&refused), zeros(1), 1, &length, WAITALL);
    UNTIL(refused.count);
    EQUAL(UCS_PTR_IS_PTR(receive) ? ucp_request_check_status(receive) : UCS_PTR_STATUS(receive), UCS_ERR_NOT_CONNECTED);
    EQUAL(refused.status, UCS_ERR_NOT_CONNECTED);
}

TEST(a_request_names_its_caller_and_a_send_waits_for_the_accept) {
    start_listening();
    ucp_ep_h client = call(NULL);
    void *send = ucp_tag_send_nbx(client, "abc", 4, 9, PLAIN);
    UNTIL(request);
    EQUAL(ucp_request_check_status(send), UCS_INPROGRESS);
    ucp_conn_request_attr_t caller = {UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR | UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID};
    ucp_ep_attr_t ends = {UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR};
    OK(ucp_conn_request_query(request, &caller));
    ucp_ep_h server = answer(NULL);
    ucp_listener_destroy(listener);
    OK(finish(send));
    OK(ucp_ep_query(client, &ends));
    CHECK(caller.client_id == 42 && !memcmp(&caller.client_address, &ends.local_sockaddr, sizeof port));
    CHECK(!memcmp(&port, &ends.remote_sockaddr, sizeof port));
    pass_word(server, client, "alive");
}

TEST(either_close_resets_its_pair_and_spares_another) {
    start_listening();
    ucp_ep_h other_client = call(NULL), other_server = answer(NULL);
    for (int is_forced = 0; is_forced < 2; is_forced++) {
        calls_t errors = {0};
        size_t length;
        ucp_ep_h client = call(NULL), server = answer(&errors);
        void *own = ucp_stream_recv_nbx(client, zeros(1), 1, &length, WAITALL);
        void *theirs = ucp_stream_recv_nbx(server, zeros(1), 1, &length, WAITALL);
        ucp_request_cancel(sender, own);
        EQUAL(ucp_request_check_status(own), UCS_INPROGRESS);
        OK(finish(ucp_tag_send_nbx(client, "bye", 4, 9, PLAIN)));
        OK(finish(ucp_ep_close_nbx(client, is_forced ? FORCE : PLAIN)));
        EQUAL(ucp_request_check_status(own), UCS_ERR_CANCELED);
        UNTIL(errors.count);
        EQUAL(errors.status, UCS_ERR_CONNECTION_RESET);
        EQUAL(ucp_request_check_status(theirs), UCS_ERR_CONNECTION_RESET);
        EQUAL(finish(ucp_tag_send_nbx(server, "a", 1, 8, PLAIN)), UCS_ERR_CONNECTION_RESET);
        OK(finish(ucp_tag_recv_nbx(receiver, zeros(4), 4, 9, EXACT, PLAIN)));
        OK(finish(ucp_ep_close_nbx(server, FORCE)));
        pass_word(other_client, other_server, "spared");
    }
}

TEST(bytes_that_are_there_are_listed_and_read_at_once) {
    start_listening();
    ucp_ep_h client = call(NULL), server = answer(NULL);
    ucp_stream_poll_ep_t ready[2];
    char buffer[8] = {0};
    size_t length;
    OK(finish(ucp_stream_send_nbx(client, "abcdef", 6, PLAIN)));
    UNTIL(ucp_stream_worker_poll(receiver, ready, 2, 0) == 1);
    CHECK(ready[0].ep == server && ucp_stream_worker_poll(receiver, ready, 2, 0) == 0);
    CHECK(!ucp_stream_recv_nbx(server, buffer, 2, &length, WAITALL) && length == 2);
    CHECK(!ucp_stream_recv_nbx(server, buffer + 2, 6, &length, PLAIN) && length == 4);
    CHECK(!strcmp(buffer, "abcdef") && !ucp_stream_recv_data_nb(server, &length));

    OK(finish(ucp_stream_send_nbx(client, pattern(LARGE), LARGE, PLAIN)));
    void *data;
    UNTIL((data = ucp_stream_recv_data_nb(server, &length)));
    CHECK(length == LARGE && !memcmp(data, pattern(LARGE), LARGE));
    ucp_stream_data_release(server, data);
}

TEST(the_nth_endpoints_between_two_addresses_share_a_stream) {
    start();
    ucp_ep_h second = connect_to(sender, receiver, (ucp_ep_params_t){0});
    OK(finish(ucp_stream_send_nbx(ep, "one", 3, PLAIN)));
    ucp_ep_h first_back = connect_to(receiver, sender, (ucp_ep_params_t){0});
    pass_word(second, connect_to(receiver, sender, (ucp_ep_params_t){0}), "two");
    char word[4] = {0};
    size_t length;
    OK(finish(ucp_stream_recv_nbx(first_back, word, 3, &length, WAITALL)));
    CHECK(!strcmp(word, "one"));
}

static void arm_receiver(void) { UNTIL(ucp_worker_arm(receiver) == UCS_OK); }

// Only the sender makes progress meanwhile.
static void await_wakeup(void) {
    struct pollfd event = {.events = POLLIN};
    OK(ucp_worker_get_efd(receiver, &event.fd));
    while (poll(&event, 1, 1) == 0) ucp_worker_progress(sender);
}

TEST(a_call_a_byte_and_a_close_each_wake_a_sleeper) {
    start_listening();
    calls_t errors = {0};
    arm_receiver();
    ucp_ep_h client = call(NULL);
    await_wakeup();
    pass_word(client, answer(&errors), "open");
    arm_receiver();
    CHECK(!UCS_PTR_IS_ERR(ucp_stream_send_nbx(client, "a", 1, PLAIN)));
    await_wakeup();
    arm_receiver();
    CHECK(!UCS_PTR_IS_ERR(ucp_ep_close_nbx(client, FORCE)));
    await_wakeup();
    UNTIL(errors.count);
}

TEST(a_clients_log_line_is_printed_with_its_arguments) {
    void (*dispatch)(const char *, unsigned, const char *, int, void *, const char *, ...) =
        dlsym(RTLD_DEFAULT, "ucs_log_dispatch");
    capture_warnings();
    dispatch("src/client.c", 7, "f", 2, NULL, "%s %d %.1f %zu %c", "text", -3, 2.5, (size_t)1 << 40, 'x');
    CHECK(warned("client.c:7 WARN text -3 2.5 1099511627776 x\n"));
}
