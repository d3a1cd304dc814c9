// probe.rs puts the headers in front of this, and fills in the rows.
#include <initializer_list>
#include <typeinfo>

#define TYPE(subject) {#subject, &typeid(subject)},
static const struct {
    const char *subject;
    const std::type_info *type;
} rows[] = {/* rows */};

#define VALUE(expression) printf(#expression " = %lld\n", (long long)(expression))
#define TYPED_VALUE(expression) printf(#expression " = %lld: %s\n", (long long)(expression), typeid(expression).name())

// These must stay usable by the preprocessor, and as constants.
#if UCP_API_VERSION < UCP_VERSION(1, 9) || UCS_BIT(3) != 8
#error
#endif
enum { constants = ucp_dt_make_contig(4) + ucp_dt_make_iov() + ucp_dt_make_sgl() + UCS_MASK(3) };

int main() {
    for (auto row : rows) printf("%s: %s\n", row.subject, row.type->name());

    VALUE(UCP_API_VERSION);
    VALUE(UCP_VERSION(2, 255));
    VALUE(UCP_RKEY_INVALID);
    TYPED_VALUE(UCP_REMOTE_ADDR_INVALID);
    TYPED_VALUE(ucp_dt_make_iov());
    TYPED_VALUE(ucp_dt_make_sgl());
    UCS_STATIC_ASSERT(constants > 0);
    for (int size : {0, 1, 8, INT32_MAX}) TYPED_VALUE(ucp_dt_make_contig(size));
    for (int n : {0, 1, 31, 32, 63}) {
        TYPED_VALUE(UCS_BIT(n));
        TYPED_VALUE(UCS_MASK(n));
        VALUE(UCS_MASK(n + 1));
        VALUE(UCS_BIT_GET(0x8000000100000002, n));
        VALUE(ucs_likely(n > 1) + 2 * ucs_unlikely(n > 31));
    }
    for (int code = UCS_ERR_LAST; code <= UCS_INPROGRESS; code++) {
        ucs_status_t status = (ucs_status_t)code;
        TYPED_VALUE(UCS_STATUS_PTR(status));
        TYPED_VALUE(UCS_PTR_RAW_STATUS(UCS_STATUS_PTR(status)));
        VALUE(UCS_STATUS_IS_ERR(status));
        VALUE(UCS_IS_LINK_ERROR(status));
        VALUE(UCS_IS_ENDPOINT_ERROR(status));
    }
    for (intptr_t bits : {0L, 1L, 256L, 0x7fff12345680L, -1L, -100L, -101L, -256L, INTPTR_MIN}) {
        void *reply = (void *)bits;
        VALUE(UCS_PTR_IS_ERR(reply));
        VALUE(UCS_PTR_IS_PTR(reply));
        TYPED_VALUE(UCS_PTR_STATUS(reply));
    }
    ucs_cpu_set_t set = {{1, 2, 3}};
    UCS_CPU_ZERO(&set);
    for (int cpu : {0, 5, 5, 63, 64, 1023, 1024}) UCS_CPU_SET(cpu, &set);
    for (int cpu : {63, 63, 7, 1024}) UCS_CPU_CLR(cpu, &set);
    for (int cpu : {0, 5, 63, 64, 1024}) VALUE(ucs_cpu_is_set(cpu, &set));
    for (ucs_cpu_mask_t word : set.ucs_bits) VALUE(word);
}
