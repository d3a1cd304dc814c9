/* The calls of ucp_compat.h, which both MPIs and OpenSHMEM still make. */
#include "harness/harness.h"

static const ucp_datatype_t bytes = ucp_dt_make_contig(1);

static int callbacks;
static size_t reported_length;

static void on_sent(void *request, ucs_status_t status) {
    OK(status);
    callbacks++;
}

static void on_streamed(void *request, ucs_status_t status, size_t length) {
    reported_length = length;
    on_sent(request, status);
}

static void on_received(void *request, ucs_status_t status, ucp_tag_recv_info_t *info) {
    on_streamed(request, status, info->length);
}

/* Finishes the requests, and checks that each that was not done at once called back. */
static void finish_both(ucs_status_ptr_t first, ucs_status_ptr_t second) {
    if (UCS_PTR_IS_PTR(first)) WAIT_UNTIL(ucp_request_is_completed(first));
    DONE(first);
    DONE(second);
    EQUAL(callbacks, (first != NULL) + (second != NULL));
    callbacks = 0;
}

CASE(compat_tag, UCX | KINDS) {
    for (size_t size = 8; size < MIB; size *= 9000) {
        buffer_t out = filled(from, size + 2, mine(0)), in = blank(to, size);
        ucs_status_ptr_t receiving =
            ucp_tag_recv_nb(worker, in.data, size / 4, ucp_dt_make_contig(4), 1, ALL_BITS, on_received);
        CHECK(UCS_PTR_IS_PTR(receiving));
        finish_both(receiving, ucp_tag_send_nb(ep, out.data, size / 8, ucp_dt_make_contig(8), 1, on_sent));
        EQUAL(reported_length, size);
        EXPECT(in, theirs(0));

        ucs_status_ptr_t sending = ucp_tag_send_sync_nb(ep, out.data + 1, size, bytes, 2, on_sent);
        ucp_tag_recv_info_t info;
        ucp_tag_message_h message;
        WAIT_UNTIL((message = ucp_tag_probe_nb(worker, 2, ALL_BITS, true, &info)));
        finish_both(sending, ucp_tag_msg_recv_nb(worker, in.data, size, bytes, message, on_received));
        EXPECT(in, theirs(0) + 1);

        ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};
        OK(ucp_context_query(context, &attr));
        char *room = malloc(2 * attr.request_size), *send = room + attr.request_size,
             *receive = send + attr.request_size;
        CHECK(!UCS_STATUS_IS_ERR(ucp_tag_recv_nbr(worker, in.data, size, bytes, 3, ALL_BITS, receive)));
        ucs_status_t sent = ucp_tag_send_nbr(ep, out.data + 2, size, bytes, 3, send);
        if (sent == UCS_INPROGRESS) WAIT_UNTIL((sent = ucp_request_check_status(send)) != UCS_INPROGRESS);
        OK(sent);
        WAIT_UNTIL(!is_pending(receive));
        OK(ucp_tag_recv_request_test(receive, &info));
        EQUAL(info.length, size);
        EXPECT(in, theirs(0) + 2);
        free(room);
        DROP(out), DROP(in);
    }
}

CASE(compat_stream, UCX | ONCE | KINDS) {
    buffer_t out = filled(from, 70001, mine(0)), in = blank(to, 70001);
    size_t length;
    ucs_status_ptr_t receiving =
        ucp_stream_recv_nb(ep, in.data, in.size, bytes, on_streamed, &length, UCP_STREAM_RECV_FLAG_WAITALL);
    barrier();
    finish_both(receiving, ucp_stream_send_nb(ep, out.data, out.size, bytes, on_sent, 0));
    EQUAL(receiving ? reported_length : length, in.size);
    EXPECT(in, theirs(0));
    DROP(out), DROP(in);
}

typedef struct {
    bool called, kept;
    buffer_t data;
    ucp_ep_h reply;
} delivery_t;

static ucs_status_t on_old_message(void *arg, void *data, size_t length, ucp_ep_h reply, unsigned flags) {
    EXPECT(host_view(data, length), theirs(0));
    bool kept = flags & UCP_CB_PARAM_FLAG_DATA;
    *(delivery_t *)arg = (delivery_t){true, kept, host_view(data, length), reply};
    return kept ? UCS_INPROGRESS : UCS_OK;
}

/* The older handler knows no rendezvous: it is given every message whole. */
CASE(compat_am, UCX | KINDS) {
    delivery_t delivery;
    OK(ucp_worker_set_am_handler(worker, 9, on_old_message, &delivery, UCP_AM_FLAG_WHOLE_MSG));
    EACH_SIZE(size) {
        buffer_t out = filled(from, size, mine(0));
        unsigned flags = size % 2 ? UCP_AM_SEND_REPLY : 0;
        delivery.called = false;
        barrier();
        finish_both(ucp_am_send_nb(ep, 9, out.data, size, bytes, on_sent, flags), NULL);
        WAIT_UNTIL(delivery.called);
        EQUAL(delivery.data.size, size);
        EQUAL(delivery.reply != NULL, flags != 0);
        exchange(ep, 288);
        if (delivery.kept) EXPECT(delivery.data, theirs(0)), ucp_am_data_release(worker, delivery.data.data);
        DROP(out);
    }
}

CASE(compat_rma, UCX | KINDS) {
    enum { SIZE = 20001 };
    window_t window = open_window(blank(to, 3 * SIZE));
    buffer_t out = filled(from, 3 * SIZE, mine(0)), back = blank(from, 3 * SIZE);
    uint64_t at = window.remote;
    OK(ucp_put(ep, out.data, SIZE, at, window.key));
    CHECK(!UCS_STATUS_IS_ERR(ucp_put_nbi(ep, out.data + SIZE, SIZE, at + SIZE, window.key)));
    finish_both(ucp_put_nb(ep, out.data + 2 * SIZE, SIZE, at + 2 * SIZE, window.key, on_sent), NULL);
    finish_both(ucp_ep_flush_nb(ep, 0, on_sent), NULL);

    OK(ucp_get(ep, back.data, SIZE, at, window.key));
    EXPECT(slice(back, 0, SIZE), mine(0));
    CHECK(!UCS_STATUS_IS_ERR(ucp_get_nbi(ep, back.data + SIZE, SIZE, at + SIZE, window.key)));
    finish_both(ucp_get_nb(ep, back.data + 2 * SIZE, SIZE, at + 2 * SIZE, window.key, on_sent), NULL);
    finish_both(ucp_worker_flush_nb(worker, 0, on_sent), NULL);
    EXPECT(back, mine(0));
    barrier();
    EXPECT(window.local, theirs(0));
    close_window(window);
    DROP(out), DROP(back);
}

CASE(compat_atomics, UCX | ONCE) {
    struct {
        uint64_t wide;
        uint32_t narrow;
    } words = {10, 10};
    window_t window = open_window(host_view(&words, sizeof words));
    uint64_t wide = window.remote, narrow = wide + 8, old;
    uint32_t old32;
    OK(ucp_atomic_add64(ep, 5, wide, window.key));
    OK(ucp_atomic_add32(ep, 6, narrow, window.key));
    OK(ucp_ep_flush(ep));
    OK(ucp_atomic_fadd64(ep, 1, wide, window.key, &old));
    OK(ucp_atomic_fadd32(ep, 1, narrow, window.key, &old32));
    CHECK(old == 15 && old32 == 16);
    OK(ucp_atomic_swap64(ep, 20, wide, window.key, &old));
    OK(ucp_atomic_swap32(ep, 21, narrow, window.key, &old32));
    CHECK(old == 16 && old32 == 17);
    OK(ucp_atomic_cswap64(ep, 20, 0xF0, wide, window.key, &old));
    OK(ucp_atomic_cswap32(ep, 99, 0xF0, narrow, window.key, &old32));
    CHECK(old == 20 && old32 == 21);

    static const uint64_t after_post[] = {0xF0 + 0x3C, 0x2C, 0x3C, 0};
    for (ucp_atomic_post_op_t op = 0; op < UCP_ATOMIC_POST_OP_LAST; op++) {
        OK(ucp_atomic_post(ep, op, 0x3C, 8, wide, window.key));
        OK(ucp_worker_flush(worker));
        OK(ucp_atomic_fadd64(ep, 0, wide, window.key, &old));
        EQUAL(old, after_post[op]);
    }
    /* Add, swap, compare and swap, and, or, xor: each with 6, and with 0xF3 as the value to swap in. */
    static const uint32_t before_fetch[] = {21, 27, 6, 0xF3, 2, 6};
    for (ucp_atomic_fetch_op_t op = 0; op < UCP_ATOMIC_FETCH_OP_LAST; op++) {
        old32 = 0xF3;
        finish_both(ucp_atomic_fetch_nb(ep, op, 6, &old32, 4, narrow, window.key, on_sent), NULL);
        EQUAL(old32, before_fetch[op]);
    }
    close_window(window);
    CHECK(words.wide == 0 && words.narrow == 0);
}

CASE(compat_close, UCX | ONCE) {
    outcome_t failure = {0};
    ucp_ep_h endpoints[] = {connect_peer(NULL), connect_peer(NULL), connect_peer(NULL), connect_peer(&failure)};
    for (size_t i = 0; i < COUNT(endpoints); i++) exchange(endpoints[i], 70001);
    barrier();
    DONE(ucp_ep_close_nb(endpoints[0], UCP_EP_CLOSE_MODE_FLUSH));
    DONE(ucp_disconnect_nb(endpoints[1]));
    ucp_ep_destroy(endpoints[2]);
    barrier();
    finish(ucp_ep_close_nb(endpoints[3], UCP_EP_CLOSE_MODE_FORCE));
    exchange(ep, 288);
}
