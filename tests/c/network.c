/* Hosts with misleading addresses, and links that go silent. Each rank has a network namespace of its own. */
#include "harness/harness.h"
#include <sched.h>

enum { HOSTS = PAIR | ONCE | BARE };

static void become_a_host(void) {
    if (unshare(CLONE_NEWNET)) skip("this user may not make a network namespace");
}

static void add_dead_end(const char *name, const char *address) {
    char commands[256];
    snprintf(commands, sizeof commands,
             "link add %1$s type veth peer name %1$sx\naddress add %2$s dev %1$s\nlink set %1$s up\nlink set %1$sx up\n",
             name, address);
    if (!run_ip(commands)) skip("`ip` (iproute2) is missing or cannot make a veth pair");
}

/* Ahead of the real link come one that drops everything, and an address that both hosts have. */
static void find_the_link(int ip_version, int idle_pairs) {
    become_a_host();
    /* Rank 1 moves to a namespace of its own once more here, so the others come after. */
    wire_namespaces(ip_version);
    bool v4 = ip_version == 4;
    add_dead_end("hole", v4 ? (rank ? "203.0.113.2/24" : "203.0.113.1/24")
                            : (rank ? "2001:db8:1::2/64 nodad" : "2001:db8:1::1/64 nodad"));
    add_dead_end("docker0", v4 ? "172.17.0.1/16" : "fd00::1/64 nodad");
    /* Interfaces with a default route are tried first. */
    CHECK(run_ip("route add default dev hole metric 1\nroute add default dev docker0 metric 2\n"));
    char *commands = calloc(idle_pairs + 1, 160), *end = commands;
    for (int i = 0; i < idle_pairs; i++)
        end += sprintf(end, "link add a%1$d up type veth peer name b%1$d\nlink set b%1$d up\n"
                            "address add 10.%2$d.%1$d.1/24 dev a%1$d\n", i, rank);
    CHECK(run_ip(commands));
    free(commands);
    double since = now();
    start_library();
    expect_within(1, since, "starting among these interfaces");
    ep = connect_peer(NULL);
    EACH_SIZE(size) exchange(ep, size);
}

CASE(network_misleading_addresses, HOSTS, .proves = "tcp") { find_the_link(4, 150); }

CASE(network_misleading_addresses_ipv6, HOSTS, .proves = "tcp") { find_the_link(6, 0); }

/* No link joins the hosts. The warning must say what became of each address. */
CASE(network_names_each_failed_address, HOSTS | SILENT) {
    become_a_host();
    unsetenv("UCX_NET_DEVICES");
    add_dead_end("near", rank ? "198.51.100.2/32" : "198.51.100.1/32");
    add_dead_end("far", rank ? "203.0.113.2/32" : "203.0.113.1/32");
    CHECK(run_ip("link set lo up\n"));
    FILE *log = tmpfile();
    CHECK(log && dup2(fileno(log), STDERR_FILENO) >= 0);
    start_library();
    outcome_t failure = {0};
    ucp_ep_h hopeless = connect_peer(&failure);
    WAIT_UNTIL(failure.calls);
    force_close(hopeless);
    char text[4096] = {0}, *at = text;
    CHECK(pread(fileno(log), text, sizeof text - 1, 0) >= 0);
    for (int i = 0; i < 2; i++) {
        char address[32];
        sprintf(address, "%s.%d:", i ? "203.0.113" : "198.51.100", peer + 1);
        if (!(at = strstr(text, address)) || !strcasestr(at, "unreachable")) FAIL("no reason for %s in: %s", address, text);
    }
    fclose(log);
}

/* Rank 0 has bytes in flight when the link goes, and rank 1 is idle. Before that, a pause of longer than the
 * keepalive time with the window full must do no harm. */
CASE(network_goes_silent, HOSTS, .proves = "tcp") {
    become_a_host();
    wire_namespaces(4);
    setenv("UCX_KEEPALIVE_INTERVAL", "2s", true);
    setenv("UCX_RNDV_THRESH", "inf", true);
    start_library();
    outcome_t failure = {0};
    ep = connect_peer(&failure);
    exchange(ep, 8);
    buffer_t bytes = rank ? blank(HOST, 16 * MIB) : filled(HOST, 16 * MIB, mine(0));
    if (rank) usleep(2500000);
    DONE(rank ? irecv(bytes, 1) : isend(bytes, 1));
    EXPECT(bytes, rank ? theirs(0) : mine(0));
    barrier();
    EQUAL(failure.calls, 0);

    if (rank) CHECK(run_ip("address flush dev wire\n"));
    idle_barrier();
    double since = now();
    if (!rank) REFUSED(finish(isend(bytes, 2)));
    WAIT_UNTIL(failure.calls);
    /* The kernel's probes of an idle link run on whole seconds. */
    expect_within(rank ? 3 : 2, since, rank ? "noticing a silent idle link" : "noticing a silent busy link");
    force_close(ep);
    ep = NULL;
    EQUAL(failure.calls, 1);
    DROP(bytes);
}

/* The hosts are joined by "wire" and "rail", and each has an interface that only seems to reach the other. */
static void lay_two_cables(void) {
    char commands[256];
    become_a_host();
    wire_namespaces(4);
    snprintf(commands, sizeof commands, "link add rail index 102 type veth peer name rail index 103 netns %d\n", (int)swap_number(getpid()));
    CHECK(rank || run_ip(commands));
    idle_barrier();
    snprintf(commands, sizeof commands, "address add 192.0.2.%d/24 dev rail\nlink set rail up\n", rank + 1);
    CHECK(run_ip(commands));
    add_dead_end("zero", rank ? "203.0.113.2/24" : "203.0.113.1/24");
    /* Two hosts cannot read each other's memory. */
    setenv("UCX_TLS", "tcp", true);
    await_carrier("rail");
    idle_barrier();
}

static size_t sent_through(const char *device) {
    char line[512], name[32];
    size_t bytes, found = 0;
    FILE *table = fopen("/proc/self/net/dev", "r");
    CHECK(table);
    while (fgets(line, sizeof line, table))
        if (sscanf(line, " %31[^:]: %*u %*u %*u %*u %*u %*u %*u %*u %zu", name, &bytes) == 2 && !strcmp(name, device)) found = bytes;
    fclose(table);
    return found;
}

static void exchange_until_both_cables_carry(void) {
    for (int round = 0;; round++) {
        bool is_shared = sent_through("wire") > 8 * MIB && sent_through("rail") > 8 * MIB;
        if (swap_number(is_shared) && is_shared) break;
        if (round == 20) FAIL("wire sent %zu bytes and rail %zu", sent_through("wire"), sent_through("rail"));
        exchange(ep, 5 * MIB + round);
    }
}

CASE(network_two_rails, HOSTS, .proves = "tcp") {
    lay_two_cables();
    connect_ranks();
    exchange_until_both_cables_carry();
    EACH_SIZE(size) exchange(ep, size);
}

CASE(network_two_rails_through_a_listener, HOSTS, .proves = "tcp") {
    lay_two_cables();
    options.listen = "198.51.100.1";
    connect_ranks();
    exchange_until_both_cables_carry();
}

/* Only one of the hosts leaves it out. The other cable gets all four flows, and not before they are needed. */
CASE(network_rail_left_out, HOSTS, .proves = "tcp") {
    lay_two_cables();
    setenv("UCX_NET_DEVICES", rank ? "wire" : "wire,rail", true);
    options.listen = "198.51.100.1";
    connect_ranks();
    exchange(ep, 8);
    barrier();
    int before = open_descriptors();
    barrier();
    exchange(ep, 8 * MIB);
    WAIT_UNTIL(open_descriptors() == before + 3);
    exchange(ep, 8 * MIB);
    CHECK(sent_through("rail") < 16 * KIB);
}

/* What the kernel had taken for that cable is gone, so both sides must hear of it. */
CASE(network_rail_lost, HOSTS, .proves = "tcp") {
    lay_two_cables();
    setenv("UCX_KEEPALIVE_INTERVAL", "2s", true);
    options.listen = "198.51.100.1";
    start_library();
    outcome_t failure = {0};
    ep = connect_peer(&failure);
    exchange_until_both_cables_carry();
    buffer_t bytes = rank ? blank(HOST, 16 * MIB) : filled(HOST, 16 * MIB, mine(0));
    barrier();
    if (rank) CHECK(run_ip("address flush dev rail\n"));
    idle_barrier();
    ucs_status_t status = finish(rank ? irecv(bytes, 1) : isend(bytes, 1));
    /* The cable may have been found slow, and be idle. */
    if (swap_number(status == UCS_OK) && status == UCS_OK) EXPECT(bytes, rank ? theirs(0) : mine(0));
    else WAIT_UNTIL(failure.calls);
    force_close(ep);
    ep = NULL;
    DROP(bytes);
}
