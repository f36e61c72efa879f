// Registered memory, one-sided access, and memory types.
#define _GNU_SOURCE
#include <dlfcn.h>

#include "test.h"

static window_t allocate(size_t length, ucs_memory_type_t type) {
    return open_window(NULL, length,
                       (ucp_mem_map_params_t){.field_mask = UCP_MEM_MAP_PARAM_FIELD_FLAGS | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                              .flags = UCP_MEM_MAP_ALLOCATE,
                                              .memory_type = type});
}

static ucs_status_t flush(void) { return finish(ucp_worker_flush_nbx(sender, PLAIN)); }

// Takes bytes through memory of `type`, by every operation, with its type detected and then named.
static void check_memory_type(ucs_memory_type_t type) {
    start();
    window_t first = allocate(LARGE + 3, type), second = allocate(LARGE, type);
    char *inside = (char *)first.attr.address + 3, *sent = pattern(LARGE);
    window_t window = register_memory(inside, LARGE);
    CHECK(first.attr.mem_type == type && window.attr.mem_type == type && window.attr.address == inside);
    for (size_t size = 1; size <= LARGE; size *= 32) {
        for (int is_named = 0; is_named < 2; is_named++) {
            ucp_request_param_t *param =
                PARAM(UCP_OP_ATTR_FIELD_MEMORY_TYPE, .memory_type = is_named ? type : UCS_MEMORY_TYPE_UNKNOWN);
            char *received = zeros(size);
            sent[0]++;
            OK(finish(ucp_put_nbx(ep, sent, size, window.base, window.key, PLAIN)));
            OK(flush());
            void *receive = ucp_tag_recv_nbx(receiver, second.attr.address, size, 9, EXACT, param);
            ucp_request_attr_t attr = {.field_mask = UCP_REQUEST_ATTR_FIELD_MEM_TYPE};
            OK(ucp_request_query(receive, &attr));
            EQUAL(attr.mem_type, type);
            OK(finish(ucp_tag_send_nbx(ep, inside, size, 9, param)));
            OK(finish(receive));
            OK(finish(ucp_get_nbx(ep, received, size, second.base, second.key, PLAIN)));
            CHECK(!memcmp(sent, received, size));
        }
    }
    window_t windows[] = {window, first, second};
    for (int i = 0; i < 3; i++) {
        ucp_rkey_destroy(windows[i].key);
        OK(ucp_mem_unmap(context, windows[i].memory));
    }
}

TEST(host_memory) {
    check_memory_type(UCS_MEMORY_TYPE_HOST);
}

TEST(rocm_simulated_memory) {
    check_memory_type(UCS_MEMORY_TYPE_ROCM);
}

TEST(rocm_simulated_managed_memory) {
    check_memory_type(UCS_MEMORY_TYPE_ROCM_MANAGED);
}

TEST(cuda_memory) {
    check_memory_type(UCS_MEMORY_TYPE_CUDA);
}

TEST(cuda_managed_memory) {
    check_memory_type(UCS_MEMORY_TYPE_CUDA_MANAGED);
}

TEST(rocm_simulated_memory_from_before_the_context_is_detected) {
    int (*hip_malloc)(void **, size_t) = dlsym(RTLD_DEFAULT, "hipMalloc");
    void *memory;
    OK(hip_malloc(&memory, 4096));
    start();
    EQUAL(register_memory((char *)memory + 100, 100).attr.mem_type, UCS_MEMORY_TYPE_ROCM);
}

TEST(rocm_simulated_memory_is_detected_behind_an_empty_part_past_its_end) {
    int (*hip_malloc)(void **, size_t) = dlsym(RTLD_DEFAULT, "hipMalloc");
    char *device, *sent = pattern(1000), *received = zeros(1000);
    OK(hip_malloc((void **)&device, 1000));
    start();
    ucp_dt_iov_t parts[] = {{device + 1000, 0}, {device, 1000}};
    const ucp_request_param_t *listed = PARAM(UCP_OP_ATTR_FIELD_DATATYPE, .datatype = ucp_dt_make_iov());
    void *receive = ucp_tag_recv_nbx(receiver, parts, 2, 1, EXACT, listed);
    OK(finish(ucp_tag_send_nbx(ep, sent, 1000, 1, PLAIN)));
    OK(finish(receive));
    receive = ucp_tag_recv_nbx(receiver, received, 1000, 2, EXACT, PLAIN);
    OK(finish(ucp_tag_send_nbx(ep, parts, 2, 2, listed)));
    OK(finish(receive));
    CHECK(!memcmp(received, sent, 1000));
}

TEST(a_flush_completes_operations_without_requests) {
    start();
    char *sent = pattern(LARGE), *received = zeros(LARGE);
    window_t window = allocate(LARGE, UCS_MEMORY_TYPE_HOST);
    CHECK(ucp_put_nbi(ep, sent, LARGE, window.base, window.key) >= UCS_OK);
    OK(ucp_worker_fence(sender));
    CHECK(ucp_put_nbi(ep, "later", 5, window.base + LARGE - 5, window.key) >= UCS_OK);
    OK(ucp_worker_fence(sender));
    CHECK(ucp_get_nbi(ep, received, LARGE, window.base, window.key) >= UCS_OK);
    OK(finish(ucp_ep_flush_nb(ep, 0, NULL)));
    CHECK(!memcmp(received, sent, LARGE - 5) && !memcmp(received + LARGE - 5, "later", 5));
}

TEST(the_blocking_forms_wait) {
    start();
    ucp_ep_h self = connect_to(sender, sender, (ucp_ep_params_t){0});
    char *sent = pattern(LARGE), *target = zeros(LARGE), *received = zeros(LARGE);
    window_t window = register_memory(target, LARGE);
    OK(ucp_put(self, sent, LARGE, window.base, window.key));
    OK(ucp_ep_flush(self));
    CHECK(!memcmp(sent, target, LARGE));
    OK(ucp_get(self, received, LARGE, window.base, window.key));
    OK(ucp_worker_flush(sender));
    CHECK(!memcmp(sent, received, LARGE));
}

TEST(atomics_apply_to_their_word_alone) {
    start();
    // Each starts from 12. For a compare-and-swap, the new value is 99.
    struct {
        ucp_atomic_op_t operation;
        uint64_t operand, result;
    } rows[] = {{UCP_ATOMIC_OP_ADD, -2, 10}, {UCP_ATOMIC_OP_SWAP, 5, 5}, {UCP_ATOMIC_OP_CSWAP, 12, 99},
                {UCP_ATOMIC_OP_CSWAP, 13, 12}, {UCP_ATOMIC_OP_AND, 6, 4}, {UCP_ATOMIC_OP_OR, 6, 14},
                {UCP_ATOMIC_OP_XOR, 6, 10}};
    struct {
        uint64_t wide;
        uint32_t narrow, guard;
    } words = {.guard = 1};
    window_t window = register_memory(&words, sizeof words);
    for (int i = 0; i < sizeof rows / sizeof *rows; i++) {
        uint64_t old_wide = 99;
        uint32_t old_narrow = 99;
        words.wide = words.narrow = 12;
        OK(finish(ucp_atomic_op_nbx(ep, rows[i].operation, &rows[i].operand, 1, window.base, window.key,
                                    PARAM(UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
                                          .datatype = ucp_dt_make_contig(8), .reply_buffer = &old_wide))));
        OK(finish(ucp_atomic_fetch_nb(ep, (ucp_atomic_fetch_op_t)rows[i].operation, rows[i].operand, &old_narrow, 4,
                                      window.base + 8, window.key, NULL)));
        CHECK(old_wide == 12 && old_narrow == 12 && words.guard == 1);
        CHECK(words.wide == rows[i].result && words.narrow == rows[i].result);
    }
    OK(ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_OR, 1, 8, window.base, window.key));
    OK(flush());
    EQUAL(words.wide, 11);
    REFUSED(ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_ADD, 1, 8, window.base + 4, window.key), UCS_ERR_INVALID_PARAM,
            "aligned");
    EQUAL(ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_ADD, 1, 2, window.base, window.key), UCS_ERR_INVALID_PARAM);
}

TEST(a_key_reaches_its_region_and_nothing_else) {
    start();
    char *memory = zeros(48), buffer[16];
    window_t window = register_memory(memory + 16, 16);
    EQUAL(ucp_put_nbi(ep, "ab", 2, window.base - 1, window.key), UCS_ERR_INVALID_ADDR);
    EQUAL(ucp_put_nbi(ep, "ab", 2, window.base + 15, window.key), UCS_ERR_INVALID_ADDR);
    window_t readable = open_window(memory, 16, (ucp_mem_map_params_t){.field_mask = UCP_MEM_MAP_PARAM_FIELD_PROT,
                                                                       .prot = UCP_MEM_MAP_PROT_REMOTE_READ});
    REFUSED(ucp_put_nbi(ep, "ab", 2, readable.base, readable.key), UCS_ERR_INVALID_ADDR, "`prot`");
    OK(finish(ucp_get_nb(ep, buffer, 16, readable.base, readable.key, NULL)));

    OK(ucp_mem_unmap(context, window.memory));
    EQUAL(finish(ucp_get_nbx(ep, buffer, 16, window.base, window.key, PLAIN)), UCS_ERR_INVALID_ADDR);
    CHECK(ucp_put_nbi(ep, "ab", 2, window.base, window.key) >= UCS_OK);
    EQUAL(flush(), UCS_ERR_INVALID_ADDR);
    CHECK(ucp_get_nbi(ep, buffer, 16, window.base, window.key) >= UCS_OK);
    EQUAL(flush(), UCS_ERR_INVALID_ADDR);
    OK(flush());
    CHECK(!memcmp(memory, zeros(48), 48));
}

TEST(empty_regions_and_puts_are_allowed) {
    start();
    window_t window = register_memory(NULL, 0);
    OK(ucp_put_nbi(ep, NULL, 0, 1234, window.key));
    OK(ucp_mem_unmap(context, allocate(0, UCS_MEMORY_TYPE_HOST).memory));
}

static ucs_status_t map(uint64_t fields, ucp_mem_map_params_t params) {
    ucp_mem_h memory;
    params.field_mask = fields | UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS;
    params.length = 8;
    return ucp_mem_map(context, &params, &memory);
}

TEST(a_mapping_that_is_refused_names_the_field) {
    typedef ucp_mem_map_params_t params_t;
    enum { ALLOCATE = UCP_MEM_MAP_ALLOCATE, RDMA_MEMORY = 5 };
    const uint64_t type = UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE, exported = UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER;
    start();
    REFUSED(map(0, (params_t){0}), UCS_ERR_INVALID_PARAM, "`address`");
    REFUSED(map(0, (params_t){.flags = ALLOCATE | UCP_MEM_MAP_FIXED}), UCS_ERR_INVALID_PARAM, "page's address");
    REFUSED(map(0, (params_t){.flags = UCP_MEM_MAP_FIXED}), UCS_ERR_INVALID_PARAM, "FIXED needs");
    REFUSED(map(0, (params_t){.flags = ALLOCATE | UCP_MEM_MAP_LOCK | UCP_MEM_MAP_NONBLOCK}), UCS_ERR_INVALID_PARAM,
            "LOCK excludes");
    REFUSED(map(type, (params_t){.flags = ALLOCATE, .memory_type = (int)RDMA_MEMORY}), UCS_ERR_UNSUPPORTED,
            "`memory_type`");
    REFUSED(map(type, (params_t){.memory_type = UCS_MEMORY_TYPE_ZE_DEVICE}), UCS_ERR_UNSUPPORTED, "ZE_DEVICE");
    REFUSED(map(exported, (params_t){.exported_memh_buffer = "x"}), UCS_ERR_UNSUPPORTED, "`exported_memh_buffer`");
    OK(map(exported, (params_t){.flags = ALLOCATE | UCP_MEM_MAP_LOCK}));
}

TEST(only_an_export_is_refused_when_packing) {
    start();
    ucp_mem_h memory = allocate(8, UCS_MEMORY_TYPE_HOST).memory;
    ucp_memh_pack_params_t params = {.field_mask = UCP_MEMH_PACK_PARAM_FIELD_FLAGS, .flags = 1 << 30};
    void *packed;
    size_t size;
    OK(ucp_memh_pack(memory, &params, &packed, &size));
    params.flags = UCP_MEMH_PACK_FLAG_EXPORT;
    REFUSED(ucp_memh_pack(memory, &params, &packed, &size), UCS_ERR_UNSUPPORTED, "FLAG_EXPORT");
}

TEST(advice_must_be_about_its_region) {
    start();
    window_t window = allocate(64, UCS_MEMORY_TYPE_HOST);
    ucp_mem_advise_params_t params = {.field_mask = UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS | UCP_MEM_ADVISE_PARAM_FIELD_LENGTH |
                                                    UCP_MEM_ADVISE_PARAM_FIELD_ADVICE,
                                      .address = (char *)window.attr.address + 1,
                                      .length = 63};
    OK(ucp_mem_advise(context, window.memory, &params));
    params.length++;
    REFUSED(ucp_mem_advise(context, window.memory, &params), UCS_ERR_INVALID_PARAM, "inside the region");
}

TEST(a_small_put_can_be_immediate_and_a_get_cannot) {
    start();
    char *target = zeros(LARGE);
    window_t window = register_memory(target, LARGE);
    EQUAL(ucp_put_nbx(ep, pattern(LARGE), LARGE, window.base, window.key, IMMEDIATE), UCS_ERR_NO_RESOURCE);
    EQUAL(ucp_get_nbx(ep, zeros(4), 4, window.base, window.key, IMMEDIATE), UCS_ERR_NO_RESOURCE);
    OK(ucp_put_nbx(ep, "abc", 4, window.base, window.key, IMMEDIATE));
    OK(finish(ucp_ep_flush_nbx(ep, IMMEDIATE)));
    CHECK(!strcmp(target, "abc") && target[4] == 0);
}
