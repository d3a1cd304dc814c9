/* The application's own GPU work. */
#pragma once
#include <stdint.h>

void load_kernel(void);
void run_kernel(uint64_t nanoseconds); /* returns when it has ended; the library is not called */
void check_kernels(void);              /* every one of them ran */
