/* Tagged messages: sizes, MPI's matching order, truncation, synchronous sends, probes, cancelling. */
#include "harness/harness.h"
#include <sys/mman.h>

CASE(tag_expected, UCX | ANY_TO_ANY | BULK) {
    EACH_SIZE(size) {
        buffer_t out = filled(from, size, mine(0)), in = blank(to, size + 9);
        outcome_t got;
        ucs_status_ptr_t receiving = irecv_masked(in, size, ALL_BITS, &got);
        barrier();
        DONE(isend(out, size));
        /* Completion gives the buffer back, so this must not reach the peer. */
        fill(out, mine(1));
        DONE(receiving);
        EQUAL(got.calls, 1);
        EQUAL(got.tag, size);
        EQUAL(got.length, size);
        EXPECT(slice(in, 0, size), theirs(0));
        EXPECT_BLANK(slice(in, size, 9));
        DROP(out), DROP(in);
    }
}

CASE(tag_unexpected, UCX | KINDS | BULK) {
    EACH_SIZE(size) {
        buffer_t out = filled(from, size, mine(0)), in = blank(to, size);
        ucs_status_ptr_t sending = isend(out, size);
        await_arrival(size);
        DONE(irecv(in, size));
        EXPECT(in, theirs(0));
        DONE(sending);
        DROP(out), DROP(in);
    }
}

/* More than two of the largest fragments of any pipeline. */
CASE(tag_large, UCX | KINDS | BULK) { exchange(ep, 9 * MIB + 5); }

/* Each small size, and both sides of each size where a protocol might change. */
CASE(tag_size_boundaries, UCX | BULK) {
    for (size_t size = 0; size <= 130; size++) exchange(ep, size);
    for (size_t power = 256; power <= 512 * KIB; power *= 2)
        for (size_t size = power - 1; size <= power + 1; size++) exchange(ep, size);
}

/* A short message does not overtake a long one, whether its receive came early or late. */
CASE(tag_order, UCX | KINDS) {
    enum { MESSAGES = 24, LONGEST = 140001 };
    static const size_t cycle[] = {LONGEST, 8, 9000, 0, 300};
    buffer_t out = filled(from, LONGEST + MESSAGES, mine(0)), in = blank(to, MESSAGES * LONGEST);
    ucs_status_ptr_t sending[MESSAGES], receiving[MESSAGES];
    outcome_t got[MESSAGES];
    for (int i = 0; i < MESSAGES / 2; i++)
        receiving[i] = irecv_masked(slice(in, i * LONGEST, LONGEST), 7, ALL_BITS, &got[i]);
    barrier();
    for (int i = 0; i < MESSAGES; i++) sending[i] = isend(slice(out, i, cycle[i % COUNT(cycle)]), 7);
    await_arrival(7);
    for (int i = MESSAGES / 2; i < MESSAGES; i++)
        receiving[i] = irecv_masked(slice(in, i * LONGEST, LONGEST), 7, ALL_BITS, &got[i]);
    for (int i = 0; i < MESSAGES; i++) {
        DONE(receiving[i]);
        DONE(sending[i]);
        EQUAL(got[i].length, cycle[i % COUNT(cycle)]);
        EXPECT(slice(in, i * LONGEST, got[i].length), theirs(0) + i);
    }
    DROP(out), DROP(in);
}

/* Receives in the order posted, each with the index of the message that it must get. */
static const ucp_tag_t sent_tags[] = {0x1100000001, 0x2200000001, 0x1100000002, 0x1100000001, 0x3300000003, ALL_BITS};
static const struct {
    ucp_tag_t tag, mask;
    int message;
} masked_receives[] = {
    {0x9900000002, 0xFF, 2},         /* tag bits outside the mask do not count */
    {0x1100000000, 0xFF00000000, 0}, /* an older wildcard comes before a newer exact receive */
    {0x1100000001, ALL_BITS, 3},     {ALL_BITS, ALL_BITS, 5}, {0x1234, 0, 1}, {0, 0, 4},
};

static void match_masks(bool messages_first) {
    enum { N = COUNT(sent_tags), SIZE = 40 };
    buffer_t out = filled(HOST, SIZE + N, mine(0)), in = blank(HOST, N * SIZE);
    ucs_status_ptr_t sending[N], receiving[N];
    outcome_t got[N];
    for (int i = 0; messages_first && i < N; i++) sending[i] = isend(slice(out, i, SIZE), sent_tags[i]);
    if (messages_first) await_arrival(sent_tags[N - 1]);
    for (int i = 0; i < N; i++)
        receiving[i] =
            irecv_masked(slice(in, i * SIZE, SIZE), masked_receives[i].tag, masked_receives[i].mask, &got[i]);
    barrier();
    for (int i = 0; !messages_first && i < N; i++) sending[i] = isend(slice(out, i, SIZE), sent_tags[i]);
    for (int i = 0; i < N; i++) {
        DONE(receiving[i]);
        DONE(sending[i]);
        EQUAL(got[i].tag, sent_tags[masked_receives[i].message]);
        EXPECT(slice(in, i * SIZE, SIZE), theirs(0) + masked_receives[i].message);
    }
    DROP(out), DROP(in);
}

CASE(tag_masks_expected, UCX) { match_masks(false); }

CASE(tag_masks_unexpected, UCX) { match_masks(true); }

/* The receiver learns the tag and the full length, the sender succeeds, and the link carries on. */
static void truncate_each_size(bool check_prefix) {
    for (int early = 0; early < 2; early++)
        EACH_SIZE(size) {
            if (!size) continue;
            buffer_t out = filled(from, size, mine(0)), in = blank(to, size / 2);
            outcome_t got;
            ucs_status_ptr_t receiving = early ? irecv_masked(in, 0x50, 0xF0, &got) : NULL;
            barrier();
            ucs_status_ptr_t sending = isend(out, 0x55);
            if (!early) await_arrival(0x55), receiving = irecv_masked(in, 0x50, 0xF0, &got);
            STATUS(finish(receiving), UCS_ERR_MESSAGE_TRUNCATED);
            DONE(sending);
            STATUS(got.status, UCS_ERR_MESSAGE_TRUNCATED);
            EQUAL(got.tag, 0x55);
            EQUAL(got.length, size);
            if (check_prefix) EXPECT(in, theirs(0));
            DROP(out), DROP(in);
        }
    exchange(ep, 288);
}

CASE(tag_truncated, UCX) { truncate_each_size(false); }

CASE(tag_truncated_keeps_what_fits, KINDS) { truncate_each_size(true); }

/* Lengths have 64 bits. Only the start of this message is received, so the rest is never touched. */
CASE(tag_length_over_4gib, 0) {
    const size_t size = 4096 * MIB + 4097;
    char *huge = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(huge != MAP_FAILED);
    buffer_t in = blank(HOST, MIB);
    outcome_t got;
    fill(host_view(huge, in.size), mine(0));
    ucs_status_ptr_t receiving = irecv_masked(in, 1, ALL_BITS, &got);
    DONE(isend(host_view(huge, size), 1));
    STATUS(finish(receiving), UCS_ERR_MESSAGE_TRUNCATED);
    EQUAL(got.length, size);
    EXPECT(in, theirs(0));
    munmap(huge, size);
    DROP(in);
}

CASE(tag_synchronous, UCX | KINDS) {
    EACH_SIZE(size) {
        buffer_t out = filled(from, size, mine(0)), in = blank(to, size);
        ucs_status_ptr_t sending = ucp_tag_send_sync_nbx(ep, out.data, size, 3, &plain);
        await_arrival(3);
        barrier();
        /* A round trip behind it: an acknowledgement sent on arrival would be here by now. */
        exchange(ep, 1);
        CHECK(is_pending(sending));
        barrier();
        DONE(irecv(in, 3));
        DONE(sending);
        EXPECT(in, theirs(0));
        DROP(out), DROP(in);
    }
}

/* A removed message is hidden from later probes and receives, and still arrives whole. */
CASE(tag_probe, UCX | KINDS) {
    ucp_tag_recv_info_t info;
    EACH_SIZE(size) {
        buffer_t out = filled(from, size + 1, mine(0)), first = blank(to, size), second = blank(to, size);
        CHECK(!ucp_tag_probe_nb(worker, 0, 0, false, &info));
        barrier();
        ucs_status_ptr_t sending[] = {isend(slice(out, 0, size), 0x21), isend(slice(out, 1, size), 0x22)};
        await_arrival(0x22);
        CHECK(!ucp_tag_probe_nb(worker, 0x30, 0xF0, true, &info));
        ucp_tag_message_h message = ucp_tag_probe_nb(worker, 0x20, 0xF0, true, &info);
        CHECK(message);
        EQUAL(info.sender_tag, 0x21);
        EQUAL(info.length, size);
        CHECK(!ucp_tag_probe_nb(worker, 0x21, ALL_BITS, false, &info));
        DONE(ucp_tag_recv_nbx(worker, second.data, size, 0x20, 0xF0, &plain));
        DONE(ucp_tag_msg_recv_nbx(worker, first.data, size, message, &plain));
        EXPECT(first, theirs(0));
        EXPECT(second, theirs(0) + 1);
        DONE(sending[0]);
        DONE(sending[1]);
        DROP(out), DROP(first), DROP(second);
    }
}

CASE(tag_cancel_receive, UCX | KINDS) {
    buffer_t out = filled(from, 288, mine(0)), unwanted = blank(to, 288), in = blank(to, 288);
    outcome_t canceled, got;
    ucs_status_ptr_t first = irecv_masked(unwanted, 5, ALL_BITS, &canceled),
                     second = irecv_masked(in, 5, ALL_BITS, &got);
    ucp_request_cancel(worker, first);
    EQUAL(canceled.calls, 1);
    STATUS(canceled.status, UCS_ERR_CANCELED);
    STATUS(finish(first), UCS_ERR_CANCELED);
    barrier();
    DONE(isend(out, 5));
    WAIT_UNTIL(got.calls);
    ucp_request_cancel(worker, second);
    DONE(second);
    EQUAL(got.calls + canceled.calls, 2);
    EXPECT(in, theirs(0));
    EXPECT_BLANK(unwanted);
    DROP(out), DROP(unwanted), DROP(in);
}

/* A send that nobody has asked for can be taken back, and is then never delivered. */
CASE(tag_cancel_send, KINDS) {
    buffer_t out = filled(from, MIB, mine(0));
    ucp_tag_recv_info_t info;
    ucs_status_ptr_t sending = ucp_tag_send_sync_nbx(ep, out.data, out.size, 5, &plain);
    await_arrival(5);
    barrier();
    ucp_request_cancel(worker, sending);
    STATUS(finish(sending), UCS_ERR_CANCELED);
    DROP(out);
    exchange(ep, 288);
    CHECK(!ucp_tag_probe_nb(worker, 5, ALL_BITS, false, &info));
}

/* Far more than a receiver should store, and the last message is the first that it asks for. */
static void flood(int messages, size_t size, size_t most_held) {
    buffer_t out = filled(HOST, size + messages, mine(0)), in = blank(HOST, size);
    ucs_status_ptr_t *sending = calloc(messages, sizeof *sending);
    size_t heap = heap_in_use();
    for (int i = 0; i < messages; i++) sending[i] = isend(slice(out, i, size), i == messages - 1);
    DONE(irecv(in, 1));
    if (most_held && heap_in_use() > heap + most_held) FAIL("the heap grew by %zu bytes", heap_in_use() - heap);
    EXPECT(in, theirs(0) + messages - 1);
    for (int i = 0; i < messages - 1; i++) {
        DONE(irecv(in, 0));
        size_t checked = size < 64 ? size : 64;
        EXPECT(slice(in, size - checked, checked), theirs(0) + i + size - checked);
    }
    for (int i = 0; i < messages; i++) DONE(sending[i]);
    free(sending);
    DROP(out), DROP(in);
}

CASE(tag_flood_small, UCX) { flood(20000, 8, 0); }

/* Each message may take 1 KiB for its records as a send and as an arrival, since each rank has both. */
CASE(tag_flood_past_the_budget, PAIR | ONCE | BARE) {
    FILE *log = tmpfile();
    CHECK(log && dup2(fileno(log), STDERR_FILENO) >= 0);
    setenv("FERRYWIRE_MAX_UNEXPECTED", "16m", true);
    connect_ranks();
    flood(40000, 8, 40000 * KIB);
    barrier();
    flood(40000, 4 * KIB, 40000 * KIB + 17 * MIB);
    char text[4096] = {0};
    CHECK(pread(fileno(log), text, sizeof text - 1, 0) > 0);
    const char *warning = strstr(text, "FERRYWIRE_MAX_UNEXPECTED");
    CHECK(warning && !strstr(warning + 1, "FERRYWIRE_MAX_UNEXPECTED"));
    fclose(log);
}

/* MPI calls such a program unsafe, but there are many. */
CASE(tag_blocking_sends_before_any_receive, UCX | PAIR | ONCE) {
    enum { MESSAGES = 40000, SIZE = 4096 };
    buffer_t out = filled(HOST, SIZE + MESSAGES, mine(0)), in = blank(HOST, SIZE);
    for (int i = 0; i < MESSAGES; i++) DONE(isend(slice(out, i, SIZE), 1));
    for (int i = 0; i < MESSAGES; i++) {
        DONE(irecv(in, 1));
        EXPECT(slice(in, SIZE - 64, 64), theirs(0) + i + SIZE - 64);
    }
    DROP(out), DROP(in);
}

/* The same with the hint that Open MPI gives, which covers longer ones. Neither rank has a receive while its send lasts. */
CASE(tag_fast_completion_needs_no_receive, UCX | ONCE) {
    ucp_request_param_t fast = {.op_attr_mask = UCP_OP_ATTR_FLAG_FAST_CMPL};
    exchange(ep, 8);
    for (size_t size = 16 * KIB; size <= 256 * KIB; size *= 2) {
        buffer_t out = filled(HOST, size - 1, mine(size)), in = blank(HOST, size - 1);
        DONE(ucp_tag_send_nbx(ep, out.data, out.size, 1, &fast));
        fill(out, 0);
        DONE(irecv(in, 1));
        EXPECT(in, theirs(size));
        DROP(out), DROP(in);
    }
}

/* Any other send of such a length is copied once, and so is a longer one with the hint. */
CASE(tag_fast_completion_has_a_limit, PAIR | ONCE, .proves = "shm cma") {
    ucp_request_param_t fast = {.op_attr_mask = UCP_OP_ATTR_FLAG_FAST_CMPL};
    buffer_t out = filled(HOST, 256 * KIB, mine(0)), in = blank(HOST, 256 * KIB);
    const struct {
        const ucp_request_param_t *param;
        size_t size;
        unsigned long copied_once;
    } sends[] = {{&fast, out.size - 1, 0}, {&plain, out.size - 1, 1}, {&fast, out.size, 2}};
    for (size_t i = 0; i < COUNT(sends); i++) {
        ucs_status_ptr_t receiving = irecv(in, 1);
        DONE(ucp_tag_send_nbx(ep, out.data, sends[i].size, 1, sends[i].param));
        DONE(receiving);
        EXPECT(slice(in, 0, sends[i].size), theirs(0));
        EQUAL(carried_by("cma"), sends[i].copied_once);
    }
    DROP(out), DROP(in);
}

/* So many that a receiver which searched for each one would miss the deadline. */
CASE(tag_many_synchronous_sends_are_taken_back, PAIR | ONCE) {
    enum { MESSAGES = 400000 };
    static ucs_status_ptr_t sending[MESSAGES];
    ucp_ep_h brief = connect_peer(NULL);
    for (int i = 0; rank && i < MESSAGES; i++) sending[i] = ucp_tag_send_sync_nbx(brief, "x", 1, 1, &plain);
    exchange(ep, 8);
    barrier();
    if (rank) force_close(brief);
    for (int i = 0; rank && i < MESSAGES; i++) STATUS(finish(sending[i]), UCS_ERR_CANCELED);
    exchange(ep, 8);
    CHECK(!ucp_tag_probe_nb(worker, 1, ALL_BITS, false, &(ucp_tag_recv_info_t){0}));
    if (!rank) force_close(brief);
}

/* The same with one send on each of many endpoints. */
CASE(tag_many_endpoints_are_closed_by_force, PAIR | ONCE) {
    enum { ENDPOINTS = 200000 };
    static ucp_ep_h brief[ENDPOINTS];
    static ucs_status_ptr_t sending[ENDPOINTS], closing[ENDPOINTS];
    void *address = swap_addresses(worker);
    ucp_request_param_t force = with_flags(UCP_EP_CLOSE_FLAG_FORCE);
    for (int i = 0; rank && i < ENDPOINTS; i++) {
        brief[i] = connect_address(worker, address, NULL);
        sending[i] = ucp_tag_send_sync_nbx(brief[i], "x", 1, 1, &plain);
    }
    exchange(ep, 8);
    for (int i = 0; rank && i < ENDPOINTS; i++) closing[i] = ucp_ep_close_nbx(brief[i], &force);
    for (int i = 0; rank && i < ENDPOINTS; i++) {
        DONE(closing[i]);
        STATUS(finish(sending[i]), UCS_ERR_CANCELED);
    }
    exchange(ep, 8);
    CHECK(!ucp_tag_probe_nb(worker, 1, ALL_BITS, false, &(ucp_tag_recv_info_t){0}));
    free(address);
}

/* Several endpoints to one peer: each keeps its order, and closing one leaves the others be. */
CASE(tag_several_endpoints, UCX) {
    ucp_ep_h extra[3];
    for (size_t i = 0; i < COUNT(extra); i++) extra[i] = connect_peer(NULL);
    for (size_t closed = 0; closed < COUNT(extra); closed++) {
        for (size_t i = closed; i < COUNT(extra); i++) exchange(extra[i], 70001);
        close_with_peer(extra[closed]);
    }
    exchange(ep, 288);
}
