/* IOV and generic datatypes, with each operation that takes them. */
#include "harness/harness.h"

enum { PIECES = 5, GAP = 3 };

/* A scatter list over one buffer: pieces in falling address order, one empty, with gaps between. */
typedef struct {
    buffer_t whole;
    ucp_dt_iov_t iov[PIECES];
} list_t;

static buffer_t piece(const list_t *list, int i) {
    return slice(list->whole, (char *)list->iov[i].buffer - list->whole.data, list->iov[i].length);
}

/* Lists with different `divisor`s cut the same bytes at different places. */
static list_t blank_list(kind_t kind, size_t size, size_t divisor) {
    list_t list = {blank(kind, size + PIECES * GAP)};
    char *end = list.whole.data + list.whole.size;
    for (int i = 0; i < PIECES; i++) {
        size_t length = i == 1 ? 0 : i == PIECES - 1 ? size : size / divisor;
        end -= GAP + length;
        size -= length;
        list.iov[i] = (ucp_dt_iov_t){end, length};
    }
    return list;
}

static list_t filled_list(kind_t kind, size_t size, uint64_t position) {
    list_t list = blank_list(kind, size, 3);
    for (int i = 0; i < PIECES; position += list.iov[i++].length) fill(piece(&list, i), position);
    return list;
}

static void expect_list(const list_t *list, uint64_t position) {
    for (int i = 0; i < PIECES; position += list->iov[i++].length) {
        EXPECT(piece(list, i), position);
        EXPECT_BLANK(slice(piece(list, i), list->iov[i].length, GAP));
    }
}

CASE(iov_tag, UCX | KINDS) {
    ucp_request_param_t iov = with_datatype(ucp_dt_make_iov());
    EACH_SIZE(size) {
        list_t out = filled_list(from, size, mine(0)), first = blank_list(to, size, 2),
               second = blank_list(to, size, 7);
        buffer_t flat_out = filled(from, size, mine(1)), flat_in = blank(to, size);
        ucs_status_ptr_t expected = ucp_tag_recv_nbx(worker, first.iov, PIECES, 1, ALL_BITS, &iov);
        barrier();
        ucs_status_ptr_t sending[] = {ucp_tag_send_nbx(ep, out.iov, PIECES, 1, &iov),
                                      ucp_tag_send_nbx(ep, out.iov, PIECES, 2, &iov), isend(flat_out, 3)};
        await_arrival(3);
        DONE(irecv(flat_in, 2));
        DONE(ucp_tag_recv_nbx(worker, second.iov, PIECES, 3, ALL_BITS, &iov));
        DONE(expected);
        expect_list(&first, theirs(0));
        EXPECT(flat_in, theirs(0));
        expect_list(&second, theirs(1));
        for (size_t i = 0; i < COUNT(sending); i++) DONE(sending[i]);
        DROP(out.whole), DROP(first.whole), DROP(second.whole), DROP(flat_out), DROP(flat_in);
    }
}

/* More pieces than one system call takes. */
CASE(iov_many_pieces, UCX | KINDS) {
    enum { MANY = 1500, PIECE = 67 };
    static ucp_dt_iov_t gather[MANY], scatter[MANY];
    ucp_request_param_t iov = with_datatype(ucp_dt_make_iov());
    buffer_t out = filled(from, MANY * PIECE, mine(0)), in = blank(to, MANY * PIECE);
    for (int i = 0; i < MANY; i++) {
        size_t at = i * 7 % MANY * PIECE;
        gather[i] = (ucp_dt_iov_t){out.data + at, PIECE};
        scatter[i] = (ucp_dt_iov_t){in.data + at, PIECE};
    }
    ucs_status_ptr_t receiving = ucp_tag_recv_nbx(worker, scatter, MANY, 1, ALL_BITS, &iov);
    DONE(ucp_tag_send_nbx(ep, gather, MANY, 1, &iov));
    DONE(receiving);
    EXPECT(in, theirs(0));
    DROP(out), DROP(in);
}

/* One list whose pieces are of every kind. */
CASE(iov_mixed_kinds, GPU) {
    ucp_request_param_t iov = with_datatype(ucp_dt_make_iov());
    for (size_t size = 5; size < MIB; size *= 200) {
        buffer_t out[KIND_COUNT], in[KIND_COUNT];
        ucp_dt_iov_t gather[KIND_COUNT], scatter[KIND_COUNT];
        for (kind_t kind = 0; kind < KIND_COUNT; kind++) {
            out[kind] = filled(kind, size, mine(kind)), in[kind] = blank((kind + 2) % KIND_COUNT, size);
            gather[kind] = (ucp_dt_iov_t){out[kind].data, size}, scatter[kind] = (ucp_dt_iov_t){in[kind].data, size};
        }
        ucs_status_ptr_t receiving = ucp_tag_recv_nbx(worker, scatter, KIND_COUNT, 1, ALL_BITS, &iov);
        DONE(ucp_tag_send_nbx(ep, gather, KIND_COUNT, 1, &iov));
        DONE(receiving);
        for (kind_t kind = 0; kind < KIND_COUNT; kind++)
            EXPECT(in[kind], theirs(kind)), DROP(out[kind]), DROP(in[kind]);
    }
}

static void *rendezvous_data;

static ucs_status_t keep_data(void *unused, const void *header, size_t header_length, void *data, size_t length,
                              const ucp_am_recv_param_t *param) {
    rendezvous_data = data;
    return UCS_INPROGRESS;
}

/* Moves one message as an active message, and then again through the stream. */
static void am_then_stream(ucp_datatype_t type, void *out, void *am_in, void *stream_in, size_t count) {
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB,
                                      .cb = keep_data};
    OK(ucp_worker_set_am_recv_handler(worker, &handler));
    rendezvous_data = NULL;
    barrier();
    ucp_request_param_t typed = with_datatype(type), flagged = typed;
    flagged.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    flagged.flags = UCP_AM_SEND_FLAG_RNDV;
    ucs_status_ptr_t sending = ucp_am_send_nbx(ep, 0, NULL, 0, out, count, &flagged);
    WAIT_UNTIL(rendezvous_data);
    DONE(ucp_am_recv_data_nbx(worker, rendezvous_data, am_in, count, &typed));
    DONE(sending);

    size_t length;
    flagged.flags = UCP_STREAM_RECV_FLAG_WAITALL;
    sending = ucp_stream_send_nbx(ep, out, count, &typed);
    DONE(ucp_stream_recv_nbx(ep, stream_in, count, &length, &flagged));
    DONE(sending);
}

CASE(iov_am_and_stream, UCX | KINDS) {
    list_t out = filled_list(from, 70001, mine(0)), first = blank_list(to, 70001, 2), second = blank_list(to, 70001, 7);
    am_then_stream(ucp_dt_make_iov(), out.iov, first.iov, second.iov, PIECES);
    expect_list(&first, theirs(0));
    expect_list(&second, theirs(0));
    DROP(out.whole), DROP(first.whole), DROP(second.whole);
}

CASE(iov_put_and_get, UCX | KINDS) {
    ucp_request_param_t iov = with_datatype(ucp_dt_make_iov());
    window_t window = open_window(blank(to, 70001));
    list_t out = filled_list(from, 70001, mine(0)), back = blank_list(from, 70001, 2);
    OK(landed(ucp_put_nbx(ep, out.iov, PIECES, window.remote, window.key, &iov)));
    DONE(ucp_get_nbx(ep, back.iov, PIECES, window.remote, window.key, &iov));
    expect_list(&back, mine(0));
    barrier();
    EXPECT(window.local, theirs(0));
    close_window(window);
    DROP(out.whole), DROP(back.whole);
}

/* The generic type packs a buffer of `count` bytes back to front. */
typedef struct {
    char *bytes;
    size_t count;
} reversal_t;

static int open_states;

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
    for (size_t i = 0; i < length; i++) ((char *)packed)[i] = state->bytes[state->count - 1 - offset - i];
    return length;
}

static ucs_status_t unpack(void *opaque, size_t offset, const void *packed, size_t length) {
    reversal_t *state = opaque;
    CHECK(offset + length <= state->count);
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
