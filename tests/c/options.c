/* Options of workers and operations that few clients use. */
#include "harness/harness.h"

#include <sys/epoll.h>

static void start_with(ucp_worker_params_t params) {
    context = new_context(NULL);
    OK(ucp_worker_create(context, &params, &worker));
    void *address = swap_addresses(worker);
    ep = connect_address(worker, address, NULL);
    free(address);
}

CASE(option_event_set, UCX | ONCE | PAIR | BARE, .features = UCP_FEATURE_WAKEUP) {
    int set = epoll_create1(0), own;
    start_with((ucp_worker_params_t){.field_mask = UCP_WORKER_PARAM_FIELD_EVENT_FD | UCP_WORKER_PARAM_FIELD_USER_DATA,
                                     .event_fd = set,
                                     .user_data = &set});
    STATUS(ucp_worker_get_efd(worker, &own), UCS_ERR_UNSUPPORTED);
    exchange(ep, 8);
    barrier();
    char byte = 0;
    ucs_status_ptr_t request = rank ? NULL : irecv(host_view(&byte, 1), 1);
    if (!rank) WAIT_UNTIL(!ucp_worker_progress(worker) && ucp_worker_arm(worker) == UCS_OK);
    idle_barrier();
    if (rank) {
        DONE(isend(host_view("x", 1), 1));
        return;
    }
    struct epoll_event event;
    EQUAL(epoll_wait(set, &event, 1, 5000), 1);
    CHECK(event.data.ptr == &set);
    DONE(request);
    EQUAL(byte, 'x');
}

static ucs_status_t keep(void *kept, const void *header, size_t header_size, void *data, size_t size,
                         const ucp_am_recv_param_t *param) {
    *(void **)kept = data;
    return UCS_INPROGRESS;
}

CASE(option_am_alignment, UCX | ONCE | BARE) {
    start_with((ucp_worker_params_t){.field_mask = UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT, .am_alignment = 256});
    void *kept;
    OK(ucp_worker_set_am_recv_handler(
        worker,
        &(ucp_am_handler_param_t){.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                UCP_AM_HANDLER_PARAM_FIELD_ARG | UCP_AM_HANDLER_PARAM_FIELD_FLAGS,
                                  .flags = UCP_AM_FLAG_PERSISTENT_DATA,
                                  .cb = keep,
                                  .arg = &kept}));
    ucp_request_param_t eager = with_flags(UCP_AM_SEND_FLAG_EAGER);
    for (size_t size = 1; size < 100 * KIB; size *= 7) {
        buffer_t out = filled(HOST, size, mine(0)), in = blank(HOST, size);
        kept = NULL;
        idle_barrier();
        DONE(ucp_am_send_nbx(ep, 0, NULL, 0, out.data, size, &eager));
        WAIT_UNTIL(kept);
        EQUAL((uintptr_t)kept % 256, 0);
        EXPECT(host_view(kept, size), theirs(0));
        DONE(ucp_am_recv_data_nbx(worker, kept, in.data, size, &plain));
        EXPECT(in, theirs(0));
        barrier();
        DROP(out), DROP(in);
    }
}

/* Refused operations leave nothing behind, and accepted sends need no buffer afterwards. */
CASE(option_force_immediate, ONCE) {
    enum { MESSAGES = 2000 };
    ucp_request_param_t now = {.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL};
    int sent = 0, received = 0, number;
    STATUS(finish(ucp_tag_recv_nbx(worker, &number, sizeof number, 2, ALL_BITS, &now)), UCS_ERR_NO_RESOURCE);
    for (; sent < MESSAGES || received < MESSAGES; progress()) {
        if (sent < MESSAGES) sent += !ucp_tag_send_nbx(ep, &sent, sizeof sent, 1, &now);
        ucs_status_t status = finish(ucp_tag_recv_nbx(worker, &number, sizeof number, 1, ALL_BITS, &now));
        if (status == UCS_OK) EQUAL(number, received++);
        else STATUS(status, UCS_ERR_NO_RESOURCE);
    }
}

/* With a second ring and a receive that waits, progress leaves a message that has come early in its ring. */
CASE(option_force_immediate_takes_an_early_message, ONCE) {
    ucp_request_param_t now = {.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL};
    ucp_address_t *own;
    size_t size;
    OK(ucp_worker_get_address(worker, &own, &size));
    ucp_ep_h itself = connect_address(worker, own, NULL);
    ucp_worker_release_address(worker, own);
    for (int round = 0; round < 100; round++) {
        int number = -1;
        ucs_status_ptr_t waiting = ucp_tag_recv_nbx(worker, NULL, 0, 2, ALL_BITS, &plain), answer;
        DONE(ucp_tag_send_nbx(ep, &round, sizeof round, 1, &plain));
        for (; (answer = ucp_tag_recv_nbx(worker, &number, sizeof number, 1, ALL_BITS, &now)); progress())
            CHECK(answer == UCS_STATUS_PTR(UCS_ERR_NO_RESOURCE));
        EQUAL(number, round);
        DONE(ucp_tag_send_nbx(itself, NULL, 0, 2, &plain));
        DONE(waiting);
    }
}

/* A whole element, an empty one, and one of three strided blocks. */
CASE(option_scatter_gather_put, KINDS) {
    enum { LARGE = 70001, BLOCK = 100 };
    window_t window = open_window(blank(to, LARGE + 3 * BLOCK));
    buffer_t out = filled(from, LARGE + 5 * BLOCK, mine(0));
    void *buffers[] = {out.data, NULL, out.data + LARGE};
    size_t lengths[] = {LARGE, 0, BLOCK}, counts[] = {1, 1, 3}, strides[] = {0, 0, 2 * BLOCK};
    size_t totals[] = {LARGE, 0, 3 * BLOCK + 1};
    uint64_t addresses[] = {window.remote + 3 * BLOCK, 0, window.remote};
    ucp_rkey_h keys[] = {window.key, NULL, window.key};
    ucp_dt_local_sgl_t local = {UCP_DT_LOCAL_SGL_FIELD_BUFFERS | UCP_DT_LOCAL_SGL_FIELD_LENGTHS |
                                    UCP_DT_LOCAL_SGL_FIELD_COUNTS | UCP_DT_LOCAL_SGL_FIELD_STRIDES,
                                buffers,
                                lengths,
                                NULL,
                                counts,
                                strides};
    ucp_dt_remote_sgl_t remote = {UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS | UCP_DT_REMOTE_SGL_FIELD_LENGTHS |
                                      UCP_DT_REMOTE_SGL_FIELD_RKEYS,
                                  addresses, totals, keys};
    outcome_t outcome = {0};
    ucp_request_param_t param = noting_send(&outcome);
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE |
                          UCP_OP_ATTR_FIELD_REMOTE_COUNT;
    param.datatype = param.remote_datatype = ucp_dt_make_sgl();
    param.remote = &remote;
    param.remote_count = 3;

    STATUS(landed(ucp_put_nbx(ep, &local, 3, UCP_REMOTE_ADDR_INVALID, NULL, &param)), UCS_ERR_INVALID_PARAM);
    barrier();
    EXPECT_BLANK(window.local);
    barrier();
    totals[2]--;
    ucs_status_ptr_t request = ucp_put_nbx(ep, &local, 3, UCP_REMOTE_ADDR_INVALID, NULL, &param);
    OK(landed(request));
    EQUAL(outcome.calls, request != NULL);
    barrier();
    EXPECT(slice(window.local, 3 * BLOCK, LARGE), theirs(0));
    for (int i = 0; i < 3; i++) EXPECT(slice(window.local, i * BLOCK, BLOCK), theirs(0) + LARGE + 2 * i * BLOCK);
    close_window(window);
    DROP(out);
}
