/* The IOV datatype, with each operation that takes it. */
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
