/* What a site's administrators set and read: files, logs, ports, interfaces and reports. */
#include "harness/harness.h"
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sched.h>
#include <stdarg.h>

enum { SITE = PAIR | ONCE | BARE, MOST_DESCRIPTORS = 256 };

static __attribute__((format(printf, 1, 2))) const char *text(const char *format, ...) {
    static char results[4][512];
    static int next;
    char *result = results[next++ % COUNT(results)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result, sizeof *results, format, arguments);
    va_end(arguments);
    return result;
}

/* Empty if there is no such file. */
static const char *contents(const char *path) {
    static char bytes[16 * KIB];
    int file = open(path, O_RDONLY);
    ssize_t size = read(file, bytes, sizeof bytes - 1);
    bytes[size > 0 ? size : 0] = 0;
    close(file);
    return bytes;
}

static void write_file(const char *path, const char *bytes) {
    FILE *file = fopen(path, "w");
    CHECK(file && fputs(bytes, file) >= 0 && !fclose(file));
}

/* From now on, standard error goes to the path that this returns. */
static const char *capture_console(void) {
    CHECK(dup2(fileno(tmpfile()), STDERR_FILENO) >= 0);
    return "/proc/self/fd/2";
}

static void expect_lines(const char *path, int count, const char *pattern) {
    char *lines = strdup(contents(path));
    for (char *line = strtok(lines, "\n"); line; line = strtok(NULL, "\n")) count -= !fnmatch(pattern, line, 0);
    if (count) FAIL("%d too few lines are like %s in: %s", count, pattern, contents(path));
    free(lines);
}

static void expect_link(const char *path) {
    connect_ranks();
    exchange(ep, 8);
    EQUAL(carried_by(path), 1);
    stop_library();
}

CASE(site_conf_file, SITE, .proves = "shm tcp") {
    char folder[] = "/tmp/conformance-XXXXXX";
    CHECK(mkdtemp(folder) && !setenv("UCX_CONFIG_DIR", folder, true));
    expect_link("shm");
    write_file(text("%s/ucx.conf", folder), "UCX_TLS=tcp\n[others]\nCPU vendor=nobody\nUCX_TLS=sm\n");
    expect_link("tcp");
    setenv("UCX_TLS", "sm,self", true);
    expect_link("shm");
    CHECK(!unlink(text("%s/ucx.conf", folder)) && !rmdir(folder));
}

CASE(site_log_file, SITE, .proves = "shm") {
    char folder[] = "/tmp/conformance-XXXXXX", host[256];
    CHECK(mkdtemp(folder) && !gethostname(host, sizeof host));
    const char *console = capture_console();
    setenv("UCX_LOG_FILE", text("%s/%%h.%%p.log", folder), true);
    setenv("UCX_TLS", "self,sm,pigeon", true);
    setenv("UCX_PROTO_INFO", "y", true);
    setenv("PMIX_RANK", text("%d", 40 + rank), true);
    expect_link("shm");
    expect_link("shm");
    const char *log = text("%s/%s.%d.log", folder, host, getpid());
    expect_lines(log, 1, text("\\[20*T*Z %s:%d rank %d] ferrywire WARN UCX_TLS*pigeon*", host, getpid(), 40 + rank));
    expect_lines(log, 2, "* INFO worker * reaches * by shm; host memory from * bytes by cma");
    expect_lines(log, 3, "*");
    expect_lines(console, 0, "*");
    CHECK(!unlink(log) && !rmdir(folder));
}

CASE(site_paths_at_level_info, SITE, .proves = "tcp") {
    const char *console = capture_console();
    setenv("UCX_LOG_LEVEL", "info", true);
    setenv("UCX_TLS", "tcp", true);
    expect_link("tcp");
    expect_lines(console, 1, "* INFO worker * reaches * by tcp; not by shm: UCX_TLS leaves it out*");
}

CASE(site_wrong_device_name, SITE, .proves = "shm") {
    const char *console = capture_console();
    expect_link("shm");
    expect_lines(console, 0, "*");
    setenv("UCX_NET_DEVICES", "lo,eht0", true);
    expect_link("shm");
    expect_lines(console, 1, "* WARN UCX_NET_DEVICES=*: eht0 is absent*");
    setenv("UCX_NET_DEVICES", "mlx5_O:1", true);
    expect_link("shm");
    expect_lines(console, 1, "* WARN UCX_NET_DEVICES=*: mlx5_O:1 is absent*");
    expect_lines(console, 2, "*");
}

/* Zero unless the descriptor is an IPv4 or IPv6 socket with such an end. */
static struct sockaddr_storage end_of(int descriptor, bool remote) {
    struct sockaddr_storage end = {0};
    socklen_t size = sizeof end;
    (remote ? getpeername : getsockname)(descriptor, (struct sockaddr *)&end, &size);
    return end.ss_family == AF_INET || end.ss_family == AF_INET6 ? end : (struct sockaddr_storage){0};
}

static bool is_admitted(struct sockaddr_storage end) { return port_of(&end) >= 21000 && port_of(&end) <= 21003; }

/* Two workers and two listeners fill the four ports. */
CASE(network_port_range, SITE, .proves = "tcp") {
    if (unshare(CLONE_NEWNET)) skip("this user may not make a network namespace");
    wire_namespaces(4);
    const char *console = capture_console();
    setenv("UCX_TLS", "tcp", true);
    setenv("UCX_TCP_PORT_RANGE", "21000-21003", true);
    connect_ranks();
    EACH_SIZE(size) exchange(ep, size);
    ucp_worker_h second = new_worker(context, UCS_THREAD_MODE_SINGLE), refused;
    ucp_listener_h listeners[2];
    ucp_conn_request_h request;
    for (size_t i = 0; i < COUNT(listeners); i++) OK(listen_on("127.0.0.1", &(uint16_t){0}, &request, &listeners[i]));
    int listening = 0, connected = 0;
    for (int descriptor = 3; descriptor < MOST_DESCRIPTORS; descriptor++) {
        struct sockaddr_storage own = end_of(descriptor, false), other = end_of(descriptor, true);
        CHECK(!own.ss_family || is_admitted(own) || is_admitted(other));
        connected += other.ss_family != 0, listening += own.ss_family && !other.ss_family;
    }
    CHECK(connected && listening == 4);
    REFUSED(ucp_worker_create(context, &(ucp_worker_params_t){0}, &refused));
    expect_lines(console, 1, "*every port of UCX_TCP_PORT_RANGE is taken*");
    for (size_t i = 0; i < COUNT(listeners); i++) ucp_listener_destroy(listeners[i]);
    ucp_worker_destroy(second);
}

/* Each host also has loopback and a management network. Its own workers meet on the listed interface too. */
CASE(network_unlisted_interfaces_stay_closed, SITE, .proves = "tcp") {
    if (unshare(CLONE_NEWNET)) skip("this user may not make a network namespace");
    wire_namespaces(4);
    CHECK(run_ip("link add admin up type veth peer name adminx\nlink set adminx up\naddress add 203.0.113.1/24 dev admin\n"));
    setenv("UCX_TLS", "tcp", true);
    setenv("UCX_NET_DEVICES", "wire", true);
    connect_ranks();
    EACH_SIZE(size) exchange(ep, size);
    int listening = 0;
    for (int descriptor = 3; descriptor < MOST_DESCRIPTORS; descriptor++) {
        struct sockaddr_storage own = end_of(descriptor, false), door;
        if (!own.ss_family || end_of(descriptor, true).ss_family) continue;
        for (int i = 0; i < 2; i++) {
            int visitor = socket(AF_INET, SOCK_STREAM, 0);
            ucs_sock_addr_t at = socket_address(&door, i ? "127.0.0.1" : "203.0.113.1", port_of(&own));
            CHECK(connect(visitor, at.addr, at.addrlen) && errno == ECONNREFUSED);
            close(visitor);
        }
        listening++;
    }
    EQUAL(listening, 1);

    ucp_worker_h sibling = new_worker(context, UCS_THREAD_MODE_SINGLE);
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    OK(ucp_worker_query(worker, &attr));
    ucp_ep_h inward = connect_address(sibling, attr.address, NULL);
    progress_also(sibling);
    char got = 0;
    DONE(ucp_tag_send_nbx(inward, "x", 1, 9, &plain));
    DONE(irecv(host_view(&got, 1), 9));
    EQUAL(got, 'x');
    force_close(inward);
    progress_also(NULL);
    ucp_worker_release_address(worker, attr.address);
    ucp_worker_destroy(sibling);
}

static const char *report_of(int pid) {
    if (!getenv("FERRYWIRE_REPORT")) skip("FERRYWIRE_REPORT is not set");
    return text("%s/%d.json", getenv("FERRYWIRE_REPORT"), pid);
}

/* Rank 1 neither progresses nor has a service thread after it has sent. */
CASE(site_report_outlasts_a_kill, SITE, .proves = "shm") {
    setenv("FERRYWIRE_ASYNC_PROGRESS", "n", true);
    const char *report = report_of(swap_number(getpid()));
    connect_ranks();
    exchange(ep, 4099);
    while (rank) pause();
    for (last_step = HERE; !strstr(contents(report), "\"bytes_sent\": 4099,");) usleep(1000);
    kill_peer();
    CHECK(strstr(contents(report), "\"finished\": false") && strstr(contents(report), "\"bytes\": 4099}"));
}

/* As where a rank on another host or in another PID namespace has the same id. */
CASE(site_report_leaves_a_namesakes_alone, SITE, .proves = "shm") {
    const char *theirs = "{\"traffic\": [], \"fallbacks\": []}";
    write_file(report_of(getpid()), theirs);
    expect_link("shm");
    CHECK(!strcmp(contents(report_of(getpid())), theirs));
}
