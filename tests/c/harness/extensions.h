/* Ferrywire's own calls. The suite also runs on UCX, so they are looked up when a case first needs them. */
#pragma once
#include "harness.h"

#include "../../../crates/ferrywire-ucp/include/ferrywire.h"
#include <dlfcn.h>

#define EXTENSION(name, ...) ((__typeof__(&name))extension(#name))(__VA_ARGS__)

static inline void *extension(const char *name) {
    void *found = dlsym(RTLD_DEFAULT, name);
    if (!found) FAIL("the library lacks %s", name);
    return found;
}

#define TIME_OUT(request, seconds) OK(EXTENSION(ferrywire_request_set_timeout, worker, request, seconds))
