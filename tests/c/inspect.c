/* The calls that describe the library, its settings and its objects. Clients parse what they print. */
#include "harness/harness.h"

static char *printed;
static size_t printed_size;

/* Runs a call that prints to `stream`, and leaves the text in `printed`. */
#define PRINT(call)                                             \
    do {                                                        \
        free(printed);                                          \
        FILE *stream = open_memstream(&printed, &printed_size); \
        call;                                                   \
        fclose(stream);                                         \
    } while (0)

CASE(inspect_version, UCX | ONCE | SILENT) {
    unsigned major, minor, release;
    char text[32];
    ucp_get_version(&major, &minor, &release);
    EQUAL(UCP_VERSION(major, minor), UCP_API_VERSION);
    snprintf(text, sizeof text, "%u.%u.%u", major, minor, release);
    CHECK(!strcmp(text, ucp_get_version_string()));
    ucp_lib_attr_t attr = {.field_mask = UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL};
    OK(ucp_lib_query(&attr));
    EQUAL(attr.max_thread_level, UCS_THREAD_MODE_MULTI);
}

/* The file, the environment, the prefix and the program, each over the one before. UCXX reads them back. */
CASE(inspect_another_major_version, UCX | ONCE | SILENT) {
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_context_h other;
    OK(ucp_init_version(UCP_API_MAJOR + 1, 0, &params, NULL, &other));
    ucp_cleanup(other);
}

CASE(inspect_settings, ONCE | SILENT) {
    char path[32];
    FILE *file = tmpfile();
    fputs("# a comment\nUCX_RNDV_SCHEME=get_zcopy\nUCX_RNDV_SCHEME = am # the last wins\nUCX_LOG_LEVEL=debug\n", file);
    fflush(file);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
    unsetenv("UCX_RNDV_SCHEME");
    setenv("UCX_LOG_LEVEL", "error", true);
    setenv("UCX_RNDV_THRESH", "1k", true);
    setenv("APP_UCX_RNDV_THRESH", "2k", true);

    ucp_config_t *config;
    OK(ucp_config_read("APP", path, &config));
    OK(ucp_config_modify(config, "SEG_SIZE", "3M"));
    STATUS(ucp_config_modify(config, "SEG_SIZE", "large"), UCS_ERR_INVALID_PARAM);
    STATUS(ucp_config_modify(config, "NO_SUCH_SETTING", "1"), UCS_ERR_INVALID_PARAM);
    PRINT(ucp_config_print(config, stream, NULL, UCS_CONFIG_PRINT_CONFIG));
    CHECK(strstr(printed, "UCX_RNDV_SCHEME=am\n") && strstr(printed, "UCX_LOG_LEVEL=error\n"));
    CHECK(strstr(printed, "UCX_RNDV_THRESH=2k\n") && strstr(printed, "UCX_SEG_SIZE=3M\n"));
    for (char *line = printed; *line; line = strchr(line, '\n') + 1) CHECK(!strncmp(line, "UCX_", 4));
    ucp_config_release(config);
    fclose(file);

    setenv("UCX_RNDV_SCHEME", "fast", true);
    STATUS(ucp_config_read(NULL, "/no/such/file", &config), UCS_ERR_INVALID_PARAM);
}

/* Open MPI selects UCX by these lines. */
CASE(inspect_resources, UCX | ONCE | SILENT) {
    ucp_context_h narrow = new_context("tcp");
    char transport[64], device[64];
    int found = 0;
    PRINT(ucp_context_print_info(narrow, stream));
    for (char *line = strtok(printed, "\n"); line; line = strtok(NULL, "\n")) {
        if (sscanf(line, "# resource %*d : md %*d dev %*d flags -- %63[^/]/%63s", transport, device) != 2) continue;
        CHECK(strlen(line) < 128);
        found += !strcmp(transport, "tcp") && !strcmp(device, "lo");
    }
    EQUAL(found, 1);
    ucp_cleanup(narrow);
}

CASE(inspect_objects, ONCE) {
    exchange(ep, 288);
    PRINT(ucp_ep_print_info(ep, stream));
    CHECK(strstr(printed, "host memory: "));
    PRINT(ucp_worker_print_info(worker, stream));
    CHECK(strstr(printed, "address: "));
    PRINT(ucp_mem_print_info("64k", context, stream));
    CHECK(strstr(printed, "allocated 65536 bytes of host memory"));
    PRINT(ucp_mem_print_info("64k,tape", context, stream));
    CHECK(strstr(printed, "cannot map"));

    ucp_ep_attr_t attr = {.field_mask = UCP_EP_ATTR_FIELD_USER_DATA | UCP_EP_ATTR_FIELD_NAME};
    DONE(ucp_ep_modify_nb(ep, &(ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_USER_DATA | UCP_EP_PARAM_FIELD_NAME,
                                                 .user_data = &attr,
                                                 .name = "a name that is too long to come back whole"}));
    OK(ucp_ep_query(ep, &attr));
    CHECK(attr.user_data == &attr && !strcmp(attr.name, "a name that is too long to come"));
}

CASE(inspect_address_identity, UCX | ONCE | PAIR | SILENT) {
    ucp_worker_address_attr_t attr = {.field_mask = UCP_WORKER_ADDRESS_ATTR_FIELD_UID};
    ucp_address_t *address = swap_addresses(worker);
    if (ucp_worker_address_query(address, &attr) != UCS_OK) skip("the address has no identity");
    CHECK(swap_number(attr.worker_uid) != attr.worker_uid);
    free(address);
}

CASE(inspect_datatype_sizes, UCX | ONCE | SILENT) {
    ucp_dt_iov_t pieces[] = {{"abc", 3}, {"de", 2}};
    ucp_datatype_attr_t attr = {
        .field_mask =
            UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE | UCP_DATATYPE_ATTR_FIELD_BUFFER | UCP_DATATYPE_ATTR_FIELD_COUNT,
        .buffer = pieces,
        .count = COUNT(pieces),
    };
    OK(ucp_dt_query(ucp_dt_make_contig(12), &attr));
    EQUAL(attr.packed_size, 24);
    OK(ucp_dt_query(ucp_dt_make_iov(), &attr));
    EQUAL(attr.packed_size, 5);
}

void ucs_log_dispatch(const char *file, unsigned line, const char *function, ucs_log_level_t level,
                      ucs_log_component_config_t *component, const char *format, ...);

/* UCXX logs through this. The arguments travel in integer registers, float registers and on the stack. */
CASE(inspect_client_log, ONCE | SILENT) {
    FILE *log = tmpfile();
    char line[512] = {0};
    CHECK(log && dup2(fileno(log), STDERR_FILENO) >= 0);
    ucs_log_dispatch("src/a.cpp", 7, "f", UCS_LOG_LEVEL_WARN, NULL, "%d %.1f %s %d %d", 1, 2.5, "x", 4, 5);
    CHECK(pread(fileno(log), line, sizeof line - 1, 0) > 0 && strstr(line, "] a.cpp:7 WARN 1 2.5 x 4 5\n"));
    fclose(log);
}
