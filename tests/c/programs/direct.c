// Memory that peers map, puts of many blocks, and estimates.
#define _GNU_SOURCE
#include <sys/mman.h>
#include <sys/wait.h>

#include "test.h"

static window_t allocate_with(void *address, size_t length, unsigned flags) {
    return open_window(address, length,
                       (ucp_mem_map_params_t){.field_mask = UCP_MEM_MAP_PARAM_FIELD_FLAGS, .flags = UCP_MEM_MAP_ALLOCATE | flags});
}

static bool is_over_tcp(void) { return strstr(getenv("TAGWIRE_TLS"), "self,tcp"); }

TEST(a_key_to_allocated_memory_gives_a_pointer) {
    start();
    window_t window = allocate_with(NULL, 100, 0), own = register_memory(zeros(100), 100);
    char *local = window.attr.address, *mapped;
    EQUAL(ucp_rkey_ptr(own.key, own.base, (void **)&mapped), UCS_ERR_UNREACHABLE);
    EQUAL(ucp_rkey_ptr(window.key, window.base + 99, (void **)&mapped), is_over_tcp() ? UCS_ERR_UNREACHABLE : UCS_OK);
    if (is_over_tcp()) return;
    *mapped = 7;
    EQUAL(local[99], 7);
    void *outside;
    EQUAL(ucp_rkey_ptr(window.key, window.base + 100, &outside), UCS_ERR_INVALID_ADDR);
    EQUAL(ucp_rkey_ptr(window.key, window.base - 1, &outside), UCS_ERR_INVALID_ADDR);

    pid_t child = fork();
    if (child == 0) _exit((*mapped = 8, local[99] = 9, 0));
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0 && local[99] == 7);

    // The pointer outlives the region, and then leads to no other.
    OK(ucp_mem_unmap(context, window.memory));
    char *next = allocate_with(NULL, 100, 0).attr.address;
    *mapped = 1;
    EQUAL(next[99], 0);
    EQUAL(finish(ucp_get_nbx(ep, zeros(1), 1, window.base, window.key, PLAIN)), UCS_ERR_INVALID_ADDR);
}

TEST(fixed_memory_is_where_it_was_asked_for) {
    start();
    char *place = mmap(NULL, LARGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *sent = pattern(LARGE);
    window_t window = allocate_with(place, LARGE, UCP_MEM_MAP_FIXED | UCP_MEM_MAP_NONBLOCK);
    CHECK(window.attr.address == place && place[LARGE - 1] == 0);
    OK(finish(ucp_put_nbx(ep, sent, LARGE, window.base, window.key, PLAIN)));
    OK(finish(ucp_ep_flush_nbx(ep, PLAIN)));
    CHECK(!memcmp(place, sent, LARGE));
    OK(ucp_mem_unmap(context, window.memory));
}

// The first put is a message that has completed here. The second is a store, which could overtake it.
TEST(a_fence_orders_a_store_after_a_message) {
    start();
    volatile uint64_t data = 0;
    window_t own = register_memory((void *)&data, 8), allocated = allocate_with(NULL, 8, 0);
    volatile uint64_t *flag = allocated.attr.address;
    for (uint64_t round = 1; round <= 30; round++) {
        CHECK(ucp_put_nbi(ep, &round, 8, own.base, own.key) >= UCS_OK);
        OK(ucp_worker_fence(sender));
        void *flush = round % 2 ? ucp_ep_flush_nbx(ep, PLAIN) : NULL;
        if (round % 3) CHECK(ucp_put_nbi(ep, &round, 8, allocated.base, allocated.key) >= UCS_OK);
        else OK(ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_ADD, 1, 8, allocated.base, allocated.key));
        UNTIL(*flag == round);
        EQUAL(data, round);
        OK(finish(flush));
        OK(finish(ucp_worker_flush_nbx(sender, PLAIN)));
    }
}

// From its second access on, a burst does not enter the engine.
TEST(a_burst_of_stores_is_checked_and_ordered_like_the_first) {
    start();
    volatile uint64_t data = 0;
    window_t own = register_memory((void *)&data, 8), allocated = allocate_with(NULL, 8, 0);
    volatile uint64_t *word = allocated.attr.address;
    uint64_t value, read;
    for (value = 1; value <= 600; value++) {
        OK(finish(ucp_put_nbx(ep, &value, 8, allocated.base, allocated.key, PLAIN)));
        OK(finish(ucp_get_nbx(ep, &read, 8, allocated.base, allocated.key, PLAIN)));
        EQUAL(read, value);
    }
    EQUAL(finish(ucp_put_nbx(ep, &value, 8, allocated.base + 1, allocated.key, PLAIN)), UCS_ERR_INVALID_ADDR);
    EQUAL(finish(ucp_put_nbx(ep, &value, 8, allocated.base - 1, allocated.key, PLAIN)), UCS_ERR_INVALID_ADDR);

    CHECK(ucp_put_nbi(ep, &value, 8, own.base, own.key) >= UCS_OK);
    OK(ucp_worker_fence(sender));
    CHECK(ucp_put_nbi(ep, &value, 8, allocated.base, allocated.key) >= UCS_OK);
    UNTIL(*word == value);
    EQUAL(data, value);

    OK(finish(ucp_ep_flush_nbx(ep, PLAIN)));
    for (int get = 0; get < 2; get++) OK(finish(ucp_get_nbx(ep, &read, 8, allocated.base, allocated.key, PLAIN)));
    OK(ucp_mem_unmap(context, allocated.memory));
    EQUAL(finish(ucp_get_nbx(ep, &read, 8, allocated.base, allocated.key, PLAIN)), UCS_ERR_INVALID_ADDR);
}

TEST(an_sgl_puts_each_block_in_its_own_region) {
    start();
    char *sent = pattern(LARGE), *own = zeros(LARGE);
    window_t first = register_memory(own, LARGE), second = allocate_with(NULL, LARGE, 0);
    void *buffers[] = {sent + 1, sent + 100, NULL, sent + 7};
    size_t lengths[] = {5, LARGE - 100, 0, 200000}, other_lengths[] = {5, LARGE - 100, 0, 1};
    uint64_t addresses[] = {first.base, second.base + 3, first.base, first.base + 9};
    ucp_rkey_h keys[] = {first.key, second.key, first.key, first.key};
    ucp_dt_local_sgl_t local = {UCP_DT_LOCAL_SGL_FIELD_BUFFERS | UCP_DT_LOCAL_SGL_FIELD_LENGTHS, buffers, lengths};
    ucp_dt_remote_sgl_t remote = {UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS | UCP_DT_REMOTE_SGL_FIELD_LENGTHS | UCP_DT_REMOTE_SGL_FIELD_RKEYS,
                                  addresses, lengths, keys};
    ucp_request_param_t *param = PARAM(UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE |
                                           UCP_OP_ATTR_FIELD_REMOTE_COUNT,
                                       .datatype = ucp_dt_make_sgl(), .remote_datatype = ucp_dt_make_sgl(), .remote = &remote,
                                       .remote_count = 4);
    OK(finish(ucp_put_nbx(ep, &local, 4, UINT64_MAX, NULL, param)));
    OK(finish(ucp_ep_flush_nbx(ep, PLAIN)));
    CHECK(!memcmp(own, sent + 1, 5) && own[5] == 0 && !memcmp(own + 9, sent + 7, 200000));
    CHECK(!memcmp((char *)second.attr.address + 3, sent + 100, LARGE - 100));

    REFUSED(ucp_put_nbx(ep, &local, 3, UINT64_MAX, NULL, param), UCS_ERR_INVALID_PARAM, "`remote_count`");
    addresses[1] += 100;
    EQUAL(ucp_put_nbx(ep, &local, 4, UINT64_MAX, NULL, param), UCS_ERR_INVALID_ADDR);
    remote.lengths = other_lengths;
    REFUSED(ucp_put_nbx(ep, &local, 4, UINT64_MAX, NULL, param), UCS_ERR_INVALID_PARAM, "same `lengths`");
}

static double estimate(size_t bytes) {
    ucp_ep_evaluate_perf_attr_t attr = {.field_mask = UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME};
    OK(ucp_ep_evaluate_perf(ep, &(ucp_ep_evaluate_perf_param_t){UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE, bytes}, &attr));
    return attr.estimated_time;
}

TEST(an_estimate_grows_with_the_message) {
    start();
    CHECK(0 < estimate(0) && estimate(0) < estimate(LARGE));
    REFUSED(ucp_ep_evaluate_perf(ep, &(ucp_ep_evaluate_perf_param_t){0}, &(ucp_ep_evaluate_perf_attr_t){0}),
            UCS_ERR_INVALID_PARAM, "`message_size`");
}
