/* What every program does alike, whether it calls UCP or MPI: where it runs, how it times, what it prints. */
#pragma once
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

/* The driver reads these lines. `x` is the size or count along a series, or 0 for a lone figure. */
static inline void figure(const char *name, size_t x, double value, const char *unit) {
    printf("figure %s %zu %.6g %s\n", name, x, value, unit);
    fflush(stdout);
}

static inline int allowed_cores(cpu_set_t *cores) {
    if (sched_getaffinity(0, sizeof *cores, cores)) perror("sched_getaffinity"), exit(EXIT_FAILURE);
    return CPU_COUNT(cores);
}

/* Pins the calling thread to the nth core that it may use. -1 is the last. */
static inline void pin(int nth) {
    cpu_set_t cores;
    int count = allowed_cores(&cores), core = 0;
    for (nth = (nth + count) % count; !CPU_ISSET(core, &cores) || nth--;) core++;
    CPU_ZERO(&cores);
    CPU_SET(core, &cores);
    if (sched_setaffinity(0, sizeof cores, &cores)) perror("sched_setaffinity"), exit(EXIT_FAILURE);
}

/* Where malloc puts two buffers depends on what the library has allocated, and on an EPYC, MPI's own memcpy between them
 * falls to 3 GB/s if they lie 16 bytes apart within a page. */
static inline void *page_aligned(size_t size) {
    return aligned_alloc(4096, (size + 4095) / 4096 * 4096);
}

static inline int ascending(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

static inline double median(double *values, int count) {
    qsort(values, count, sizeof *values, ascending);
    return values[(count - 1) / 2];
}

typedef struct {
    double batch_seconds; /* a batch repeats the step until it lasts this long */
    int batches;
    double most_seconds; /* slow steps get fewer batches */
} budget_t;

enum { MOST_BATCHES = 15 };

/* The program's own: starts both ranks together, and gives both the time of the slower. */
double timed(void (*step)(void), long steps);

/* The median of the batches. Both ranks call it, and get one answer. */
static inline double seconds_per_step(void (*step)(void), budget_t budget) {
    /* The first steps fault pages in, and set up what the library caches. */
    if (timed(step, 1) < budget.most_seconds) timed(step, 2);
    double batches[MOST_BATCHES], spent = 0;
    long steps = 1;
    int count = 0;
    /* One stall must neither fix the size of a batch nor be the only sample. */
    while (count < budget.batches && spent < budget.most_seconds * (count > 1 ? 1 : 8)) {
        double seconds = timed(step, steps);
        if (seconds < budget.batch_seconds / (count ? 4 : 1)) steps *= 2, count = 0, spent = 0;
        else spent += batches[count++] = seconds;
    }
    return median(batches, count) / steps;
}

/* ---- sweeps */

enum { WINDOW_MESSAGES = 64, WINDOW_BYTES = 32 << 20 };

static const budget_t point_budget = {.batch_seconds = 0.0015, .batches = 5, .most_seconds = 0.012};

/* Powers of two, and an odd size between each two of them up to 64 MiB, above which they cost seconds. */
static inline size_t next_size(size_t size) {
    size_t power = (size_t)1 << (63 - __builtin_clzll(size));
    return size == power && size > 1 && size < 64 << 20 ? (size + size / 2) | 1 : 2 * power;
}

/* The messages in flight. They get fewer gradually, so that they make no cliff of their own. */
static inline int window_for(size_t size, size_t most) {
    size_t fitting = WINDOW_BYTES / size;
    return fitting > most ? most : fitting ? fitting : 1;
}
