/* libucs.so.0, for machines without UCX. The ucs calls of UCP's clients live in libucp.so.0,
 * which this library depends on. Open MPI links the two below for its uct transport, and reaches
 * them only after libuct has offered a component, which ours never does. */
#include <ucs/type/status.h>

ucs_status_t ucs_async_context_create(int mode, void **context) { return UCS_ERR_UNSUPPORTED; }

void ucs_async_context_destroy(void *context) {}
