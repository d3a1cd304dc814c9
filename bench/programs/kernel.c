/* The application's own GPU work: a kernel that takes time, and one that computes. */
#include "bench.h"
#include "kernel.h"

/* In `work`, every thread spins for `nanoseconds` and then counts itself. In `add_words`, each makes one word. */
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
                          "}\n"
                          ".visible .entry add_words(.param .u64 sums, .param .u64 words, .param .u32 addend) {\n"
                          "    .reg .u32 %block, %width, %index, %word, %more;\n"
                          "    .reg .u64 %offset, %at;\n"
                          "    mov.u32 %block, %ctaid.x;\n"
                          "    mov.u32 %width, %ntid.x;\n"
                          "    mov.u32 %index, %tid.x;\n"
                          "    mad.lo.u32 %index, %block, %width, %index;\n"
                          "    mul.wide.u32 %offset, %index, 4;\n"
                          "    ld.param.u64 %at, [words];\n"
                          "    add.u64 %at, %at, %offset;\n"
                          "    ld.u32 %word, [%at];\n"
                          "    ld.param.u32 %more, [addend];\n"
                          "    add.u32 %word, %word, %more;\n"
                          "    ld.param.u64 %at, [sums];\n"
                          "    add.u64 %at, %at, %offset;\n"
                          "    st.u32 [%at], %word;\n"
                          "    ret;\n"
                          "}\n";

enum { BLOCKS = 128, THREADS = 32 };

static void *function, *adder;
static int (*launch)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **);
static buffer_t counter;
static uint64_t launches;

void load_kernel(void) {
    if (gpu_is_simulated()) skip("the simulated driver runs no device code");
    void *module;
    CU(cuModuleLoadData, &module, ptx);
    CU(cuModuleGetFunction, &function, module, "work");
    CU(cuModuleGetFunction, &adder, module, "add_words");
    launch = gpu_symbol("cuLaunchKernel");
    store(counter = aligned(DEVICE, sizeof launches), &launches);
}

void run_kernel(uint64_t nanoseconds) {
    void *arguments[] = {&counter.data, &nanoseconds};
    EQUAL(launch(function, BLOCKS, 1, 1, THREADS, 1, 1, 0, NULL, arguments, NULL), 0);
    CU(cuStreamSynchronize, NULL);
    launches++;
}

void add_on(void *stream, buffer_t sums, buffer_t words, uint32_t addend) {
    unsigned count = words.size / sizeof addend, width = count < 256 ? count : 256;
    void *arguments[] = {&sums.data, &words.data, &addend};
    EQUAL(launch(adder, count / width, 1, 1, width, 1, 1, 0, stream, arguments, NULL), 0);
}

void check_kernels(void) {
    uint64_t threads;
    load(&threads, counter);
    EQUAL(threads, launches * BLOCKS * THREADS);
}
