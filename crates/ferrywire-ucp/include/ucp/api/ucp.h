/* The UCP interface of Ferrywire, which has the ABI of UCX's libucp.so.0.
 *
 * A program makes a context, and a worker in it. It gives the worker's address to its peers by means of its own, and
 * makes an endpoint from each of theirs. It then starts operations, and calls ucp_worker_progress until they complete.
 *
 * - A struct that begins with a mask has a bit for each field, in the enum above it. A call reads or fills in only the
 *   fields whose bits are set.
 * - A call that answers a ucs_status_ptr_t does not wait. NULL means that the operation is over, and no callback runs.
 *   UCS_PTR_IS_ERR means that it failed. Anything else is a request, which goes to ucp_request_free in the end.
 * - An operation's buffer is the library's until it completes. It may be in host or GPU memory.
 *
 * docs/ucx-differences.md lists where Ferrywire behaves otherwise than UCX, and ferrywire.h has what it adds.
 *
 * Generated from Ferrywire's crates/ferrywire-ucp/src/abi.
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#if defined(FERRYWIRE_PREFER_UCX_HEADERS) && __has_include_next(<ucp/api/ucp.h>)
#pragma GCC system_header
#include_next <ucp/api/ucp.h>
#elif !defined(FERRYWIRE_UCP_API_UCP_H)
#define FERRYWIRE_UCP_API_UCP_H

#include <stdio.h>
#include <sys/types.h>
#include <ucp/api/ucp_version.h>
#include <ucs/config/types.h>
#include <ucs/memory/memory_type.h>
#include <ucs/type/cpu_set.h>
#include <ucs/type/status.h>
#include <ucs/type/thread_mode.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Objects ---- */

/* Settings, for making a context. */
typedef struct ucp_config ucp_config_t;

/* The library's state: its settings and its registered memory. */
typedef struct ucp_context *ucp_context_h;

/* Has an address, matches messages to receives, and runs callbacks. */
typedef struct ucp_worker *ucp_worker_h;

/* The bytes by which a worker is reached. They may be copied to any process. */
typedef struct ucp_address ucp_address_t;

/* An endpoint: a worker's way to one other worker. */
typedef struct ucp_ep *ucp_ep_h;

/* Takes connections at an IP address and port. */
typedef struct ucp_listener *ucp_listener_h;

/* A client that waits to be accepted or rejected. */
typedef struct ucp_conn_request *ucp_conn_request_h;

/* A registration of local memory. */
typedef struct ucp_mem *ucp_mem_h;

/* A key to a peer's registered memory. */
typedef struct ucp_rkey *ucp_rkey_h;

/* A message that a probe has found. */
typedef struct ucp_recv_desc *ucp_tag_message_h;

/* These two are for transfers that a GPU kernel starts. They point into GPU memory. */
typedef struct ucp_device_local_mem_list *ucp_device_local_mem_list_h;

typedef struct ucp_device_remote_mem_list *ucp_device_remote_mem_list_h;

/* What a message is matched by. */
typedef uint64_t ucp_tag_t;

/* How `buffer` and `count` describe data. */
typedef uint64_t ucp_datatype_t;

/* The room for the name of a context, worker or endpoint, with its terminator. */
#define UCP_ENTITY_NAME_MAX 32

/* ---- Settings and contexts ---- */

/* The release of UCX whose ABI the loaded library has. */
void ucp_get_version(unsigned *major, unsigned *minor, unsigned *patch);

/* The same as text, which is never freed. */
const char *ucp_get_version_string(void);

enum ucp_lib_attr_field {
    UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL = 1 << 0,
};

typedef struct ucp_lib_attr {
    uint64_t field_mask;
    ucs_thread_mode_t max_thread_level;
} ucp_lib_attr_t;

/* Says how freely threads may share a worker. */
ucs_status_t ucp_lib_query(ucp_lib_attr_t *attr);

/* Reads the UCX_* settings. With a `prefix`, PREFIX_UCX_* come first. Both strings may be NULL. */
ucs_status_t ucp_config_read(const char *prefix, const char *file, ucp_config_t **config);

/* Changes one setting, named without its UCX_. */
ucs_status_t ucp_config_modify(ucp_config_t *config, const char *name, const char *value);

/* Prints the settings that have an effect or were given. */
void ucp_config_print(const ucp_config_t *config, FILE *to, const char *title, ucs_config_print_flags_t flags);

/* Frees the settings. Contexts that were made from them go on. */
void ucp_config_release(ucp_config_t *config);

/* The families of calls that a program will use. In Ferrywire all are always on. */
enum ucp_feature {
    UCP_FEATURE_TAG = 1 << 0,
    UCP_FEATURE_RMA = 1 << 1,
    UCP_FEATURE_AMO32 = 1 << 2,
    UCP_FEATURE_AMO64 = 1 << 3,
    UCP_FEATURE_WAKEUP = 1 << 4,
    UCP_FEATURE_STREAM = 1 << 5,
    UCP_FEATURE_AM = 1 << 6,
    UCP_FEATURE_EXPORTED_MEMH = 1 << 7,
    UCP_FEATURE_DEVICE = 1 << 8,
};

/* These run when the memory of a request is made and when it is given up, and not for each use of it. */
typedef void (*ucp_request_init_callback_t)(void *request);

typedef void (*ucp_request_cleanup_callback_t)(void *request);

enum ucp_params_field {
    UCP_PARAM_FIELD_FEATURES = 1 << 0,
    UCP_PARAM_FIELD_REQUEST_SIZE = 1 << 1,
    UCP_PARAM_FIELD_REQUEST_INIT = 1 << 2,
    UCP_PARAM_FIELD_REQUEST_CLEANUP = 1 << 3,
    UCP_PARAM_FIELD_TAG_SENDER_MASK = 1 << 4,
    UCP_PARAM_FIELD_MT_WORKERS_SHARED = 1 << 5,
    UCP_PARAM_FIELD_ESTIMATED_NUM_EPS = 1 << 6,
    UCP_PARAM_FIELD_ESTIMATED_NUM_PPN = 1 << 7,
    UCP_PARAM_FIELD_NAME = 1 << 8,
    UCP_PARAM_FIELD_NODE_LOCAL_ID = 1 << 9,
};

/* `tag_sender_mask`, the estimates and `node_local_id` are hints that Ferrywire does not need. */
typedef struct ucp_params {
    uint64_t field_mask;
    /* Bits of `ucp_feature`. */
    uint64_t features;
    /* This many bytes at each request's pointer are the caller's to use. */
    size_t request_size;
    ucp_request_init_callback_t request_init;
    ucp_request_cleanup_callback_t request_cleanup;
    uint64_t tag_sender_mask;
    /* Nonzero if several threads have workers of this context. */
    int mt_workers_shared;
    size_t estimated_num_eps;
    size_t estimated_num_ppn;
    const char *name;
    size_t node_local_id;
} ucp_params_t;

/* Makes a context for a program that was built for this version of the API. */
ucs_status_t ucp_init_version(unsigned major, unsigned minor, const ucp_params_t *params, const ucp_config_t *config,
    ucp_context_h *context);

/* Makes a context: a program's first call. With a NULL `config`, the settings come from the environment. */
static inline ucs_status_t ucp_init(const ucp_params_t *wanted, const ucp_config_t *settings, ucp_context_h *made) {
    const unsigned major = UCP_API_MAJOR, minor = UCP_API_MINOR;
    return ucp_init_version(major, minor, wanted, settings, made);
}

/* Ends a context, after its workers. */
void ucp_cleanup(ucp_context_h context);

enum ucp_context_attr_field {
    UCP_ATTR_FIELD_REQUEST_SIZE = 1 << 0,
    UCP_ATTR_FIELD_THREAD_MODE = 1 << 1,
    UCP_ATTR_FIELD_MEMORY_TYPES = 1 << 2,
    UCP_ATTR_FIELD_NAME = 1 << 3,
    UCP_ATTR_FIELD_DEVICE_COUNTER_SIZE = 1 << 4,
};

typedef struct ucp_context_attr {
    uint64_t field_mask;
    /* The bytes that the library needs in front of a request that the caller provides. */
    size_t request_size;
    ucs_thread_mode_t thread_mode;
    /* UCS_BIT of each `ucs_memory_type_t` that works in this process. */
    uint64_t memory_types;
    char name[UCP_ENTITY_NAME_MAX];
    size_t device_counter_size;
} ucp_context_attr_t;

ucs_status_t ucp_context_query(ucp_context_h context, ucp_context_attr_t *attr);

/* Prints the transports and devices that a context has. */
void ucp_context_print_info(ucp_context_h context, FILE *to);

/* ---- Workers ---- */

/* What may wake a worker. In Ferrywire everything does, so only the last has an effect. */
typedef enum ucp_wakeup_event_types {
    UCP_WAKEUP_RMA = 1 << 0,
    UCP_WAKEUP_AMO = 1 << 1,
    UCP_WAKEUP_TAG_SEND = 1 << 2,
    UCP_WAKEUP_TAG_RECV = 1 << 3,
    UCP_WAKEUP_TX = 1 << 10,
    UCP_WAKEUP_RX = 1 << 11,
    /* Join `event_fd` with EPOLLET. */
    UCP_WAKEUP_EDGE = 1 << 16,
} ucp_wakeup_event_t;

typedef enum {
    UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK = 1 << 0,
} ucp_worker_flags_t;

enum ucp_worker_params_field {
    UCP_WORKER_PARAM_FIELD_THREAD_MODE = 1 << 0,
    UCP_WORKER_PARAM_FIELD_CPU_MASK = 1 << 1,
    UCP_WORKER_PARAM_FIELD_EVENTS = 1 << 2,
    UCP_WORKER_PARAM_FIELD_USER_DATA = 1 << 3,
    UCP_WORKER_PARAM_FIELD_EVENT_FD = 1 << 4,
    UCP_WORKER_PARAM_FIELD_FLAGS = 1 << 5,
    UCP_WORKER_PARAM_FIELD_NAME = 1 << 6,
    UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT = 1 << 7,
    UCP_WORKER_PARAM_FIELD_CLIENT_ID = 1 << 8,
};

/* `cpu_mask` and `flags` have no effect in Ferrywire. */
typedef struct ucp_worker_params {
    uint64_t field_mask;
    ucs_thread_mode_t thread_mode;
    ucs_cpu_set_t cpu_mask;
    /* Bits of `ucp_wakeup_event_t`. */
    unsigned events;
    /* What epoll reports for this worker in `event_fd`. */
    void *user_data;
    /* An epoll set of the caller's, for the worker to join. */
    int event_fd;
    uint64_t flags;
    const char *name;
    /* A power of two, to which the data of active messages is aligned. */
    size_t am_alignment;
    /* What listeners see of endpoints with UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID. */
    uint64_t client_id;
} ucp_worker_params_t;

ucs_status_t ucp_worker_create(ucp_context_h context, const ucp_worker_params_t *params, ucp_worker_h *worker);

/* Ends a worker, and the endpoints that it still has. */
void ucp_worker_destroy(ucp_worker_h worker);

typedef enum {
    /* Leave out the ways that work only within one machine. */
    UCP_WORKER_ADDRESS_FLAG_NET_ONLY = 1 << 0,
} ucp_worker_address_flags_t;

enum ucp_worker_attr_field {
    UCP_WORKER_ATTR_FIELD_THREAD_MODE = 1 << 0,
    UCP_WORKER_ATTR_FIELD_ADDRESS = 1 << 1,
    UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS = 1 << 2,
    UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER = 1 << 3,
    UCP_WORKER_ATTR_FIELD_NAME = 1 << 4,
    UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING = 1 << 5,
};

typedef struct ucp_worker_attr {
    uint64_t field_mask;
    ucs_thread_mode_t thread_mode;
    /* The caller sets this one, to bits of `ucp_worker_address_flags_t`. */
    uint32_t address_flags;
    /* To be freed with ucp_worker_release_address. Its length comes with it. */
    ucp_address_t *address;
    size_t address_length;
    size_t max_am_header;
    char name[UCP_ENTITY_NAME_MAX];
    /* Enough room for the text of ucp_request_query. */
    size_t max_debug_string;
} ucp_worker_attr_t;

/* The way to get a worker's address, among other things. */
ucs_status_t ucp_worker_query(ucp_worker_h worker, ucp_worker_attr_t *attr);

void ucp_worker_release_address(ucp_worker_h worker, ucp_address_t *address);

void ucp_worker_print_info(ucp_worker_h worker, FILE *to);

enum ucp_worker_address_attr_field {
    UCP_WORKER_ADDRESS_ATTR_FIELD_UID = 1 << 0,
};

typedef struct ucp_worker_address_attr {
    uint64_t field_mask;
    uint64_t worker_uid;
} ucp_worker_address_attr_t;

/* Says whose address this is, by the id that the traffic report calls `peer`. */
ucs_status_t ucp_worker_address_query(ucp_address_t *address, ucp_worker_address_attr_t *attr);

/* Moves what can move now and runs the callbacks that are due. It answers 0 if there was nothing to do. */
unsigned ucp_worker_progress(ucp_worker_h worker);

/* Gives a descriptor to sleep on with poll or epoll. It stays the worker's. */
ucs_status_t ucp_worker_get_efd(ucp_worker_h worker, int *fd);

/* Call this before sleeping on the descriptor. UCS_ERR_BUSY means that there is progress to make first. */
ucs_status_t ucp_worker_arm(ucp_worker_h worker);

/* Sleeps until there is progress to make, or ucp_worker_signal is called. */
ucs_status_t ucp_worker_wait(ucp_worker_h worker);

/* A pause for a loop that watches `address`. It may return with nothing changed. */
void ucp_worker_wait_mem(ucp_worker_h worker, void *address);

/* Ends a worker's sleep. Any thread may call it. */
ucs_status_t ucp_worker_signal(ucp_worker_h worker);

/* ---- Requests ---- */

/* What a tagged receive or a probe found. */
typedef struct ucp_tag_recv_info {
    ucp_tag_t sender_tag;
    /* In bytes. */
    size_t length;
} ucp_tag_recv_info_t;

/* An operation's callback runs once, when its request completes. */
typedef void (*ucp_send_nbx_callback_t)(void *request, ucs_status_t status, void *user_data);

typedef void (*ucp_tag_recv_nbx_callback_t)(void *request, ucs_status_t status, const ucp_tag_recv_info_t *found,
    void *user_data);

typedef void (*ucp_stream_recv_nbx_callback_t)(void *request, ucs_status_t status, size_t length, void *user_data);

typedef void (*ucp_am_recv_data_nbx_callback_t)(void *request, ucs_status_t status, size_t length, void *user_data);

/* The bits of `op_attr_mask`. */
typedef enum {
    UCP_OP_ATTR_FIELD_REQUEST = 1 << 0,
    UCP_OP_ATTR_FIELD_CALLBACK = 1 << 1,
    UCP_OP_ATTR_FIELD_USER_DATA = 1 << 2,
    UCP_OP_ATTR_FIELD_DATATYPE = 1 << 3,
    UCP_OP_ATTR_FIELD_FLAGS = 1 << 4,
    UCP_OP_ATTR_FIELD_REPLY_BUFFER = 1 << 5,
    UCP_OP_ATTR_FIELD_MEMORY_TYPE = 1 << 6,
    UCP_OP_ATTR_FIELD_RECV_INFO = 1 << 7,
    UCP_OP_ATTR_FIELD_MEMH = 1 << 8,
    UCP_OP_ATTR_FIELD_REMOTE_DATATYPE = 1 << 9,
    UCP_OP_ATTR_FIELD_REMOTE = 1 << 10,
    UCP_OP_ATTR_FIELD_REMOTE_COUNT = 1 << 11,
    /* Answer a request even if the operation is over at once. */
    UCP_OP_ATTR_FLAG_NO_IMM_CMPL = 1 << 16,
    /* A hint, with no effect in Ferrywire. */
    UCP_OP_ATTR_FLAG_FAST_CMPL = 1 << 17,
    /* Answer UCS_ERR_NO_RESOURCE unless the operation can be over at once. */
    UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL = 1 << 18,
    /* A hint, with no effect in Ferrywire. */
    UCP_OP_ATTR_FLAG_MULTI_SEND = 1 << 19,
} ucp_op_attr_t;

/* The last argument of each call that ends in _nbx. With a mask of 0, `count` is in bytes and nothing is called back. */
typedef struct {
    uint32_t op_attr_mask;
    /* Each call has its own. */
    uint32_t flags;
    /* The caller's own memory for the request. The `request_size` of ucp_context_query is used in front of it. */
    void *request;
    /* `send` also serves puts, gets, atomics, flushes and closes. */
    union {
        ucp_send_nbx_callback_t send;
        ucp_tag_recv_nbx_callback_t recv;
        ucp_stream_recv_nbx_callback_t recv_stream;
        ucp_am_recv_data_nbx_callback_t recv_am;
    } cb;
    ucp_datatype_t datatype;
    /* Passed to the callback. */
    void *user_data;
    /* Where an atomic leaves the word's old value. */
    void *reply_buffer;
    ucs_memory_type_t memory_type;
    /* Where a receive that is over at once says what it got. */
    union {
        size_t *length;
        ucp_tag_recv_info_t *tag_info;
    } recv_info;
    /* A registration that covers the buffer. */
    ucp_mem_h memh;
    /* The last three are the peer's side of an SGL put. `remote` is a `ucp_dt_remote_sgl_t`. */
    ucp_datatype_t remote_datatype;
    const void *remote;
    size_t remote_count;
} ucp_request_param_t;

/* UCS_INPROGRESS, or how the request ended. It makes no progress. */
ucs_status_t ucp_request_check_status(void *request);

/* The same for a tagged receive, with what it got. */
ucs_status_t ucp_tag_recv_request_test(void *request, ucp_tag_recv_info_t *found);

/* The same for a stream receive, with the bytes that it got. */
ucs_status_t ucp_stream_recv_request_test(void *request, size_t *length);

/* Takes back a send or receive that has not matched. The request still completes, with UCS_ERR_CANCELED if this was
 * in time, and must still be freed. */
void ucp_request_cancel(ucp_worker_h worker, void *request);

/* Gives up a request. If its operation is not over, that goes on, and its callback does not run. */
void ucp_request_free(void *request);

typedef enum {
    UCP_REQUEST_ATTR_FIELD_INFO_STRING = 1 << 0,
    UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE = 1 << 1,
    UCP_REQUEST_ATTR_FIELD_STATUS = 1 << 2,
    UCP_REQUEST_ATTR_FIELD_MEM_TYPE = 1 << 3,
} ucp_req_attr_field;

typedef struct {
    uint64_t field_mask;
    /* The caller's buffer for a description, and its size. */
    char *debug_string;
    size_t debug_string_size;
    ucs_status_t status;
    ucs_memory_type_t mem_type;
} ucp_request_attr_t;

ucs_status_t ucp_request_query(void *request, ucp_request_attr_t *attr);

/* ---- Endpoints and listeners ---- */

/* Ferrywire reports a failed peer in any mode. The last two also connect at once, to notice an idle peer's death. */
typedef enum {
    UCP_ERR_HANDLING_MODE_NONE = 0,
    UCP_ERR_HANDLING_MODE_PEER = 1,
    UCP_ERR_HANDLING_MODE_FAILOVER = 2,
} ucp_err_handling_mode_t;

/* Runs when an endpoint has failed. The endpoint must still be closed. */
typedef void (*ucp_err_handler_cb_t)(void *arg, ucp_ep_h ep, ucs_status_t status);

typedef struct ucp_err_handler {
    ucp_err_handler_cb_t cb;
    void *arg;
} ucp_err_handler_t;

enum ucp_ep_params_flags_field {
    /* Connect to the listener at `sockaddr`. */
    UCP_EP_PARAMS_FLAGS_CLIENT_SERVER = 1 << 0,
    /* For a worker's own address: pair with its next such endpoint, and not with this one. */
    UCP_EP_PARAMS_FLAGS_NO_LOOPBACK = 1 << 1,
    /* Tell the listener the worker's `client_id`. */
    UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID = 1 << 2,
};

enum ucp_ep_params_field {
    UCP_EP_PARAM_FIELD_REMOTE_ADDRESS = 1 << 0,
    UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE = 1 << 1,
    UCP_EP_PARAM_FIELD_ERR_HANDLER = 1 << 2,
    UCP_EP_PARAM_FIELD_USER_DATA = 1 << 3,
    UCP_EP_PARAM_FIELD_SOCK_ADDR = 1 << 4,
    UCP_EP_PARAM_FIELD_FLAGS = 1 << 5,
    UCP_EP_PARAM_FIELD_CONN_REQUEST = 1 << 6,
    UCP_EP_PARAM_FIELD_NAME = 1 << 7,
    UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR = 1 << 8,
};

/* One of `address`, `sockaddr` and `conn_request` names the peer. */
typedef struct ucp_ep_params {
    uint64_t field_mask;
    const ucp_address_t *address;
    ucp_err_handling_mode_t err_mode;
    ucp_err_handler_t err_handler;
    /* Comes back from ucp_ep_query and ucp_stream_worker_poll. */
    void *user_data;
    /* Bits of `ucp_ep_params_flags_field`. */
    unsigned flags;
    ucs_sock_addr_t sockaddr;
    ucp_conn_request_h conn_request;
    const char *name;
    /* Where a connection to a listener comes from. */
    ucs_sock_addr_t local_sockaddr;
} ucp_ep_params_t;

/* Makes an endpoint, without waiting for the peer. It takes operations at once. */
ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *ep);

typedef enum {
    /* Cancel what is in flight, and do not wait for the peer. */
    UCP_EP_CLOSE_FLAG_FORCE = 1 << 0,
} ucp_ep_close_flags_t;

/* Ends an endpoint once its operations are over. The handle must not be used after this call. */
ucs_status_ptr_t ucp_ep_close_nbx(ucp_ep_h ep, const ucp_request_param_t *param);

/* The strings stay the library's. */
typedef struct {
    const char *transport_name;
    const char *device_name;
} ucp_transport_entry_t;

/* The caller gives an array, its length and the size of an entry. The length comes back as the number filled in. */
typedef struct {
    ucp_transport_entry_t *entries;
    unsigned num_entries;
    size_t entry_size;
} ucp_transports_t;

enum ucp_ep_attr_field {
    UCP_EP_ATTR_FIELD_NAME = 1 << 0,
    UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR = 1 << 1,
    UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR = 1 << 2,
    UCP_EP_ATTR_FIELD_TRANSPORTS = 1 << 3,
    UCP_EP_ATTR_FIELD_USER_DATA = 1 << 4,
};

/* Only an endpoint that came through a listener has socket addresses. */
typedef struct ucp_ep_attr {
    uint64_t field_mask;
    char name[UCP_ENTITY_NAME_MAX];
    struct sockaddr_storage local_sockaddr;
    struct sockaddr_storage remote_sockaddr;
    ucp_transports_t transports;
    void *user_data;
} ucp_ep_attr_t;

ucs_status_t ucp_ep_query(ucp_ep_h ep, ucp_ep_attr_t *attr);

/* Prints an endpoint's link, and its traffic by path. */
void ucp_ep_print_info(ucp_ep_h ep, FILE *to);

typedef enum ucp_ep_perf_param_field {
    UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE = 1 << 0,
} ucp_ep_perf_param_field_t;

typedef struct {
    uint64_t field_mask;
    size_t message_size;
} ucp_ep_evaluate_perf_param_t;

typedef enum ucp_ep_perf_attr_field {
    UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME = 1 << 0,
} ucp_ep_perf_attr_field_t;

typedef struct {
    uint64_t field_mask;
    /* In seconds. */
    double estimated_time;
} ucp_ep_evaluate_perf_attr_t;

/* Guesses how long a message takes, from fixed figures for each kind of link. */
ucs_status_t ucp_ep_evaluate_perf(ucp_ep_h ep, const ucp_ep_evaluate_perf_param_t *param,
    ucp_ep_evaluate_perf_attr_t *attr);

/* Gets each client, to pass to ucp_ep_create or to ucp_listener_reject. */
typedef void (*ucp_listener_conn_callback_t)(ucp_conn_request_h client, void *arg);

typedef struct ucp_listener_conn_handler {
    ucp_listener_conn_callback_t cb;
    void *arg;
} ucp_listener_conn_handler_t;

/* The older way: every client is accepted, and this gets its endpoint. */
typedef void (*ucp_listener_accept_callback_t)(ucp_ep_h ep, void *arg);

typedef struct ucp_listener_accept_handler {
    ucp_listener_accept_callback_t cb;
    void *arg;
} ucp_listener_accept_handler_t;

enum ucp_listener_params_field {
    UCP_LISTENER_PARAM_FIELD_SOCK_ADDR = 1 << 0,
    UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER = 1 << 1,
    UCP_LISTENER_PARAM_FIELD_CONN_HANDLER = 1 << 2,
};

/* Give the address and one of the handlers. Port 0 takes a free port. */
typedef struct ucp_listener_params {
    uint64_t field_mask;
    ucs_sock_addr_t sockaddr;
    ucp_listener_accept_handler_t accept_handler;
    ucp_listener_conn_handler_t conn_handler;
} ucp_listener_params_t;

ucs_status_t ucp_listener_create(ucp_worker_h worker, const ucp_listener_params_t *params, ucp_listener_h *listener);

/* Stops listening. Endpoints that were accepted go on. */
void ucp_listener_destroy(ucp_listener_h listener);

/* Turns a client away: its endpoint fails with UCS_ERR_REJECTED. */
ucs_status_t ucp_listener_reject(ucp_listener_h listener, ucp_conn_request_h client);

enum ucp_listener_attr_field {
    UCP_LISTENER_ATTR_FIELD_SOCKADDR = 1 << 0,
};

typedef struct ucp_listener_attr {
    uint64_t field_mask;
    struct sockaddr_storage sockaddr;
} ucp_listener_attr_t;

/* Says which port a listener got. */
ucs_status_t ucp_listener_query(ucp_listener_h listener, ucp_listener_attr_t *attr);

enum ucp_conn_request_attr_field {
    UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR = 1 << 0,
    UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID = 1 << 1,
};

typedef struct ucp_conn_request_attr {
    uint64_t field_mask;
    struct sockaddr_storage client_address;
    uint64_t client_id;
} ucp_conn_request_attr_t;

/* Says who a waiting client is. */
ucs_status_t ucp_conn_request_query(ucp_conn_request_h client, ucp_conn_request_attr_t *attr);

/* ---- Datatypes ---- */

/* A datatype's class is in its lowest UCP_DATATYPE_SHIFT bits. No call takes the strided class. */
enum ucp_dt_type {
    UCP_DATATYPE_CONTIG = 0,
    UCP_DATATYPE_STRIDED = 1,
    UCP_DATATYPE_IOV = 2,
    UCP_DATATYPE_SGL = 4,
    UCP_DATATYPE_GENERIC = 7,
    UCP_DATATYPE_SHIFT = 3,
    UCP_DATATYPE_CLASS_MASK = 7,
};

/* The buffer is `count` elements of `size` bytes each, with no gaps. */
#define ucp_dt_make_contig(size) (UCP_DATATYPE_CONTIG + UCS_BIT(UCP_DATATYPE_SHIFT) * (ucp_datatype_t)(size))

typedef struct ucp_dt_iov {
    void *buffer;
    size_t length;
} ucp_dt_iov_t;

/* The buffer is an array of `count` pieces, each a `ucp_dt_iov_t`. */
#define ucp_dt_make_iov() (UINT64_C(0) + UCP_DATATYPE_IOV)

enum ucp_dt_local_sgl_field {
    UCP_DT_LOCAL_SGL_FIELD_BUFFERS = 1 << 0,
    UCP_DT_LOCAL_SGL_FIELD_LENGTHS = 1 << 1,
    UCP_DT_LOCAL_SGL_FIELD_MEMHS = 1 << 2,
    UCP_DT_LOCAL_SGL_FIELD_COUNTS = 1 << 3,
    UCP_DT_LOCAL_SGL_FIELD_STRIDES = 1 << 4,
};

/* The sources of an SGL put, as arrays with an entry for each element. With `counts` and `strides`, an element is
 * that many blocks of its length, which start that far apart. */
typedef struct {
    uint64_t field_mask;
    void *const *buffers;
    const size_t *lengths;
    const ucp_mem_h *memhs;
    const size_t *counts;
    const size_t *strides;
} ucp_dt_local_sgl_t;

enum ucp_dt_remote_sgl_field {
    UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS = 1 << 0,
    UCP_DT_REMOTE_SGL_FIELD_LENGTHS = 1 << 1,
    UCP_DT_REMOTE_SGL_FIELD_RKEYS = 1 << 2,
};

/* Where those elements go. */
typedef struct {
    uint64_t field_mask;
    const uint64_t *remote_addrs;
    const size_t *lengths;
    const ucp_rkey_h *rkeys;
} ucp_dt_remote_sgl_t;

/* The buffer is one `ucp_dt_local_sgl_t` of `count` elements. */
#define ucp_dt_make_sgl() (UINT64_C(0) + UCP_DATATYPE_SGL)

/* An SGL put passes these in place of its own address and key. */
#define UCP_REMOTE_ADDR_INVALID (~UINT64_C(0))
#define UCP_RKEY_INVALID ((ucp_rkey_h)0)

/* The functions of a generic datatype. The first two begin a message, and answer the `state` that the others get. */
typedef void *(*ferrywire_start_pack_t)(void *context, const void *buffer, size_t count);

typedef void *(*ferrywire_start_unpack_t)(void *context, void *buffer, size_t count);

/* Answers the bytes in the whole message. */
typedef size_t (*ferrywire_packed_size_t)(void *state);

/* Writes the message's bytes from `offset` on, and answers how many it wrote. */
typedef size_t (*ferrywire_pack_t)(void *state, size_t offset, void *to, size_t room);

/* Takes the message's bytes at `offset`. */
typedef ucs_status_t (*ferrywire_unpack_t)(void *state, size_t offset, const void *from, size_t length);

/* Ends `state`. */
typedef void (*ferrywire_finish_t)(void *state);

/* They run inside the worker's calls, and must not call UCP on that worker. */
typedef struct ucp_generic_dt_ops {
    ferrywire_start_pack_t start_pack;
    ferrywire_start_unpack_t start_unpack;
    ferrywire_packed_size_t packed_size;
    ferrywire_pack_t pack;
    ferrywire_unpack_t unpack;
    ferrywire_finish_t finish;
} ucp_generic_dt_ops_t;

/* Makes a datatype whose bytes the caller's functions produce and consume. */
ucs_status_t ucp_dt_create_generic(const ucp_generic_dt_ops_t *ops, void *context, ucp_datatype_t *datatype);

/* Frees a generic datatype. Other classes need no freeing. */
void ucp_dt_destroy(ucp_datatype_t datatype);

enum ucp_datatype_attr_field {
    UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE = 1 << 0,
    UCP_DATATYPE_ATTR_FIELD_BUFFER = 1 << 1,
    UCP_DATATYPE_ATTR_FIELD_COUNT = 1 << 2,
};

typedef struct ucp_datatype_attr {
    uint64_t field_mask;
    size_t packed_size;
    const void *buffer;
    size_t count;
} ucp_datatype_attr_t;

/* Says how many bytes the caller's `buffer` and `count` make in a message. */
ucs_status_t ucp_dt_query(ucp_datatype_t datatype, ucp_datatype_attr_t *attr);

/* ---- Registered memory ---- */

/* The `flags` of a registration. Those with no comment are hints, with no effect in Ferrywire. */
enum {
    UCP_MEM_MAP_NONBLOCK = 1 << 0,
    /* The library provides the memory, and frees it with the registration. */
    UCP_MEM_MAP_ALLOCATE = 1 << 1,
    /* It does so at `address`, which is the start of a page. */
    UCP_MEM_MAP_FIXED = 1 << 2,
    UCP_MEM_MAP_SYMMETRIC_RKEY = 1 << 3,
    UCP_MEM_MAP_LOCK = 1 << 4,
};

/* Its `prot`. Without that field, everything is allowed. */
enum {
    UCP_MEM_MAP_PROT_LOCAL_READ = 1 << 0,
    UCP_MEM_MAP_PROT_LOCAL_WRITE = 1 << 1,
    UCP_MEM_MAP_PROT_REMOTE_READ = 1 << 8,
    UCP_MEM_MAP_PROT_REMOTE_WRITE = 1 << 9,
};

enum ucp_mem_map_params_field {
    UCP_MEM_MAP_PARAM_FIELD_ADDRESS = 1 << 0,
    UCP_MEM_MAP_PARAM_FIELD_LENGTH = 1 << 1,
    UCP_MEM_MAP_PARAM_FIELD_FLAGS = 1 << 2,
    UCP_MEM_MAP_PARAM_FIELD_PROT = 1 << 3,
    UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE = 1 << 4,
    UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER = 1 << 5,
};

typedef struct ucp_mem_map_params {
    uint64_t field_mask;
    void *address;
    size_t length;
    unsigned flags;
    unsigned prot;
    ucs_memory_type_t memory_type;
    /* What ucp_memh_pack exported, in place of an address and a length. */
    const void *exported_memh_buffer;
} ucp_mem_map_params_t;

/* Registers memory, so that peers with its key can put, get and apply atomics. */
ucs_status_t ucp_mem_map(ucp_context_h context, const ucp_mem_map_params_t *params, ucp_mem_h *memory);

/* Ends a registration. Its keys stop working. */
ucs_status_t ucp_mem_unmap(ucp_context_h context, ucp_mem_h memory);

enum ucp_mem_attr_field {
    UCP_MEM_ATTR_FIELD_ADDRESS = 1 << 0,
    UCP_MEM_ATTR_FIELD_LENGTH = 1 << 1,
    UCP_MEM_ATTR_FIELD_MEM_TYPE = 1 << 2,
};

typedef struct ucp_mem_attr {
    uint64_t field_mask;
    void *address;
    size_t length;
    ucs_memory_type_t mem_type;
} ucp_mem_attr_t;

/* Says where a registration is: the way to find memory that the library provided. */
ucs_status_t ucp_mem_query(ucp_mem_h memory, ucp_mem_attr_t *attr);

/* Allocates as `size` says, such as "4m" or "4m,cuda", and prints what came of it. */
void ucp_mem_print_info(const char *size, ucp_context_h context, FILE *to);

typedef enum ucp_mem_advice {
    UCP_MADV_NORMAL = 0,
    UCP_MADV_WILLNEED = 1,
} ucp_mem_advice_t;

enum ucp_mem_advise_params_field {
    UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS = 1 << 0,
    UCP_MEM_ADVISE_PARAM_FIELD_LENGTH = 1 << 1,
    UCP_MEM_ADVISE_PARAM_FIELD_ADVICE = 1 << 2,
};

typedef struct ucp_mem_advise_params {
    uint64_t field_mask;
    void *address;
    size_t length;
    ucp_mem_advice_t advice;
} ucp_mem_advise_params_t;

/* A hint about part of a registration, which Ferrywire checks and does not need. */
ucs_status_t ucp_mem_advise(ucp_context_h context, ucp_mem_h memory, ucp_mem_advise_params_t *params);

enum ucp_memh_pack_flags {
    /* The bytes are for `exported_memh_buffer` of ucp_mem_map. */
    UCP_MEMH_PACK_FLAG_EXPORT = 1 << 0,
};

enum ucp_memh_pack_params_field {
    UCP_MEMH_PACK_PARAM_FIELD_FLAGS = 1 << 0,
};

typedef struct ucp_memh_pack_params {
    uint64_t field_mask;
    uint64_t flags;
} ucp_memh_pack_params_t;

/* Gives a registration's key as bytes, to send to peers. */
ucs_status_t ucp_memh_pack(ucp_mem_h memory, const ucp_memh_pack_params_t *params, void **packed, size_t *length);

typedef struct ucp_memh_buffer_release_params {
    uint64_t field_mask;
} ucp_memh_buffer_release_params_t;

/* Frees those bytes. Copies of them stay good. */
void ucp_memh_buffer_release(void *packed, const ucp_memh_buffer_release_params_t *params);

/* Makes a key from the bytes that the peer of `ep` packed. */
ucs_status_t ucp_ep_rkey_unpack(ucp_ep_h ep, const void *packed, ucp_rkey_h *key);

/* Gives a pointer for plain loads and stores at the peer's `address`, if this process can map that memory. */
ucs_status_t ucp_rkey_ptr(ucp_rkey_h key, uint64_t address, void **local);

typedef struct ucp_rkey_compare_params {
    uint64_t field_mask;
} ucp_rkey_compare_params_t;

/* Orders two keys as strcmp does strings. They are equal only if they are to one registration. */
ucs_status_t ucp_rkey_compare(ucp_worker_h worker, ucp_rkey_h first, ucp_rkey_h second,
    const ucp_rkey_compare_params_t *params, int *order);

/* Frees a key, once the operations that use it are over. */
void ucp_rkey_destroy(ucp_rkey_h key);

/* ---- Tagged messages, streams and a peer's memory ---- */

/* Sends a tagged message. It completes when the buffer may be used again, which can be before the peer has it. */
ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
    const ucp_request_param_t *param);

/* The same, but it also waits until a receive has matched. */
ucs_status_ptr_t ucp_tag_send_sync_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
    const ucp_request_param_t *param);

/* Receives the first message, from any peer, whose tag equals `tag` in the bits of `mask`. One that is too long for
 * the buffer gives UCS_ERR_MESSAGE_TRUNCATED. */
ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker, void *buffer, size_t count, ucp_tag_t tag, ucp_tag_t mask,
    const ucp_request_param_t *param);

/* Looks among the messages that have arrived, and answers NULL if none matches. With `take`, no other receive can
 * match the one found, and it must go to ucp_tag_msg_recv_nbx. */
ucp_tag_message_h ucp_tag_probe_nb(ucp_worker_h worker, ucp_tag_t tag, ucp_tag_t mask, int take,
    ucp_tag_recv_info_t *found);

/* Receives the message that a probe took. */
ucs_status_ptr_t ucp_tag_msg_recv_nbx(ucp_worker_h worker, void *buffer, size_t count, ucp_tag_message_h message,
    const ucp_request_param_t *param);

/* Appends to the endpoint's stream of bytes, which keeps no trace of where one send ends. */
ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h ep, const void *buffer, size_t count, const ucp_request_param_t *param);

typedef enum {
    /* Complete only with a full buffer. */
    UCP_STREAM_RECV_FLAG_WAITALL = 1 << 0,
} ucp_stream_recv_flags_t;

/* Takes the next bytes of the peer's stream. `length` gets their number if the reply is NULL. */
ucs_status_ptr_t ucp_stream_recv_nbx(ucp_ep_h ep, void *buffer, size_t count, size_t *length,
    const ucp_request_param_t *param);

/* Answers the bytes that have arrived, in the library's memory and not as a request, or NULL if there are none. */
ucs_status_ptr_t ucp_stream_recv_data_nb(ucp_ep_h ep, size_t *length);

/* Frees those bytes. */
void ucp_stream_data_release(ucp_ep_h ep, void *data);

typedef struct ucp_stream_poll_ep {
    ucp_ep_h ep;
    void *user_data;
    unsigned flags;
    uint8_t reserved[16];
} ucp_stream_poll_ep_t;

/* Lists endpoints whose streams have bytes to take. It answers how many it listed, or an error. `flags` is 0. */
ssize_t ucp_stream_worker_poll(ucp_worker_h worker, ucp_stream_poll_ep_t *ready, size_t room, unsigned flags);

/* Writes at `address` in the peer. It completes when the buffer may be used again: only a flush says that the
 * bytes have landed. */
ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void *buffer, size_t count, uint64_t address, ucp_rkey_h key,
    const ucp_request_param_t *param);

/* Reads at `address` in the peer. It completes when the buffer has the bytes. */
ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep, void *buffer, size_t count, uint64_t address, ucp_rkey_h key,
    const ucp_request_param_t *param);

typedef enum {
    UCP_ATOMIC_OP_ADD = 0,
    UCP_ATOMIC_OP_SWAP = 1,
    /* If the word equals the operand, it becomes what `reply_buffer` held. */
    UCP_ATOMIC_OP_CSWAP = 2,
    UCP_ATOMIC_OP_AND = 3,
    UCP_ATOMIC_OP_OR = 4,
    UCP_ATOMIC_OP_XOR = 5,
    UCP_ATOMIC_OP_LAST = 6,
} ucp_atomic_op_t;

/* Changes an aligned word of the peer's in one step. `count` is 1, and the datatype is contiguous, of 4 or 8 bytes.
 * The two swaps need a `reply_buffer`, and the others may have one. */
ucs_status_ptr_t ucp_atomic_op_nbx(ucp_ep_h ep, ucp_atomic_op_t op, const void *operand, size_t count,
    uint64_t address, ucp_rkey_h key, const ucp_request_param_t *param);

/* Completes when the endpoint's earlier puts, gets and atomics have taken effect at both ends. */
ucs_status_ptr_t ucp_ep_flush_nbx(ucp_ep_h ep, const ucp_request_param_t *param);

/* The same for all of a worker's endpoints. */
ucs_status_ptr_t ucp_worker_flush_nbx(ucp_worker_h worker, const ucp_request_param_t *param);

/* Orders each endpoint's later puts, gets and atomics behind its earlier ones, without waiting for any. */
ucs_status_t ucp_worker_fence(ucp_worker_h worker);

/* ---- Active messages ---- */

/* The bits of `recv_attr`. */
typedef enum {
    UCP_AM_RECV_ATTR_FIELD_REPLY_EP = 1 << 0,
    /* `data` is the message's data. */
    UCP_AM_RECV_ATTR_FLAG_DATA = 1 << 16,
    /* The data is still with the sender, and `data` is a ticket for ucp_am_recv_data_nbx. */
    UCP_AM_RECV_ATTR_FLAG_RNDV = 1 << 17,
} ucp_am_recv_attr_t;

typedef struct ucp_am_recv_param {
    uint64_t recv_attr;
    ucp_ep_h reply_ep;
} ucp_am_recv_param_t;

/* Runs for each message. It answers UCS_OK to let `data` go, or UCS_INPROGRESS to keep it for ucp_am_recv_data_nbx
 * or ucp_am_data_release. The header lasts only for the call. */
typedef ucs_status_t (*ucp_am_recv_callback_t)(void *arg, const void *header, size_t header_length, void *data,
    size_t length, const ucp_am_recv_param_t *param);

/* A handler's `flags`. In Ferrywire a message always comes whole, and its data can always be kept. */
enum ucp_am_cb_flags {
    UCP_AM_FLAG_WHOLE_MSG = 1 << 0,
    UCP_AM_FLAG_PERSISTENT_DATA = 1 << 1,
};

enum ucp_am_handler_param_field {
    UCP_AM_HANDLER_PARAM_FIELD_ID = 1 << 0,
    UCP_AM_HANDLER_PARAM_FIELD_FLAGS = 1 << 1,
    UCP_AM_HANDLER_PARAM_FIELD_CB = 1 << 2,
    UCP_AM_HANDLER_PARAM_FIELD_ARG = 1 << 3,
};

typedef struct ucp_am_handler_param {
    uint64_t field_mask;
    /* At most 65,535. */
    unsigned id;
    uint32_t flags;
    ucp_am_recv_callback_t cb;
    void *arg;
} ucp_am_handler_param_t;

/* Sets the handler of one id, or removes it if `cb` is NULL. */
ucs_status_t ucp_worker_set_am_recv_handler(ucp_worker_h worker, const ucp_am_handler_param_t *param);

/* The `flags` of a send. */
enum ucp_send_am_flags {
    /* The handler gets a `reply_ep`. */
    UCP_AM_SEND_FLAG_REPLY = 1 << 0,
    /* The data goes with the header, however long it is. */
    UCP_AM_SEND_FLAG_EAGER = 1 << 1,
    /* The data waits for the receiver to ask, however short it is. */
    UCP_AM_SEND_FLAG_RNDV = 1 << 2,
    /* The header need not outlast the call. */
    UCP_AM_SEND_FLAG_COPY_HEADER = 1 << 3,
    /* An older name of the first. */
    UCP_AM_SEND_REPLY = 1 << 0,
};

/* Sends a header and data to the peer's handler of `id`. ucp_worker_query gives the longest header. */
ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void *header, size_t header_length,
    const void *buffer, size_t count, const ucp_request_param_t *param);

/* Brings the `data` that a handler got into a buffer, and uses `data` up. */
ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker, void *data, void *buffer, size_t count,
    const ucp_request_param_t *param);

/* Lets go of the `data` that a handler kept. */
void ucp_am_data_release(ucp_worker_h worker, void *data);

/* ---- Older calls ---- */

/* A call that ends in _nb is the _nbx call of that name, with arguments in place of `param` and one of these callbacks. */
typedef void (*ucp_send_callback_t)(void *request, ucs_status_t status);

typedef void (*ucp_tag_recv_callback_t)(void *request, ucs_status_t status, ucp_tag_recv_info_t *found);

typedef void (*ucp_stream_recv_callback_t)(void *request, ucs_status_t status, size_t length);

ucs_status_ptr_t ucp_tag_send_nb(ucp_ep_h ep, const void *buffer, size_t count, ucp_datatype_t datatype, ucp_tag_t tag,
    ucp_send_callback_t cb);

ucs_status_ptr_t ucp_tag_send_sync_nb(ucp_ep_h ep, const void *buffer, size_t count, ucp_datatype_t datatype,
    ucp_tag_t tag, ucp_send_callback_t cb);

ucs_status_ptr_t ucp_tag_recv_nb(ucp_worker_h worker, void *buffer, size_t count, ucp_datatype_t datatype,
    ucp_tag_t tag, ucp_tag_t mask, ucp_tag_recv_callback_t cb);

ucs_status_ptr_t ucp_tag_msg_recv_nb(ucp_worker_h worker, void *buffer, size_t count, ucp_datatype_t datatype,
    ucp_tag_message_h message, ucp_tag_recv_callback_t cb);

ucs_status_ptr_t ucp_stream_send_nb(ucp_ep_h ep, const void *buffer, size_t count, ucp_datatype_t datatype,
    ucp_send_callback_t cb, unsigned flags);

ucs_status_ptr_t ucp_stream_recv_nb(ucp_ep_h ep, void *buffer, size_t count, ucp_datatype_t datatype,
    ucp_stream_recv_callback_t cb, size_t *length, unsigned flags);

ucs_status_ptr_t ucp_put_nb(ucp_ep_h ep, const void *buffer, size_t length, uint64_t address, ucp_rkey_h key,
    ucp_send_callback_t cb);

ucs_status_ptr_t ucp_get_nb(ucp_ep_h ep, void *buffer, size_t length, uint64_t address, ucp_rkey_h key,
    ucp_send_callback_t cb);

ucs_status_ptr_t ucp_ep_flush_nb(ucp_ep_h ep, unsigned flags, ucp_send_callback_t cb);

ucs_status_ptr_t ucp_worker_flush_nb(ucp_worker_h worker, unsigned flags, ucp_send_callback_t cb);

/* These two use the caller's own request, and call nothing back. */
ucs_status_t ucp_tag_send_nbr(ucp_ep_h ep, const void *buffer, size_t count, ucp_datatype_t datatype, ucp_tag_t tag,
    void *request);

ucs_status_t ucp_tag_recv_nbr(ucp_worker_h worker, void *buffer, size_t count, ucp_datatype_t datatype, ucp_tag_t tag,
    ucp_tag_t mask, void *request);

/* These two have no request. After UCS_INPROGRESS, a flush says when they are over. */
ucs_status_t ucp_put_nbi(ucp_ep_h ep, const void *buffer, size_t length, uint64_t address, ucp_rkey_h key);

ucs_status_t ucp_get_nbi(ucp_ep_h ep, void *buffer, size_t length, uint64_t address, ucp_rkey_h key);

/* These four make progress until they complete. */
ucs_status_t ucp_put(ucp_ep_h ep, const void *buffer, size_t length, uint64_t address, ucp_rkey_h key);

ucs_status_t ucp_get(ucp_ep_h ep, void *buffer, size_t length, uint64_t address, ucp_rkey_h key);

ucs_status_t ucp_ep_flush(ucp_ep_h ep);

ucs_status_t ucp_worker_flush(ucp_worker_h worker);

typedef enum {
    UCP_ATOMIC_POST_OP_ADD = 0,
    UCP_ATOMIC_POST_OP_AND = 1,
    UCP_ATOMIC_POST_OP_OR = 2,
    UCP_ATOMIC_POST_OP_XOR = 3,
    UCP_ATOMIC_POST_OP_LAST = 4,
} ucp_atomic_post_op_t;

/* An atomic on a word of `width` bytes, with no result and no request. */
ucs_status_t ucp_atomic_post(ucp_ep_h ep, ucp_atomic_post_op_t op, uint64_t value, size_t width, uint64_t address,
    ucp_rkey_h key);

typedef enum {
    UCP_ATOMIC_FETCH_OP_FADD = 0,
    UCP_ATOMIC_FETCH_OP_SWAP = 1,
    UCP_ATOMIC_FETCH_OP_CSWAP = 2,
    UCP_ATOMIC_FETCH_OP_FAND = 3,
    UCP_ATOMIC_FETCH_OP_FOR = 4,
    UCP_ATOMIC_FETCH_OP_FXOR = 5,
    UCP_ATOMIC_FETCH_OP_LAST = 6,
} ucp_atomic_fetch_op_t;

/* An atomic that leaves the word's old value in `result`, which is its `reply_buffer`. */
ucs_status_ptr_t ucp_atomic_fetch_nb(ucp_ep_h ep, ucp_atomic_fetch_op_t op, uint64_t value, void *result, size_t width,
    uint64_t address, ucp_rkey_h key, ucp_send_callback_t cb);

/* Atomics of one width. Those with an `old` value make progress until they have it. */
ucs_status_t ucp_atomic_add32(ucp_ep_h ep, uint32_t value, uint64_t address, ucp_rkey_h key);

ucs_status_t ucp_atomic_fadd32(ucp_ep_h ep, uint32_t value, uint64_t address, ucp_rkey_h key, uint32_t *old);

ucs_status_t ucp_atomic_swap32(ucp_ep_h ep, uint32_t value, uint64_t address, ucp_rkey_h key, uint32_t *old);

ucs_status_t ucp_atomic_cswap32(ucp_ep_h ep, uint32_t expected, uint32_t value, uint64_t address, ucp_rkey_h key,
    uint32_t *old);

ucs_status_t ucp_atomic_add64(ucp_ep_h ep, uint64_t value, uint64_t address, ucp_rkey_h key);

ucs_status_t ucp_atomic_fadd64(ucp_ep_h ep, uint64_t value, uint64_t address, ucp_rkey_h key, uint64_t *old);

ucs_status_t ucp_atomic_swap64(ucp_ep_h ep, uint64_t value, uint64_t address, ucp_rkey_h key, uint64_t *old);

ucs_status_t ucp_atomic_cswap64(ucp_ep_h ep, uint64_t expected, uint64_t value, uint64_t address, ucp_rkey_h key,
    uint64_t *old);

enum ucp_cb_param_flags {
    /* The handler may keep `data`, by answering UCS_INPROGRESS. */
    UCP_CB_PARAM_FLAG_DATA = 1 << 0,
};

/* These active messages have no header, and their data always comes with them. */
typedef ucs_status_t (*ucp_am_callback_t)(void *arg, void *data, size_t length, ucp_ep_h reply_ep, unsigned flags);

ucs_status_t ucp_worker_set_am_handler(ucp_worker_h worker, uint16_t id, ucp_am_callback_t cb, void *arg,
    uint32_t flags);

ucs_status_ptr_t ucp_am_send_nb(ucp_ep_h ep, uint16_t id, const void *buffer, size_t count, ucp_datatype_t datatype,
    ucp_send_callback_t cb, unsigned flags);

enum ucp_ep_close_mode {
    UCP_EP_CLOSE_MODE_FORCE = 0,
    UCP_EP_CLOSE_MODE_FLUSH = 1,
};

/* Closes an endpoint in one of those modes. */
ucs_status_ptr_t ucp_ep_close_nb(ucp_ep_h ep, unsigned mode);

/* An orderly close. */
ucs_status_ptr_t ucp_disconnect_nb(ucp_ep_h ep);

/* An orderly close that makes progress until it completes. */
void ucp_ep_destroy(ucp_ep_h ep);

/* Changes an endpoint's error handler or user data. */
ucs_status_ptr_t ucp_ep_modify_nb(ucp_ep_h ep, const ucp_ep_params_t *params);

/* Now part of ucp_worker_query. */
ucs_status_t ucp_worker_get_address(ucp_worker_h worker, ucp_address_t **address, size_t *length);

/* Now ucp_memh_pack. */
ucs_status_t ucp_rkey_pack(ucp_context_h context, ucp_mem_h memory, void **packed, size_t *length);

/* Now ucp_memh_buffer_release. */
void ucp_rkey_buffer_release(void *packed);

/* Now ucp_request_check_status. */
int ucp_request_is_completed(void *request);

/* Now ucp_tag_recv_request_test. */
ucs_status_t ucp_request_test(void *request, ucp_tag_recv_info_t *found);

/* Gives up a request, whose callback still runs. */
void ucp_request_release(void *request);

/* Always answers NULL. */
void *ucp_request_alloc(ucp_worker_h worker);

#ifdef __cplusplus
}
#endif

#endif
