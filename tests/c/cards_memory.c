/* When memory is registered with the cards, and for how long. */
#include "harness/cards.h"
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>

static char *map_pages(char *at, int sharing) {
    char *pages = mmap(at, 2 * MIB, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0);
    CHECK(pages != MAP_FAILED);
    return pages;
}

/* Sends each half to the peer's other half, and answers how many registrations that took. */
static uint64_t use_pages(char *pages) {
    uint64_t before = cards("count registrations");
    exchange_buffers(ep, host_view(pages, MIB), host_view(pages + MIB, MIB));
    exchange_buffers(ep, host_view(pages + MIB, MIB), host_view(pages, MIB));
    return cards("count registrations") - before;
}

static void note_new_pages(char *pages) {
    cards("replaced %lu", (uintptr_t)pages);
    cards("replaced %lu", (uintptr_t)pages + MIB);
}

static void connect_warm(void) {
    connect_ranks();
    exchange(ep, 8);
}

static void need_userfaultfd(void) {
    int descriptor = syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
    if (descriptor < 0) skip("this process may not use userfaultfd");
    close(descriptor);
}

CASE(cards_reused_buffer_is_registered_once, ON_CARDS, .proves = "verbs_rdma") {
    need_userfaultfd();
    connect_warm();
    uint64_t idle = cards("count registered bytes");
    char *pages = map_pages(NULL, MAP_PRIVATE);
    EQUAL(use_pages(pages), 2);
    for (int round = 0; round < 3; round++) EQUAL(use_pages(pages), 0);
    munmap(pages, 2 * MIB);
    WAIT_UNTIL(cards("count registered bytes") == idle);
    stop_library();
    setenv("UCX_RCACHE_ENABLE", "n", true);
    connect_warm();
    EQUAL(use_pages(map_pages(NULL, MAP_PRIVATE)), 4);
}

/* Rank 0 stays out of the library, so its service thread is the first to register anything. */
CASE(cards_service_thread_registers, ON_CARDS, .proves = "verbs_rdma") {
    connect_warm();
    buffer_t buffer = rank ? filled(HOST, MIB, mine(0)) : blank(HOST, MIB);
    ucs_status_ptr_t receiving = rank ? NULL : irecv(buffer, 1);
    idle_barrier();
    if (rank) DONE(isend(buffer, 1));
    idle_barrier();
    DONE(receiving);
    if (!rank) EXPECT(buffer, theirs(0));
}

CASE(cards_registration_never_goes_stale, ON_CARDS, .proves = "verbs_rdma") {
    connect_warm();
    char *pages = map_pages(NULL, MAP_PRIVATE), *elsewhere = map_pages(NULL, MAP_PRIVATE);
    use_pages(pages);
    for (int way = 0; way < 5; way++) {
        if (way == 0) map_pages(pages, MAP_PRIVATE);
        if (way == 1) munmap(pages, 2 * MIB), map_pages(pages, MAP_PRIVATE);
        if (way == 2) CHECK(madvise(pages, 2 * MIB, MADV_DONTNEED) == 0);
        if (way == 3) CHECK(mremap(pages, 2 * MIB, 2 * MIB, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere) == elsewhere);
        if (way == 3) map_pages(pages, MAP_PRIVATE);
        /* A file can lose its pages with no word to those who map it. */
        int file = way == 4 ? memfd_create("pages", 0) : -1;
        if (file >= 0) {
            CHECK(ftruncate(file, 2 * MIB) == 0);
            CHECK(mmap(pages, 2 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == pages);
            note_new_pages(pages);
            use_pages(pages);
            CHECK(ftruncate(file, 0) == 0 && ftruncate(file, 2 * MIB) == 0);
        }
        note_new_pages(pages);
        use_pages(pages);
    }
}

/* The C library gives long blocks back to the kernel, and moves them, with its own locks held. */
CASE(cards_registration_follows_malloc, ON_CARDS, .proves = "verbs_rdma") {
    connect_warm();
    for (int round = 0; round < 3; round++) {
        char *block = malloc(40 * MIB);
        use_pages(block);
        uintptr_t was = (uintptr_t)block;
        block = realloc(block, 80 * MIB);
        if ((uintptr_t)block != was) note_new_pages((char *)was);
        use_pages(block);
        was = (uintptr_t)block;
        free(block);
        note_new_pages((char *)was);
    }
}

CASE(cards_page_on_demand_without_userfaultfd, ON_CARDS, .proves = "verbs_rdma") {
    refuse_call(SYS_userfaultfd);
    connect_warm();
    char *pages = map_pages(NULL, MAP_PRIVATE);
    EQUAL(use_pages(pages), 4);
    stop_library();
    tell_cards("allow on-demand-paging");
    connect_warm();
    EQUAL(use_pages(pages), 2);
    note_new_pages(map_pages(pages, MAP_PRIVATE));
    EQUAL(use_pages(pages), 0);
}

/* As NIXL does: the ranks swap an address and a key, and the first thing that one asks of the other is a batch of blocks. */
static void first_batch(kind_t kind) {
    enum { BLOCKS = 64, BLOCK = 16 * KIB };
    start_library();
    window_t window = {.local = filled(kind, 2 * BLOCKS * BLOCK, mine(0))};
    window.memory = map_buffer(window.local);
    window.remote = swap_number((uintptr_t)window.local.data);
    void *packed, *address = swap_addresses(worker);
    size_t size;
    OK(ucp_rkey_pack(context, window.memory, &packed, &size));
    void *key = swap(packed, size);
    buffer_t out = filled(kind, BLOCKS * BLOCK, mine(1)), in = blank(kind, BLOCKS * BLOCK);
    ucp_mem_h own[] = {map_buffer(out), map_buffer(in)};
    idle_barrier();
    ep = connect_address(worker, address, NULL);
    OK(ucp_ep_rkey_unpack(ep, key, &window.key));
    ucs_status_ptr_t requests[2 * BLOCKS];
    for (size_t n = 0; !rank && n < BLOCKS; n++) {
        requests[2 * n] = get(slice(in, n * BLOCK, BLOCK), window, n * BLOCK);
        requests[2 * n + 1] = put(slice(out, n * BLOCK, BLOCK), window, (BLOCKS + n) * BLOCK);
    }
    if (!rank) OK(flush());
    idle_barrier();
    if (rank) EXPECT(slice(window.local, BLOCKS * BLOCK, BLOCKS * BLOCK), theirs(1));
    else EXPECT(in, theirs(0));
    for (size_t n = 0; !rank && n < COUNT(requests); n++) DONE(requests[n]);
    EQUAL(carried_by("verbs_rdma"), rank ? 0 : COUNT(requests));
    EQUAL(carried_by("verbs"), 0);
    close_window(window);
    OK(ucp_mem_unmap(context, own[0]));
    OK(ucp_mem_unmap(context, own[1]));
}

CASE(cards_first_batch_finds_the_target_asleep, ON_CARDS, .proves = "verbs_rdma") { first_batch(HOST); }

CASE(cards_first_batch_between_gpus, ON_CARDS | GPU, .proves = "verbs_rdma") {
    use_cards("infiniband 8");
    gpu_start();
    first_batch(DEVICE);
}
