/* The command line, the list of cases, and the verdict: PASS (0), FAIL (1) or SKIP (77). */
#include "harness.h"
#include <getopt.h>
#include <signal.h>
#include <stdarg.h>

enum { DEADLINE_SECONDS = 60, EXIT_USAGE = 2, EXIT_SKIP = 77 };

static const char usage[] =
    "usage: conformance                  list the cases\n"
    "       conformance --traits         list them with their traits\n"
    "       conformance CASE [OPTION]... run one\n\n"
    "  --gpu             use every kind of memory, not host memory alone\n"
    "  --two-gpus        the same, with each rank on a GPU of its own\n"
    "  --rocm            the same as --gpu, on AMD's runtime\n"
    "  --two-vendors     the same, with rank 0 on CUDA and rank 1 on ROCm\n"
    "  --long            run the cases that repeat themselves at full length\n"
    "  --seed NUMBER     for the cases that make random choices\n"
    "  --self            one rank, which sends to itself\n"
    "  --refuse-cma      make cross-memory attach fail, as containers do\n"
    "  --split-ports     give each rank one of the last two RDMA ports in UCX_NET_DEVICES\n"
    "  --lock-limit      allow each rank 64 KiB of locked memory\n"
    "  --listen IP       connect through a listener on 127.0.0.1 or ::1\n"
    "  --namespaces 4|6  give each rank a network namespace, joined by IPv4 or IPv6 on a veth pair\n";

options_t options = {.seed = 1};
const case_t *running;
const char *volatile last_step = "start-up";

static case_t *cases;

void add_case(case_t *added) {
    case_t **place = &cases;
    while (*place && strcmp((*place)->name, added->name) < 0) place = &(*place)->next;
    added->next = *place;
    *place = added;
}

void fail_at(const char *where, const char *format, ...) {
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    dprintf(STDOUT_FILENO, "FAIL rank %d, %s to %s, %s: %s\n", rank, kind_names[from], kind_names[to], where, cause);
    _exit(EXIT_FAILURE);
}

/* Rank 1 waits to be taken down with rank 0, which meets the same lack and must give the verdict. */
void skip(const char *reason) {
    while (rank) pause();
    dprintf(STDOUT_FILENO, "SKIP %s\n", reason);
    _exit(EXIT_SKIP);
}

void extend_deadline(void) {
    const char *seconds = getenv("CONFORMANCE_DEADLINE");
    alarm(seconds ? atoi(seconds) : scaled(DEADLINE_SECONDS, 10 * DEADLINE_SECONDS));
}

/* A busy machine gets ten times the promise. With --long the promise itself must hold, and the time is printed. */
void expect_within(double promised, double since, const char *what) {
    double took = now() - since;
    if (options.at_length) dprintf(STDOUT_FILENO, "%s took %.3f s\n", what, took);
    if (took > promised * scaled(10, 1)) FAIL("%s took %.3f s, and %.0f s are promised", what, took, promised);
}

int scaled(int usual, int at_length) { return options.at_length ? at_length : usual; }

static void on_deadline(int signal_number) {
    /* Lets the other rank say where it is stuck, too. */
    if (!rank) usleep(200000);
    fail_at(last_step, "still waiting at the deadline");
}

static void list(bool with_traits) {
    static const char *const names[] = {"ucx",  "pair", "kinds", "any-to-any", "bulk",
                                        "once", "bare", "gpu",   "silent",     "one-sided", "rocm", "card",
                                        "fabric"};
    for (const case_t *listed = cases; listed; listed = listed->next) {
        printf("%s", listed->name);
        for (size_t bit = 0; with_traits && bit < COUNT(names); bit++)
            if (listed->traits & 1 << bit) printf(" %s", names[bit]);
        if (with_traits && listed->proves) printf(" : %s", listed->proves);
        puts("");
    }
}

static void run_round(kind_t source, kind_t destination) {
    if (peer_is_gone()) return;
    begin_round(source, destination);
    running->run();
    barrier();
}

static void run_rounds(void) {
    if (!options.gpu || !(running->traits & (KINDS | ANY_TO_ANY))) return run_round(HOST, HOST);
    /* Device memory goes first, since a case that ends its peer has only one round, and again last, when
     * the library knows it well. */
    run_round(DEVICE, DEVICE);
    for (kind_t source = 0; source < KIND_COUNT; source++)
        for (kind_t destination = 0; destination < KIND_COUNT; destination++)
            if (running->traits & ANY_TO_ANY || destination == (source + 1) % KIND_COUNT)
                run_round(source, destination);
    run_round(DEVICE, DEVICE);
}

static void run(void) {
    if (running->traits & PAIR && options.self) skip("the case needs two processes");
    if (running->traits & ROCM && !options.rocm) skip("the case needs --rocm");
    setenv("UCX_NET_DEVICES", "lo", false);
    /* Its timer would hide a lost wake-up. */
    if (running->features & UCP_FEATURE_WAKEUP) setenv("UCX_KEEPALIVE_INTERVAL", "inf", false);
    if (options.namespaces) enter_namespace();
    fork_ranks();
    rocm = options.rocm || (options.two_vendors && rank);
    signal(SIGALRM, on_deadline);
    extend_deadline();
    if (options.namespaces) wire_namespaces(options.namespaces);
    if (options.refuse_cma) refuse_cma();
    if (options.split_ports) split_ports();
    if (options.lock_limit) limit_locked_memory();
    if (!(running->traits & BARE)) {
        if (options.gpu || running->traits & GPU) gpu_start();
        connect_ranks();
        /* Where HIP is forwarded to CUDA, that driver knows the pointers too, and must not be the one to serve them. */
        if (rocm) EQUAL(memory_type_of(DEVICE), UCS_MEMORY_TYPE_ROCM);
    }
    run_rounds();
    stop_library();
    join_ranks();
    puts("PASS");
}

static int misuse(void) {
    fputs(usage, stderr);
    return EXIT_USAGE;
}

int main(int argc, char **argv) {
    static const struct option known[] = {{"traits", no_argument, NULL, 't'},
                                          {"gpu", no_argument, NULL, 'g'},
                                          {"two-gpus", no_argument, NULL, '2'},
                                          {"rocm", no_argument, NULL, 'r'},
                                          {"two-vendors", no_argument, NULL, 'v'},
                                          {"long", no_argument, NULL, 'L'},
                                          {"seed", required_argument, NULL, 'S'},
                                          {"self", no_argument, NULL, 's'},
                                          {"refuse-cma", no_argument, NULL, 'c'},
                                          {"split-ports", no_argument, NULL, 'p'},
                                          {"lock-limit", no_argument, NULL, 'm'},
                                          {"listen", required_argument, NULL, 'l'},
                                          {"namespaces", required_argument, NULL, 'n'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    bool with_traits = false;
    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        switch (option) {
        case 'h': return fputs(usage, stdout), EXIT_SUCCESS;
        case 't': with_traits = true; break;
        case 'g': options.gpu = true; break;
        case '2': options.gpu = options.two_gpus = true; break;
        case 'r': options.gpu = options.rocm = true; break;
        case 'v': options.gpu = options.two_vendors = true; break;
        case 'L': options.at_length = true; break;
        case 'S': options.seed = strtoul(optarg, NULL, 0); break;
        case 's': options.self = true; break;
        case 'c': options.refuse_cma = true; break;
        case 'p': options.split_ports = true; break;
        case 'm': options.lock_limit = true; break;
        case 'l':
            if (strcmp(optarg, "127.0.0.1") && strcmp(optarg, "::1")) return misuse();
            options.listen = optarg;
            break;
        case 'n':
            options.namespaces = atoi(optarg);
            if (options.namespaces != 4 && options.namespaces != 6) return misuse();
            break;
        default: return misuse();
        }
    }
    if (optind == argc) return list(with_traits), EXIT_SUCCESS;
    if (optind + 1 != argc || options.self + !!options.listen + !!options.namespaces > 1) return misuse();
    for (running = cases; running && strcmp(running->name, argv[optind]);) running = running->next;
    if (!running) return fprintf(stderr, "there is no case named %s\n", argv[optind]), EXIT_USAGE;
    run();
    return EXIT_SUCCESS;
}
