/* Sends itself a message through UCP, and fails if the process then has a signal handler or the
 * C library's mapping calls have been patched. Prints the libucs files that are loaded. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#define CHECK(condition, ...) ((condition) ? (void)0 : (printf(__VA_ARGS__), puts(""), exit(1)))
#define OK(call) CHECK((call) == UCS_OK, "%s failed", #call)

static void send_to_self(void) {
    ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_address_t *address;
    ucp_ep_h endpoint;
    size_t length;
    OK(ucp_init(&features, NULL, &context));
    OK(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
    OK(ucp_worker_get_address(worker, &address, &length));
    ucp_ep_params_t peer = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
    OK(ucp_ep_create(worker, &peer, &endpoint));

    char sent[] = "hello", received[sizeof sent] = "";
    ucp_request_param_t plain = {0};
    void *request = ucp_tag_recv_nbx(worker, received, sizeof received, 7, -1, &plain);
    ucp_tag_send_nbx(endpoint, sent, sizeof sent, 7, &plain);
    while (ucp_request_check_status(request) == UCS_INPROGRESS) ucp_worker_progress(worker);
    CHECK(strcmp(sent, received) == 0, "the message differs");
}

/* In libc, code lies at the same offset in the file as in memory. */
static void check_unpatched(const char *name) {
    char *code = dlsym(dlopen("libc.so.6", RTLD_LAZY), name), on_disk[16];
    Dl_info libc;
    CHECK(dladdr(code, &libc), "libc has no %s", name);
    ssize_t got = pread(open(libc.dli_fname, O_RDONLY), on_disk, sizeof on_disk, code - (char *)libc.dli_fbase);
    CHECK(got == sizeof on_disk && memcmp(code, on_disk, sizeof on_disk) == 0, "%s is patched", name);
}

int main(void) {
    send_to_self();
    for (int number = 1; number < 32; number++) {
        struct sigaction action;
        sigaction(number, NULL, &action);
        CHECK(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN, "signal %d has a handler", number);
    }
    const char *calls[] = {"mmap", "munmap", "mremap", "madvise", "brk", "shmat"};
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) check_unpatched(calls[i]);

    char line[4096];
    for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
        if (strstr(line, "libucs")) fputs(line, stdout);
}
