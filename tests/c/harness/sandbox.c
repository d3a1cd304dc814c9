/* Refused system calls, network namespaces and socket addresses.
 *
 * The namespaces have no names, so they and the veth pair vanish with the ranks. */
#include "harness.h"
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

void refuse_call(long number) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
    };
    struct sock_fprog program = {COUNT(rules), rules};
    /* This binds the calling thread and those that it starts. Valgrind knows no other way to set a filter. */
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        skip("this kernel takes no seccomp filter");
}

void refuse_cma(void) {
    refuse_call(SYS_process_vm_readv);
    refuse_call(SYS_process_vm_writev);
}

/* With one port, the ranks share it. */
void split_ports(void) {
    char *list = strdup(getenv("UCX_NET_DEVICES")), *last = strrchr(list, ','), own[256];
    if (last) *last++ = 0;
    char *before = strrchr(list, ',');
    if (before && strchr(before, ':')) {
        snprintf(own, sizeof own, "lo,%s", rank ? last : before + 1);
        setenv("UCX_NET_DEVICES", own, true);
    }
    free(list);
}

/* Root is exempt from the limit until it gives up its capability. */
void limit_locked_memory(void) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct held[2];
    CHECK(syscall(SYS_capget, &header, held) == 0);
    held[0].effective &= ~(1u << CAP_IPC_LOCK);
    CHECK(syscall(SYS_capset, &header, held) == 0);
    CHECK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){64 * KIB, 64 * KIB}) == 0);
}

/* Root within the new user namespace, so that `ip` keeps its capabilities there. */
static bool enter_user_namespace(void) {
    uid_t user = geteuid();
    if (unshare(CLONE_NEWUSER | CLONE_NEWNET)) return false;
    int map = open("/proc/self/uid_map", O_WRONLY);
    return map >= 0 && dprintf(map, "0 %u 1", user) > 0 && close(map) == 0;
}

void enter_namespace(void) {
    if (unshare(CLONE_NEWNET) && !enter_user_namespace()) skip("this user may not make a network namespace");
}

bool run_ip(const char *commands) {
    FILE *batch = popen("PATH=$PATH:/usr/sbin:/sbin ip -batch -", "w");
    return batch && fputs(commands, batch) >= 0 && pclose(batch) == 0;
}

void await_carrier(const char *device) {
    struct ifreq request = {0};
    strcpy(request.ifr_name, device);
    int any = socket(AF_INET, SOCK_DGRAM, 0);
    while (ioctl(any, SIOCGIFFLAGS, &request) == 0 && !(request.ifr_flags & IFF_RUNNING)) usleep(1000);
    close(any);
}

void wire_namespaces(int ip_version) {
    char commands[256];
    if (rank) CHECK(unshare(CLONE_NEWNET) == 0);
    int their_pid = swap_number(getpid());
    /* Ends that are made in two namespaces get one index, and the kernel then takes a second to see their carrier. */
    snprintf(commands, sizeof commands, "link add wire type veth peer name far\nlink set far netns %d name wire\n", their_pid);
    if (!rank && !run_ip(commands)) skip("`ip` (iproute2) is missing or cannot make a veth pair");
    idle_barrier();
    snprintf(commands, sizeof commands, "address add %s%d/%s dev wire\nlink set lo up\nlink set wire up\n",
             ip_version == 4 ? "198.51.100." : "2001:db8::", rank + 1, ip_version == 4 ? "24" : "64 nodad");
    if (!run_ip(commands)) skip("the veth pair takes no address of this IP version");
    await_carrier("wire");
    idle_barrier();
    /* Nothing else is in these namespaces, and the library must find the link unaided. */
    unsetenv("UCX_NET_DEVICES");
}

ucs_sock_addr_t socket_address(struct sockaddr_storage *storage, const char *ip, uint16_t port) {
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(port)};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    if (inet_pton(AF_INET, ip, &v4.sin_addr) == 1) return (ucs_sock_addr_t){memcpy(storage, &v4, sizeof v4), sizeof v4};
    CHECK(inet_pton(AF_INET6, ip, &v6.sin6_addr) == 1);
    int probe = socket(AF_INET6, SOCK_DGRAM, 0);
    struct sockaddr_in6 any_port = {.sin6_family = AF_INET6, .sin6_addr = v6.sin6_addr};
    if (bind(probe, (struct sockaddr *)&any_port, sizeof any_port)) skip("this machine has no IPv6 loopback");
    close(probe);
    return (ucs_sock_addr_t){memcpy(storage, &v6, sizeof v6), sizeof v6};
}

uint16_t port_of(const struct sockaddr_storage *address) {
    struct sockaddr_in either; /* both families keep the port at the same place */
    memcpy(&either, address, sizeof either);
    return ntohs(either.sin_port);
}
