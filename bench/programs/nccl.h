/* NCCL's send and receive between the two ranks. The library is opened at run time, so this builds without it. */
#pragma once
#include "bench.h"
#include <dlfcn.h>

typedef struct {
    char bytes[128];
} nccl_id_t;

static void *nccl, *communicator;

static inline void *nccl_symbol(const char *name) {
    void *found = dlsym(nccl, name);
    if (!found) FAIL("NCCL lacks %s", name);
    return found;
}

static inline void nccl_check(int result, const char *name) {
    if (!result) return;
    int version = 0;
    ((int (*)(int *))nccl_symbol("ncclGetVersion"))(&version);
    const char *cause = ((const char *(*)(void *))nccl_symbol("ncclGetLastError"))(NULL);
    FAIL("%s of NCCL %d returned %d: %s", name, version, result, cause);
}

/* As with the driver's calls, sizes must be size_t. */
#define NCCL(name, ...) nccl_check(((int (*)())nccl_symbol(#name))(__VA_ARGS__), #name)

/* Before 2.30, NCCL takes two ranks on one GPU only if they seem to be on two hosts, and then joins them by sockets. */
static inline void nccl_start(bool as_two_hosts) {
    if (as_two_hosts) setenv("NCCL_HOSTID", rank ? "second" : "first", true);
    if (!(nccl = dlopen("libnccl.so.2", RTLD_NOW))) FAIL("%s", dlerror());
    nccl_id_t id = {0};
    if (!rank) NCCL(ncclGetUniqueId, &id);
    nccl_id_t *others = swap(&id, sizeof id);
    int (*join)(void **, int, nccl_id_t, int) = nccl_symbol("ncclCommInitRank");
    nccl_check(join(&communicator, 2, rank ? *others : id, rank), "ncclCommInitRank");
    free(others);
}

static inline void nccl_exchange(void *stream, buffer_t out, buffer_t in) {
    enum { BYTES = 0 };
    NCCL(ncclGroupStart);
    NCCL(ncclSend, out.data, out.size, BYTES, peer, communicator, stream);
    NCCL(ncclRecv, in.data, in.size, BYTES, peer, communicator, stream);
    NCCL(ncclGroupEnd);
}
