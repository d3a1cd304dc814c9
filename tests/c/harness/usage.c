/* Counts what this process holds, and how long it has waited. */
#include "harness.h"
#include <dirent.h>
#include <malloc.h>

int open_descriptors(void) {
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

size_t shared_mappings(void) {
    char line[512];
    size_t count = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) count += !!strstr(line, "memfd:");
    fclose(maps);
    return count;
}

size_t heap_in_use(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

/* A busy machine gets ten times the promise. With --long the promise itself must hold, and the time is printed. */
void expect_within(double promised, double since, const char *what) {
    double took = now() - since;
    if (options.at_length) dprintf(STDOUT_FILENO, "%s took %.3f s\n", what, took);
    if (took > promised * scaled(10, 1)) FAIL("%s took %.3f s, and %.0f s are promised", what, took, promised);
}
