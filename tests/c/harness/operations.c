/* Short forms of tagged messages and of remote memory access. */
#include "harness.h"

/* Apart from every tag that a case chooses. Each exchange has its own, as endpoints share no order. */
static const ucp_tag_t exchange_tag = (ucp_tag_t)0xE8C4 << 48;

ucs_status_ptr_t isend(buffer_t buffer, ucp_tag_t tag) {
    return ucp_tag_send_nbx(ep, buffer.data, buffer.size, tag, &plain);
}

ucs_status_ptr_t irecv(buffer_t buffer, ucp_tag_t tag) {
    return ucp_tag_recv_nbx(worker, buffer.data, buffer.size, tag, ALL_BITS, &plain);
}

ucs_status_ptr_t irecv_masked(buffer_t buffer, ucp_tag_t tag, ucp_tag_t mask, outcome_t *outcome) {
    *outcome = (outcome_t){0};
    ucp_request_param_t param = noting_receive(outcome);
    param.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    ucs_status_ptr_t request = ucp_tag_recv_nbx(worker, buffer.data, buffer.size, tag, mask, &param);
    CHECK(UCS_PTR_IS_PTR(request));
    return request;
}

void await_arrival(ucp_tag_t tag) {
    ucp_tag_recv_info_t info;
    WAIT_UNTIL(ucp_tag_probe_nb(worker, tag, ALL_BITS, false, &info));
}

void exchange_buffers(ucp_ep_h through, buffer_t out, buffer_t in) {
    static unsigned count;
    fill(out, mine(++count));
    ucs_status_ptr_t receiving = irecv(in, exchange_tag + count);
    DONE(ucp_tag_send_nbx(through, out.data, out.size, exchange_tag + count, &plain));
    DONE(receiving);
    EXPECT(in, theirs(count));
}

void exchange(ucp_ep_h through, size_t size) {
    buffer_t out = blank(from, size), in = blank(to, size);
    exchange_buffers(through, out, in);
    DROP(out), DROP(in);
}

ucp_mem_h map_buffer(buffer_t buffer) {
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
        .address = buffer.data,
        .length = buffer.size,
    };
    ucp_mem_h memory;
    OK(ucp_mem_map(context, &params, &memory));
    return memory;
}

ucs_memory_type_t memory_type_of(kind_t kind) {
    buffer_t buffer = blank(kind, 8);
    ucp_mem_h memory = map_buffer(buffer);
    ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_MEM_TYPE};
    OK(ucp_mem_query(memory, &attr));
    OK(ucp_mem_unmap(context, memory));
    DROP(buffer);
    return attr.mem_type;
}

ucp_rkey_h swap_keys(ucp_ep_h through, ucp_mem_h memory) {
    void *packed;
    size_t size;
    ucp_rkey_h key;
    OK(ucp_rkey_pack(context, memory, &packed, &size));
    CHECK(size <= 256); /* all that NVSHMEM has room for */
    void *received = swap(packed, size);
    ucp_rkey_buffer_release(packed);
    OK(ucp_ep_rkey_unpack(through, received, &key));
    free(received);
    return key;
}

window_t share_window(ucp_ep_h through, buffer_t local, ucp_mem_h memory) {
    window_t window = {.local = local, .memory = memory, .remote = swap_number((uintptr_t)local.data)};
    window.key = swap_keys(through, memory);
    return window;
}

window_t open_window(buffer_t local) { return share_window(ep, local, map_buffer(local)); }

window_t allocate_window(kind_t kind, size_t size) {
    ucp_mem_map_params_t params = {
        .field_mask =
            UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
        .length = size,
        .flags = UCP_MEM_MAP_ALLOCATE,
        .memory_type = kind == HOST ? UCS_MEMORY_TYPE_HOST : rocm ? UCS_MEMORY_TYPE_ROCM : UCS_MEMORY_TYPE_CUDA,
    };
    ucp_mem_attr_t attr = {.field_mask =
                               UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_LENGTH | UCP_MEM_ATTR_FIELD_MEM_TYPE};
    ucp_mem_h memory;
    OK(ucp_mem_map(context, &params, &memory));
    OK(ucp_mem_query(memory, &attr));
    CHECK(attr.length >= size);
    EQUAL(attr.mem_type, params.memory_type);
    return share_window(ep, (buffer_t){.kind = kind, .data = attr.address, .size = size}, memory);
}

void close_window(window_t window) {
    OK(flush());
    ucp_rkey_destroy(window.key);
    barrier();
    OK(ucp_mem_unmap(context, window.memory));
    if (window.local.base) DROP(window.local);
}

ucs_status_ptr_t put(buffer_t buffer, window_t window, size_t at) {
    return ucp_put_nbx(ep, buffer.data, buffer.size, window.remote + at, window.key, &plain);
}

ucs_status_ptr_t get(buffer_t buffer, window_t window, size_t at) {
    return ucp_get_nbx(ep, buffer.data, buffer.size, window.remote + at, window.key, &plain);
}

ucs_status_t flush(void) { return finish(ucp_ep_flush_nbx(ep, &plain)); }

ucs_status_t landed(ucs_status_ptr_t request) {
    ucs_status_t started = finish(request), flushed = flush();
    return started != UCS_OK ? started : flushed;
}

unsigned long carried_by(const char *path) {
    char *info, name[32];
    size_t size;
    unsigned long sum = 0, messages;
    FILE *stream = open_memstream(&info, &size);
    ucp_ep_print_info(ep, stream);
    fclose(stream);
    for (char *line = strtok(info, "\n"); line; line = strtok(NULL, "\n"))
        if (sscanf(line, "# %31[^,], %*s memory: %lu", name, &messages) == 2 && !strcmp(name, path)) sum += messages;
    free(info);
    return sum;
}

static void *rendezvous_data;

static ucs_status_t keep_data(void *unused, const void *header, size_t header_length, void *data, size_t length,
                              const ucp_am_recv_param_t *param) {
    rendezvous_data = data;
    return UCS_INPROGRESS;
}

void am_then_stream(ucp_datatype_t type, void *out, void *am_in, void *stream_in, size_t count) {
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB,
                                      .cb = keep_data};
    OK(ucp_worker_set_am_recv_handler(worker, &handler));
    rendezvous_data = NULL;
    barrier();
    ucp_request_param_t typed = with_datatype(type), flagged = typed;
    flagged.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    flagged.flags = UCP_AM_SEND_FLAG_RNDV;
    ucs_status_ptr_t sending = ucp_am_send_nbx(ep, 0, NULL, 0, out, count, &flagged);
    WAIT_UNTIL(rendezvous_data);
    DONE(ucp_am_recv_data_nbx(worker, rendezvous_data, am_in, count, &typed));
    DONE(sending);

    size_t length;
    flagged.flags = UCP_STREAM_RECV_FLAG_WAITALL;
    sending = ucp_stream_send_nbx(ep, out, count, &typed);
    DONE(ucp_stream_recv_nbx(ep, stream_in, count, &length, &flagged));
    DONE(sending);
}
