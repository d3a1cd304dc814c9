/* The path that an endpoint names is the one that then carries the message. */
#include "harness/extensions.h"

CASE(explain_names_the_path_taken, KINDS) {
    if (options.two_vendors) skip("the answer is for a receive buffer like the sender's");
    exchange(ep, 8);
    EACH_SIZE(size) {
        buffer_t out = blank(from, size), in = blank(from, size);
        /* Reuse gets an allocation exported, and shows what the peer cannot do. */
        for (int i = 0; i < (size > MIB ? 2 : size > 8 * KIB ? 12 : 1); i++) exchange_buffers(ep, out, in);
        char text[1024];
        OK(EXTENSION(ferrywire_ep_explain, ep, out.data, out.size, text, sizeof text));
        char *reasons = strchrnul(text, '\n');
        bool fastest = !strcmp(text, "self") || !strcmp(text, "cma") || !strcmp(text, "gpu_ipc");
        if (!fastest && (strncmp(reasons, "\nnot ", 5) || !strstr(reasons, ": "))) FAIL("no reason in \"%s\"", text);
        *reasons = 0;
        unsigned long before = carried_by(text), staged = carried_by("shm");
        exchange_buffers(ep, out, in);
        /* The length at which a ring gives way to cross-memory attach moves with the ranks' cores. */
        bool either = from <= PINNED && size > 8 * KIB && size < MIB && (!strcmp(text, "shm") || !strcmp(text, "cma"));
        /* A short GPU message goes through the host after all if its receiver is late. */
        either |= from > PINNED && size <= 8 * KIB && carried_by("shm") == staged + 1;
        if (carried_by(text) != before + 1 && !either) FAIL("%zu bytes did not go by %s", size, text);
        barrier();
        DROP(out), DROP(in);
    }
}

CASE(explain_refuses_bad_arguments, ONCE | SILENT) {
    char text[3];
    STATUS(EXTENSION(ferrywire_ep_explain, ep, text, 1, text, sizeof text), UCS_ERR_BUFFER_TOO_SMALL);
    EQUAL(strlen(text), 2);
    STATUS(EXTENSION(ferrywire_ep_explain, ep, NULL, 1, text, sizeof text), UCS_ERR_INVALID_PARAM);
    STATUS(EXTENSION(ferrywire_ep_explain, ep, text, 1, NULL, 8), UCS_ERR_INVALID_PARAM);
    STATUS(EXTENSION(ferrywire_ep_explain, NULL, text, 1, text, sizeof text), UCS_ERR_INVALID_PARAM);
}
