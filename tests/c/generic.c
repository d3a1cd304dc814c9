/* Generic datatypes, with each operation that takes them. */
#include "harness/harness.h"

/* The generic type packs a buffer of `count` bytes back to front. */
typedef struct {
    char *bytes;
    size_t count;
} reversal_t;

static int open_states;
/* The addresses at which pieces were packed and unpacked, ORed together. */
static uintptr_t places;

static void *start_unpack(void *type_context, void *buffer, size_t count) {
    CHECK(type_context == &open_states);
    open_states++;
    reversal_t *state = malloc(sizeof *state);
    *state = (reversal_t){buffer, count};
    return state;
}

static void *start_pack(void *type_context, const void *buffer, size_t count) {
    return start_unpack(type_context, (void *)buffer, count);
}

static size_t packed_size(void *state) { return ((reversal_t *)state)->count; }

/* Stops at an uneven place, as a type with large elements does. */
static size_t pack(void *opaque, size_t offset, void *packed, size_t room) {
    reversal_t *state = opaque;
    size_t length = state->count - offset < room ? state->count - offset : room;
    if (length > 30001) length = 30001;
    places |= (uintptr_t)packed;
    for (size_t i = 0; i < length; i++) ((char *)packed)[i] = state->bytes[state->count - 1 - offset - i];
    return length;
}

static ucs_status_t unpack(void *opaque, size_t offset, const void *packed, size_t length) {
    reversal_t *state = opaque;
    CHECK(offset + length <= state->count);
    places |= (uintptr_t)packed;
    for (size_t i = 0; i < length; i++) state->bytes[state->count - 1 - offset - i] = ((const char *)packed)[i];
    return UCS_OK;
}

static void end_state(void *state) {
    open_states--;
    free(state);
}

static ucp_datatype_t make_reversal(void) {
    static const ucp_generic_dt_ops_t ops = {start_pack, start_unpack, packed_size, pack, unpack, end_state};
    ucp_datatype_t type;
    OK(ucp_dt_create_generic(&ops, &open_states, &type));
    return type;
}

/* Generic to contiguous and back again: reversed on the way, and as it was at the end. */
CASE(generic_tag, UCX | KINDS) {
    ucp_request_param_t generic = with_datatype(make_reversal());
    EACH_SIZE(size) {
        buffer_t out = filled(HOST, size, mine(0)), packed = blank(to, size), back = blank(HOST, size);
        ucs_status_ptr_t sending = ucp_tag_send_nbx(ep, out.data, size, 1, &generic);
        DONE(irecv(packed, 1));
        if (size) EXPECT(slice(packed, 0, 1), theirs(0) + size - 1);
        ucs_status_ptr_t returning = isend(packed, 2);
        DONE(ucp_tag_recv_nbx(worker, back.data, size, 2, ALL_BITS, &generic));
        DONE(sending);
        DONE(returning);
        EXPECT(back, mine(0));
        EQUAL(open_states, 0);
        DROP(out), DROP(packed), DROP(back);
    }
    ucp_dt_destroy(generic.datatype);
}

/* Nothing is unpacked that was not sent. */
CASE(generic_receive_is_longer_than_its_message, UCX) {
    enum { SENT = 100 };
    ucp_request_param_t generic = with_datatype(make_reversal());
    for (size_t room = SENT + 1; room < 100000; room *= 16)
        for (int is_early = 0; is_early < 2; is_early++) {
            buffer_t out = filled(HOST, SENT, mine(room)), in = blank(HOST, room);
            ucs_status_ptr_t sending = is_early ? isend(out, 1) : NULL;
            if (is_early) await_arrival(1);
            ucs_status_ptr_t receiving = ucp_tag_recv_nbx(worker, in.data, room, 1, ALL_BITS, &generic);
            barrier();
            DONE(is_early ? sending : isend(out, 1));
            DONE(receiving);
            for (size_t i = 0; i < SENT; i++) EXPECT(slice(in, room - 1 - i, 1), theirs(room) + i);
            EXPECT_BLANK(slice(in, 0, room - SENT));
            EQUAL(open_states, 0);
            barrier();
            DROP(out), DROP(in);
        }
    ucp_dt_destroy(generic.datatype);
}

CASE(generic_am_and_stream, UCX) {
    ucp_datatype_t type = make_reversal();
    buffer_t out = filled(HOST, 70001, mine(0)), first = blank(HOST, 70001), second = blank(HOST, 70001);
    am_then_stream(type, out.data, first.data, second.data, out.size);
    EXPECT(first, theirs(0));
    EXPECT(second, theirs(0));
    EQUAL(open_states, 0);
    ucp_dt_destroy(type);
    DROP(out), DROP(first), DROP(second);
}

/* A receive that is cancelled or too short still ends its state, and unpacks nothing past its end. */
CASE(generic_canceled_and_truncated, ONCE) {
    ucp_request_param_t generic = with_datatype(make_reversal());
    /* MPICH leaks a type whose handle has this bit. */
    EQUAL(generic.datatype & 1u << 31, 0);
    buffer_t out = filled(HOST, 288, mine(0)), in = blank(HOST, 100);
    ucs_status_ptr_t receiving = ucp_tag_recv_nbx(worker, in.data, in.size, 1, ALL_BITS, &generic);
    ucp_request_cancel(worker, receiving);
    STATUS(finish(receiving), UCS_ERR_CANCELED);
    EXPECT_BLANK(in);
    barrier();
    ucs_status_ptr_t sending = isend(out, 1);
    STATUS(finish(ucp_tag_recv_nbx(worker, in.data, in.size, 1, ALL_BITS, &generic)), UCS_ERR_MESSAGE_TRUNCATED);
    DONE(sending);
    EQUAL(open_states, 0);
    ucp_dt_destroy(generic.datatype);
    DROP(out), DROP(in);
}

static void exchange_reversed(size_t length) {
    ucp_request_param_t generic = with_datatype(make_reversal());
    buffer_t out = filled(HOST, length, mine(0)), in = blank(HOST, length);
    ucs_status_ptr_t receiving = ucp_tag_recv_nbx(worker, in.data, length, 1, ALL_BITS, &generic);
    barrier();
    DONE(ucp_tag_send_nbx(ep, out.data, length, 1, &generic));
    DONE(receiving);
    EXPECT(in, theirs(0));
    DROP(out), DROP(in);
    ucp_dt_destroy(generic.datatype);
}

/* Open MPI has a slow way for pieces at odd addresses. */
CASE(generic_pieces_lie_on_words, PAIR | ONCE, .proves = "shm") {
    for (size_t length = 1000; length < 2 * MIB; length *= 5) exchange_reversed(length);
    EQUAL(places % 8, 0);
}

/* Blocks that straddle two cache lines take longer to pack. A frame begins in the middle of a line only behind one of the shortest. */
CASE(generic_whole_message_is_aligned, PAIR | ONCE, .proves = "shm") {
    exchange(ep, 288);
    for (size_t length = 512; length <= 8 * KIB; length *= 2) exchange_reversed(length);
    EQUAL(places % 32, 0);
}

/* A type of 9-byte elements, each in a slot of 16. As MPICH's do, it packs and unpacks only whole ones. */
enum { ELEMENT = 9, SLOT = 16 };

static size_t longest_piece;

static void *start_slots(void *type_context, void *buffer, size_t count) {
    return start_unpack(type_context, buffer, count * ELEMENT);
}

static void *start_packing_slots(void *type_context, const void *buffer, size_t count) {
    return start_slots(type_context, (void *)buffer, count);
}

/* The service thread must never get here. */
static char *slot_at(reversal_t *state, size_t offset, size_t length) {
    EQUAL(gettid(), getpid());
    EQUAL(offset % ELEMENT, 0);
    if (length > longest_piece) longest_piece = length;
    return state->bytes + offset / ELEMENT * SLOT;
}

static size_t pack_slots(void *opaque, size_t offset, void *packed, size_t room) {
    reversal_t *state = opaque;
    size_t count = (state->count - offset < room ? state->count - offset : room) / ELEMENT;
    char *slots = slot_at(state, offset, count * ELEMENT);
    for (size_t i = 0; i < count; i++) memcpy((char *)packed + i * ELEMENT, slots + i * SLOT, ELEMENT);
    return count * ELEMENT;
}

static ucs_status_t unpack_slots(void *opaque, size_t offset, const void *packed, size_t length) {
    char *slots = slot_at(opaque, offset, length);
    for (size_t i = 0; i < length / ELEMENT; i++) memcpy(slots + i * SLOT, (const char *)packed + i * ELEMENT, ELEMENT);
    return length % ELEMENT ? UCS_ERR_MESSAGE_TRUNCATED : UCS_OK;
}

static ucp_request_param_t in_slots(void) {
    static const ucp_generic_dt_ops_t ops = {start_packing_slots, start_slots,  packed_size,
                                             pack_slots,          unpack_slots, end_state};
    ucp_datatype_t type;
    OK(ucp_dt_create_generic(&ops, &open_states, &type));
    return with_datatype(type);
}

static char *to_slots(buffer_t packed) {
    char *slots = calloc(packed.size / ELEMENT, SLOT);
    for (size_t i = 0; i < packed.size / ELEMENT; i++) memcpy(slots + i * SLOT, packed.data + i * ELEMENT, ELEMENT);
    return slots;
}

static void expect_slots(const char *slots, size_t count, uint64_t position) {
    buffer_t packed = filled(HOST, count * ELEMENT, position);
    char *wanted = to_slots(packed);
    CHECK(!memcmp(slots, wanted, count * SLOT));
    free(wanted), DROP(packed);
}

/* The second message is sent as plain bytes, which the link cuts inside an element. */
CASE(generic_whole_elements, 0) {
    ucp_request_param_t generic = in_slots();
    EACH_SIZE(count) {
        buffer_t packed = filled(HOST, count * ELEMENT, mine(0));
        char *out = to_slots(packed), *first = calloc(count, SLOT), *second = calloc(count, SLOT);
        ucs_status_ptr_t sending[] = {ucp_tag_send_nbx(ep, out, count, 1, &generic), isend(packed, 1)};
        DONE(ucp_tag_recv_nbx(worker, first, count, 1, ALL_BITS, &generic));
        DONE(ucp_tag_recv_nbx(worker, second, count, 1, ALL_BITS, &generic));
        DONE(sending[0]);
        DONE(sending[1]);
        expect_slots(first, count, theirs(0));
        expect_slots(second, count, theirs(0));
        EQUAL(open_states, 0);
        free(out), free(first), free(second), DROP(packed);
    }
    ucp_dt_destroy(generic.datatype);
}

CASE(generic_put_and_get, 0) {
    enum { LENGTH = 30001 };
    ucp_request_param_t generic = with_datatype(make_reversal());
    window_t window = allocate_window(HOST, LENGTH);
    buffer_t out = filled(HOST, LENGTH, mine(0)), back = blank(HOST, LENGTH);
    OK(landed(ucp_put_nbx(ep, out.data, LENGTH, window.remote, window.key, &generic)));
    DONE(ucp_get_nbx(ep, back.data, LENGTH, window.remote, window.key, &generic));
    EXPECT(back, mine(0));
    barrier();
    EXPECT(slice(window.local, 0, 1), theirs(0) + LENGTH - 1);
    EQUAL(open_states, 0);
    close_window(window);
    ucp_dt_destroy(generic.datatype);
    DROP(out), DROP(back);
}

/* Rank 0 is away for a while in the middle, so that its service thread gets some of the pieces, which are then unpacked together. */
CASE(generic_long_message_goes_in_pieces, PAIR) {
    enum { LENGTH = 3 << 20 };
    if (getenv("UCX_RNDV_THRESH")) skip("the threshold is set");
    ucp_request_param_t generic = in_slots();
    buffer_t packed = filled(HOST, LENGTH * ELEMENT, mine(0));
    char *slots = rank ? to_slots(packed) : calloc(LENGTH, SLOT);
    /* A libfabric provider allocates its own pools as the link is made. */
    exchange(ep, 8);
    size_t before = heap_in_use();
    longest_piece = 0;
    ucs_status_ptr_t request = rank ? ucp_tag_send_nbx(ep, slots, LENGTH, 1, &generic)
                                    : ucp_tag_recv_nbx(worker, slots, LENGTH, 1, ALL_BITS, &generic);
    WAIT_UNTIL(longest_piece);
    usleep(rank ? 10000 : 200000);
    CHECK(heap_in_use() < before + 16 * MIB);
    DONE(request);
    CHECK(longest_piece <= (rank ? 32 * KIB : 8 * MIB));
    if (!rank) expect_slots(slots, LENGTH, theirs(0));
    barrier();
    ucp_dt_destroy(generic.datatype);
    free(slots), DROP(packed);
}

static size_t pack_half(void *opaque, size_t offset, void *packed, size_t room) {
    return offset < ((reversal_t *)opaque)->count / 2 ? pack(opaque, offset, packed, room < 100 ? room : 100) : 0;
}

/* The send fails, and a receive that it has matched does too. The next message is not disturbed. */
CASE(generic_packs_too_little, PAIR) {
    static const ucp_generic_dt_ops_t ops = {start_pack, NULL, packed_size, pack_half, NULL, end_state};
    ucp_datatype_t type;
    OK(ucp_dt_create_generic(&ops, &open_states, &type));
    ucp_request_param_t generic = with_datatype(type);
    for (size_t size = 1000; size < 2 * MIB; size *= 35) {
        buffer_t bytes = blank(HOST, size);
        ucs_status_ptr_t receiving = rank ? NULL : irecv(bytes, size);
        barrier();
        if (rank) STATUS(finish(ucp_tag_send_nbx(ep, bytes.data, size, size, &generic)), UCS_ERR_INVALID_PARAM);
        exchange(ep, 70001);
        if (!rank) ucp_request_cancel(worker, receiving);
        if (!rank) REFUSED(finish(receiving));
        EQUAL(open_states, 0);
        DROP(bytes);
    }
    ucp_dt_destroy(type);
}
