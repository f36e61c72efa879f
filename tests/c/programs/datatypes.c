// Scatter-gather lists and generic datatypes.
#include <malloc.h>

#include "test.h"

#define TYPED(type) PARAM(UCP_OP_ATTR_FIELD_DATATYPE, .datatype = (type))

// A generic datatype: every other byte of a buffer.
typedef struct {
    char *buffer;
    size_t count;
} state_t;

static int started, finished;
static ucs_status_t unpack_status;
// If set, `finish` destroys it, as MPICH does.
static ucp_datatype_t doomed;

static void *start_unpack(void *argument, void *buffer, size_t count) {
    CHECK(argument == &started);
    state_t *state = malloc(sizeof *state);
    *state = (state_t){buffer, count};
    started++;
    return state;
}

static void *start_pack(void *argument, const void *buffer, size_t count) {
    return start_unpack(argument, (void *)buffer, count);
}

static size_t packed_size(void *state) { return ((state_t *)state)->count; }

// It packs less than it is asked for.
static size_t pack(void *state, size_t offset, void *packed, size_t room) {
    size_t length = room < 1000 ? room : 1000;
    for (size_t i = 0; i < length; i++) ((char *)packed)[i] = ((state_t *)state)->buffer[2 * (offset + i)];
    return length;
}

static ucs_status_t unpack(void *state, size_t offset, const void *packed, size_t length) {
    CHECK(offset + length <= packed_size(state));
    for (size_t i = 0; i < length; i++) ((state_t *)state)->buffer[2 * (offset + i)] = ((char *)packed)[i];
    return unpack_status;
}

static void finish_state(void *state) {
    free(state);
    finished++;
    if (doomed) ucp_dt_destroy(doomed);
    doomed = 0;
}

static ucp_datatype_t every_other_byte(void) {
    ucp_generic_dt_ops_t *ops = malloc(sizeof *ops);
    *ops = (ucp_generic_dt_ops_t){start_pack, start_unpack, packed_size, pack, unpack, finish_state};
    ucp_datatype_t type;
    OK(ucp_dt_create_generic(ops, &started, &type));
    EQUAL(type & UCP_DATATYPE_CLASS_MASK, UCP_DATATYPE_GENERIC);
    free(memset(ops, 0, sizeof *ops));
    return type;
}

TEST(lists_meet_lists_and_plain_buffers) {
    start();
    for (size_t size = 64; size <= 4 * LARGE; size *= 16) {
        char *sent = pattern(size), *plain = zeros(size), *scattered = zeros(size);
        ucp_dt_iov_t gather[] = {{sent, 5}, {NULL, 0}, {sent + 5, size - 5}};
        ucp_dt_iov_t scatter[] = {{scattered + size / 2, size / 2}, {scattered, size / 2}};
        void *first = ucp_tag_recv_nbx(receiver, plain, size, 9, EXACT, PLAIN);
        void *second = ucp_tag_recv_nbx(receiver, scatter, 2, 9, EXACT, TYPED(ucp_dt_make_iov()));
        for (int i = 0; i < 2; i++) OK(finish(ucp_tag_send_nbx(ep, gather, 3, 9, TYPED(ucp_dt_make_iov()))));
        OK(finish(first));
        OK(finish(second));
        CHECK(!memcmp(sent, plain, size) && !memcmp(sent, scattered + size / 2, size / 2));
        CHECK(!memcmp(sent + size / 2, scattered, size / 2));
    }
}

TEST(generic_types_meet_plain_buffers) {
    start();
    ucp_datatype_t type = every_other_byte();
    for (size_t size = 0; size <= LARGE; size = size * 50 + 7) {
        char *sent = pattern(2 * size), *packed = zeros(size), *unpacked = zeros(2 * size + 2);
        void *receive = ucp_tag_recv_nbx(receiver, packed, size, 9, EXACT, PLAIN);
        OK(finish(ucp_tag_send_nbx(ep, sent, size, 9, TYPED(type))));
        OK(finish(receive));
        void *send = ucp_tag_send_nbx(ep, packed, size, 9, PLAIN);
        await_message(9);
        OK(finish(ucp_tag_recv_nbx(receiver, unpacked, size + 1, 9, EXACT, TYPED(type))));
        OK(finish(send));
        for (size_t i = 0; i < 2 * size + 2; i++) EQUAL(unpacked[i], i % 2 || i >= 2 * size ? 0 : sent[i]);
        EQUAL(finished, started);
    }
    ucp_dt_destroy(type);
}

// Another: `count` records, which like MPICH's are never packed or unpacked in part.
static size_t record = 13;

static size_t record_count, most_allocated, packing_stops_at = -1;
// Whether the type is given as one element that has all the records.
static bool is_one_element;

static void *start_records(void *unused, void *buffer, size_t count) { return buffer; }
static void *start_packing_records(void *unused, const void *buffer, size_t count) { return (void *)buffer; }
static size_t records_size(void *buffer) { return record_count * record; }
static void finish_records(void *buffer) { finished++; }

static void weigh_heap(void) {
    struct mallinfo2 heap = mallinfo2();
    if (heap.uordblks + heap.hblkhd > most_allocated) most_allocated = heap.uordblks + heap.hblkhd;
}

static size_t pack_records(void *buffer, size_t offset, void *packed, size_t room) {
    size_t rest = records_size(buffer) - offset, length = (room < rest ? room : rest) / record * record;
    weigh_heap();
    if (offset >= packing_stops_at) return 0;
    memcpy(packed, (char *)buffer + offset, length);
    return length;
}

static ucs_status_t unpack_records(void *buffer, size_t offset, const void *packed, size_t length) {
    CHECK(offset % record == 0 && length % record == 0 && offset + length <= records_size(buffer));
    weigh_heap();
    memcpy((char *)buffer + offset, packed, length);
    return unpack_status;
}

static ucp_datatype_t records(size_t count) {
    ucp_generic_dt_ops_t ops = {start_packing_records, start_records, records_size, pack_records, unpack_records, finish_records};
    ucp_datatype_t type;
    record_count = count;
    OK(ucp_dt_create_generic(&ops, NULL, &type));
    return type;
}

static void *send_records(const void *bytes, ucp_datatype_t type, uint32_t flags) {
    return ucp_tag_send_nbx(ep, bytes, is_one_element ? 1 : record_count, 9,
                            PARAM(UCP_OP_ATTR_FIELD_DATATYPE | flags, .datatype = type));
}

static void *receive_records(void *bytes, ucp_datatype_t type) {
    return ucp_tag_recv_nbx(receiver, bytes, is_one_element ? 1 : record_count, 9, EXACT, TYPED(type));
}

TEST(no_record_is_cut_in_two) {
    start();
    size_t counts[] = {5000, (128 << 10) / record, (128 << 10) / record + 1, 19000, 250000};
    for (int round = 0; round < 5 * 8; round++) {
        ucp_datatype_t type = records(counts[round / 8]);
        size_t size = records_size(NULL);
        char *sent = pattern(size), *received = zeros(size);
        // A plain sender's cuts are known to suit only if the count gives the size of a record.
        bool is_plain = round & 1, is_posted = round & 2;
        is_one_element = !is_plain;
        void *receive = is_posted ? receive_records(received, type) : NULL;
        uint32_t flags = round & 4 ? UCP_OP_ATTR_FLAG_FAST_CMPL : 0;
        void *send = is_plain ? ucp_tag_send_nbx(ep, sent, size, 9, PARAM(flags)) : send_records(sent, type, flags);
        if (!is_posted) await_message(9), receive = receive_records(received, type);
        OK(finish(send));
        OK(finish(receive));
        CHECK(!memcmp(sent, received, size));
        ucp_dt_destroy(type);
    }
    EQUAL(finished, 5 * 12);
}

TEST(a_record_may_be_longer_than_a_frame) {
    start();
    record = 300001, is_one_element = true;
    ucp_datatype_t type = records(7);
    size_t size = records_size(NULL);
    char *sent = pattern(size), *received = zeros(size);
    void *receive = receive_records(received, type);
    OK(finish(send_records(sent, type, 0)));
    OK(finish(receive));
    CHECK(!memcmp(sent, received, size));
    ucp_dt_destroy(type);
}

TEST(a_send_that_a_disconnect_leaves_needs_its_datatype_no_more) {
    setenv("TAGWIRE_UNMATCHED_BUDGET", "0", 1);
    start();
    ucp_datatype_t type = records(LARGE / 4);
    size_t size = records_size(NULL);
    char *sent = pattern(size), *received = zeros(size);
    void *send = send_records(sent, type, 0);
    OK(finish(ucp_disconnect_nb(ep)));
    EQUAL(finished, 1);
    OK(finish(ucp_tag_recv_nbx(receiver, received, size, 9, EXACT, PLAIN)));
    OK(finish(send));
    CHECK(!memcmp(sent, received, size) && finished == 1);
    ucp_dt_destroy(type);
}

TEST(a_long_generic_message_is_never_whole_in_memory) {
    start();
    ucp_datatype_t type = records(5 * LARGE);
    size_t size = records_size(NULL);
    char *sent = pattern(size), *received = zeros(size);
    weigh_heap();
    size_t before = most_allocated;
    void *receive = receive_records(received, type), *send = send_records(sent, type, 0);
    // The library's thread takes in pieces while the receiver is away, but only so many.
    for (int i = 0; i < 500; i++) {
        while (ucp_worker_progress(sender)) {}
        usleep(100);
    }
    OK(finish(send));
    OK(finish(receive));
    CHECK(!memcmp(sent, received, size) && most_allocated - before < size / 2);
    ucp_dt_destroy(type);
}

TEST(a_pack_or_unpack_that_fails_midway_fails_its_operation) {
    start();
    ucp_datatype_t type = records(LARGE / 4);
    char *sent = pattern(4 * LARGE), *received = zeros(4 * LARGE);
    void *receive = receive_records(received, type);
    unpack_status = UCS_ERR_OUT_OF_RANGE;
    OK(finish(send_records(sent, type, 0)));
    EQUAL(finish(receive), UCS_ERR_OUT_OF_RANGE);

    unpack_status = UCS_OK;
    packing_stops_at = LARGE;
    receive = receive_records(received, type);
    REFUSED(finish(send_records(sent, type, 0)), UCS_ERR_INVALID_PARAM, "pack function");
    CHECK(finish(receive) < 0);

    packing_stops_at = -1;
    receive = ucp_tag_recv_nbx(receiver, memset(received, 0, LARGE), LARGE - 1, 9, EXACT, PLAIN);
    OK(finish(send_records(sent, type, 0)));
    EQUAL(finish(receive), UCS_ERR_MESSAGE_TRUNCATED);
    CHECK(!memcmp(sent, received, LARGE - 1) && !received[LARGE - 1] && finished == 5);
    ucp_dt_destroy(type);
}

TEST(finish_is_called_once_however_a_receive_ends) {
    start();
    ucp_datatype_t type = every_other_byte();
    char buffer[8];
    void *cancelled = ucp_tag_recv_nbx(receiver, buffer, 4, 9, EXACT, TYPED(type));
    ucp_request_cancel(receiver, cancelled);
    EQUAL(finish(cancelled), UCS_ERR_CANCELED);
    OK(finish(ucp_tag_send_nbx(ep, "too long", 8, 9, PLAIN)));
    EQUAL(finish(ucp_tag_recv_nbx(receiver, buffer, 4, 9, EXACT, TYPED(type))), UCS_ERR_MESSAGE_TRUNCATED);
    unpack_status = UCS_ERR_OUT_OF_RANGE;
    OK(finish(ucp_tag_send_nbx(ep, "abc", 4, 9, PLAIN)));
    EQUAL(finish(ucp_tag_recv_nbx(receiver, buffer, 4, 9, EXACT, TYPED(type))), UCS_ERR_OUT_OF_RANGE);
    ucp_request_free(ucp_tag_recv_nbx(receiver, buffer, 4, 9, EXACT, TYPED(type)));
    ucp_worker_destroy(receiver);
    receiver = NULL;
    CHECK(started == 4 && finished == 4);
    ucp_dt_destroy(type);
}

TEST(a_type_may_be_destroyed_under_its_operations) {
    start();
    ucp_datatype_t type = doomed = every_other_byte();
    char buffer[4] = "";
    void *receive = ucp_tag_recv_nbx(receiver, buffer, 2, 9, EXACT, TYPED(type));
    OK(finish(ucp_tag_send_nbx(ep, "abcd", 2, 9, TYPED(type))));
    OK(finish(receive));
    CHECK(!doomed && !memcmp(buffer, "a\0c", 4));
    ucp_dt_destroy(ucp_dt_make_contig(8));
    ucp_dt_destroy(ucp_dt_make_iov());
}

TEST(the_packed_size_can_be_asked) {
    ucp_dt_iov_t list[] = {{"abc", 3}, {"defgh", 5}};
    ucp_datatype_t types[] = {ucp_dt_make_contig(12), ucp_dt_make_iov(), every_other_byte()};
    size_t sizes[] = {24, 8, 2};
    for (int i = 0; i < 3; i++) {
        ucp_datatype_attr_t attr = {.field_mask = UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE |
                                                  UCP_DATATYPE_ATTR_FIELD_BUFFER | UCP_DATATYPE_ATTR_FIELD_COUNT,
                                    .buffer = list,
                                    .count = 2};
        OK(ucp_dt_query(types[i], &attr));
        EQUAL(attr.packed_size, sizes[i]);
        ucp_dt_destroy(types[i]);
    }
    EQUAL(finished, started);
}
