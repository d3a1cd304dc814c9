/* Sends and receives in the order of a GPU stream. */
#include "harness/streams.h"

static ucs_status_ptr_t send_on(ferrywire_stream_t stream, buffer_t out, ucp_tag_t tag) {
    return EXTENSION(ferrywire_tag_send_on, stream, ep, out.data, out.size, tag, &plain);
}

static ucs_status_ptr_t receive_on(ferrywire_stream_t stream, buffer_t in, ucp_tag_t tag) {
    return EXTENSION(ferrywire_tag_recv_on, stream, ep, in.data, in.size, tag, ALL_BITS, &plain);
}

/* Several rounds through the same two buffers are queued before the first has begun. */
static void run_loop(ferrywire_stream_t stream, size_t size) {
    enum { ROUNDS = 3 };
    /* A driver waits for the stream before it copies to pageable memory. */
    buffer_t out = blank(from == HOST ? PINNED : from, size), in = blank(to == HOST ? PINNED : to, size);
    buffer_t sources[ROUNDS], results[ROUNDS];
    ucs_status_ptr_t requests[2 * ROUNDS];
    for (int n = 0; n < ROUNDS; n++) sources[n] = filled(DEVICE, size, mine(n)), results[n] = blank(DEVICE, size);
    for (int n = 0; n < ROUNDS; n++) {
        copy_on(stream, out, sources[n]);
        requests[2 * n] = send_on(overlapping(stream), out, 1);
        requests[2 * n + 1] = receive_on(stream, in, 1);
        copy_on(stream, results[n], in);
    }
    EQUAL(CALL(cuStreamQuery, stream.handle), NOT_READY);
    for (size_t i = 0; i < COUNT(requests); i++) DONE(requests[i]);
    barrier();
    CU(cuStreamSynchronize, stream.handle);
    for (int n = 0; n < ROUNDS; n++) EXPECT(results[n], theirs(n)), DROP(sources[n]), DROP(results[n]);
    DROP(out), DROP(in);
}

CASE(ordered_loop, GPU | KINDS | BULK) {
    ferrywire_stream_t stream = new_stream();
    EACH_SIZE(size) run_loop(stream, size);
    end_stream(stream);
}

/* Only a real driver's queue fills up. */
CASE(ordered_needs_no_progress, GPU | ONCE) {
    static ucs_status_ptr_t requests[3000];
    ferrywire_stream_t stream = new_stream();
    for (size_t size = 288; size < 4 * MIB; size *= 3701) {
        buffer_t out = filled(DEVICE, size, mine(0)), in = blank(DEVICE, size);
        size_t count = gpu_is_simulated() || size > MIB ? 6 : COUNT(requests);
        if (rank) usleep(20000);
        for (size_t i = 0; i < count; i += 2)
            requests[i] = send_on(overlapping(stream), out, 1), requests[i + 1] = receive_on(stream, in, 1);
        SYNCHRONIZE(stream);
        EXPECT(in, theirs(0));
        for (size_t i = 0; i < count; i++) DONE(requests[i]);
        DROP(out), DROP(in);
    }
    end_stream(stream);
}

CASE(ordered_on_the_default_stream, GPU | ONCE) {
    if (gpu_is_simulated()) skip("the simulated driver takes work on the default stream for a misuse");
    from = to = DEVICE;
    EACH_SIZE(size) run_loop((ferrywire_stream_t){NULL, rocm ? FERRYWIRE_STREAM_HIP : 0}, size);
}

/* Streams share a few hardware queues, and the library's copies must never queue behind a stream that waits for them. */
CASE(ordered_among_many_streams, GPU | ONCE) {
    ferrywire_stream_t streams[12];
    from = to = DEVICE;
    for (size_t i = 0; i < COUNT(streams); i++) streams[i] = new_stream();
    for (size_t i = 0; i < 2 * COUNT(streams); i++) run_loop(streams[i / 2], i % 2 ? 288 : MIB);
    for (size_t i = 0; i < COUNT(streams); i++) end_stream(streams[i]);
}

/* Each held stream has copies to and from the host queued behind it, which take up the copy engines' queues. */
CASE(ordered_on_all_streams_at_once, GPU | ONCE) {
    enum { STREAMS = 7 };
    ferrywire_stream_t streams[STREAMS + 1];
    for (int i = 0; i <= STREAMS; i++) streams[i] = new_stream();
    for (size_t size = 288; size < 4 * MIB; size *= 100) {
        buffer_t out[STREAMS], in[STREAMS], seen[STREAMS];
        ucs_status_ptr_t requests[2 * STREAMS];
        for (int i = 0; i < STREAMS; i++)
            out[i] = filled(DEVICE, size, mine(i)), in[i] = blank(DEVICE, size), seen[i] = blank(PINNED, size);
        /* The forwarded runtime has CUDA's queues and, like AMD's, no kernel of ours. */
        int used = rocm && !gpu_is_simulated() ? 1 : STREAMS;
        for (int i = 0; i < used; i++) {
            requests[2 * i] = receive_on(overlapping(streams[i]), in[i], i);
            requests[2 * i + 1] = send_on(streams[i], out[i], i);
            copy_on(streams[i], seen[i], in[i]);
            copy_on(streams[i], out[i], seen[i]);
        }
        if (!rocm) STATUS(UCS_PTR_STATUS(receive_on(streams[STREAMS], in[0], 99)), UCS_ERR_NO_MEMORY);
        for (int i = 0; i < 2 * used; i++) DONE(requests[i]);
        for (int i = 0; i < used; i++) CU(cuStreamSynchronize, streams[i].handle);
        for (int i = 0; i < used; i++) EXPECT(out[i], theirs(i));
        for (int i = 0; i < STREAMS; i++) DROP(out[i]), DROP(in[i]), DROP(seen[i]);
    }
    for (int i = 0; i <= STREAMS; i++) end_stream(streams[i]);
}

/* A stream that waits for its message holds up neither another stream nor ordinary operations. */
CASE(ordered_streams_are_independent, GPU | ONCE) {
    ferrywire_stream_t waiting = new_stream(), sending = new_stream();
    buffer_t out = filled(DEVICE, MIB, mine(0)), late = blank(DEVICE, MIB), early = blank(DEVICE, MIB);
    buffer_t pageable = blank(HOST, 288);
    ucs_status_ptr_t first = receive_on(waiting, late, 1), second = receive_on(waiting, pageable, 2);
    ucs_status_ptr_t ordinary = irecv(early, 3);
    DONE(isend(out, 3));
    DONE(ordinary);
    DONE(send_on(sending, slice(out, 0, 288), 2));
    barrier();
    CHECK(is_pending(first) && is_pending(second));
    EXPECT_BLANK(pageable);
    barrier();
    DONE(send_on(sending, out, 1));
    DONE(first);
    DONE(second);
    end_stream(waiting), end_stream(sending);
    EXPECT(late, theirs(0)), EXPECT(early, theirs(0)), EXPECT(pageable, theirs(0));
    DROP(out), DROP(late), DROP(early), DROP(pageable);
}

CASE(ordered_calls_can_be_taken_back, GPU | ONCE) {
    ferrywire_stream_t stream = new_stream();
    buffer_t out = filled(DEVICE, MIB, mine(0)), in = blank(DEVICE, MIB);
    ucs_status_ptr_t posted = receive_on(stream, in, 1), offered = send_on(stream, out, 2);
    ucs_status_ptr_t unreached[] = {receive_on(stream, in, 3), send_on(stream, out, 4)};
    for (size_t i = 0; i < COUNT(unreached); i++) {
        ucp_request_cancel(worker, unreached[i]);
        STATUS(finish(unreached[i]), UCS_ERR_CANCELED);
    }
    TIME_OUT(posted, 0.02);
    TIME_OUT(offered, 0.05);
    STATUS(finish(posted), UCS_ERR_TIMED_OUT);
    STATUS(finish(offered), UCS_ERR_TIMED_OUT);
    stream.flags |= 1 << 20;
    STATUS(UCS_PTR_STATUS(send_on(stream, out, 1)), UCS_ERR_INVALID_PARAM);
    end_stream(stream);
    barrier();
    exchange(ep, 8);
    barrier();
    CHECK(!ucp_tag_probe_nb(worker, 0, 0, false, &(ucp_tag_recv_info_t){0}));
    EXPECT_BLANK(in);
    DROP(out), DROP(in);
}

/* What the peer sent before it died still arrives, and everything else fails. */
CASE(ordered_stream_outlives_its_peer, GPU | PAIR) {
    ferrywire_stream_t stream = new_stream();
    buffer_t out = filled(DEVICE, MIB, mine(0)), in = blank(DEVICE, MIB), last = blank(DEVICE, 8);
    exchange(ep, 8);
    if (rank) {
        DONE(isend(slice(out, 0, 8), 3));
        barrier();
        for (;;) progress();
    }
    ucs_status_ptr_t failing[] = {receive_on(overlapping(stream), in, 1), send_on(stream, out, 2),
                                  receive_on(stream, in, 1), send_on(stream, out, 2)};
    ucs_status_ptr_t arrived = receive_on(stream, last, 3);
    await_arrival(3);
    barrier();
    kill_peer();
    for (size_t i = 0; i < COUNT(failing); i++) REFUSED(finish(failing[i]));
    DONE(arrived);
    end_stream(stream);
    EXPECT(last, theirs(0));
    DROP(out), DROP(in), DROP(last);
}

CASE(ordered_stream_outlives_its_worker, GPU | ONCE | SILENT) {
    ferrywire_stream_t stream = new_stream();
    buffer_t in = blank(DEVICE, 288);
    ucp_worker_h doomed = new_worker(context, UCS_THREAD_MODE_SINGLE);
    ucp_address_t *address;
    OK(ucp_worker_get_address(doomed, &address, &(size_t){0}));
    ucp_ep_h own = connect_address(doomed, address, NULL);
    ucp_worker_release_address(doomed, address);
    CHECK(is_pending(EXTENSION(ferrywire_tag_recv_on, stream, own, in.data, in.size, 1, ALL_BITS, &plain)));
    ucp_worker_destroy(doomed);
    end_stream(stream);
    EXPECT_BLANK(in);
    DROP(in);
}
