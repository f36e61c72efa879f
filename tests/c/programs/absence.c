// What goes on while the program makes no call on a worker, in each thread mode.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/wait.h>

#include "test.h"

// Far more than a link holds.
enum { HUGE = 16 * LARGE };

static void stop(void) {
    ucp_worker_destroy(sender);
    ucp_worker_destroy(receiver);
    ucp_cleanup(context);
    sender = receiver = NULL;
    context = NULL;
}

static void in_every_mode(uint64_t features, void (*body)(void)) {
    for (int mode = UCS_THREAD_MODE_SINGLE; mode <= UCS_THREAD_MODE_MULTI; mode++) {
        start_with((ucp_params_t){.features = features},
                   (ucp_worker_params_t){.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE, .thread_mode = mode});
        body();
        stop();
    }
}

// As `finish`, with no call on the other worker.
static ucs_status_t finish_on(ucp_worker_h worker, ucs_status_ptr_t request) {
    while (UCS_PTR_IS_PTR(request) && !ucp_request_is_completed(request)) {
        if (!ucp_worker_progress(worker)) sched_yield();
    }
    return finish(request);
}

static int count_entries(const char *path) {
    DIR *folder = opendir(path);
    int count = 0;
    for (struct dirent *entry; (entry = readdir(folder));) count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

static void send_burst(long count) {
    long *values = (long *)zeros(count * sizeof *values), received;
    for (long i = 0; i < count; i++) {
        values[i] = i;
        ucp_request_free(ucp_tag_send_nbx(ep, &values[i], sizeof *values, 9, PLAIN));
    }
    for (long i = 0; i < count; i++) {
        OK(finish_on(receiver, ucp_tag_recv_nbx(receiver, &received, sizeof received, 9, EXACT, PLAIN)));
        EQUAL(received, i);
    }
}

static void send_eight(void) {
    send_burst(8);
    EQUAL(count_entries("/proc/self/task"), 1);
}

TEST(eight_small_sends_leave_at_once_with_no_thread) {
    OK(setenv("TAGWIRE_PROGRESS", "manual", 1));
    in_every_mode(0, send_eight);
}

static void send_thousands(void) { send_burst(5000); }

TEST(a_burst_arrives_without_another_call) {
    in_every_mode(0, send_thousands);
}

static void pass_in_absence(void) {
    char *sent = pattern(HUGE);
    for (int is_sender_away = 0; is_sender_away < 2; is_sender_away++) {
        char *received = zeros(HUGE);
        void *receive = ucp_tag_recv_nbx(receiver, received, HUGE, 9, EXACT, PLAIN), *send = send_streamed(sent, HUGE);
        OK(is_sender_away ? finish_on(receiver, receive) : finish_on(sender, send));
        OK(finish(is_sender_away ? send : receive));
        CHECK(!memcmp(sent, received, HUGE));
    }
}

TEST(a_message_moves_while_its_sender_or_receiver_is_away) {
    in_every_mode(0, pass_in_absence);
}

static ucs_status_t count_call(void *count, const void *header, size_t header_length, void *data, size_t length,
                                  const ucp_am_recv_param_t *param) {
    ++*(int *)count;
    return UCS_OK;
}

static void receive_behind_handler(void) {
    int handled = 0;
    char byte;
    ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = 1, .cb = count_call, .arg = &handled};
    OK(ucp_worker_set_am_recv_handler(receiver, &handler));
    void *last = ucp_tag_recv_nbx(receiver, NULL, 0, 10, EXACT, PLAIN);
    OK(finish_on(sender, ucp_tag_send_nbx(ep, "a", 1, 8, PLAIN)));
    OK(finish_on(sender, ucp_am_send_nbx(ep, 1, NULL, 0, NULL, 0, PLAIN)));
    OK(finish_on(sender, ucp_tag_send_nbx(ep, "b", 1, 9, PLAIN)));
    OK(finish_on(sender, ucp_tag_send_sync_nbx(ep, NULL, 0, 10, PLAIN)));

    // The library's thread has taken in all four. Only the first came before the active message.
    CHECK(ucp_tag_probe_nb(receiver, 8, EXACT, 0, NULL) && !ucp_tag_probe_nb(receiver, 9, EXACT, 0, NULL));
    CHECK(ucp_tag_recv_nbx(receiver, &byte, 1, 8, EXACT, PLAIN) == NULL && byte == 'a');
    EQUAL(ucp_tag_recv_nbx(receiver, &byte, 1, 9, EXACT, IMMEDIATE), UCS_ERR_NO_RESOURCE);
    EQUAL(handled, 0);
    OK(finish_on(receiver, ucp_tag_recv_nbx(receiver, &byte, 1, 9, EXACT, PLAIN)));
    CHECK(handled == 1 && byte == 'b');
    OK(finish(last));
}

TEST(a_receive_does_not_overtake_the_handler_of_an_earlier_message) {
    in_every_mode(0, receive_behind_handler);
}

static void access_memory(ucs_memory_type_t type) {
    char *sent = pattern(LARGE);
    window_t window = open_window(
        NULL, LARGE,
        (ucp_mem_map_params_t){.field_mask = UCP_MEM_MAP_PARAM_FIELD_FLAGS | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                               .flags = UCP_MEM_MAP_ALLOCATE,
                               .memory_type = type});
    for (size_t size = 1; size <= LARGE; size *= 32) {
        char *received = zeros(size);
        sent[0]++;
        CHECK(ucp_put_nbi(ep, sent, size, window.base, window.key) >= UCS_OK);
        OK(ucp_ep_flush(ep));
        OK(ucp_get(ep, received, size, window.base, window.key));
        CHECK(!memcmp(sent, received, size));
    }
    OK(ucp_mem_unmap(context, window.memory));
}

static void access_host_memory(void) {
    access_memory(UCS_MEMORY_TYPE_HOST);
    uint64_t word = 5, old;
    window_t window = register_memory(&word, sizeof word);
    OK(finish_on(sender, ucp_atomic_fetch_nb(ep, UCP_ATOMIC_FETCH_OP_FADD, 2, &old, 8, window.base, window.key, NULL)));
    CHECK(old == 5 && word == 7);
    OK(ucp_mem_unmap(context, window.memory));
}

TEST(a_target_that_never_calls_serves_accesses) {
    in_every_mode(0, access_host_memory);
}

static void access_gpu_memory(void) { access_memory(UCS_MEMORY_TYPE_ROCM); }

TEST(a_target_that_never_calls_serves_rocm_simulated_memory) {
    in_every_mode(0, access_gpu_memory);
}

static ucs_status_t count_message(void *calls, void *data, size_t length, ucp_ep_h reply, unsigned flags) {
    ((calls_t *)calls)->count++;
    return UCS_OK;
}

// The synchronous send shows that the helper has taken in both messages.
static void hold_callbacks(void) {
    calls_t calls = {0};
    OK(ucp_worker_set_am_handler(receiver, 1, count_message, &calls, UCP_AM_FLAG_WHOLE_MSG));
    void *receive = ucp_tag_recv_nbx(receiver, NULL, 0, 9, EXACT, COUNTED(0, recv, &calls));
    OK(finish_on(sender, ucp_am_send_nbx(ep, 1, NULL, 0, NULL, 0, PLAIN)));
    OK(finish_on(sender, ucp_tag_send_sync_nbx(ep, NULL, 0, 9, PLAIN)));
    // It has its message, so a cancel does nothing.
    ucp_request_cancel(receiver, receive);
    EQUAL(calls.count, 0);
    CHECK(ucp_worker_progress(receiver));
    EQUAL(calls.count, 2);
    OK(finish(receive));
}

TEST(callbacks_wait_for_the_owners_progress) {
    in_every_mode(0, hold_callbacks);
}

// Sends a message that completes nothing. The get's answer shows that the helper has taken it in.
static void send_unexpected(void) {
    window_t window = register_memory(zeros(1), 1);
    OK(finish_on(sender, ucp_tag_send_nbx(ep, NULL, 0, 9, PLAIN)));
    OK(ucp_get(ep, zeros(1), 1, window.base, window.key));
}

static void take_unexpected(void) { OK(ucp_tag_recv_nbx(receiver, NULL, 0, 9, EXACT, IMMEDIATE)); }

static void sleep_at_each_step(void) {
    ucp_tag_recv_info_t info;
    // Between a probe and the progress call.
    CHECK(!ucp_tag_probe_nb(receiver, 9, EXACT, 0, &info));
    send_unexpected();
    CHECK(ucp_worker_progress(receiver));
    take_unexpected();

    // Between that and the arming, with another call in between.
    while (ucp_worker_progress(receiver)) {}
    send_unexpected();
    CHECK(!ucp_tag_probe_nb(receiver, 8, EXACT, 0, &info));
    EQUAL(ucp_worker_arm(receiver), UCS_ERR_BUSY);
    take_unexpected();

    // Between that and the sleep, which a call that makes no progress must not spoil.
    struct pollfd events = {.events = POLLIN};
    OK(ucp_worker_get_efd(receiver, &events.fd));
    while (ucp_worker_progress(receiver) || ucp_worker_arm(receiver) == UCS_ERR_BUSY) {}
    send_unexpected();
    EQUAL(poll(&events, 1, 0), 1);
    CHECK(!ucp_tag_probe_nb(receiver, 8, EXACT, 0, &info));
    EQUAL(poll(&events, 1, 0), 1);
    take_unexpected();
}

TEST(a_client_never_sleeps_through_a_message_that_the_helper_took) {
    in_every_mode(UCP_FEATURE_WAKEUP, sleep_at_each_step);
}

// Starts a message that only the helper moves, and returns once its first bytes have landed.
static char *leave_in_flight(void *requests[2]) {
    char *sent = pattern(HUGE), *received = zeros(HUGE);
    requests[0] = ucp_tag_recv_nbx(receiver, received, HUGE, 9, EXACT, PLAIN);
    requests[1] = send_streamed(sent, HUGE);
    while (!*(volatile char *)received) sched_yield();
    return received;
}

static void start_and_leave(void) { leave_in_flight((void *[2]){}); }

TEST(workers_are_destroyed_in_mid_transfer_and_leave_nothing) {
    int before = count_entries("/proc/self/fd");
    in_every_mode(UCP_FEATURE_WAKEUP, start_and_leave);
    EQUAL(count_entries("/proc/self/fd"), before);
    // The kernel lists a thread for a moment after it has been joined.
    while (count_entries("/proc/self/task") > 1) {}
}

static void fork_in_flight(void) {
    void *requests[2];
    char *received = leave_in_flight(requests);
    for (int i = 0; i < 3; i++) {
        int status;
        pid_t child = fork();
        if (child == 0) {
            EQUAL(ucp_worker_progress(receiver), 0);
            stop();
            exit(0);
        }
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    for (int i = 0; i < 2; i++) OK(finish(requests[i]));
    CHECK(!memcmp(pattern(HUGE), received, HUGE));
}

TEST(a_fork_in_mid_transfer_harms_neither_process) {
    in_every_mode(0, fork_in_flight);
}

TEST(a_process_exits_in_mid_transfer) {
    start();
    start_and_leave();
    exit(0);
}

// As an MPI_Finalize that runs after our own exit handler.
static void finish_late(void) {
    pass_marker();
    stop();
}

TEST(workers_still_work_in_an_exit_handler) {
    OK(atexit(finish_late));
    start();
    start_and_leave();
    exit(0);
}

static void *outlive(void *main_thread) {
    OK(pthread_join((pthread_t)main_thread, NULL));
    pass_in_absence();
    stop();
    return NULL;
}

TEST(the_helper_does_not_keep_a_process_whose_main_thread_has_left) {
    pthread_t thread;
    start();
    OK(pthread_create(&thread, NULL, outlive, (void *)pthread_self()));
    pthread_exit(NULL);
}

// This program is linked to the library, so only a copy of it could be unloaded.
static void *load_copy(void) {
    Dl_info library;
    char path[64];
    CHECK(dladdr(dlsym(RTLD_NEXT, "ucp_worker_create"), &library));
    int original = open(library.dli_fname, O_RDONLY), copy = memfd_create("plugin", 0);
    while (sendfile(copy, original, NULL, HUGE) > 0) {}
    snprintf(path, sizeof path, "/proc/self/fd/%d", copy);
    return dlopen(path, RTLD_NOW | RTLD_DEEPBIND);
}

#define IN(library, function) ((typeof(function) *)dlsym(library, #function))

TEST(a_library_that_is_closed_goes_on_serving) {
    void *plugin = load_copy();
    CHECK(plugin && IN(plugin, ucp_worker_create) != ucp_worker_create);
    ucp_context_h its_context;
    ucp_worker_h its_worker;
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS};
    size_t length;
    char *sent = pattern(HUGE), *received = zeros(HUGE);
    ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    OK(IN(plugin, ucp_init_version)(UCP_API_MAJOR, UCP_API_MINOR, &features, NULL, &its_context));
    OK(IN(plugin, ucp_worker_create)(its_context, &(ucp_worker_params_t){0}, &its_worker));
    OK(IN(plugin, ucp_worker_get_address)(its_worker, (ucp_address_t **)&params.address, &length));
    IN(plugin, ucp_tag_recv_nbx)(its_worker, received, HUGE, 9, EXACT, PLAIN);
    IN(plugin, ucp_tag_recv_nbx)(its_worker, NULL, 0, 10, EXACT, PLAIN);

    start();
    OK(ucp_ep_create(sender, &params, &ep));
    void *send = send_streamed(sent, HUGE);
    OK(dlclose(plugin));
    OK(finish(send));
    OK(finish(ucp_tag_send_sync_nbx(ep, NULL, 0, 10, PLAIN)));
    CHECK(!memcmp(sent, received, HUGE));
}
