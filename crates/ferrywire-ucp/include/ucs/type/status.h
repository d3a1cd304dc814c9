/* Statuses, and replies that hold one.
 *
 * Generated from Ferrywire's crates/ferrywire-ucp/src/abi.
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#if defined(FERRYWIRE_PREFER_UCX_HEADERS) && __has_include_next(<ucs/type/status.h>)
#pragma GCC system_header
#include_next <ucs/type/status.h>
#elif !defined(FERRYWIRE_UCS_TYPE_STATUS_H)
#define FERRYWIRE_UCS_TYPE_STATUS_H

#include <ucs/sys/compiler_def.h>

#ifdef __cplusplus
extern "C" {
#endif

/* How a call or a request ended, in one byte. Errors are negative, and the log gives their cause. */
typedef enum __attribute__((packed)) {
    UCS_INPROGRESS = 1,
    UCS_OK = 0,
    UCS_ERR_NO_MESSAGE = -1,
    UCS_ERR_NO_RESOURCE = -2,
    UCS_ERR_IO_ERROR = -3,
    UCS_ERR_NO_MEMORY = -4,
    UCS_ERR_INVALID_PARAM = -5,
    UCS_ERR_UNREACHABLE = -6,
    UCS_ERR_INVALID_ADDR = -7,
    UCS_ERR_NOT_IMPLEMENTED = -8,
    UCS_ERR_MESSAGE_TRUNCATED = -9,
    UCS_ERR_NO_PROGRESS = -10,
    UCS_ERR_BUFFER_TOO_SMALL = -11,
    UCS_ERR_NO_ELEM = -12,
    UCS_ERR_SOME_CONNECTS_FAILED = -13,
    UCS_ERR_NO_DEVICE = -14,
    UCS_ERR_BUSY = -15,
    UCS_ERR_CANCELED = -16,
    UCS_ERR_SHMEM_SEGMENT = -17,
    UCS_ERR_ALREADY_EXISTS = -18,
    UCS_ERR_OUT_OF_RANGE = -19,
    UCS_ERR_TIMED_OUT = -20,
    UCS_ERR_EXCEEDS_LIMIT = -21,
    UCS_ERR_UNSUPPORTED = -22,
    UCS_ERR_REJECTED = -23,
    UCS_ERR_NOT_CONNECTED = -24,
    UCS_ERR_CONNECTION_RESET = -25,
    UCS_ERR_FIRST_LINK_FAILURE = -40,
    UCS_ERR_LAST_LINK_FAILURE = -59,
    UCS_ERR_FIRST_ENDPOINT_FAILURE = -60,
    UCS_ERR_ENDPOINT_TIMEOUT = -80,
    UCS_ERR_LAST_ENDPOINT_FAILURE = -89,
    UCS_ERR_LAST = -100,
} ucs_status_t;

/* The reply of a call that starts an operation: NULL if it is already over, an error cast to a pointer, or
 * a request. */
typedef void *ucs_status_ptr_t;

/* A few words for a status. The string is never freed. */
const char *ucs_status_string(ucs_status_t status);

static inline int ferrywire_within(intptr_t code, intptr_t low, intptr_t high) {
    return low <= code && code <= high;
}

/* Whether a status is an error, and whether it is in the range of a failed link or endpoint. */
#define UCS_STATUS_IS_ERR(status) (UCS_OK > (status))
#define UCS_IS_LINK_ERROR(status) ferrywire_within(status, UCS_ERR_LAST_LINK_FAILURE, UCS_ERR_FIRST_LINK_FAILURE)
#define UCS_IS_ENDPOINT_ERROR(status) \
    ferrywire_within(status, UCS_ERR_LAST_ENDPOINT_FAILURE, UCS_ERR_FIRST_ENDPOINT_FAILURE)

/* Whether a reply is an error, and whether it is a request. NULL is neither. */
#define UCS_PTR_IS_ERR(reply) ferrywire_within((intptr_t)(reply), UCS_ERR_LAST, -1)
#define UCS_PTR_IS_PTR(reply) (!ferrywire_within((intptr_t)(reply), UCS_ERR_LAST, UCS_OK))

static inline ucs_status_t ferrywire_reply_status(intptr_t reply) {
    if (UCS_PTR_IS_PTR(reply)) return UCS_INPROGRESS;
    return (ucs_status_t)reply;
}

/* A reply as a status, where a request is UCS_INPROGRESS. The raw form is for a reply that is no request. */
#define UCS_PTR_STATUS(reply) ferrywire_reply_status((intptr_t)(reply))
#define UCS_PTR_RAW_STATUS(reply) ((ucs_status_t)(int8_t)(intptr_t)(reply))

/* A status as a reply. */
#define UCS_STATUS_PTR(status) ((ucs_status_ptr_t)(ptrdiff_t)(status))

#ifdef __cplusplus
}
#endif

#endif
