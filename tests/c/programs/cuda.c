// A blocking CUDA copy or memset counts as complete, as on UCX, with no synchronisation after it.
#define _GNU_SOURCE
#include <dlfcn.h>

#include "test.h"

// Calls the driver, which must succeed. There is no header, so each argument has its exact type.
#define CU(function, ...) equal(((int (*)())driver(#function))(__VA_ARGS__), 0, #function, __FILE__, __LINE__)

// Writing WHOLE bytes takes the card far longer than a message of their last TAIL.
static const size_t WHOLE = 256 << 20, TAIL = 4096;
enum { CTX_YIELD = 0x02, CTX_SCHEDULING = 0x07, CTX_SYNC_MEMOPS = 0x80 };
enum { OLD = 1, NEW = 2, MESSAGE = 3 };

typedef enum { DEVICE, POOL, MAPPED, MANAGED } allocator_t;
typedef struct {
    // Whether the card writes its NEW bytes by a copy, and not by a memset.
    bool by_copy;
    char *whole, *tail, *source;
} array_t;

static void *driver(const char *name) {
    static void *library;
    if (!library) library = dlopen("libcuda.so.1", RTLD_NOW);
    void *function = library ? dlsym(library, name) : NULL;
    CHECK(function);
    return function;
}

static void *create_context(void) {
    void *made;
    CU(cuInit, 0);
    CU(cuCtxCreate_v2, &made, CTX_YIELD, 0);
    return made;
}

static void use_primary_context(void) {
    void *primary;
    CU(cuInit, 0);
    CU(cuDevicePrimaryCtxSetFlags_v2, 0, CTX_YIELD);
    CU(cuDevicePrimaryCtxRetain, &primary, 0);
    CU(cuCtxSetCurrent, primary);
}

static void check_flags(void) {
    unsigned flags;
    CU(cuCtxGetFlags, &flags);
    EQUAL(flags & (CTX_SCHEDULING | CTX_SYNC_MEMOPS), CTX_YIELD | CTX_SYNC_MEMOPS);
}

static char *map_memory(void) {
    // CUmemAllocationProp and CUmemAccessDesc: pinned memory of device 0, to read and write.
    const uint32_t properties[8] = {1, 0, 1, 0}, access[3] = {1, 0, 3};
    uint64_t physical, zero = 0;
    char *start;
    CU(cuMemAddressReserve, &start, WHOLE, zero, zero, zero);
    CU(cuMemCreate, &physical, WHOLE, properties, zero);
    CU(cuMemMap, start, WHOLE, zero, physical, zero);
    CU(cuMemSetAccess, start, WHOLE, access, (size_t)1);
    return start;
}

static array_t make_array(allocator_t allocator) {
    array_t array = {0};
    if (allocator == DEVICE) CU(cuMemAlloc_v2, &array.whole, WHOLE);
    if (allocator == POOL) CU(cuMemAllocAsync, &array.whole, WHOLE, NULL);
    if (allocator == MAPPED) array.whole = map_memory();
    if (allocator == MANAGED) CU(cuMemAllocManaged, &array.whole, WHOLE, 1);
    array.tail = array.whole + WHOLE - TAIL;
    CU(cuMemAlloc_v2, &array.source, WHOLE);
    CU(cuMemsetD8_v2, array.source, NEW, WHOLE);
    return array;
}

// Leaves the array OLD, and then writes NEW by blocking calls. The first of those delay the last.
static void overwrite(array_t array) {
    CU(cuMemsetD8_v2, array.whole, OLD, WHOLE);
    CU(cuCtxSynchronize);
    for (int i = 0; i < 20; i++) CU(cuMemsetD8_v2, array.source, NEW, WHOLE);
    if (array.by_copy) CU(cuMemcpyDtoD_v2, array.whole, array.source, WHOLE);
    if (!array.by_copy) CU(cuMemsetD8_v2, array.whole, NEW, WHOLE);
}

static char *filled(char value) { return memset(zeros(TAIL), value, TAIL); }

static void check_filled(const char *bytes, char value) {
    for (size_t i = 0; i < TAIL; i++) EQUAL(bytes[i], value);
}

static void check_tail_has_message(array_t array) {
    char *bytes = zeros(TAIL);
    CU(cuCtxSynchronize);
    CU(cuMemcpyDtoH_v2, bytes, array.tail, TAIL);
    check_filled(bytes, MESSAGE);
}

static void pass(void *from, size_t count, const ucp_request_param_t *param, void *to) {
    void *receive = ucp_tag_recv_nbx(receiver, to, TAIL, 1, EXACT, PLAIN);
    OK(finish(ucp_tag_send_nbx(ep, from, count, 1, param)));
    OK(finish(receive));
}

static ucp_rkey_h expose(void *start, ucp_mem_h *memory) {
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
        .address = start,
        .length = TAIL};
    void *packed;
    size_t size;
    ucp_rkey_h key;
    OK(ucp_mem_map(context, &params, memory));
    OK(ucp_rkey_pack(context, *memory, &packed, &size));
    OK(ucp_ep_rkey_unpack(ep, packed, &key));
    ucp_rkey_buffer_release(packed);
    return key;
}

// Puts `local` to `remote`, or gets it from there.
static void access_remote(bool is_put, void *local, void *remote) {
    ucp_mem_h memory;
    ucp_rkey_h key = expose(remote, &memory);
    OK(finish(is_put ? ucp_put_nbx(ep, local, TAIL, (uintptr_t)remote, key, PLAIN)
                     : ucp_get_nbx(ep, local, TAIL, (uintptr_t)remote, key, PLAIN)));
    OK(finish(ucp_worker_flush_nbx(sender, PLAIN)));
    ucp_rkey_destroy(key);
    OK(ucp_mem_unmap(context, memory));
}

static ucs_status_t keep_payload(void *kept, const void *header, size_t header_length, void *data,
                                 size_t length, const ucp_am_recv_param_t *param) {
    *(void **)kept = data;
    return UCS_INPROGRESS;
}

static void by_active(void *from, void *to) {
    static void *payload;
    payload = NULL;
    ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                      UCP_AM_HANDLER_PARAM_FIELD_ARG | UCP_AM_HANDLER_PARAM_FIELD_FLAGS,
        .flags = UCP_AM_FLAG_PERSISTENT_DATA,
        .cb = keep_payload,
        .arg = &payload};
    OK(ucp_worker_set_am_recv_handler(receiver, &handler));
    void *send = ucp_am_send_nbx(ep, 0, NULL, 0, from, TAIL, PLAIN);
    UNTIL(payload);
    OK(finish(ucp_am_recv_data_nbx(receiver, payload, to, TAIL, PLAIN)));
    OK(finish(send));
}

// The ways to move TAIL bytes.
typedef void way_t(void *from, void *to);

static void by_tag(void *from, void *to) { pass(from, TAIL, PLAIN, to); }
static void by_put(void *from, void *to) { access_remote(true, from, to); }
static void by_get(void *from, void *to) { access_remote(false, to, from); }

static void by_list(void *from, void *to) {
    ucp_dt_iov_t list[] = {{from, 100}, {(char *)from + 100, TAIL - 100}};
    pass(list, 2, PARAM(UCP_OP_ATTR_FIELD_DATATYPE, .datatype = ucp_dt_make_iov()), to);
}

static void with_no_current_context(void *from, void *to) {
    void *current;
    CU(cuCtxPopCurrent_v2, &current);
    by_tag(from, to);
    CU(cuCtxPushCurrent_v2, current);
}

static way_t *const ways[] = {by_tag, by_list, by_active, by_put, by_get, with_no_current_context};
enum { WAYS = sizeof ways / sizeof *ways };

static void check_read(way_t *way, array_t array) {
    char *received = zeros(TAIL);
    overwrite(array);
    way(array.tail, received);
    check_filled(received, NEW);
}

static void check_write(way_t *way, array_t array) {
    char *message = filled(MESSAGE);
    overwrite(array);
    way(message, array.tail);
    check_tail_has_message(array);
}

static void check_every_way(allocator_t allocator) {
    array_t array = make_array(allocator);
    for (size_t i = 0; i < 4 * WAYS; i++) {
        array.by_copy = i & 1;
        (i & 2 ? check_write : check_read)(ways[i / 4], array);
    }
    check_flags();
}

static void context_before_init(allocator_t allocator) {
    use_primary_context();
    start();
    check_every_way(allocator);
}

static void context_after_init(allocator_t allocator) {
    start();
    use_primary_context();
    check_every_way(allocator);
}

TEST(cuda_device_memory_with_a_context_before_init) {
    context_before_init(DEVICE);
}

TEST(cuda_pool_memory_with_a_context_before_init) {
    context_before_init(POOL);
}

TEST(cuda_mapped_memory_with_a_context_before_init) {
    context_before_init(MAPPED);
}

TEST(cuda_managed_memory_with_a_context_before_init) {
    context_before_init(MANAGED);
}

TEST(cuda_device_memory_with_a_context_after_init) {
    context_after_init(DEVICE);
}

TEST(cuda_pool_memory_with_a_context_after_init) {
    context_after_init(POOL);
}

TEST(cuda_mapped_memory_with_a_context_after_init) {
    context_after_init(MAPPED);
}

TEST(cuda_managed_memory_with_a_context_after_init) {
    context_after_init(MANAGED);
}

TEST(cuda_init_adds_the_flag_to_the_current_context) {
    use_primary_context();
    start();
    check_flags();
}

// Each context is new, though it may have the address of the last.
TEST(cuda_every_way_can_be_the_first_in_a_context) {
    start();
    for (size_t i = 0; i < 2 * WAYS; i++) {
        void *created = create_context();
        (i & 1 ? check_write : check_read)(ways[i / 2], make_array(DEVICE));
        check_flags();
        CU(cuCtxDestroy_v2, created);
    }
}

TEST(cuda_is_not_started_for_host_memory) {
    start();
    by_tag(filled(MESSAGE), zeros(TAIL));
    int count, not_initialized = 3;
    EQUAL(((int (*)(int *))driver("cuDeviceGetCount"))(&count), not_initialized);
}
