/* Those who reach a worker's sockets without its address or its listener's secret. */
#include "harness/harness.h"
#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

static socklen_t local_name(struct sockaddr_un *name, const void *address) {
    ucp_worker_address_attr_t attr = {.field_mask = UCP_WORKER_ADDRESS_ATTR_FIELD_UID};
    OK(ucp_worker_address_query((ucp_address_t *)address, &attr));
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    return offsetof(struct sockaddr_un, sun_path) + 1 + sprintf(name->sun_path + 1, "ferrywire/%016lx", attr.worker_uid);
}

static bool is_hung_up(int socket) {
    char bytes[256];
    ssize_t count = recv(socket, bytes, sizeof bytes, MSG_DONTWAIT);
    return count == 0 || (count < 0 && errno != EAGAIN);
}

/* Junk, half a greeting and silence, at every socket that this process listens on. Silence is what takes the time. */
CASE(stranger_at_every_door, PAIR | ONCE) {
    enum { MOST_DESCRIPTORS = 64, CROWD = 300 };
    ucp_conn_request_h request = NULL;
    ucp_listener_h listener;
    uint16_t port = 0;
    OK(listen_on("127.0.0.1", &port, &request, &listener));
    exchange(ep, 8);
    int before = open_descriptors(), visitors[3 * MOST_DESCRIPTORS + CROWD], count = 0, doors = 0;
    buffer_t junk = filled(HOST, 4 * KIB, 0);
    for (int door = 0; door < MOST_DESCRIPTORS; door++) {
        int listens = 0, type;
        struct sockaddr_storage name;
        socklen_t size = sizeof listens, name_size = sizeof name;
        if (getsockopt(door, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) || !listens) continue;
        CHECK(!getsockopt(door, SOL_SOCKET, SO_TYPE, &type, &size) && !getsockname(door, (void *)&name, &name_size));
        /* The CUDA driver listens too. */
        if (name.ss_family == AF_UNIX && strncmp(((struct sockaddr_un *)&name)->sun_path + 1, "ferrywire/", 10)) continue;
        for (int nth = 0; nth < (doors == 1 ? CROWD : 3); nth++) {
            int visitor = visitors[count++] = socket(name.ss_family, type, 0);
            CHECK(connect(visitor, (void *)&name, name_size) == 0);
            if (nth == 0) send(visitor, junk.data, junk.size, MSG_NOSIGNAL);
            if (nth == 1) send(visitor, "ferrywi", 7, MSG_NOSIGNAL);
            progress();
        }
        doors++;
    }
    EQUAL(doors, 4);
    EACH_SIZE(size) exchange(ep, size);
    /* The service thread hears one caller at a time. */
    CHECK(open_descriptors() <= before + count + 256 + 1);
    for (int i = 0; i < count; i++) {
        while (!is_hung_up(visitors[i])) progress(), usleep(5000);
        close(visitors[i]);
    }
    EQUAL(open_descriptors(), before);
    CHECK(!request);
    exchange(ep, 288);
    ucp_listener_destroy(listener);
    DROP(junk);
}

/* Another user takes the name of a worker that has gone. It must be sent nothing, least of all a ring. */
CASE(stranger_takes_a_dead_workers_name, PAIR | ONCE) {
    if (geteuid()) skip("only root can act as another user");
    ucp_worker_h gone = new_worker(context, UCS_THREAD_MODE_SINGLE);
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    OK(ucp_worker_query(gone, &attr));
    void *address = memcpy(malloc(attr.address_length), attr.address, attr.address_length);
    ucp_worker_release_address(gone, attr.address);
    ucp_worker_destroy(gone);

    struct sockaddr_un name;
    if (seteuid(12345)) skip("this namespace has no other user");
    int door = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0);
    CHECK(!bind(door, (void *)&name, local_name(&name, address)) && !listen(door, 8) && !seteuid(0));
    outcome_t failure = {0};
    ucp_ep_h misled = connect_address(worker, address, &failure);
    REFUSED(finish(ucp_tag_send_nbx(misled, "private", 8, 1, &plain)));
    int caller = accept(door, NULL, NULL);
    CHECK(caller >= 0);
    EQUAL(recv(caller, &name, sizeof name, 0), 0);
    force_close(misled);
    close(caller), close(door), free(address);
    exchange(ep, 8);
}

/* Whether this process's service thread gives a snapshot to a caller that is `user`. */
static bool is_shown_to(uid_t user) {
    struct sockaddr_un name = {0};
    socklen_t size;
    for (int door = 0; strncmp(name.sun_path + 1, "ferrywire/service-", 18); door++) {
        CHECK(door < 1024);
        size = sizeof name;
        getsockname(door, (void *)&name, &size);
    }
    pid_t helper = fork_helper();
    if (helper) return !await_helper(helper);
    char inspect = 3, answer;
    int call = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    CHECK(!setuid(user) && !connect(call, (void *)&name, size));
    send(call, &inspect, 1, MSG_NOSIGNAL);
    _exit(recv(call, &answer, 1, 0) != 1);
}

CASE(stranger_may_not_inspect, PAIR | ONCE) {
    if (geteuid() || seteuid(12345) || seteuid(0)) skip("only root can act as another user");
    CHECK(is_shown_to(0) && !is_shown_to(12345));
    exchange(ep, 8);
}

/* Restarts the library, with no secret if `text` is NULL. */
static void take_secret(const char *text) {
    char path[] = "/tmp/ferrywire-secret-XXXXXX";
    stop_library();
    int file = mkstemp(path);
    CHECK(file >= 0 && dprintf(file, "%s\n", text ? text : "") > 0 && !close(file));
    setenv("FERRYWIRE_SECRET_FILE", text ? path : "", true);
    start_library();
    unlink(path);
}

static void try_secrets(const char *servers, const char *clients, bool admitted) {
    take_secret(rank ? clients : servers);
    ucp_conn_request_h request = NULL;
    ucp_listener_h listener;
    uint16_t port = 0;
    outcome_t failure = {0};
    if (!rank) OK(listen_on("127.0.0.1", &port, &request, &listener));
    port = swap_number(port);
    if (rank) ep = connect_socket("127.0.0.1", port, &failure);
    if (admitted) {
        WAIT_UNTIL(rank || request);
        if (!rank) ep = accept_request(worker, request, &failure);
        EACH_SIZE(size) exchange(ep, size);
        close_with_peer(ep);
    } else if (rank) {
        WAIT_UNTIL(failure.calls);
        STATUS(failure.status, UCS_ERR_REJECTED);
        force_close(ep);
    }
    ep = NULL;
    barrier();
    CHECK(rank || admitted == !!request);
    if (!rank) ucp_listener_destroy(listener);
}

CASE(stranger_lacks_the_shared_secret, PAIR | ONCE | BARE, .proves = "shm tcp") {
    const char *right = "correct horse battery", *wrong = "correct horse staple";
    try_secrets(right, wrong, false);
    try_secrets(right, NULL, false);
    try_secrets(NULL, right, false);
    try_secrets(right, right, true);
    setenv("UCX_TLS", "tcp", true);
    try_secrets(right, right, true);

    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_context_h refused;
    setenv("FERRYWIRE_SECRET_FILE", "/dev/null", true);
    REFUSED(ucp_init(&params, NULL, &refused));
    setenv("FERRYWIRE_SECRET_FILE", "/dev/null/absent", true);
    REFUSED(ucp_init(&params, NULL, &refused));
}
