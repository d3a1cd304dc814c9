/* Listeners. Every case can also run through one, with --listen. Each rank listens and dials here. */
#include "harness/harness.h"

static const char loopback[] = "127.0.0.1";

static void connect_and_query(const char *ip, sa_family_t family) {
    ucp_conn_request_h request = NULL;
    ucp_listener_h listener;
    outcome_t failure = {0};
    uint16_t port = 0;
    start_library();
    OK(listen_on(ip, &port, &request, &listener));
    uint16_t their_port = swap_number(port);
    ucp_ep_h client = connect_socket(ip, their_port, &failure);

    /* Sent before the server has even heard of the client. */
    buffer_t out = filled(HOST, 70001, mine(0)), in = blank(HOST, 70001);
    ucs_status_ptr_t sending = ucp_tag_send_nbx(client, out.data, out.size, 1, &plain);
    WAIT_UNTIL(request);
    ucp_conn_request_attr_t asking = {.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR |
                                                    UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID};
    OK(ucp_conn_request_query(request, &asking));
    EQUAL(asking.client_address.ss_family, family);
    EQUAL(asking.client_id, swap_number(getpid()));
    ucp_ep_h server = accept_request(worker, request, &failure);
    DONE(irecv(in, 1));
    DONE(sending);
    EXPECT(in, theirs(0));

    /* Connections outlive their listener. */
    ucp_listener_destroy(listener);
    exchange(server, 288);
    ucp_ep_attr_t ends = {.field_mask = UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR};
    OK(ucp_ep_query(client, &ends));
    EQUAL(port_of(&ends.remote_sockaddr), their_port);
    EQUAL(swap_number(port_of(&ends.local_sockaddr)), port_of(&asking.client_address));
    EQUAL(failure.calls, 0);
    barrier();

    /* The server hears of the client's close. */
    DONE(ucp_ep_close_nbx(client, &plain));
    WAIT_UNTIL(failure.calls);
    STATUS(failure.status, UCS_ERR_CONNECTION_RESET);
    force_close(server);
    barrier();
    EQUAL(failure.calls, 1);
    DROP(out), DROP(in);
}

CASE(listener_ipv4, UCX | PAIR | ONCE | BARE) { connect_and_query(loopback, AF_INET); }

CASE(listener_ipv6, UCX | PAIR | ONCE | BARE) {
    /* Stock UCX corrupts its heap when its TCP transport is of another family than the listener. */
    setenv("UCX_TCP_AF_PRIO", "inet6", true);
    connect_and_query("::1", AF_INET6);
}

/* What was sent meanwhile fails with the connection. */
CASE(listener_reject, UCX | PAIR | ONCE) {
    ucp_conn_request_h request = NULL;
    ucp_listener_h listener;
    outcome_t failure = {0};
    uint16_t port = 0;
    OK(listen_on(loopback, &port, &request, &listener));
    ucp_ep_h client = connect_socket(loopback, swap_number(port), &failure);
    ucs_status_ptr_t sending = ucp_tag_send_sync_nbx(client, "x", 1, 1, &plain);
    WAIT_UNTIL(request);
    OK(ucp_listener_reject(listener, request));
    WAIT_UNTIL(failure.calls);
    STATUS(failure.status, UCS_ERR_REJECTED);
    REFUSED(finish(sending));
    force_close(client);
    exchange(ep, 288);
    EQUAL(failure.calls, 1);
    ucp_listener_destroy(listener);
}

CASE(listener_port_in_use, UCX | ONCE | SILENT) {
    ucp_conn_request_h request;
    ucp_listener_h first, second;
    uint16_t port = 0;
    OK(listen_on(loopback, &port, &request, &first));
    STATUS(listen_on(loopback, &port, &request, &second), UCS_ERR_BUSY);
    ucp_listener_destroy(first);
}

/* The port is the case's own, bound and never listened on. */
CASE(listener_absent, UCX | ONCE) {
    struct sockaddr_storage storage;
    ucs_sock_addr_t address = socket_address(&storage, loopback, 0);
    int holder = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(holder, address.addr, address.addrlen) == 0);
    CHECK(getsockname(holder, (struct sockaddr *)&storage, &address.addrlen) == 0);
    outcome_t failure = {0};
    ucp_ep_h client = connect_socket(loopback, port_of(&storage), &failure);
    WAIT_UNTIL(failure.calls);
    REFUSED(failure.status);
    force_close(client);
    close(holder);
    exchange(ep, 288);
}

/* Servers hand connections to other workers, as UCX's own example does. */
CASE(listener_hands_to_another_worker, UCX | PAIR | ONCE) {
    ucp_worker_h other = new_worker(context, UCS_THREAD_MODE_SINGLE);
    ucp_conn_request_h request = NULL;
    ucp_listener_h listener;
    outcome_t failure = {0};
    uint16_t port = 0;
    progress_also(other);
    OK(listen_on(loopback, &port, &request, &listener));
    ucp_ep_h client = connect_socket(loopback, swap_number(port), &failure);
    WAIT_UNTIL(request);
    ucp_ep_h server = accept_request(other, request, &failure);
    buffer_t out = filled(HOST, 70001, mine(0)), in = blank(HOST, 70001);
    ucs_status_ptr_t receiving = ucp_tag_recv_nbx(other, in.data, in.size, 1, ALL_BITS, &plain);
    DONE(ucp_tag_send_nbx(client, out.data, out.size, 1, &plain));
    DONE(receiving);
    EXPECT(in, theirs(0));
    exchange(server, 288);
    barrier();
    force_close(client), force_close(server);
    progress_also(NULL);
    ucp_listener_destroy(listener);
    ucp_worker_destroy(other);
    DROP(out), DROP(in);
}

static void keep_endpoint(ucp_ep_h accepted, void *place) { *(ucp_ep_h *)place = accepted; }

/* The older kind of handler is given a finished endpoint. */
CASE(listener_accept_handler, PAIR | ONCE) {
    struct sockaddr_storage storage;
    ucp_ep_h server = NULL;
    ucp_listener_h listener;
    ucp_listener_params_t params = {
        .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER,
        .sockaddr = socket_address(&storage, loopback, 0),
        .accept_handler = {keep_endpoint, &server},
    };
    ucp_listener_attr_t attr = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    outcome_t failure = {0};
    OK(ucp_listener_create(worker, &params, &listener));
    OK(ucp_listener_query(listener, &attr));
    ucp_ep_h client = connect_socket(loopback, swap_number(port_of(&attr.sockaddr)), &failure);
    WAIT_UNTIL(server);
    exchange(client, 288);
    exchange(server, 70001);
    close_with_peer(server);
    force_close(client);
    ucp_listener_destroy(listener);
}
