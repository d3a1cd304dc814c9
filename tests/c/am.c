/* Active messages, through the current API. compat.c has the older one. */
#include "harness/harness.h"

enum { ID = 3, ANSWER_ID = 700, INBOX_SIZE = 32 };

/* A message as its handler met it. The handler keeps the data where it may, and copies it otherwise. */
typedef struct {
    buffer_t header;
    void *data;
    size_t length;
    uint64_t attr;
    ucp_ep_h reply;
} message_t;

typedef struct {
    message_t messages[INBOX_SIZE];
    int count;
} inbox_t;

static bool is_kept(const message_t *message) {
    return message->attr & (UCP_AM_RECV_ATTR_FLAG_RNDV | UCP_AM_RECV_ATTR_FLAG_DATA);
}

static void *duplicate(const void *bytes, size_t size) {
    void *copy = malloc(size + 1);
    return size ? memcpy(copy, bytes, size) : copy;
}

static ucs_status_t file_message(void *arg, const void *header, size_t header_length, void *data, size_t length,
                                 const ucp_am_recv_param_t *param) {
    inbox_t *inbox = arg;
    CHECK(inbox->count < INBOX_SIZE);
    message_t *message = &inbox->messages[inbox->count++];
    *message =
        (message_t){host_view(duplicate(header, header_length), header_length), data, length, param->recv_attr, NULL};
    if (param->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) message->reply = param->reply_ep;
    if (is_kept(message)) return UCS_INPROGRESS;
    message->data = duplicate(data, length);
    return UCS_OK;
}

/* Returns once the peer has its handler too. */
static void set_handler(unsigned id, uint32_t flags, ucp_am_recv_callback_t handler, void *arg) {
    ucp_am_handler_param_t param = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS | UCP_AM_HANDLER_PARAM_FIELD_CB |
                      UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = id,
        .flags = UCP_AM_FLAG_WHOLE_MSG | flags,
        .cb = handler,
        .arg = arg,
    };
    OK(ucp_worker_set_am_recv_handler(worker, &param));
    barrier();
}

static ucs_status_ptr_t send_am(ucp_ep_h through, unsigned id, buffer_t header, buffer_t payload, uint32_t flags) {
    ucp_request_param_t param = with_flags(flags);
    return ucp_am_send_nbx(through, id, header.data, header.size, payload.data, payload.size, &param);
}

/* Checks the payload, which goes to `to` memory if the library still holds it. */
static void consume(message_t *message, size_t size, uint64_t position) {
    EQUAL(message->length, size);
    free(message->header.data);
    if (!is_kept(message)) {
        EXPECT(host_view(message->data, size), position);
        free(message->data);
        return;
    }
    buffer_t in = blank(to, size);
    outcome_t got = {0};
    ucp_request_param_t param = noting_length(&got);
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_RECV_INFO;
    param.recv_info.length = &got.length;
    ucs_status_ptr_t receiving = ucp_am_recv_data_nbx(worker, message->data, in.data, size, &param);
    DONE(receiving);
    EQUAL(got.calls, receiving != NULL);
    EQUAL(got.length, size);
    EXPECT(in, position);
    DROP(in);
}

static void send_each_size(uint32_t handler_flags, uint32_t send_flags) {
    inbox_t inbox = {0};
    int n = 0;
    set_handler(ID, handler_flags, file_message, &inbox);
    EACH_SIZE(size) {
        if (!size && send_flags & UCP_AM_SEND_FLAG_RNDV) continue;
        buffer_t header = filled(HOST, size % 97, mine(1)), out = filled(from, size, mine(0));
        ucs_status_ptr_t sending = send_am(ep, ID, header, out, send_flags);
        WAIT_UNTIL(inbox.count > n);
        message_t *message = &inbox.messages[n++];
        if (send_flags) EQUAL(!!(message->attr & UCP_AM_RECV_ATTR_FLAG_RNDV), send_flags == UCP_AM_SEND_FLAG_RNDV);
        if (handler_flags & UCP_AM_FLAG_PERSISTENT_DATA) CHECK(is_kept(message));
        EQUAL(message->header.size, header.size);
        EXPECT(message->header, theirs(1));
        consume(message, size, theirs(0));
        DONE(sending);
        DROP(header), DROP(out);
    }
}

CASE(am_sizes, UCX | KINDS | BULK) { send_each_size(0, 0); }

CASE(am_eager, UCX | KINDS) { send_each_size(UCP_AM_FLAG_PERSISTENT_DATA, UCP_AM_SEND_FLAG_EAGER); }

CASE(am_rendezvous, UCX | KINDS | BULK) { send_each_size(0, UCP_AM_SEND_FLAG_RNDV); }

/* MPICH sizes its headers by this limit. */
CASE(am_longest_header, UCX) {
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER};
    OK(ucp_worker_query(worker, &attr));
    inbox_t inbox = {0};
    set_handler(ID, 0, file_message, &inbox);
    buffer_t header = filled(HOST, attr.max_am_header, mine(1)), out = filled(HOST, 70001, mine(0));
    ucs_status_ptr_t sending = send_am(ep, ID, header, out, 0);
    WAIT_UNTIL(inbox.count);
    EQUAL(inbox.messages[0].header.size, attr.max_am_header);
    EXPECT(inbox.messages[0].header, theirs(1));
    consume(&inbox.messages[0], out.size, theirs(0));
    DONE(sending);
    DROP(header), DROP(out);
}

/* Handlers run in the order sent, and what they keep is not disturbed by later messages. */
CASE(am_order_and_kept_data, KINDS) {
    static const size_t cycle[] = {70001, 8, 9000, 300};
    inbox_t inbox = {0};
    ucs_status_ptr_t sending[INBOX_SIZE];
    set_handler(ID, UCP_AM_FLAG_PERSISTENT_DATA, file_message, &inbox);
    buffer_t out = filled(from, cycle[0] + INBOX_SIZE, mine(0));
    for (int i = 0; i < INBOX_SIZE; i++) {
        uint32_t flags = UCP_AM_SEND_FLAG_COPY_HEADER | (i % 3 ? UCP_AM_SEND_FLAG_EAGER : 0);
        sending[i] = send_am(ep, ID, host_view(&i, sizeof i), slice(out, i, cycle[i % COUNT(cycle)]), flags);
    }
    WAIT_UNTIL(inbox.count == INBOX_SIZE);
    for (int i = INBOX_SIZE - 1; i >= 0; i--) {
        EQUAL(*(int *)inbox.messages[i].header.data, i);
        consume(&inbox.messages[i], cycle[i % COUNT(cycle)], theirs(0) + i);
    }
    for (int i = 0; i < INBOX_SIZE; i++) DONE(sending[i]);
    DROP(out);
}

static ucs_status_t ignore_message(void *count, const void *header, size_t header_length, void *data, size_t length,
                                   const ucp_am_recv_param_t *param) {
    ++*(int *)count;
    return UCS_OK;
}

/* Rendezvous data that the receiver turns down, in its handler or later, lets the sender finish. */
CASE(am_unwanted_data, UCX | KINDS) {
    buffer_t none = host_view(NULL, 0), out = filled(from, 70001, mine(0));
    int ignored = 0;
    set_handler(ID, 0, ignore_message, &ignored);
    DONE(send_am(ep, ID, none, out, UCP_AM_SEND_FLAG_RNDV));
    WAIT_UNTIL(ignored == 1);

    inbox_t inbox = {0};
    set_handler(ID, UCP_AM_FLAG_PERSISTENT_DATA, file_message, &inbox);
    ucs_status_ptr_t sending = send_am(ep, ID, none, out, UCP_AM_SEND_FLAG_RNDV);
    DONE(send_am(ep, ID, none, slice(out, 0, 288), UCP_AM_SEND_FLAG_EAGER));
    WAIT_UNTIL(inbox.count == 2);
    EXPECT(host_view(inbox.messages[1].data, 288), theirs(0));
    CHECK(is_pending(sending));
    barrier();
    for (int i = 0; i < 2; i++)
        ucp_am_data_release(worker, inbox.messages[i].data), free(inbox.messages[i].header.data);
    DONE(sending);
    DROP(out);
}

typedef struct {
    buffer_t in, answer;
    ucs_status_ptr_t receiving, answering;
    bool called;
} service_t;

static ucs_status_t serve(void *arg, const void *header, size_t header_length, void *data, size_t length,
                          const ucp_am_recv_param_t *param) {
    service_t *service = arg;
    CHECK(param->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP);
    service->receiving = ucp_am_recv_data_nbx(worker, data, service->in.data, length, &plain);
    service->answering = send_am(param->reply_ep, ANSWER_ID, host_view(NULL, 0), service->answer, 0);
    service->called = true;
    return UCS_INPROGRESS;
}

/* A handler fetches the data and answers, both before it returns. */
CASE(am_reply_from_the_handler, UCX | KINDS) {
    service_t service = {.in = blank(to, 70001), .answer = filled(from, 288, mine(1))};
    buffer_t out = filled(from, 70001, mine(0));
    inbox_t answers = {0};
    set_handler(ID, 0, serve, &service);
    set_handler(ANSWER_ID, 0, file_message, &answers);
    DONE(send_am(ep, ID, host_view(NULL, 0), out, UCP_AM_SEND_FLAG_REPLY | UCP_AM_SEND_FLAG_RNDV));
    WAIT_UNTIL(service.called && answers.count);
    CHECK(!answers.messages[0].reply);
    consume(&answers.messages[0], 288, theirs(1));
    DONE(service.receiving);
    DONE(service.answering);
    EXPECT(service.in, theirs(0));
    DROP(service.in), DROP(service.answer), DROP(out);
}

/* The server never learns the client's address: the reply endpoint is all that it has. */
CASE(am_reply_without_an_endpoint, UCX | PAIR | ONCE | BARE) {
    start_library();
    inbox_t inbox = {0};
    set_handler(ID, 0, file_message, &inbox);
    buffer_t none = host_view(NULL, 0), out = filled(HOST, 288, mine(0));
    void *address = swap_addresses(worker);
    ucp_ep_h client = rank ? connect_address(worker, address, NULL) : NULL;
    if (client) DONE(send_am(client, ID, none, out, UCP_AM_SEND_FLAG_REPLY));
    WAIT_UNTIL(inbox.count);
    if (!client) DONE(send_am(inbox.messages[0].reply, ID, none, out, 0));
    consume(&inbox.messages[0], 288, theirs(0));
    if (client) DONE(ucp_ep_close_nbx(client, &plain));
    free(address);
    DROP(out);
}

CASE(am_without_a_handler, 0) {
    buffer_t out = filled(HOST, 70001, mine(0));
    DONE(send_am(ep, ID, host_view(NULL, 0), slice(out, 0, 8), 0));
    DONE(send_am(ep, ID, host_view(NULL, 0), out, UCP_AM_SEND_FLAG_RNDV));
    exchange(ep, 288);
    DROP(out);
}

CASE(am_header_counts_toward_the_threshold, UCX | PAIR | ONCE | BARE) {
    setenv("UCX_RNDV_THRESH", "128", true);
    connect_ranks();
    inbox_t inbox = {0};
    set_handler(ID, 0, file_message, &inbox);
    for (int i = 0; i < 2; i++) {
        buffer_t header = filled(HOST, i ? 1 : 4000, mine(1)), out = filled(HOST, i ? 127 : 0, mine(0));
        ucs_status_ptr_t sending = send_am(ep, ID, header, out, 0);
        WAIT_UNTIL(inbox.count > i);
        CHECK(inbox.messages[i].attr & UCP_AM_RECV_ATTR_FLAG_RNDV);
        EXPECT(inbox.messages[i].header, theirs(1));
        consume(&inbox.messages[i], out.size, theirs(0));
        DONE(sending);
        DROP(header), DROP(out);
    }
}

typedef struct {
    uint64_t count;
    ucp_ep_h first_reply;
} tally_t;

static ucs_status_t count_message(void *arg, const void *header, size_t header_length, void *data, size_t length,
                                  const ucp_am_recv_param_t *param) {
    tally_t *tally = arg;
    CHECK(length == sizeof tally->count && !memcmp(data, &tally->count, length));
    if (!tally->count++) tally->first_reply = param->reply_ep;
    return UCS_OK;
}

/* A client makes an endpoint for each request. The server neither grows nor refuses it, and can still answer the first. */
CASE(am_reply_endpoints_come_and_go, PAIR | ONCE | BARE, .proves = "shm") {
    enum { ROUNDS = 70000 };
    start_library();
    tally_t tally = {0};
    set_handler(ID, 0, count_message, &tally);
    void *address = swap_addresses(worker);
    size_t heap = heap_in_use();
    for (uint64_t round = 0; rank && round < ROUNDS; round++) {
        ucp_ep_h brief = connect_address(worker, address, NULL);
        OK(finish(send_am(brief, ID, host_view(NULL, 0), host_view(&round, sizeof round), UCP_AM_SEND_FLAG_REPLY)));
        OK(round % 2 ? force_close(brief) : finish(ucp_ep_close_nbx(brief, &plain)));
    }
    WAIT_UNTIL(rank || tally.count == ROUNDS);
    if (heap_in_use() > heap + 2 * MIB) FAIL("the heap grew by %zu bytes", heap_in_use() - heap);
    if (!rank) DONE(send_am(tally.first_reply, ID, host_view(NULL, 0), host_view(&(uint64_t){0}, 8), 0));
    WAIT_UNTIL(tally.count);
    free(address);
}
