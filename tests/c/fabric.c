/* What only a libfabric link does, and when there is none. */
#include "harness/harness.h"
#include <dlfcn.h>
#include <libgen.h>
#include <signal.h>

/* tests/fabric/strict.c reads this at every send. */
static void set_the_fabric(const char *state) { setenv("STRICT_FABRIC", state, true); }

/* Nothing is known of the peer's memory but its key, and the link may not be up yet. */
CASE(fabric_first_access_is_direct, PAIR | FABRIC, .proves = "fabric_rma") {
    window_t window = open_window(blank(HOST, MIB + 3));
    buffer_t out = filled(HOST, MIB + 3, mine(0)), back = blank(HOST, MIB + 3);
    const size_t cuts[] = {0, 8, 70001, MIB + 3};
    for (int i = 0; i < 3; i++) {
        OK(landed(put(slice(out, cuts[i], cuts[i + 1] - cuts[i]), window, cuts[i])));
        DONE(get(slice(back, cuts[i], cuts[i + 1] - cuts[i]), window, cuts[i]));
    }
    EQUAL(carried_by("fabric_rma"), 6);
    EQUAL(carried_by("fabric"), 0);
    barrier();
    EXPECT(window.local, theirs(0));
    EXPECT(back, mine(0));
    close_window(window);
    DROP(out), DROP(back);
}

/* Rank 1 gives a send up and reuses its buffer. The registration stays open, and the news of the close is held up. */
CASE(fabric_read_of_a_withdrawn_buffer_fails, PAIR | FABRIC) {
    buffer_t bytes = rank ? filled(HOST, MIB, mine(0)) : blank(HOST, MIB);
    ucp_mem_h memory = map_buffer(bytes);
    exchange(ep, 8);
    ucs_status_ptr_t request = rank ? isend(bytes, 1) : NULL;
    if (!rank) await_arrival(1);
    barrier();
    if (rank) {
        set_the_fabric("silent");
        DONE(isend(host_view("x", 1), 2));
        force_close(ep);
        REFUSED(finish(request));
        fill(bytes, mine(1));
    }
    barrier();
    if (!rank) request = irecv(bytes, 1);
    progress_for(0.2);
    set_the_fabric("");
    if (!rank) REFUSED(finish(request)), force_close(ep);
    barrier();
    ep = NULL;
    OK(ucp_mem_unmap(context, memory));
    DROP(bytes);
}

/* The socket that the link was set up through stays up, so only the provider can tell. */
CASE(fabric_link_lost, PAIR | FABRIC) {
    outcome_t failure = {0};
    ucp_ep_h failing = connect_peer(&failure);
    buffer_t out = filled(HOST, MIB, mine(0));
    exchange(failing, 8);
    barrier();
    set_the_fabric("broken");
    REFUSED(finish(isend(out, 1)));
    WAIT_UNTIL(failure.calls);
    EQUAL(failure.calls, 1);
    force_close(failing), force_close(ep);
    ep = NULL;
    DROP(out);
}

static int warnings_after_an_exchange(const char *wanted) {
    FILE *log = tmpfile();
    CHECK(log && dup2(fileno(log), STDERR_FILENO) >= 0);
    connect_ranks();
    ucp_cleanup(new_context(NULL));
    exchange(ep, 8);
    char text[4096] = {0};
    CHECK(pread(fileno(log), text, sizeof text - 1, 0) >= 0);
    fclose(log);
    int count = 0;
    for (char *at = text; (at = strstr(at, wanted)); at++) count++;
    return count;
}

static void pretend_to_have(const char *fabric) {
    char *here = strdup(__FILE__), *sysfs;
    CHECK(asprintf(&sysfs, "%s/../fabric/sysfs/%s", dirname(here), fabric) > 0);
    setenv("SYSFS_PATH", sysfs, true);
    setenv("UCX_NET_DEVICES", "lo,cxi0", true);
    setenv("UCX_TLS", "^sm", true);
    free(here), free(sysfs);
}

CASE(fabric_library_stays_unloaded_without_a_fabric, PAIR | ONCE | BARE, .proves = "tcp") {
    pretend_to_have("none");
    EQUAL(warnings_after_an_exchange("CANNOT USE"), 0);
    CHECK(!dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD));
}

/* Whether libfabric is missing, or only its provider. */
CASE(fabric_that_cannot_be_used_is_named_once, PAIR | ONCE | BARE, .proves = "tcp") {
    if (access("/sys/class/cxi", F_OK) == 0) skip("this machine has Slingshot");
    pretend_to_have("slingshot");
    signal(SIGINT, SIG_IGN);
    EQUAL(warnings_after_an_exchange("CANNOT USE THIS MACHINE'S Slingshot FABRIC (cxi0)"), 1);
    /* A library that libfabric loads would take this over. */
    CHECK(signal(SIGINT, SIG_DFL) == SIG_IGN);
}
