#define _GNU_SOURCE
#include "test.h"

#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

ucp_context_h context;
ucp_worker_h sender, receiver;
ucp_ep_h ep;

static struct {
    const char *name;
    void (*body)(void);
} tests[256];
static int test_count;

int main(int argc, char **argv) {
    for (int i = 0; argc == 2 && i < test_count; i++) {
        if (strcmp(tests[i].name, argv[1]) == 0) {
            tests[i].body();
            if (sender) ucp_worker_destroy(sender);
            if (receiver) ucp_worker_destroy(receiver);
            if (context) ucp_cleanup(context);
            return 0;
        }
    }
    printf("usage: %s TEST\n", argv[0]);
    return 2;
}

void add_test(const char *name, void (*body)(void)) {
    for (int i = 0; i < test_count; i++) CHECK(strcmp(tests[i].name, name) != 0);
    CHECK(test_count < sizeof tests / sizeof *tests);
    tests[test_count].name = name;
    tests[test_count++].body = body;
}

void check(bool holds, const char *condition, const char *file, int line) {
    if (holds) return;
    printf("%s:%d: failed: %s\n", file, line, condition);
    exit(1);
}

void equal(long long left, long long right, const char *what, const char *file, int line) {
    if (left == right) return;
    printf("%s:%d: %s is %lld, not %lld\n", file, line, what, left, right);
    exit(1);
}

void start(void) { start_with((ucp_params_t){0}, (ucp_worker_params_t){0}); }

void start_manual(void) {
    OK(setenv("TAGWIRE_PROGRESS", "manual", 1));
    start();
}

void start_with(ucp_params_t params, ucp_worker_params_t worker_params) {
    params.field_mask |= UCP_PARAM_FIELD_FEATURES;
    params.features |= UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_RMA | UCP_FEATURE_AMO32 |
                       UCP_FEATURE_AMO64;
    OK(ucp_init(&params, NULL, &context));
    OK(ucp_worker_create(context, &worker_params, &sender));
    OK(ucp_worker_create(context, &worker_params, &receiver));
    ep = connect_to(sender, receiver, (ucp_ep_params_t){0});
    pass_marker();
}

ucp_ep_h connect_to(ucp_worker_h from, ucp_worker_h to, ucp_ep_params_t params) {
    ucp_address_t *address;
    size_t length;
    ucp_ep_h made;
    OK(ucp_worker_get_address(to, &address, &length));
    params.field_mask |= UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    params.address = address;
    OK(ucp_ep_create(from, &params, &made));
    ucp_worker_release_address(to, address);
    return made;
}

pid_t connect_to_child(ucp_ep_params_t params, ucp_ep_h *made) {
    int channel[2];
    char address[4096];
    OK(pipe(channel));
    pid_t child = fork();
    if (child == 0) {
        ucp_address_t *own;
        size_t length;
        start_manual();
        OK(ucp_worker_get_address(receiver, &own, &length));
        EQUAL(write(channel[1], own, length), length);
        OK(finish(ucp_tag_recv_nbx(receiver, NULL, 0, 1, EXACT, PLAIN)));
        for (;;) pause();
    }
    close(channel[1]);
    CHECK(read(channel[0], address, sizeof address) > 0);
    params.field_mask |= UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    params.address = (ucp_address_t *)address;
    OK(ucp_ep_create(sender, &params, made));
    OK(finish(ucp_tag_send_sync_nbx(*made, NULL, 0, 1, PLAIN)));
    return child;
}

void end_child(pid_t child) {
    OK(kill(child, SIGKILL));
    EQUAL(waitpid(child, NULL, 0), child);
}

window_t open_window(void *address, size_t length, ucp_mem_map_params_t params) {
    window_t window = {.attr.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_LENGTH |
                                          UCP_MEM_ATTR_FIELD_MEM_TYPE};
    params.field_mask |= UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    params.address = address;
    params.length = length;
    void *packed;
    size_t size;
    OK(ucp_mem_map(context, &params, &window.memory));
    OK(ucp_mem_query(window.memory, &window.attr));
    EQUAL(window.attr.length, length);
    OK(ucp_rkey_pack(context, window.memory, &packed, &size));
    OK(ucp_ep_rkey_unpack(ep, packed, &window.key));
    ucp_rkey_buffer_release(packed);
    window.base = (uintptr_t)window.attr.address;
    return window;
}

window_t register_memory(void *address, size_t length) {
    return open_window(address, length, (ucp_mem_map_params_t){0});
}

void progress(void) {
    unsigned worked = sender ? ucp_worker_progress(sender) : 0;
    worked += receiver ? ucp_worker_progress(receiver) : 0;
    if (!worked) sched_yield();
}

ucs_status_t finish(ucs_status_ptr_t request) {
    if (!UCS_PTR_IS_PTR(request)) return UCS_PTR_STATUS(request);
    UNTIL(ucp_request_is_completed(request));
    ucs_status_t status = ucp_request_check_status(request);
    ucp_request_free(request);
    return status;
}

void await_message(ucp_tag_t tag) {
    ucp_tag_recv_info_t info;
    UNTIL(ucp_tag_probe_nb(receiver, tag, EXACT, 0, &info));
}

void pass_marker(void) {
    void *receive = ucp_tag_recv_nbx(receiver, NULL, 0, EXACT, EXACT, PLAIN);
    OK(finish(ucp_tag_send_sync_nbx(ep, NULL, 0, EXACT, PLAIN)));
    OK(finish(receive));
}

char *zeros(size_t length) {
    char *bytes = mmap(NULL, length + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(bytes != MAP_FAILED);
    return bytes;
}

char *pattern(size_t length) {
    char *bytes = zeros(length);
    for (size_t i = 0; i < length; i++) bytes[i] = 1 + i % 251;
    return bytes;
}

void count_send(void *request, ucs_status_t status, void *argument) {
    calls_t *calls = argument;
    EQUAL(ucp_request_check_status(request), status);
    calls->count++;
    calls->status = status;
}

void count_recv(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *calls) {
    ((calls_t *)calls)->info = *info;
    count_send(request, status, calls);
}

void count_recv_am(void *request, ucs_status_t status, size_t length, void *calls) {
    ((calls_t *)calls)->info.length = length;
    count_send(request, status, calls);
}

void capture_warnings(void) { EQUAL(dup2(memfd_create("warnings", 0), 2), 2); }

bool warned(const char *text) {
    char warnings[4096] = "";
    return pread(2, warnings, sizeof warnings - 1, 0) > 0 && strstr(warnings, text);
}

int warning_count(void) {
    int count = 0;
    char byte;
    for (off_t offset = 0; pread(2, &byte, 1, offset) == 1; offset++) count += byte == '\n';
    return count;
}

void *send_streamed(char *bytes, size_t length) {
    enum { PARTS = 128 };
    ucp_dt_iov_t *parts = (ucp_dt_iov_t *)zeros(PARTS * sizeof *parts);
    for (int i = 0; i < PARTS; i++) parts[i] = (ucp_dt_iov_t){bytes + i * (length / PARTS), length / PARTS};
    return ucp_tag_send_nb(ep, parts, PARTS, ucp_dt_make_iov(), 9, NULL);
}
