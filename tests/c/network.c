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
