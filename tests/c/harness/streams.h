/* Streams of the application's. Asynchronous copies stand for its kernels. */
#pragma once
#include "extensions.h"

enum { NON_BLOCKING = 1, NOT_READY = 600 };

static inline ferrywire_stream_t new_stream(void) {
    ferrywire_stream_t stream = {NULL, rocm ? FERRYWIRE_STREAM_HIP : 0};
    CU(cuStreamCreate, &stream.handle, NON_BLOCKING);
    return stream;
}

static inline ferrywire_stream_t overlapping(ferrywire_stream_t stream) {
    stream.flags |= FERRYWIRE_STREAM_OVERLAP;
    return stream;
}

static inline void copy_on(ferrywire_stream_t stream, buffer_t destination, buffer_t source) {
    enum { ANY_DIRECTION = 4 };
    if (!source.size) return;
    if (rocm) CU(hipMemcpyAsync, destination.data, source.data, source.size, ANY_DIRECTION, stream.handle);
    else CU(cuMemcpyAsync, destination.data, source.data, source.size, stream.handle);
}

#define SYNCHRONIZE(stream) \
    do {                                           \
        last_step = HERE;                          \
        CU(cuStreamSynchronize, (stream).handle);  \
    } while (0)

static inline void end_stream(ferrywire_stream_t stream) {
    SYNCHRONIZE(stream);
    CU(cuStreamDestroy_v2, stream.handle);
}
