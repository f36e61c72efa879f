// Thread modes, and sleeping on a worker.
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/wait.h>

#include "test.h"

enum { THREADS = 4, ROUNDS = 500 };

static void start_in(ucs_thread_mode_t mode, uint64_t features) {
    start_with((ucp_params_t){.features = features},
               (ucp_worker_params_t){.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE, .thread_mode = mode});
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE};
    OK(ucp_worker_query(sender, &attr));
    EQUAL(attr.thread_mode, mode);
}

static pthread_t spawn(void *(*body)(void *), intptr_t argument) {
    pthread_t thread;
    OK(pthread_create(&thread, NULL, body, (void *)argument));
    return thread;
}

// Arms a worker, and gives its descriptor.
static int arm(ucp_worker_h worker) {
    int descriptor;
    OK(ucp_worker_get_efd(worker, &descriptor));
    while (ucp_worker_progress(worker) || ucp_worker_arm(worker) == UCS_ERR_BUSY) {}
    return descriptor;
}

static bool is_readable(int descriptor, int milliseconds) {
    return poll(&(struct pollfd){descriptor, POLLIN}, 1, milliseconds) == 1;
}

// It is not atomic, because a worker's callbacks run one at a time.
static calls_t all_receives;

static void *exchange(void *tag) {
    char *sent = pattern(LARGE), *received = zeros(LARGE);
    for (int round = 0; round < ROUNDS; round++) {
        size_t size = round % 50 ? round : LARGE;
        memset(received, 0, size);
        void *receive = ucp_tag_recv_nbx(receiver, received, size, (intptr_t)tag, EXACT, COUNTED(0, recv, &all_receives));
        OK(finish(ucp_tag_send_nbx(ep, sent, size, (intptr_t)tag, PLAIN)));
        OK(finish(receive));
        CHECK(!memcmp(sent, received, size));
    }
    return NULL;
}

TEST(threads_share_a_multi_threaded_worker) {
    start_in(UCS_THREAD_MODE_MULTI, 0);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) threads[i] = spawn(exchange, i);
    for (int i = 0; i < THREADS; i++) OK(pthread_join(threads[i], NULL));
    EQUAL(all_receives.count, THREADS * ROUNDS);
}

TEST(threads_take_turns_at_a_serialized_worker) {
    start_in(UCS_THREAD_MODE_SERIALIZED, 0);
    for (int i = 0; i < THREADS; i++) OK(pthread_join(spawn(exchange, i), NULL));
    EQUAL(all_receives.count, THREADS * ROUNDS);
}

static sem_t is_inside, may_leave;

static void stay_inside(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *unused) {
    OK(sem_post(&is_inside));
    OK(sem_wait(&may_leave));
}

// Holds the sender's lock, as a cancel runs the callback at once.
static void *hold_lock(void *unused) {
    ucp_request_cancel(sender, ucp_tag_recv_nbx(sender, NULL, 0, 8, EXACT,
                                                PARAM(UCP_OP_ATTR_FIELD_CALLBACK, .cb.recv = stay_inside)));
    return NULL;
}

TEST(a_child_forked_while_a_thread_holds_the_lock_is_refused) {
    start_in(UCS_THREAD_MODE_MULTI, UCP_FEATURE_WAKEUP);
    OK(sem_init(&is_inside, 0, 0));
    OK(sem_init(&may_leave, 0, 0));
    void *pending = ucp_tag_recv_nbx(sender, NULL, 0, 9, EXACT, PLAIN);
    pthread_t thread = spawn(hold_lock, 0);
    OK(sem_wait(&is_inside));
    pid_t child = fork();
    if (child == 0) {
        EQUAL(finish(ucp_tag_send_nbx(ep, "a", 1, 9, PLAIN)), UCS_ERR_INVALID_PARAM);
        EQUAL(ucp_worker_progress(sender), 0);
        EQUAL(ucp_worker_signal(sender), UCS_ERR_INVALID_PARAM);
        EQUAL(ucp_worker_flush(sender), UCS_ERR_INVALID_PARAM);
        EQUAL(finish(pending), UCS_ERR_INVALID_PARAM);
        ucp_ep_destroy(ep);
        ucp_worker_destroy(sender);
        ucp_worker_destroy(receiver);
        ucp_cleanup(context);
        exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    OK(sem_post(&may_leave));
    OK(pthread_join(thread, NULL));
    pass_marker();
}

TEST(sleeping_needs_its_feature) {
    start();
    int descriptor;
    REFUSED(ucp_worker_get_efd(sender, &descriptor), UCS_ERR_INVALID_PARAM, "UCP_FEATURE_WAKEUP");
    EQUAL(ucp_worker_wait(sender), UCS_ERR_INVALID_PARAM);
}

TEST(a_message_makes_the_descriptor_readable) {
    start_in(UCS_THREAD_MODE_SINGLE, UCP_FEATURE_WAKEUP);
    for (int round = 0; round < 100; round++) {
        int descriptor;
        while (is_readable(descriptor = arm(receiver), 0)) {}
        void *send = ucp_tag_send_nbx(ep, NULL, 0, 9, PLAIN);
        ucp_worker_progress(sender);
        CHECK(is_readable(descriptor, -1));
        OK(finish(ucp_tag_recv_nbx(receiver, NULL, 0, 9, EXACT, PLAIN)));
        OK(finish(send));
    }
}

TEST(a_signal_ends_the_next_sleep_and_no_other) {
    start_in(UCS_THREAD_MODE_SINGLE, UCP_FEATURE_WAKEUP);
    int descriptor = arm(receiver);
    OK(ucp_worker_signal(receiver));
    CHECK(is_readable(descriptor, 0));
    EQUAL(ucp_worker_arm(receiver), UCS_ERR_BUSY);
    while (is_readable(arm(receiver), 0)) {}
    OK(ucp_worker_signal(receiver));
    OK(ucp_worker_wait(receiver));
}

static void *receive_asleep(void *unused) {
    char *received = zeros(LARGE);
    for (int round = 0; round < 100; round++) {
        void *receive = ucp_tag_recv_nbx(receiver, received, LARGE, 9, EXACT, PARAM(UCP_OP_ATTR_FLAG_NO_IMM_CMPL));
        while (!ucp_request_is_completed(receive)) {
            if (!ucp_worker_progress(receiver)) OK(ucp_worker_wait(receiver));
        }
        OK(finish(receive));
    }
    return NULL;
}

TEST(two_sleeping_workers_wake_each_other) {
    start_in(UCS_THREAD_MODE_SINGLE, UCP_FEATURE_WAKEUP);
    char *sent = pattern(LARGE);
    pthread_t thread = spawn(receive_asleep, 0);
    for (int round = 0; round < 100; round++) {
        void *send = ucp_tag_send_sync_nbx(ep, sent, round % 2 ? LARGE : 8, 9, PLAIN);
        while (!ucp_request_is_completed(send)) {
            if (!ucp_worker_progress(sender)) OK(ucp_worker_wait(sender));
        }
        OK(finish(send));
    }
    OK(pthread_join(thread, NULL));
}

TEST(a_call_that_leaves_work_wakes_a_sleeper) {
    start_in(UCS_THREAD_MODE_MULTI, UCP_FEATURE_WAKEUP);
    calls_t calls = {0};
    int descriptor = arm(sender);
    void *send = ucp_tag_send_nbx(ep, "a", 1, 9, COUNTED(UCP_OP_ATTR_FLAG_NO_IMM_CMPL, send, &calls));
    CHECK(is_readable(descriptor, 0));
    OK(finish(send));
}

TEST(a_worker_joins_the_clients_epoll_set) {
    int set = epoll_create1(0);
    start_with((ucp_params_t){.features = UCP_FEATURE_WAKEUP},
               (ucp_worker_params_t){.field_mask = UCP_WORKER_PARAM_FIELD_EVENT_FD | UCP_WORKER_PARAM_FIELD_USER_DATA,
                                     .event_fd = set,
                                     .user_data = &set});
    struct epoll_event event;
    OK(ucp_worker_signal(receiver));
    CHECK(epoll_wait(set, &event, 1, 0) == 1 && event.data.ptr == &set);
    REFUSED(ucp_worker_get_efd(receiver, &set), UCS_ERR_UNSUPPORTED, "`event_fd`");
}
