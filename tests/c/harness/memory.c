/* Buffers and their contents. The CPU touches only host memory; the driver copies the rest. */
#include "harness.h"

enum { GUARD = 64, BLANK = 0xEE, BLOCK_SIZE = 64 << 20 };

/* The pattern repeats after a prime number of bytes, so no misplaced fragment can pass for the right one. */
enum { PERIOD = 65521 };

const char *const kind_names[] = {"host", "pinned", "device", "pool", "virtual", "managed"};
kind_t from, to;

static uint64_t round_number;

void begin_round(kind_t source, kind_t destination) {
    from = source;
    to = destination;
    round_number++;
}

static uint64_t start_of(int sender, unsigned n) {
    return round_number << 52 | (uint64_t)sender << 51 | (uint64_t)n << 28;
}

uint64_t mine(unsigned n) { return start_of(rank, n); }

uint64_t theirs(unsigned n) { return start_of(peer, n); }

/* PERIOD bytes of the pattern from `position` on, or of BLANK if that is NULL. */
static const uint8_t *period_at(const uint64_t *position) {
    static uint8_t pattern[2 * PERIOD], blanks[PERIOD];
    if (!blanks[0]) {
        unsigned seed = 1;
        memset(blanks, BLANK, PERIOD);
        for (int at = 0; at < PERIOD; at++) pattern[at] = pattern[at + PERIOD] = rand_r(&seed) >> 8;
    }
    return position ? pattern + *position % PERIOD : blanks;
}

static size_t period_or_less(size_t size) { return size < PERIOD ? size : PERIOD; }

static void copy(kind_t kind, void *destination, const void *source, size_t size) {
    if (!size) return;
    if (kind == HOST) memcpy(destination, source, size);
    else gpu_copy(destination, source, size);
}

void store(buffer_t buffer, const void *bytes) { copy(buffer.kind, buffer.data, bytes, buffer.size); }

void load(void *bytes, buffer_t buffer) { copy(buffer.kind, bytes, buffer.data, buffer.size); }

buffer_t slice(buffer_t whole, size_t at, size_t size) {
    return (buffer_t){.kind = whole.kind, .data = whole.data + at, .size = size};
}

buffer_t host_view(const void *data, size_t size) {
    return (buffer_t){.kind = HOST, .data = (char *)data, .size = size};
}

/* Where the CPU can work on a buffer's bytes: in place, or in room that the next call takes back. */
static uint8_t *workspace(buffer_t buffer) {
    static uint8_t *room;
    static size_t room_size;
    if (buffer.kind == HOST) return (uint8_t *)buffer.data;
    if (buffer.size > room_size) room = realloc(room, room_size = buffer.size);
    return room;
}

static void paint(buffer_t buffer, const uint64_t *position) {
    uint8_t *bytes = workspace(buffer);
    for (size_t at = 0; at < buffer.size; at += PERIOD)
        memcpy(bytes + at, period_at(position), period_or_less(buffer.size - at));
    if (buffer.kind != HOST) store(buffer, bytes);
}

static buffer_t front_guard(buffer_t buffer) {
    return (buffer_t){.kind = buffer.kind, .data = buffer.data - GUARD, .size = GUARD};
}

/* Cases that run on many kinds carve their device buffers from one block, as caching allocators do. A
 * library shares only memory that it sees again and again, so this takes them from staging to IPC. */
static struct {
    char *base;
    size_t used, buffers;
} block;

static char *take_memory(kind_t kind, size_t span) {
    if (kind == HOST) return malloc(span);
    if (kind != DEVICE || !(running->traits & (KINDS | ANY_TO_ANY))) return gpu_alloc(kind, span);
    if (!block.base) block.base = gpu_alloc(DEVICE, BLOCK_SIZE);
    char *base = block.base + block.used;
    block.used += (span + 255) / 256 * 256;
    block.buffers++;
    CHECK(block.used <= BLOCK_SIZE);
    return base;
}

static void return_memory(buffer_t buffer) {
    if (buffer.kind == HOST) free(buffer.base);
    else if (buffer.kind != DEVICE || !block.base) gpu_free(buffer.kind, buffer.base, buffer.span);
    else if (--block.buffers == 0) block.used = 0;
}

static buffer_t allocate(kind_t kind, size_t size, const uint64_t *position) {
    /* A virtual buffer lies across the seam between two physical pieces. */
    size_t lead = (kind == VIRTUAL ? GPU_PIECE - 2 - size / 2 % MIB : GUARD + size % 14) | 1;
    buffer_t buffer = {.kind = kind, .size = size, .span = lead + size + GUARD};
    buffer.base = take_memory(kind, buffer.span);
    CHECK(buffer.base);
    buffer.data = buffer.base + lead;
    paint(front_guard(buffer), NULL);
    paint(buffer, position);
    paint(slice(buffer, size, GUARD), NULL);
    return buffer;
}

buffer_t blank(kind_t kind, size_t size) { return allocate(kind, size, NULL); }

buffer_t filled(kind_t kind, size_t size, uint64_t position) { return allocate(kind, size, &position); }

void fill(buffer_t buffer, uint64_t position) { paint(buffer, &position); }

void expect_at(const char *where, buffer_t buffer, const uint64_t *position) {
    const uint8_t *wanted = period_at(position);
    uint8_t *bytes = workspace(buffer);
    if (buffer.kind != HOST) load(bytes, buffer);
    for (size_t at = 0; at < buffer.size; at += PERIOD) {
        if (!memcmp(bytes + at, wanted, period_or_less(buffer.size - at))) continue;
        while (bytes[at] == wanted[at % PERIOD]) at++;
        fail_at(where, "byte %zu of %zu in %s memory is %#x, not %#x%s", at, buffer.size, kind_names[buffer.kind],
                bytes[at], wanted[at % PERIOD], position ? "" : " (nothing should have been written there)");
    }
}

void drop_at(const char *where, buffer_t buffer) {
    expect_at(where, front_guard(buffer), NULL);
    expect_at(where, slice(buffer, buffer.size, GUARD), NULL);
    return_memory(buffer);
}
