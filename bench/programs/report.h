/* What every program does alike, whether it calls UCP or MPI: where it runs, and what it prints. */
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

static inline int ascending(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

static inline double median(double *values, int count) {
    qsort(values, count, sizeof *values, ascending);
    return values[count / 2];
}
