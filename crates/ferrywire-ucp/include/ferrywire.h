/* What Ferrywire adds to the UCP API. The functions are in its libucp.so.0, so a program that must also run on UCX
 * looks them up with dlsym. docs/extensions.md has the rules and examples.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef FERRYWIRE_H
#define FERRYWIRE_H

#include <stddef.h>
#include <stdint.h>
#include <ucp/api/ucp.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    /* The handle is a hipStream_t. Without this it is a cudaStream_t or CUstream. */
    FERRYWIRE_STREAM_HIP = 1 << 0,
    /* Later work does not wait for this operation, until the stream's next operation without this flag. That one holds
     * the stream for both. Give it to all but the last operation of an exchange, so that they run together. */
    FERRYWIRE_STREAM_OVERLAP = 1 << 1
};

typedef struct ferrywire_stream {
    void *handle; /* NULL is the default stream */
    unsigned flags;
} ferrywire_stream_t;

/* As ucp_tag_send_nbx, but the send starts when the work that is now in the stream has ended, and later work waits until
 * the buffer is free. It answers a request or an error, never NULL. The datatype is contiguous or IOV.
 *
 * It needs no progress, so this thread may wait for the stream. A failure lets the stream go on, and shows only in the
 * request's status, which ucp_worker_progress sets as for any request. */
ucs_status_ptr_t ferrywire_tag_send_on(ferrywire_stream_t stream, ucp_ep_h ep, const void *buffer, size_t count,
                                       ucp_tag_t tag, const ucp_request_param_t *param);

/* The same for ucp_tag_recv_nbx on the worker of `ep`: later work in the stream sees the data. The tag alone decides
 * which message matches. If `ep` fails or is closed before one has, the receive fails too. */
ucs_status_ptr_t ferrywire_tag_recv_on(ferrywire_stream_t stream, ucp_ep_h ep, void *buffer, size_t count, ucp_tag_t tag,
                                       ucp_tag_t tag_mask, const ucp_request_param_t *param);

/* One end of a channel: a send buffer and a receive buffer that are matched once, and then started any number of times
 * in a GPU stream or graph. docs/channels.md has the rules. */
typedef struct ferrywire_channel *ferrywire_channel_h;

enum { FERRYWIRE_CHANNEL_SEND = 1, FERRYWIRE_CHANNEL_RECV = 2 };

typedef struct ferrywire_channel_params {
    unsigned direction; /* FERRYWIRE_CHANNEL_SEND or FERRYWIRE_CHANNEL_RECV */
    ucp_tag_t tag;      /* channels match only channels, in the order in which they are opened */
    void *buffer;       /* memory of any kind, which stays allocated until the channel has been closed */
    size_t length;
    double timeout;     /* the seconds that one start may wait for the peer, or 0 for no limit */
} ferrywire_channel_params_t;

/* Opens one end. It answers a request, which completes when the peer has opened the other and which can be cancelled or
 * given a timeout, or else an error. With a request, `channel` is set at once and must be closed whatever follows. */
ucs_status_ptr_t ferrywire_channel_open(ucp_ep_h ep, const ferrywire_channel_params_t *params, ferrywire_channel_h *channel,
                                        const ucp_request_param_t *param);

/* Queues one message on each of the channels: first the sends, then the receives. Later work in the stream may overwrite
 * the send buffers, and sees the data in the receive buffers. The call can be captured in a graph, needs no progress, and
 * may be made from any thread. Of the stream's flags only FERRYWIRE_STREAM_HIP is allowed. */
ucs_status_t ferrywire_channel_start(ferrywire_stream_t stream, const ferrywire_channel_h *channels, size_t count);

/* UCS_INPROGRESS until the channel is matched, and then UCS_OK until a start has failed. A failure lets the stream go on,
 * so ask after waiting for the stream and before trusting its results. Any thread may ask. */
ucs_status_t ferrywire_channel_status(ferrywire_channel_h channel);

/* The name of the path that carries it, or NULL until it is matched. With "gpu_ipc" the host has no part. */
const char *ferrywire_channel_path(ferrywire_channel_h channel);

/* Fails the starts that wait, here and at the peer, and frees the handle. What has been sent still arrives. It answers as
 * ucp_ep_close_nbx does, and completes when the starts that were made outside a graph have left their streams. */
ucs_status_ptr_t ferrywire_channel_close(ferrywire_channel_h channel, const ucp_request_param_t *param);

/* Local memory of any kind, and the key to the peer's memory that it trades blocks with. */
typedef struct ferrywire_layer {
    void *buffer;
    size_t length;
    ucp_rkey_h rkey;
} ferrywire_layer_t;

/* Which blocks move, in every layer alike. Block n begins n * block_size bytes into a layer's buffer, or into the memory
 * that the peer has mapped. local_ids[i] goes with remote_ids[i]. */
typedef struct ferrywire_blocks {
    const ferrywire_layer_t *layers;
    size_t layer_count;
    const uint64_t *local_ids;
    const uint64_t *remote_ids;
    size_t block_count;
    size_t block_size;
    const ucp_tag_t *notify; /* unless NULL, the tag of an empty message that tells the peer when all have landed */
} ferrywire_blocks_t;

/* Read or write a whole table of blocks as one operation, which completes when they have landed. They answer as
 * ucp_get_nbx does. If an id is out of range, nothing moves. Only the layers' buffers are needed after the call. */
ucs_status_ptr_t ferrywire_read_blocks(ucp_ep_h ep, const ferrywire_blocks_t *blocks, const ucp_request_param_t *param);
ucs_status_ptr_t ferrywire_write_blocks(ucp_ep_h ep, const ferrywire_blocks_t *blocks, const ucp_request_param_t *param);

/* Takes a send or receive back if it has not been matched within `seconds`. It then completes with UCS_ERR_TIMED_OUT,
 * has delivered nothing, and its buffer is free. Any other request ends as it would have. Of several timeouts the
 * earliest counts. */
ucs_status_t ferrywire_request_set_timeout(ucp_worker_h worker, void *request, double seconds);

/* Says how a tagged send of this buffer would travel. The first line of `text` is the path's name. Each further line is
 * "not PATH: REASON" for a faster path. 1,024 bytes are enough: text that is cut gives UCS_ERR_BUFFER_TOO_SMALL. */
ucs_status_t ferrywire_ep_explain(ucp_ep_h ep, const void *buffer, size_t length, char *text, size_t text_size);

#ifdef __cplusplus
}
#endif

#endif
