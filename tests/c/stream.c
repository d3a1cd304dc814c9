/* Streams: bytes in order, with no trace of how they were cut when sent. */
#include "harness/harness.h"

static ucs_status_ptr_t send_stream(ucp_ep_h through, buffer_t buffer) {
    return ucp_stream_send_nbx(through, buffer.data, buffer.size, &plain);
}

static ucs_status_ptr_t receive_stream(ucp_ep_h through, buffer_t buffer, size_t unit, uint32_t flags, outcome_t *got) {
    *got = (outcome_t){0};
    ucp_request_param_t param = noting_length(got);
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_DATATYPE;
    param.flags = flags;
    param.datatype = ucp_dt_make_contig(unit);
    return ucp_stream_recv_nbx(through, buffer.data, buffer.size / unit, &got->length, &param);
}

static size_t total_of_sizes(void) {
    size_t total = 0;
    EACH_SIZE(size) total += size;
    return total;
}

/* Sends `out` as one piece of each size. */
static void send_pieces(buffer_t out, ucs_status_ptr_t *sending) {
    size_t at = 0;
    EACH_SIZE(size) *sending++ = send_stream(ep, slice(out, at, size)), at += size;
}

/* Receives are posted before the data, and cut it at other places than the sends do. */
CASE(stream_wait_all, UCX | KINDS) {
    size_t total = total_of_sizes(), cuts[] = {0, 5, 3000, 500000, total};
    buffer_t out = filled(from, total, mine(0)), in = blank(to, total);
    ucs_status_ptr_t sending[COUNT(sizes)], receiving[COUNT(cuts) - 1];
    outcome_t got[COUNT(receiving)];
    for (size_t i = 0; i < COUNT(receiving); i++)
        receiving[i] =
            receive_stream(ep, slice(in, cuts[i], cuts[i + 1] - cuts[i]), 1, UCP_STREAM_RECV_FLAG_WAITALL, &got[i]);
    barrier();
    send_pieces(out, sending);
    for (size_t i = 0; i < COUNT(receiving); i++) {
        size_t length;
        WAIT_UNTIL(ucp_stream_recv_request_test(receiving[i], &length) != UCS_INPROGRESS);
        DONE(receiving[i]);
        EQUAL(length, cuts[i + 1] - cuts[i]);
        EQUAL(got[i].length, length);
    }
    EXPECT(in, theirs(0));
    for (size_t i = 0; i < COUNT(sending); i++) DONE(sending[i]);
    DROP(out), DROP(in);
}

CASE(stream_partial, UCX | KINDS) {
    size_t total = total_of_sizes();
    buffer_t out = filled(from, total, mine(0)), in = blank(to, total + 100);
    ucs_status_ptr_t sending[COUNT(sizes)];
    outcome_t got;
    send_pieces(out, sending);
    for (size_t at = 0; at < total; at += got.length) {
        DONE(receive_stream(ep, slice(in, at, in.size - at), 1, 0, &got));
        CHECK(got.length > 0 && got.length <= total - at);
    }
    EXPECT(slice(in, 0, total), theirs(0));
    EXPECT_BLANK(slice(in, total, 100));
    for (size_t i = 0; i < COUNT(sending); i++) DONE(sending[i]);
    DROP(out), DROP(in);
}

/* A receive holds whole elements only, and the odd bytes wait for the next one. */
CASE(stream_whole_elements, UCX) {
    buffer_t out = filled(HOST, 32, mine(0)), in = blank(HOST, 64);
    outcome_t got;
    size_t at = 0;
    ucs_status_ptr_t receiving = receive_stream(ep, in, 8, 0, &got);
    barrier();
    DONE(send_stream(ep, slice(out, 0, 5)));
    exchange(ep, 1);
    CHECK(is_pending(receiving));
    barrier();
    DONE(send_stream(ep, slice(out, 5, 14)));
    DONE(send_stream(ep, slice(out, 19, 13)));
    while (true) {
        DONE(receiving);
        CHECK(got.length > 0 && got.length % 8 == 0);
        if ((at += got.length) >= out.size) break;
        receiving = receive_stream(ep, slice(in, at, in.size - at), 8, 0, &got);
    }
    EQUAL(at, out.size);
    EXPECT(slice(in, 0, at), theirs(0));
    DROP(out), DROP(in);
}

CASE(stream_poll_and_borrow, UCX | KINDS) {
    size_t total = total_of_sizes(), length;
    buffer_t out = filled(from, total, mine(0));
    ucs_status_ptr_t sending[COUNT(sizes)];
    ucp_stream_poll_ep_t ready[2];
    CHECK(ucp_stream_recv_data_nb(ep, &length) == NULL);
    barrier();
    send_pieces(out, sending);
    for (size_t at = 0; at < total;) {
        ssize_t count;
        WAIT_UNTIL((count = ucp_stream_worker_poll(worker, ready, COUNT(ready), 0)));
        EQUAL(count, 1);
        CHECK(ready[0].ep == ep);
        for (void *data; (data = ucp_stream_recv_data_nb(ep, &length)); at += length) {
            CHECK(UCS_PTR_IS_PTR(data));
            EXPECT(host_view(data, length), theirs(0) + at);
            ucp_stream_data_release(ep, data);
        }
    }
    for (size_t i = 0; i < COUNT(sending); i++) DONE(sending[i]);
    DROP(out);
}

/* Each pair of endpoints is a stream of its own. */
CASE(stream_per_endpoint, UCX | PAIR) {
    ucp_ep_h both[] = {ep, connect_peer(NULL)};
    buffer_t out = filled(HOST, 289, mine(0)), in = blank(HOST, 288);
    outcome_t got;
    ucs_status_ptr_t sending[] = {send_stream(both[0], slice(out, 0, 288)), send_stream(both[1], slice(out, 1, 288))};
    for (int i = 1; i >= 0; i--) {
        DONE(receive_stream(both[i], in, 1, UCP_STREAM_RECV_FLAG_WAITALL, &got));
        EXPECT(in, theirs(0) + i);
    }
    DONE(sending[0]);
    DONE(sending[1]);
    close_with_peer(both[1]);
    DROP(out), DROP(in);
}

/* Both ends write everything before either reads, as programs written for sockets do. */
CASE(stream_sends_need_no_receive, UCX | KINDS) {
    size_t total = total_of_sizes();
    buffer_t out = filled(from, 2 * total, mine(0)), in = blank(to, 2 * total);
    ucs_status_ptr_t sending[2 * COUNT(sizes)];
    outcome_t got;
    send_pieces(slice(out, 0, total), sending);
    send_pieces(slice(out, total, total), sending + COUNT(sizes));
    for (size_t i = 0; i < COUNT(sending); i++) DONE(sending[i]);
    barrier();
    DONE(receive_stream(ep, in, 1, UCP_STREAM_RECV_FLAG_WAITALL, &got));
    EXPECT(in, theirs(0));
    DROP(out), DROP(in);
}

/* By the time that a close has completed, in order or by force, the endpoint's receives have too. */
CASE(stream_receive_ends_before_its_close, 0) {
    buffer_t in = blank(HOST, 32);
    for (int forced = 0; forced < 2; forced++) {
        outcome_t got;
        ucp_ep_h brief = connect_peer(NULL);
        exchange(brief, 8);
        ucs_status_ptr_t receiving = rank ? NULL : receive_stream(brief, in, 1, 0, &got);
        if (!rank) {
            OK(forced ? force_close(brief) : finish(ucp_ep_close_nbx(brief, &plain)));
            STATUS(ucp_request_check_status(receiving), UCS_ERR_CANCELED);
            finish(receiving);
        }
        barrier();
        if (rank) force_close(brief);
    }
    EXPECT_BLANK(in);
    DROP(in);
}

/* Bytes that come before their endpoint is made show on it afterwards, and not before. Both ends are this worker's. */
CASE(stream_to_an_endpoint_made_later, UCX | ONCE, .proves = "self") {
    buffer_t out = filled(HOST, 288, mine(0)), in = blank(HOST, 288);
    ucp_worker_attr_t own = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    OK(ucp_worker_query(worker, &own));
    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_FLAGS,
        .address = own.address,
        .flags = UCP_EP_PARAMS_FLAGS_NO_LOOPBACK,
    };
    ucp_ep_h early, late;
    ucp_stream_poll_ep_t ready;
    outcome_t got;
    OK(ucp_ep_create(worker, &params, &early));
    DONE(send_stream(early, out));
    progress_for(0.01);
    EQUAL(ucp_stream_worker_poll(worker, &ready, 1, 0), 0);
    OK(ucp_ep_create(worker, &params, &late));
    WAIT_UNTIL(ucp_stream_worker_poll(worker, &ready, 1, 0));
    CHECK(ready.ep == late);
    DONE(receive_stream(late, in, 1, UCP_STREAM_RECV_FLAG_WAITALL, &got));
    EXPECT(in, mine(0));
    finish(ucp_ep_close_nbx(early, &plain));
    finish(ucp_ep_close_nbx(late, &plain));
    ucp_worker_release_address(worker, own.address);
    DROP(out), DROP(in);
}
