// What the C tests share. Each runs in a process of its own, with two connected workers.
#pragma once

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#define TEST(name)                                                                   \
    static void name(void);                                                          \
    __attribute__((constructor)) static void add_##name(void) { add_test(#name, name); } \
    static void name(void)

#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
#define EQUAL(left, right) equal((long long)(left), (long long)(right), #left, __FILE__, __LINE__)
#define OK(status) EQUAL(status, UCS_OK)
#define UNTIL(condition) while (!(condition)) progress()

#define EXACT (~(ucp_tag_t)0)
#define PARAM(mask, ...) (&(ucp_request_param_t){.op_attr_mask = (mask), __VA_ARGS__})
#define PLAIN PARAM(0)
#define IMMEDIATE PARAM(UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)
#define FORCE PARAM(UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_EP_CLOSE_FLAG_FORCE)
// Options whose callback counts into the calls_t at `calls`.
#define COUNTED(mask, member, calls)                                            \
    PARAM(UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | (mask), \
          .cb.member = count_##member, .user_data = (calls))

// Far past every eager limit.
enum { LARGE = 1 << 20 };

typedef struct {
    int count;
    ucs_status_t status;
    ucp_tag_recv_info_t info;
} calls_t;

extern ucp_context_h context;
extern ucp_worker_h sender, receiver;
// From the sender to the receiver.
extern ucp_ep_h ep;

void add_test(const char *name, void (*body)(void));
void check(bool holds, const char *condition, const char *file, int line);
void equal(long long left, long long right, const char *what, const char *file, int line);

// Makes the context, workers and endpoint above, and lets the link open.
void start(void);
void start_with(ucp_params_t params, ucp_worker_params_t worker_params);
// As `start`, with workers that move only inside their calls, so that a test can stall one.
void start_manual(void);
ucp_ep_h connect_to(ucp_worker_h from, ucp_worker_h to, ucp_ep_params_t params);
// Connects the sender to a new process, which receives one message and then reads nothing more.
pid_t connect_to_child(ucp_ep_params_t params, ucp_ep_h *made);
void end_child(pid_t child);

// Registered memory, with its key as the sender has unpacked it.
typedef struct {
    ucp_mem_h memory;
    ucp_rkey_h key;
    ucp_mem_attr_t attr;
    uint64_t base;
} window_t;

window_t open_window(void *address, size_t length, ucp_mem_map_params_t params);
window_t register_memory(void *address, size_t length);

// Makes progress on both workers.
void progress(void);
// Waits for what an operation returned, and frees it.
ucs_status_t finish(ucs_status_ptr_t request);
// Waits until a message with `tag` is waiting at the receiver.
void await_message(ucp_tag_t tag);
// Passes a message from the sender to the receiver, behind all that was sent before.
void pass_marker(void);

// Bytes that depend on their position, and zeros. Both last until the test ends.
char *pattern(size_t length);
char *zeros(size_t length);
// Starts sending `bytes` with tag 9, as a list whose parts are too many for a single copy. It is
// streamed on every transport, so that both sides have to work.
void *send_streamed(char *bytes, size_t length);

void count_send(void *request, ucs_status_t status, void *calls);
void count_recv(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *calls);
void count_recv_am(void *request, ucs_status_t status, size_t length, void *calls);

// Standard error goes to a file from now on. `warned` says whether that holds `text`.
void capture_warnings(void);
bool warned(const char *text);
int warning_count(void);
// A call must give `status`, and a warning that holds `cause`.
#define REFUSED(call, status, cause) (capture_warnings(), EQUAL(call, status), CHECK(warned(cause)))
