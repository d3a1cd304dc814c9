/* Host buffers that are used again and again move into huge pages, where that takes no memory and nobody has ruled it out. */
#include "harness/harness.h"
#include <sys/mman.h>

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

#define HUGE_PAGE (2 * MIB)

/* The range of one huge page, in a mapping of its own, of which the first `size` bytes are in memory. */
static buffer_t range(size_t size) {
    char *space = mmap(NULL, 3 * HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(space != MAP_FAILED);
    char *start = space + HUGE_PAGE - (uintptr_t)space % HUGE_PAGE;
    CHECK(!mprotect(start, HUGE_PAGE, PROT_READ | PROT_WRITE));
    return host_view(memset(start, 1, size), size);
}

/* The bytes that /proc gives under `field` for a range. */
static size_t amount(buffer_t buffer, const char *field) {
    FILE *file = fopen("/proc/self/smaps", "r");
    CHECK(file);
    char line[512], heading[32];
    snprintf(heading, sizeof heading, "%08lx-", (uintptr_t)buffer.data);
    do CHECK(fgets(line, sizeof line, file));
    while (strncmp(line, heading, strlen(heading)));
    do CHECK(fgets(line, sizeof line, file));
    while (strncmp(line, field, strlen(field)));
    fclose(file);
    return strtoul(line + strlen(field), NULL, 10) * KIB;
}

static bool is_huge(buffer_t buffer) { return amount(buffer, "AnonHugePages:") == HUGE_PAGE; }

static void connect_where_huge_pages_are_on_request(void) {
    char modes[64] = "";
    FILE *file = fopen("/sys/kernel/mm/transparent_hugepage/enabled", "r");
    if (file && fgets(modes, sizeof modes, file)) fclose(file);
    if (!strstr(modes, "[madvise]")) skip("transparent huge pages are not set to madvise");
    buffer_t probe = range(HUGE_PAGE);
    bool is_granted = !madvise(probe.data, HUGE_PAGE, MADV_COLLAPSE) && is_huge(probe);
    if (!(swap_number(is_granted) && is_granted)) skip("the kernel makes no huge page of 2 MiB on request");
    connect_ranks();
}

CASE(huge_pages_back_buffers_that_are_reused, PAIR | ONCE | BARE, .proves = "cma") {
    connect_where_huge_pages_are_on_request();
    buffer_t out = range(HUGE_PAGE), in = range(HUGE_PAGE);
    /* Messages use only a part of each range, and the rest must keep its bytes. */
    buffer_t beside[] = {slice(out, MIB, MIB), slice(in, MIB, MIB)};
    fill(beside[0], mine(0)), fill(beside[1], mine(1));
    exchange_buffers(ep, slice(out, 0, MIB), slice(in, 0, MIB));
    CHECK(!is_huge(out) && !is_huge(in));
    for (bool is_done = false; !(swap_number(is_done) && is_done); is_done = is_huge(out) && is_huge(in))
        exchange_buffers(ep, slice(out, 0, MIB), slice(in, 0, MIB));
    exchange_buffers(ep, slice(out, 0, MIB), slice(in, 0, MIB));
    EXPECT(beside[0], mine(0));
    EXPECT(beside[1], mine(1));
    stop_library();
}

/* Far more traffic than promotes a range. */
static void expect_left_alone(buffer_t out, buffer_t in) {
    for (int round = 0; round < 64; round++) exchange_buffers(ep, out, in);
    CHECK(!is_huge(out) && !is_huge(in));
    EQUAL(amount(out, "Rss:"), out.size);
    EQUAL(amount(in, "Rss:"), in.size);
}

CASE(huge_pages_take_no_more_memory, PAIR | ONCE | BARE, .proves = "cma") {
    connect_where_huge_pages_are_on_request();
    buffer_t out = range(HUGE_PAGE - 4 * KIB), in = range(HUGE_PAGE - 4 * KIB);
    /* Reading maps the kernel's page of zeros, which takes no memory either. */
    EQUAL(((volatile char *)out.data)[out.size], 0);
    expect_left_alone(out, in);
    stop_library();
}

CASE(huge_pages_can_be_ruled_out_for_a_buffer, PAIR | ONCE | BARE, .proves = "cma") {
    connect_where_huge_pages_are_on_request();
    buffer_t out = range(HUGE_PAGE), in = range(HUGE_PAGE);
    CHECK(!madvise(out.data, HUGE_PAGE, MADV_NOHUGEPAGE) && !madvise(in.data, HUGE_PAGE, MADV_NOHUGEPAGE));
    expect_left_alone(out, in);
    stop_library();
}

CASE(huge_pages_can_be_turned_off, PAIR | ONCE | BARE, .proves = "cma") {
    setenv("FERRYWIRE_HUGE_PAGES", " Off", true);
    connect_where_huge_pages_are_on_request();
    expect_left_alone(range(HUGE_PAGE), range(HUGE_PAGE));
    stop_library();
}
