/* Mistakes that callers make. Each is refused while a good message is in flight, which still arrives. */
#include "harness/harness.h"

static void amid_traffic(void (*mistakes)(void)) {
    buffer_t out = filled(from, 70001, mine(0)), in = blank(to, 70001);
    ucs_status_ptr_t sending = isend(out, 1);
    await_arrival(1);
    mistakes();
    DONE(irecv(in, 1));
    DONE(sending);
    EXPECT(in, theirs(0));
    exchange(ep, 288);
    DROP(out), DROP(in);
}

#define INVALID(request) STATUS(finish(request), UCS_ERR_INVALID_PARAM)

static void pass_null_buffers(void) {
    window_t window = open_window(blank(HOST, 288));
    buffer_t null = host_view(NULL, 288);
    ucp_dt_iov_t pieces[] = {{"abc", 3}, {NULL, 5}};
    ucp_request_param_t iov = with_datatype(ucp_dt_make_iov());
    size_t length;
    INVALID(isend(null, 1));
    INVALID(irecv(null, 1));
    INVALID(ucp_tag_send_sync_nbx(ep, NULL, 288, 1, &plain));
    INVALID(ucp_tag_send_nbx(ep, pieces, COUNT(pieces), 1, &iov));
    INVALID(ucp_tag_recv_nbx(worker, NULL, 2, 1, ALL_BITS, &iov));
    INVALID(ucp_am_send_nbx(ep, 0, NULL, 8, "abc", 3, &plain));
    INVALID(ucp_am_send_nbx(ep, 0, "abc", 3, NULL, 288, &plain));
    INVALID(ucp_stream_send_nbx(ep, NULL, 288, &plain));
    INVALID(ucp_stream_recv_nbx(ep, NULL, 288, &length, &plain));
    INVALID(put(null, window, 0));
    INVALID(get(null, window, 0));
    INVALID(ucp_put_nbx(ep, "abc", 3, window.remote, NULL, &plain));
    barrier();
    EXPECT_BLANK(window.local);
    close_window(window);
}

CASE(bad_null_buffers, ONCE | KINDS) { amid_traffic(pass_null_buffers); }

static void pass_bad_datatypes(void) {
    ucp_request_param_t unknown = with_datatype(UCP_DATATYPE_STRIDED),
                        wide = with_datatype(ucp_dt_make_contig(1 << 20));
    char byte;
    REFUSED(finish(ucp_tag_send_nbx(ep, "a", 1, 1, &unknown)));
    REFUSED(finish(ucp_tag_recv_nbx(worker, &byte, 1, 1, ALL_BITS, &unknown)));
    INVALID(ucp_tag_send_nbx(ep, "a", SIZE_MAX / 4, 1, &wide));
}

CASE(bad_datatypes, ONCE) { amid_traffic(pass_bad_datatypes); }

static void pass_too_long_a_header(void) {
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER};
    OK(ucp_worker_query(worker, &attr));
    buffer_t header = blank(HOST, attr.max_am_header + 1);
    INVALID(ucp_am_send_nbx(ep, 0, header.data, header.size, NULL, 0, &plain));
    DROP(header);
}

CASE(bad_header_length, ONCE) { amid_traffic(pass_too_long_a_header); }

static void allocate_on_no_gpu(void) {
    ucp_mem_map_params_t params = {
        .field_mask =
            UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
        .length = 4096,
        .flags = UCP_MEM_MAP_ALLOCATE,
        .memory_type = UCS_MEMORY_TYPE_CUDA,
    };
    REFUSED(ucp_mem_map(context, &params, &(ucp_mem_h){0}));
}

/* The driver is missing, or the application has not started it. */
CASE(bad_allocation_without_a_gpu, ONCE | BARE) {
    connect_ranks();
    amid_traffic(allocate_on_no_gpu);
}

static ucs_status_t try_address(const void *address) {
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
    ucp_ep_h made;
    return ucp_ep_create(worker, &params, &made);
}

static ucs_status_t try_key(const void *packed) {
    ucp_rkey_h key;
    return ucp_ep_rkey_unpack(ep, packed, &key);
}

/* Neither call is told a length, so the bytes lie at the start of more room than a damaged one can claim. */
static void refuse_damage(ucs_status_t (*attempt)(const void *), const void *good, size_t size) {
    static unsigned char room[1 << 17];
    REFUSED(attempt(NULL));
    REFUSED(attempt(memset(room, 0, sizeof room)));
    fill(host_view(room, sizeof room), mine(0));
    REFUSED(attempt(room));
    memcpy(room, good, size / 2);
    REFUSED(attempt(room));
    memcpy(room, good, size);
    for (size_t at = 0; at < size; at++) {
        room[at] ^= 1 << at % 8;
        if (attempt(room) == UCS_OK) FAIL("accepted with byte %zu of %zu changed", at, size);
        room[at] ^= 1 << at % 8;
    }
}

static void pass_bad_addresses_and_keys(void) {
    buffer_t exposed = blank(HOST, 288);
    ucp_mem_h memory = map_buffer(exposed);
    ucp_address_t *address;
    void *key;
    size_t address_size, key_size;
    OK(ucp_worker_get_address(worker, &address, &address_size));
    OK(ucp_rkey_pack(context, memory, &key, &key_size));
    void *their_key = swap(key, key_size);
    refuse_damage(try_address, address, address_size);
    refuse_damage(try_key, their_key, key_size);
    REFUSED(try_address(key));
    REFUSED(try_key(address));
    REFUSED(ucp_ep_create(worker, &(ucp_ep_params_t){0}, &(ucp_ep_h){0}));
    barrier();
    free(their_key);
    ucp_rkey_buffer_release(key);
    ucp_worker_release_address(worker, address);
    OK(ucp_mem_unmap(context, memory));
    DROP(exposed);
}

CASE(bad_addresses_and_keys, ONCE) { amid_traffic(pass_bad_addresses_and_keys); }

/* The address is sound, but its worker is no more. */
static void dial_a_destroyed_worker(void) {
    ucp_worker_h short_lived = new_worker(context, UCS_THREAD_MODE_SINGLE);
    void *address = swap_addresses(short_lived);
    ucp_worker_destroy(short_lived);
    barrier();
    outcome_t failure = {0};
    ucp_ep_params_t params = ep_params(&failure);
    params.field_mask |= UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    params.address = address;
    ucp_ep_h stale;
    if (ucp_ep_create(worker, &params, &stale) == UCS_OK) {
        REFUSED(finish(ucp_tag_send_sync_nbx(stale, "x", 1, 2, &plain)));
        WAIT_UNTIL(failure.calls);
        force_close(stale);
    }
    free(address);
}

CASE(bad_stale_address, ONCE) { amid_traffic(dial_a_destroyed_worker); }

/* This rank's own key, on the endpoint to the other rank, whose memory lies at the same addresses. */
static void use_the_wrong_peers_key(void) {
    static char exposed[288];
    window_t window = open_window(host_view(exposed, sizeof exposed));
    void *packed;
    size_t size;
    ucp_rkey_h own;
    OK(ucp_rkey_pack(context, window.memory, &packed, &size));
    if (ucp_ep_rkey_unpack(ep, packed, &own) == UCS_OK) {
        REFUSED(landed(ucp_put_nbx(ep, "x", 1, window.remote, own, &plain)));
        ucp_rkey_destroy(own);
    }
    ucp_rkey_buffer_release(packed);
    close_window(window);
    EQUAL(exposed[0], 0);
}

CASE(bad_key_of_another_peer, PAIR) { amid_traffic(use_the_wrong_peers_key); }

/* The same for a key that was unpacked for its owner, and so is live, just after the right one has worked. */
static void use_the_wrong_peers_open_key(void) {
    static char exposed[2];
    window_t window = open_window(host_view(exposed, sizeof exposed));
    ucp_worker_attr_t local = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    OK(ucp_worker_query(worker, &local));
    ucp_ep_h to_self = connect_address(worker, local.address, NULL);
    void *packed;
    size_t size;
    ucp_rkey_h own;
    OK(ucp_rkey_pack(context, window.memory, &packed, &size));
    OK(ucp_ep_rkey_unpack(to_self, packed, &own));
    OK(landed(ucp_put_nbx(ep, "a", 1, window.remote, window.key, &plain)));
    REFUSED(landed(ucp_put_nbx(ep, "b", 1, (uintptr_t)exposed + 1, own, &plain)));
    ucp_rkey_destroy(own);
    ucp_rkey_buffer_release(packed);
    ucp_worker_release_address(worker, local.address);
    OK(force_close(to_self));
    close_window(window);
    CHECK(!memcmp(exposed, "a", sizeof exposed));
}

CASE(bad_open_key_of_another_peer, PAIR) { amid_traffic(use_the_wrong_peers_open_key); }
