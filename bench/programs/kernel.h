/* The application's own GPU work. */
#pragma once
#include "bench.h"

void load_kernel(void);
void run_kernel(uint64_t nanoseconds); /* returns when it has ended; the library is not called */
void check_kernels(void);              /* every one of them ran */
void add_on(void *stream, buffer_t sums, buffer_t words, uint32_t addend); /* the size is a power of two */
