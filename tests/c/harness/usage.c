/* Counts what this process holds. */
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

size_t ring_memory(void) {
    char line[512];
    size_t total = 0, kib;
    FILE *maps = fopen("/proc/self/smaps", "r");
    for (bool is_ring = false; fgets(line, sizeof line, maps);) {
        is_ring |= !!strstr(line, "ferrywire-ring");
        if (sscanf(line, "Pss: %zu", &kib) == 1) total += is_ring * kib * KIB, is_ring = false;
    }
    fclose(maps);
    return total;
}

size_t heap_in_use(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}
