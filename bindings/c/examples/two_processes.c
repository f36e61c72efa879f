// A parent sends its child a greeting and a megabyte. It builds against Tagwire or UCX:
//
//     cc two_processes.c $(pkg-config --cflags --libs tagwire-ucp)

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

enum { GREETING = 1, BULK = 2, BULK_BYTES = 1 << 20 };

static const ucp_tag_t EXACT = ~(ucp_tag_t)0;
static const ucp_request_param_t PLAIN = {0};

static void check(ucs_status_t status, const char *action) {
    if (status != UCS_OK) {
        fprintf(stderr, "cannot %s: %s\n", action, ucs_status_string(status));
        exit(1);
    }
}

// An operation returns null if it is done, an error, or a request to wait for.
static ucs_status_t wait_for(ucp_worker_h worker, ucs_status_ptr_t request) {
    if (!UCS_PTR_IS_PTR(request)) return UCS_PTR_STATUS(request);
    ucs_status_t status;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
        if (!ucp_worker_progress(worker)) check(ucp_worker_wait(worker), "sleep");
    }
    ucp_request_free(request);
    return status;
}

static void send_both(ucp_worker_h worker, int channel, char *bulk) {
    char address[4096];
    check(read(channel, address, sizeof address) > 0 ? UCS_OK : UCS_ERR_IO_ERROR, "get the address");
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = (ucp_address_t *)address};
    ucp_ep_h child;
    check(ucp_ep_create(worker, &params, &child), "connect");

    memset(bulk, 7, BULK_BYTES);
    check(wait_for(worker, ucp_tag_send_nbx(child, "hello", 6, GREETING, &PLAIN)), "send");
    check(wait_for(worker, ucp_tag_send_nbx(child, bulk, BULK_BYTES, BULK, &PLAIN)), "send");
    check(wait_for(worker, ucp_ep_close_nbx(child, &PLAIN)), "close");
}

static void receive_both(ucp_worker_h worker, int channel, char *bulk) {
    ucp_address_t *address;
    size_t length;
    check(ucp_worker_get_address(worker, &address, &length), "make the address");
    check(write(channel, address, length) > 0 ? UCS_OK : UCS_ERR_IO_ERROR, "pass the address");
    ucp_worker_release_address(worker, address);

    char greeting[16] = "";
    void *first = ucp_tag_recv_nbx(worker, greeting, sizeof greeting - 1, GREETING, EXACT, &PLAIN);
    void *second = ucp_tag_recv_nbx(worker, bulk, BULK_BYTES, BULK, EXACT, &PLAIN);
    check(wait_for(worker, first), "receive");
    check(wait_for(worker, second), "receive");

    long sum = 0;
    for (int i = 0; i < BULK_BYTES; i++) sum += bulk[i];
    printf("%s, and %d bytes that add up to %ld\n", greeting, BULK_BYTES, sum);
}

int main(void) {
    // Addresses travel by any means; here, over a socket pair.
    int channel[2];
    pid_t child = socketpair(AF_UNIX, SOCK_SEQPACKET, 0, channel) ? -1 : fork();
    check(child < 0 ? UCS_ERR_IO_ERROR : UCS_OK, "start the child");
    close(channel[child != 0]);

    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP};
    ucp_worker_params_t worker_params = {0};
    ucp_context_h context;
    ucp_worker_h worker;
    check(ucp_init(&params, NULL, &context), "make a context");
    check(ucp_worker_create(context, &worker_params, &worker), "make a worker");

    char *bulk = calloc(BULK_BYTES, 1);
    check(bulk ? UCS_OK : UCS_ERR_NO_MEMORY, "allocate");
    (child ? send_both : receive_both)(worker, channel[child == 0], bulk);

    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    free(bulk);
    int status = 0;
    return child && (waitpid(child, &status, 0) != child || status != 0);
}
