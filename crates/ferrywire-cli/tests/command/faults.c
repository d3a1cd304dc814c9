/* Preloaded into `ferrywire doctor`: breaks the one thing that FAULT names. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static int is(const char *fault) { return !strcmp(getenv("FAULT"), fault); }

static void refuse(int call) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
    };
    struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) abort();
}

__attribute__((constructor)) static void start(void) {
    if (is("no_cma")) refuse(SYS_process_vm_readv), refuse(SYS_process_vm_writev);
    if (is("no_memfd")) refuse(SYS_memfd_create);
}

ssize_t process_vm_readv(pid_t pid, const struct iovec *local, unsigned long locals, const struct iovec *remote,
                         unsigned long remotes, unsigned long flags) {
    int payload = local->iov_len > 4096;
    while (payload && is("cma_hangs")) pause();
    ssize_t moved = syscall(SYS_process_vm_readv, pid, local, locals, remote, remotes, flags);
    if (payload && is("cma_corrupts")) *(char *)local->iov_base ^= 1;
    return moved;
}
