/* The application's own GPU work: a kernel on the default stream, which the caller waits for. */
#include "bench.h"
#include "kernel.h"

/* Every thread spins for `nanoseconds` and then counts itself. */
static const char ptx[] = ".version 7.0\n"
                          ".target sm_70\n"
                          ".address_size 64\n"
                          ".visible .entry work(.param .u64 counter, .param .u64 nanoseconds) {\n"
                          "    .reg .u64 %at, %time, %end;\n"
                          "    .reg .pred %early;\n"
                          "    ld.param.u64 %end, [nanoseconds];\n"
                          "    mov.u64 %time, %globaltimer;\n"
                          "    add.u64 %end, %end, %time;\n"
                          "spin:\n"
                          "    mov.u64 %time, %globaltimer;\n"
                          "    setp.lt.u64 %early, %time, %end;\n"
                          "    @%early bra spin;\n"
                          "    ld.param.u64 %at, [counter];\n"
                          "    cvta.to.global.u64 %at, %at;\n"
                          "    red.global.add.u64 [%at], 1;\n"
                          "    ret;\n"
                          "}\n";

enum { BLOCKS = 128, THREADS = 32 };

static void *function;
static int (*launch)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **);
static buffer_t counter;
static uint64_t launches;

void load_kernel(void) {
    if (gpu_is_simulated()) skip("the simulated driver runs no device code");
    void *module;
    CU(cuModuleLoadData, &module, ptx);
    CU(cuModuleGetFunction, &function, module, "work");
    launch = gpu_symbol("cuLaunchKernel");
    store(counter = aligned(DEVICE, sizeof launches), &launches);
}

void run_kernel(uint64_t nanoseconds) {
    void *arguments[] = {&counter.data, &nanoseconds};
    EQUAL(launch(function, BLOCKS, 1, 1, THREADS, 1, 1, 0, NULL, arguments, NULL), 0);
    CU(cuStreamSynchronize, NULL);
    launches++;
}

void check_kernels(void) {
    uint64_t threads;
    load(&threads, counter);
    EQUAL(threads, launches * BLOCKS * THREADS);
}
