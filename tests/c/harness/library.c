/* Bringing the library up and down, connecting, and waiting for requests. */
#include "harness.h"
#include <sched.h>

ucp_context_h context;
ucp_worker_h worker;
ucp_ep_h ep;
const ucp_request_param_t plain;

static ucp_worker_h second_worker;

static void mark_area(void *request) { *(area_t *)request = (area_t){.mark = AREA_MARK}; }

static void check_area(void *request) { EQUAL(((area_t *)request)->mark, AREA_MARK); }

ucp_context_h new_context(const char *transports) {
    ucp_params_t params = {
        .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_REQUEST_SIZE | UCP_PARAM_FIELD_REQUEST_INIT |
                      UCP_PARAM_FIELD_REQUEST_CLEANUP | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
        .features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_STREAM | UCP_FEATURE_RMA | UCP_FEATURE_AMO32 |
                    UCP_FEATURE_AMO64 | running->features,
        .request_size = sizeof(area_t),
        .request_init = mark_area,
        .request_cleanup = check_area,
        .mt_workers_shared = true,
    };
    ucp_config_t *config;
    ucp_context_h made;
    OK(ucp_config_read(NULL, NULL, &config));
    if (transports) OK(ucp_config_modify(config, "TLS", transports));
    OK(ucp_init(&params, config, &made));
    ucp_config_release(config);
    return made;
}

ucp_worker_h new_worker(ucp_context_h owner, ucs_thread_mode_t mode) {
    ucp_worker_params_t params = {
        .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE | UCP_WORKER_PARAM_FIELD_CLIENT_ID,
        .thread_mode = mode,
        .client_id = getpid(),
    };
    ucp_worker_h made;
    OK(ucp_worker_create(owner, &params, &made));
    return made;
}

void start_library(void) {
    context = new_context(NULL);
    worker = new_worker(context, UCS_THREAD_MODE_SINGLE);
}

void connect_ranks(void) {
    start_library();
    ep = connect_peer(NULL);
}

void stop_library(void) {
    if (ep && peer_is_gone()) force_close(ep);
    else if (ep) close_with_peer(ep);
    if (worker) ucp_worker_destroy(worker);
    if (context) ucp_cleanup(context);
    ep = NULL, worker = NULL, context = NULL;
}

void progress_also(ucp_worker_h other) { second_worker = other; }

void progress(void) {
    unsigned events = worker ? ucp_worker_progress(worker) : 0;
    if (second_worker) events += ucp_worker_progress(second_worker);
    if (!events) sched_yield();
}

void progress_for(double seconds) {
    for (double until = now() + seconds; now() < until;) progress();
}

void *swap_addresses(ucp_worker_h local) {
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    OK(ucp_worker_query(local, &attr));
    void *address = swap(attr.address, attr.address_length);
    ucp_worker_release_address(local, attr.address);
    return address;
}

static void note_send(void *request, ucs_status_t status, void *noted) {
    outcome_t *outcome = noted;
    outcome->calls++;
    outcome->status = status;
}

static void note_length(void *request, ucs_status_t status, size_t length, void *noted) {
    ((outcome_t *)noted)->length = length;
    note_send(request, status, noted);
}

static void note_receive(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *noted) {
    ((outcome_t *)noted)->tag = info->sender_tag;
    note_length(request, status, info->length, noted);
}

static void note_failure(void *noted, ucp_ep_h failed, ucs_status_t status) { note_send(NULL, status, noted); }

ucp_ep_params_t ep_params(outcome_t *failure) {
    return (ucp_ep_params_t){
        .field_mask = failure ? UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER : 0,
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {note_failure, failure},
    };
}

static ucp_ep_h create(ucp_worker_h local, ucp_ep_params_t params, uint64_t fields) {
    ucp_ep_h made;
    params.field_mask |= fields;
    OK(ucp_ep_create(local, &params, &made));
    return made;
}

ucp_ep_h connect_address(ucp_worker_h local, const void *address, outcome_t *failure) {
    ucp_ep_params_t params = ep_params(failure);
    params.address = address;
    return create(local, params, UCP_EP_PARAM_FIELD_REMOTE_ADDRESS);
}

ucp_ep_h connect_socket(const char *ip, uint16_t port, outcome_t *failure) {
    struct sockaddr_storage storage;
    ucp_ep_params_t params = ep_params(failure);
    params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER | UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID;
    params.sockaddr = socket_address(&storage, ip, port);
    return create(worker, params, UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR);
}

ucp_ep_h accept_request(ucp_worker_h local, ucp_conn_request_h request, outcome_t *failure) {
    ucp_ep_params_t params = ep_params(failure);
    params.conn_request = request;
    return create(local, params, UCP_EP_PARAM_FIELD_CONN_REQUEST);
}

static void keep_request(ucp_conn_request_h request, void *arrived) { *(ucp_conn_request_h *)arrived = request; }

ucs_status_t listen_on(const char *ip, uint16_t *port, ucp_conn_request_h *arrived, ucp_listener_h *listener) {
    struct sockaddr_storage storage;
    ucp_listener_params_t params = {
        .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
        .sockaddr = socket_address(&storage, ip, *port),
        .conn_handler = {keep_request, arrived},
    };
    ucs_status_t status = ucp_listener_create(worker, &params, listener);
    if (status != UCS_OK) return status;
    ucp_listener_attr_t attr = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    OK(ucp_listener_query(*listener, &attr));
    *port = port_of(&attr.sockaddr);
    return UCS_OK;
}

static ucp_ep_h connect_by_listener(outcome_t *failure) {
    if (rank) return connect_socket(options.listen, swap_number(0), failure);
    ucp_conn_request_h request = NULL;
    ucp_listener_h listener;
    uint16_t port = 0;
    OK(listen_on(options.listen, &port, &request, &listener));
    swap_number(port);
    WAIT_UNTIL(request);
    ucp_ep_h accepted = accept_request(worker, request, failure);
    ucp_listener_destroy(listener);
    return accepted;
}

ucp_ep_h connect_peer(outcome_t *failure) {
    /* An endpoint made by socket address hears of its peer's close, and needs a handler for that. */
    static outcome_t unread;
    if (options.listen) return connect_by_listener(failure ? failure : &unread);
    void *address = swap_addresses(worker);
    ucp_ep_h made = connect_address(worker, address, failure);
    free(address);
    return made;
}

void close_with_peer(ucp_ep_h closed) {
    DONE(ucp_ep_flush_nbx(closed, &plain));
    barrier();
    ucs_status_t status = finish(ucp_ep_close_nbx(closed, &plain));
    /* The peer may have closed first. */
    if (status != UCS_ERR_CONNECTION_RESET) OK(status);
    barrier();
}

ucs_status_t force_close(ucp_ep_h closed) {
    ucp_request_param_t force = with_flags(UCP_EP_CLOSE_FLAG_FORCE);
    return finish(ucp_ep_close_nbx(closed, &force));
}

bool is_pending(ucs_status_ptr_t request) {
    return UCS_PTR_IS_PTR(request) && ucp_request_check_status(request) == UCS_INPROGRESS;
}

ucs_status_t finish(ucs_status_ptr_t request) {
    if (!UCS_PTR_IS_PTR(request)) return UCS_PTR_STATUS(request);
    while (is_pending(request)) progress();
    ucs_status_t status = ucp_request_check_status(request);
    check_area(request);
    ucp_request_free(request);
    return status;
}

ucp_request_param_t with_flags(uint32_t flags) {
    return (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = flags};
}

ucp_request_param_t with_datatype(ucp_datatype_t datatype) {
    return (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE, .datatype = datatype};
}

enum { NOTING = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA };

ucp_request_param_t noting_send(outcome_t *outcome) {
    return (ucp_request_param_t){.op_attr_mask = NOTING, .cb.send = note_send, .user_data = outcome};
}

ucp_request_param_t noting_receive(outcome_t *outcome) {
    return (ucp_request_param_t){.op_attr_mask = NOTING, .cb.recv = note_receive, .user_data = outcome};
}

ucp_request_param_t noting_length(outcome_t *outcome) {
    return (ucp_request_param_t){.op_attr_mask = NOTING, .cb.recv_stream = note_length, .user_data = outcome};
}
