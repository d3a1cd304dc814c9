/* Ranks that share a machine but not its namespaces. */
#include "harness/harness.h"
#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>

static void enter(int namespaces) {
    uid_t user = geteuid();
    if (unshare(namespaces)) skip("this user may not make these namespaces");
    if (namespaces & CLONE_NEWUSER) {
        int map = open("/proc/self/uid_map", O_WRONLY);
        if (map < 0 || dprintf(map, "1000 %u 1", user) < 0 || close(map)) skip("this user may not map its id");
    }
    if (namespaces & CLONE_NEWNS && (mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL) ||
                                     mount("tiny", "/dev/shm", "tmpfs", 0, "size=1m")))
        skip("this user may not mount a small /dev/shm");
    if (namespaces & CLONE_NEWIPC) {
        /* The limit is this namespace's own. Where /proc/sys is read-only, the case goes on with room to spare. */
        int limit = open("/proc/sys/kernel/shmmni", O_WRONLY);
        if (limit >= 0) dprintf(limit, "0"), close(limit);
    }
    if (namespaces & CLONE_NEWPID && rank) {
        /* Only a child enters the namespace. It takes over this rank. */
        pid_t inner = fork_helper();
        if (inner) _exit(await_helper(inner) != 0);
    }
}

/* Whatever has no name cannot be left behind by a kill. */
static void expect_nothing_named(void) {
    DIR *folder = opendir("/dev/shm");
    for (struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_name[0] != '.') FAIL("/dev/shm holds %s", entry->d_name);
    closedir(folder);
    char line[512];
    FILE *segments = fopen("/proc/sysvipc/shm", "r");
    if (!segments) return;
    CHECK(fgets(line, sizeof line, segments) && !fgets(line, sizeof line, segments));
    fclose(segments);
}

/* Tried in a child, so that both ranks skip alike. */
static bool may_make_pid_namespace(int namespaces) {
    pid_t helper = fork_helper();
    if (!helper) _exit(unshare(namespaces) != 0);
    return await_helper(helper) == 0;
}

static void work_apart(int namespaces, size_t longest) {
    if (namespaces & CLONE_NEWPID && !may_make_pid_namespace(namespaces)) skip("this user may not make these namespaces");
    /* A process that has left its PID namespace for its children can start no thread, so rank 0 stays. */
    enter(rank ? namespaces : namespaces & ~CLONE_NEWPID);
    if (running->traits & GPU && rank) {
        /* A real driver looks itself up in /proc, which a container mounts afresh. */
        gpu_load();
        if (!gpu_is_simulated())
            CHECK(!unshare(CLONE_NEWNS) && !mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL) &&
                  !mount("proc", "/proc", "proc", 0, NULL));
    }
    if (running->traits & GPU) gpu_start(), begin_round(DEVICE, DEVICE);
    start_library();
    outcome_t failure = {0};
    ucp_ep_h watched = ep = connect_peer(&failure);
    EACH_SIZE(size) exchange(ep, size);
    exchange(ep, scaled(longest, 64 * MIB));
    window_t window = open_window(blank(to, MIB));
    buffer_t out = filled(from, MIB, mine(0)), back = blank(from, MIB);
    OK(landed(put(out, window, 0)));
    DONE(get(back, window, 0));
    EXPECT(back, mine(0));
    if (namespaces & CLONE_NEWNS && namespaces & CLONE_NEWIPC) expect_nothing_named();
    close_window(window);
    EQUAL(failure.calls, 0);
    close_with_peer(watched);
    ep = NULL;
    DROP(out), DROP(back);
}

enum { APART = PAIR | ONCE | BARE };

CASE(container_error_handling_costs_no_path, APART, .proves = "shm cma") { work_apart(0, MIB); }

CASE(container_tiny_shm, APART, .proves = "shm cma") { work_apart(CLONE_NEWNS, 4 * MIB); }

CASE(container_own_ipc, APART, .proves = "shm cma") { work_apart(CLONE_NEWIPC, 4 * MIB); }

CASE(container_tiny_shm_own_ipc, APART, .proves = "shm cma") { work_apart(CLONE_NEWNS | CLONE_NEWIPC, 4 * MIB); }

CASE(container_own_users, APART, .proves = "shm fallback") { work_apart(CLONE_NEWUSER, 4 * MIB); }

CASE(container_own_processes, APART, .proves = "shm fallback") { work_apart(CLONE_NEWPID, 4 * MIB); }

CASE(container_own_processes_one_gpu, APART | GPU, .proves = "gpu_ipc") { work_apart(CLONE_NEWPID, 4 * MIB); }

CASE(container_own_everything, APART, .proves = "shm fallback") {
    work_apart(CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWIPC, 64 * MIB);
}

/* Shared memory counts as a file, and growing one past the limit raises a signal. */
CASE(container_low_file_size_limit, PAIR | ONCE | BARE, .proves = "tcp") {
    CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){100 * KIB, 100 * KIB}));
    connect_ranks();
    EACH_SIZE(size) exchange(ep, size);
}
