/* instructions NAME: the instructions that the commonest calls take, which no noise on the machine changes.
 *
 * One thread drives two workers that share a ring. The program runs itself under callgrind, which writes a file of
 * counts each time that `counted` returns. */
#include "bench.h"
#include <errno.h>
#include <spawn.h>
#include <sys/wait.h>

enum { MESSAGES = 32, BATCHES = 15 }; /* UCX's ring holds 64 */

static const char *name, *folder;
static ucp_worker_h sender;
static uint64_t sent[MESSAGES], received[MESSAGES];
static ucs_status_ptr_t requests[MESSAGES];

__attribute__((noipa)) static void counted(void (*step)(void)) {
    step();
    __asm__ volatile(""); /* or the call would be a jump, and this function would never return */
}

static double instructions_of(void (*step)(void)) {
    static int dumps;
    counted(step);
    char *path, line[4096];
    CHECK(asprintf(&path, "%s/counts.%d", folder, ++dumps) > 0);
    FILE *file = fopen(path, "r");
    CHECK(file);
    double total = 0;
    while (fgets(line, sizeof line, file)) sscanf(line, "totals: %lf", &total);
    fclose(file), unlink(path), free(path);
    CHECK(total > 0);
    return total;
}

static void send_one(int n) { await_on(sender, tag_send(&sent[n], sizeof *sent, PAYLOAD)); }

static void post_one(int n) { requests[n] = tag_receive(&received[n], sizeof *received, PAYLOAD); }

static void send_all(void) {
    for (int n = 0; n < MESSAGES; n++) send_one(n);
}

static void post_all(void) {
    for (int n = 0; n < MESSAGES; n++) post_one(n);
}

static void await_all(void) {
    for (int n = 0; n < MESSAGES; n++) await(requests[n]);
}

static void one_by_one(void) {
    for (int n = 0; n < MESSAGES; n++) {
        post_one(n);
        ucp_worker_progress(worker);
        send_one(n);
        await(requests[n]);
    }
}

static void stay_idle(void) {
    for (int n = 0; n < MESSAGES; n++) ucp_worker_progress(worker);
}

/* Checks the last batch, gives the sender its credit, and makes up another. */
static void next_batch(void) {
    static uint64_t number;
    for (int n = 0; n < MESSAGES; n++) {
        EQUAL(received[n], sent[n]);
        sent[n] = ++number;
    }
    ucp_worker_progress(sender);
}

static void report(const char *what, double *batches) {
    char *full;
    CHECK(asprintf(&full, "%s_%s", name, what) > 0);
    figure(full, 0, median(batches, BATCHES) / MESSAGES, "instr");
    free(full);
}

static void measure(void) {
    open_context(0, false);
    sender = open_worker(), worker = open_worker();
    ep = open_endpoint(sender, address_of(worker).address);
    post_one(0);
    ucs_status_ptr_t first = tag_send(sent, sizeof *sent, PAYLOAD);
    while (in_progress(first) || in_progress(requests[0])) ucp_worker_progress(sender), ucp_worker_progress(worker);
    await(first), await(requests[0]);

    double sends[BATCHES], receives[BATCHES], lone[BATCHES], idle[BATCHES];
    for (int batch = 0; batch < BATCHES; batch++) {
        next_batch();
        receives[batch] = instructions_of(post_all);
        sends[batch] = instructions_of(send_all);
        receives[batch] += instructions_of(await_all);
        next_batch();
        lone[batch] = instructions_of(one_by_one);
        idle[batch] = instructions_of(stay_idle);
    }
    next_batch();
    report("send", sends), report("receive", receives), report("lone", lone), report("idle", idle);
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    name = argv[1], folder = argv[2];
    if (folder) return measure(), EXIT_SUCCESS;

    char made[] = "/tmp/ferrywire-counts-XXXXXX", *option;
    CHECK(mkdtemp(made) && asprintf(&option, "--callgrind-out-file=%s/counts", made) > 0);
    char *words[] = {"valgrind", "-q", "--tool=callgrind", "--toggle-collect=counted", "--dump-after=counted", option,
                     argv[0], argv[1], made, NULL};
    pid_t child;
    int status = 0, error = posix_spawnp(&child, *words, NULL, NULL, words, environ);
    if (!error) waitpid(child, &status, 0);
    unlink(strchr(option, '=') + 1), rmdir(made);
    if (error == ENOENT) skip("valgrind is not installed");
    return error || status;
}
