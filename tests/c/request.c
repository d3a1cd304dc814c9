/* Requests and callbacks, as Open MPI, MPICH and NVSHMEM use them. */
#include "harness/harness.h"

static size_t header_size(void) {
    ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};
    OK(ucp_context_query(context, &attr));
    return attr.request_size;
}

/* Open MPI keeps its own request in the area, and expects to find it again after reuse. */
CASE(request_area_survives_reuse, UCX | ONCE | SILENT) {
    enum { ROUNDS = 2000 };
    int reused = 0;
    for (int i = 0; i < ROUNDS; i++) {
        area_t *area = irecv(host_view(NULL, 0), 1);
        EQUAL(area->mark, AREA_MARK);
        reused += area->note == (uintptr_t)area;
        area->note = (uintptr_t)area;
        ucp_request_cancel(worker, area);
        STATUS(finish(area), UCS_ERR_CANCELED);
    }
    CHECK(reused > ROUNDS / 2);
}

/* Both let the operation finish. Only the older call still lets the callback run. */
CASE(request_free_and_release, UCX) {
    buffer_t out = filled(HOST, 288, mine(0)), in = blank(HOST, 2 * 288);
    outcome_t freed, released;
    ucp_request_free(irecv_masked(slice(in, 0, 288), 1, ALL_BITS, &freed));
    ucp_request_release(irecv_masked(slice(in, 288, 288), 1, ALL_BITS, &released));
    barrier();
    DONE(isend(out, 1));
    DONE(isend(out, 1));
    WAIT_UNTIL(released.calls);
    exchange(ep, 288);
    EQUAL(freed.calls, 0);
    EQUAL(released.calls, 1);
    EXPECT(slice(in, 0, 288), theirs(0));
    EXPECT(slice(in, 288, 288), theirs(0));
    DROP(out), DROP(in);
}

/* Clients fill in the area after the call, so a send either answers NULL or calls back later. */
CASE(request_send_calls_back_after_the_call, KINDS) {
    EACH_SIZE(size) {
        buffer_t out = filled(from, size, mine(0)), in = blank(to, size);
        outcome_t sent = {0};
        ucp_request_param_t param = noting_send(&sent);
        ucs_status_ptr_t receiving = irecv(in, 1);
        barrier();
        ucs_status_ptr_t sending = ucp_tag_send_nbx(ep, out.data, size, 1, &param);
        EQUAL(sent.calls, 0);
        DONE(sending);
        DONE(receiving);
        EQUAL(sent.calls, sending != NULL);
        EXPECT(in, theirs(0));
        DROP(out), DROP(in);
    }
}

CASE(request_immediate_completion, UCX | ONCE) {
    buffer_t out = filled(HOST, 8, mine(0)), in = blank(HOST, 16);
    outcome_t sent = {0}, got;
    ucp_request_param_t deferred = noting_send(&sent);
    deferred.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    exchange(ep, 8);
    ucs_status_ptr_t sending = ucp_tag_send_nbx(ep, out.data, 8, 1, &deferred);
    CHECK(UCS_PTR_IS_PTR(sending));
    DONE(sending);
    EQUAL(sent.calls, 1);
    DONE(isend(out, 2));
    await_arrival(2);

    /* What has arrived is called back inside the call, and there is still a request. */
    ucs_status_ptr_t receiving = irecv_masked(in, 1, ALL_BITS, &got);
    EQUAL(got.calls, 1);
    DONE(receiving);

    ucp_tag_recv_info_t info = {0};
    ucp_request_param_t at_once = {.op_attr_mask = UCP_OP_ATTR_FIELD_RECV_INFO, .recv_info.tag_info = &info};
    CHECK(ucp_tag_recv_nbx(worker, in.data + 8, 8, 0, 0, &at_once) == NULL);
    EQUAL(info.sender_tag, 2);
    EQUAL(info.length, 8);
    EXPECT(slice(in, 0, 8), theirs(0));
    EXPECT(slice(in, 8, 8), theirs(0));
    DROP(out), DROP(in);
}

/* A send that cannot finish at once is not started. */
/* MPICH finishes setting such a receive up only after the call. */
CASE(request_with_a_wildcard_calls_back_after_the_call, 0) {
    buffer_t out = filled(HOST, 8, mine(0)), in = blank(HOST, 8);
    outcome_t got;
    DONE(isend(out, 0x102));
    await_arrival(0x102);
    ucs_status_ptr_t receiving = irecv_masked(in, 2, 0xff, &got);
    EQUAL(got.calls, 0);
    DONE(receiving);
    EQUAL(got.calls, 1);
    EQUAL(got.tag, 0x102);
    EXPECT(in, theirs(0));
    DROP(out), DROP(in);
}

CASE(request_now_or_never, UCX | ONCE) {
    ucp_request_param_t now_or_never = {.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL};
    ucp_tag_recv_info_t info;
    buffer_t out = blank(HOST, 4 * MIB);
    exchange(ep, 8);
    STATUS(finish(ucp_tag_send_nbx(ep, out.data, out.size, 1, &now_or_never)), UCS_ERR_NO_RESOURCE);
    exchange(ep, 8);
    CHECK(!ucp_tag_probe_nb(worker, 1, ALL_BITS, false, &info));
    DROP(out);
}

/* MPI_Recv: uninitialised memory with no client area, and a return value that nobody reads. */
CASE(request_in_caller_memory, UCX) {
    size_t header = header_size();
    for (int early = 0; early < 2; early++)
        EACH_SIZE(size) {
            buffer_t out = filled(HOST, size, mine(0)), in = blank(HOST, size);
            char *send_room = memset(malloc(header), 0xFF, header),
                 *receive_room = memset(malloc(header), 0xFF, header);
            ucp_request_param_t send = {.op_attr_mask = UCP_OP_ATTR_FIELD_REQUEST, .request = send_room + header};
            ucp_request_param_t receive = {.op_attr_mask = UCP_OP_ATTR_FIELD_REQUEST, .request = receive_room + header};
            if (early) ucp_tag_recv_nbx(worker, in.data, size, 0, 0, &receive);
            barrier();
            ucs_status_ptr_t sending = ucp_tag_send_nbx(ep, out.data, size, 9, &send);
            CHECK(!sending || sending == send.request);
            if (!early) await_arrival(9), ucp_tag_recv_nbx(worker, in.data, size, 0, 0, &receive);
            ucp_tag_recv_info_t info = {0};
            WAIT_UNTIL(ucp_request_test(receive.request, &info) != UCS_INPROGRESS && !is_pending(sending));
            OK(ucp_tag_recv_request_test(receive.request, &info));
            EQUAL(info.sender_tag, 9);
            EQUAL(info.length, size);
            EXPECT(in, theirs(0));
            free(send_room), free(receive_room);
            DROP(out), DROP(in);
        }
}

typedef struct {
    buffer_t out, in;
    int received, sent;
} chain_t;

enum { CHAIN_LENGTH = 40 };

static void extend_chain(chain_t *chain);

static void on_chain_sent(void *request, ucs_status_t status, void *chain) {
    OK(status);
    ((chain_t *)chain)->sent++;
    ucp_request_free(request);
}

static void on_chain_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *noted) {
    chain_t *chain = noted;
    OK(status);
    EXPECT(slice(chain->in, 0, info->length), theirs(0) + chain->received);
    ucp_request_free(request);
    if (++chain->received < CHAIN_LENGTH) extend_chain(chain);
}

static void extend_chain(chain_t *chain) {
    const uint32_t always = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    ucp_request_param_t send = {.op_attr_mask = always, .cb.send = on_chain_sent, .user_data = chain};
    ucp_request_param_t receive = {.op_attr_mask = always, .cb.recv = on_chain_received, .user_data = chain};
    int n = chain->received;
    CHECK(UCS_PTR_IS_PTR(ucp_tag_send_nbx(ep, chain->out.data + n, n % 4 ? 8 : chain->in.size, n, &send)));
    CHECK(UCS_PTR_IS_PTR(ucp_tag_recv_nbx(worker, chain->in.data, chain->in.size, n, ALL_BITS, &receive)));
}

/* Each callback frees its own request and starts the next operations. */
CASE(request_callbacks_reenter, UCX | KINDS) {
    chain_t chain = {.out = filled(from, 70001 + CHAIN_LENGTH, mine(0)), .in = blank(to, 70001)};
    extend_chain(&chain);
    WAIT_UNTIL(chain.received == CHAIN_LENGTH && chain.sent == CHAIN_LENGTH);
    DROP(chain.out), DROP(chain.in);
}

static void free_own_request(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *unused) {
    ucp_request_free(request);
}

/* NVSHMEM polls a request that its callback has freed. */
CASE(request_stays_readable_once_freed, ONCE) {
    char byte = 0;
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK, .cb.recv = free_own_request};
    void *request = ucp_tag_recv_nbx(worker, &byte, 1, 1, ALL_BITS, &param);
    barrier();
    ucs_status_ptr_t sending = isend(host_view("x", 1), 1);
    WAIT_UNTIL(!is_pending(request));
    OK(ucp_request_check_status(request));
    EQUAL(byte, 'x');
    DONE(sending);
}

CASE(request_query, UCX | ONCE | KINDS) {
    buffer_t out = filled(from, 288, mine(0)), in = blank(to, 288);
    ucp_request_attr_t attr = {.field_mask = UCP_REQUEST_ATTR_FIELD_STATUS | UCP_REQUEST_ATTR_FIELD_MEM_TYPE};
    ucs_status_ptr_t sending = ucp_tag_send_sync_nbx(ep, out.data, out.size, 1, &plain);
    OK(ucp_request_query(sending, &attr));
    STATUS(attr.status, UCS_INPROGRESS);
    EQUAL(attr.mem_type == UCS_MEMORY_TYPE_HOST, from == HOST || from == PINNED);
    barrier();
    DONE(irecv(in, 1));
    WAIT_UNTIL(!is_pending(sending));
    OK(ucp_request_query(sending, &attr));
    OK(attr.status);
    DONE(sending);
    EXPECT(in, theirs(0));
    DROP(out), DROP(in);
}

/* MPICH does this when it cancels a send on MPI_COMM_SELF. */
CASE(request_cancel_ignores_what_is_no_request, ONCE) {
    buffer_t out = filled(from, 288, mine(0)), in = blank(to, 288);
    ucs_status_ptr_t receiving = irecv(in, 1);
    uint64_t junk[32];
    for (int byte = 0; byte < 256; byte++) {
        memset(junk, byte, sizeof junk);
        ucp_request_cancel(worker, &junk[16]);
    }
    barrier();
    DONE(isend(out, 1));
    DONE(receiving);
    EXPECT(in, theirs(0));
    DROP(out), DROP(in);
}
