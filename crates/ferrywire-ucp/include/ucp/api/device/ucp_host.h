/* Lists and counters for GPU kernels that put and signal. The kernels' own calls are in UCX's headers.
 *
 * Generated from Ferrywire's crates/ferrywire-ucp/src/abi.
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#if defined(FERRYWIRE_PREFER_UCX_HEADERS) && __has_include_next(<ucp/api/device/ucp_host.h>)
#pragma GCC system_header
#include_next <ucp/api/device/ucp_host.h>
#elif !defined(FERRYWIRE_UCP_API_DEVICE_UCP_HOST_H)
#define FERRYWIRE_UCP_API_DEVICE_UCP_HOST_H

#include <ucp/api/ucp.h>

#ifdef __cplusplus
extern "C" {
#endif

enum ucp_device_mem_list_elem_field {
    UCP_DEVICE_MEM_LIST_ELEM_FIELD_MEMH = 1 << 0,
    UCP_DEVICE_MEM_LIST_ELEM_FIELD_RKEY = 1 << 1,
    UCP_DEVICE_MEM_LIST_ELEM_FIELD_LOCAL_ADDR = 1 << 2,
    UCP_DEVICE_MEM_LIST_ELEM_FIELD_REMOTE_ADDR = 1 << 3,
    UCP_DEVICE_MEM_LIST_ELEM_FIELD_LENGTH = 1 << 4,
    UCP_DEVICE_MEM_LIST_ELEM_FIELD_EP = 1 << 5,
};

/* A place that kernels name by its index in a list. One with a mask of zero is a gap. */
typedef struct ucp_device_mem_list_elem {
    uint64_t field_mask;
    /* These two are for a local list. */
    ucp_mem_h memh;
    void *local_addr;
    /* Has no effect. */
    size_t length;
    /* These three are for a remote one. */
    uint64_t remote_addr;
    ucp_rkey_h rkey;
    ucp_ep_h ep;
} ucp_device_mem_list_elem_t;

enum ucp_device_mem_list_params_field {
    UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENTS = 1 << 0,
    UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENT_SIZE = 1 << 1,
    UCP_DEVICE_MEM_LIST_PARAMS_FIELD_NUM_ELEMENTS = 1 << 2,
    UCP_DEVICE_MEM_LIST_PARAMS_FIELD_WORKER = 1 << 3,
};

typedef struct ucp_device_mem_list_params {
    uint64_t field_mask;
    /* The bytes from one element to the next. */
    size_t element_size;
    size_t num_elements;
    /* UCX needs it for a local list. Ferrywire does not. */
    ucp_worker_h worker;
    const ucp_device_mem_list_elem_t *elements;
} ucp_device_mem_list_params_t;

/* Makes a list of sources, in the memory of the calling thread's CUDA context. */
ucs_status_t ucp_device_local_mem_list_create(const ucp_device_mem_list_params_t *params,
    ucp_device_local_mem_list_h *list);

/* The same for destinations, which it maps. After UCS_ERR_NOT_CONNECTED, progress and call again. */
ucs_status_t ucp_device_remote_mem_list_create(const ucp_device_mem_list_params_t *params,
    ucp_device_remote_mem_list_h *list);

/* The number of elements in a list of either sort. */
uint32_t ucp_device_get_mem_list_length(const void *list);

/* Frees a list that no kernel will use again. */
void ucp_device_mem_list_release(void *list);

enum ucp_device_counter_params_field {
    UCP_DEVICE_COUNTER_PARAMS_FIELD_MEM_TYPE = 1 << 0,
    UCP_DEVICE_COUNTER_PARAMS_FIELD_MEMH = 1 << 1,
};

/* Hints, with no effect in Ferrywire. */
typedef struct ucp_device_counter_params {
    uint64_t field_mask;
    ucs_memory_type_t mem_type;
    ucp_mem_h memh;
} ucp_device_counter_params_t;

/* Sets a counter to zero. It is eight aligned bytes, of any kind of memory. */
ucs_status_t ucp_device_counter_init(ucp_worker_h worker, const ucp_device_counter_params_t *params, void *counter);

/* Reads one, without waiting for any kernel. After an error it answers 0. */
uint64_t ucp_device_counter_read(ucp_worker_h worker, const ucp_device_counter_params_t *params, void *counter);

#ifdef __cplusplus
}
#endif

#endif
