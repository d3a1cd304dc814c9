/* Buffers and their contents. The CPU touches only host memory; the driver copies the rest. */
#include "harness.h"

enum { GUARD = 64, BLANK = 0xEE };

const char *const kind_names[] = {"host", "pinned", "device", "pool", "virtual", "managed"};
kind_t from, to;

static uint64_t round_number;

void begin_round(kind_t source, kind_t destination) {
    from = source;
    to = destination;
    round_number++;
}

/* Far enough apart that no two messages of a run overlap in the pattern. */
static uint64_t start_of(int sender, unsigned n) {
    return round_number << 52 | (uint64_t)sender << 51 | (uint64_t)n << 28;
}

uint64_t mine(unsigned n) { return start_of(rank, n); }

uint64_t theirs(unsigned n) { return start_of(peer, n); }

static uint8_t pattern(uint64_t position) {
    uint64_t mixed = position * 0x9E3779B97F4A7C15u;
    return (mixed ^ mixed >> 29) * 0xD1B54A32D192ED03u >> 56;
}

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

buffer_t blank(kind_t kind, size_t size) {
    /* A virtual buffer lies across the seam between two physical pieces. */
    size_t lead = (kind == VIRTUAL ? GPU_PIECE - 2 - size / 2 % MIB : GUARD + size % 14) | 1;
    buffer_t buffer = {.kind = kind, .size = size, .span = lead + size + GUARD};
    buffer.base = kind == HOST ? malloc(buffer.span) : gpu_alloc(kind, buffer.span);
    CHECK(buffer.base);
    buffer.data = buffer.base + lead;
    size_t guarded = GUARD + size + GUARD;
    void *bytes = memset(malloc(guarded), BLANK, guarded);
    copy(kind, buffer.data - GUARD, bytes, guarded);
    free(bytes);
    return buffer;
}

void fill(buffer_t buffer, uint64_t position) {
    uint8_t *bytes = malloc(buffer.size + 1);
    for (size_t at = 0; at < buffer.size; at++) bytes[at] = pattern(position + at);
    store(buffer, bytes);
    free(bytes);
}

buffer_t filled(kind_t kind, size_t size, uint64_t position) {
    buffer_t buffer = blank(kind, size);
    fill(buffer, position);
    return buffer;
}

void expect_at(const char *where, buffer_t buffer, const uint64_t *position) {
    uint8_t *bytes = malloc(buffer.size + 1);
    load(bytes, buffer);
    for (size_t at = 0; at < buffer.size; at++) {
        uint8_t wanted = position ? pattern(*position + at) : BLANK;
        if (bytes[at] != wanted)
            fail_at(where, "byte %zu of %zu in %s memory is %#x, not %#x%s", at, buffer.size, kind_names[buffer.kind],
                    bytes[at], wanted, position ? "" : " (nothing should have been written there)");
    }
    free(bytes);
}

void drop_at(const char *where, buffer_t buffer) {
    expect_at(where, (buffer_t){.kind = buffer.kind, .data = buffer.data - GUARD, .size = GUARD}, NULL);
    expect_at(where, slice(buffer, buffer.size, GUARD), NULL);
    if (buffer.kind == HOST) free(buffer.base);
    else gpu_free(buffer.kind, buffer.base, buffer.span);
}
