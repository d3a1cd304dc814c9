/* What clients assume about workers, their addresses and endpoints. */
#include "harness/harness.h"

/* MPICH copies 4096 bytes out of an address whatever its length, and has room for 110 in a port name. */
CASE(worker_address_size, ONCE | BARE) {
    static char padded[4096];
    ucp_address_t *address;
    size_t size;
    start_library();
    OK(ucp_worker_get_address(worker, &address, &size));
    CHECK(size <= 110);
    void *received = swap(memcpy(padded, address, sizeof padded), sizeof padded);
    ucp_worker_release_address(worker, address);
    ep = connect_address(worker, received, NULL);
    free(received);
    exchange(ep, 288);
}

/* Open MPI gives this address to ranks on other hosts. */
CASE(worker_network_only_address, UCX | PAIR | ONCE | BARE) {
    start_library();
    ucp_worker_attr_t attr = {
        .field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS | UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS,
        .address_flags = UCP_WORKER_ADDRESS_FLAG_NET_ONLY,
    };
    OK(ucp_worker_query(worker, &attr));
    void *received = swap(attr.address, attr.address_length);
    ucp_worker_release_address(worker, attr.address);
    ep = connect_address(worker, received, NULL);
    free(received);
    exchange(ep, 70001);
}

/* Older clients pass shorter structures, and Open MPI leaves unknown flag bits set. */
CASE(worker_reads_only_named_fields, UCX | ONCE | BARE) {
    ucp_params_t params;
    ucp_worker_params_t worker_params;
    ucp_ep_params_t endpoint_params;
    ucp_request_param_t param;
    memset(&params, 0xA5, sizeof params), memset(&worker_params, 0xA5, sizeof worker_params);
    memset(&endpoint_params, 0xA5, sizeof endpoint_params), memset(&param, 0xA5, sizeof param);
    params.field_mask = UCP_PARAM_FIELD_FEATURES;
    params.features = UCP_FEATURE_TAG;
    OK(ucp_init(&params, NULL, &context));
    worker_params.field_mask = UCP_WORKER_PARAM_FIELD_FLAGS;
    OK(ucp_worker_create(context, &worker_params, &worker));
    endpoint_params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    endpoint_params.address = swap_addresses(worker);
    ucp_ep_h bare;
    OK(ucp_ep_create(worker, &endpoint_params, &bare));
    free((void *)endpoint_params.address);

    /* These requests have no client area for finish() to check. */
    buffer_t out = filled(HOST, 70001, mine(0)), in = blank(HOST, 70001);
    param.op_attr_mask = 0;
    void *receiving = ucp_tag_recv_nbx(worker, in.data, in.size, 1, ALL_BITS, &param);
    void *sending = ucp_tag_send_sync_nbx(bare, out.data, out.size, 1, &param);
    WAIT_UNTIL(!is_pending(receiving) && !is_pending(sending));
    EXPECT(in, theirs(0));
    if (receiving) ucp_request_free(receiving);
    ucp_request_free(sending);
    barrier();
    ucp_ep_destroy(bare);
    DROP(out), DROP(in);
}

/* UCC divides by the estimate. */
CASE(worker_endpoint_estimate, UCX | ONCE | SILENT) {
    ucp_ep_evaluate_perf_attr_t attr = {.field_mask = UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME};
    double shorter = 0;
    for (size_t size = 0; size <= MIB; size += MIB) {
        OK(ucp_ep_evaluate_perf(ep, &(ucp_ep_evaluate_perf_param_t){UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE, size},
                                &attr));
        CHECK(attr.estimated_time > shorter);
        shorter = attr.estimated_time;
    }
}

/* Two workers of one process, driven by one thread. */
CASE(worker_to_its_sibling, UCX | ONCE | KINDS) {
    ucp_worker_h sibling = new_worker(context, UCS_THREAD_MODE_SINGLE);
    ucp_address_t *address;
    size_t address_size;
    OK(ucp_worker_get_address(sibling, &address, &address_size));
    ucp_ep_h across = connect_address(worker, address, NULL);
    ucp_worker_release_address(sibling, address);
    progress_also(sibling);
    EACH_SIZE(size) {
        buffer_t out = filled(from, size, mine(0)), in = blank(to, size);
        ucs_status_ptr_t receiving = ucp_tag_recv_nbx(sibling, in.data, size, 1, ALL_BITS, &plain);
        DONE(ucp_tag_send_nbx(across, out.data, size, 1, &plain));
        DONE(receiving);
        EXPECT(in, mine(0));
        DROP(out), DROP(in);
    }
    DONE(ucp_ep_close_nbx(across, &plain));
    progress_also(NULL);
    ucp_worker_destroy(sibling);
}
