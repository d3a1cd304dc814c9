/* Preloaded under stock UCX, which uses a card only if it has a node in /dev/infiniband. For the simulated cards, /dev/null is that. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *node(const char *path) {
    static const char simulated[] = "/dev/infiniband/sim";
    return strncmp(path, simulated, sizeof simulated - 1) ? path : "/dev/null";
}

int access(const char *path, int mode) { return faccessat(AT_FDCWD, node(path), mode, 0); }

int stat(const char *path, struct stat *status) { return fstatat(AT_FDCWD, node(path), status, 0); }

/* What `stat` is to programs that were built for glibc before 2.33. */
int __xstat(int version, const char *path, struct stat *status) { return stat(path, status); }
