//! rdma-core's `infiniband/verbs.h`.

use std::path::Path;

use ferrywire_sys::verbs::{CONSTANTS, LAYOUTS};

use crate::{compile, equalities};

/// The C types of the functions in our table, and of those that we call through a context.
const SIGNATURES: &str = "
#define IS(function, ...) _Static_assert(__builtin_types_compatible_p(__typeof__(function), __VA_ARGS__), #function);
typedef struct ibv_context *context; typedef struct ibv_pd *pd; typedef struct ibv_mr *mr;
typedef struct ibv_cq *cq; typedef struct ibv_qp *qp; typedef struct ibv_srq *srq;
typedef struct ibv_comp_channel *channel;
extern struct verbs_context all;
IS(ibv_get_device_list, struct ibv_device **(int *))
IS(ibv_free_device_list, void(struct ibv_device **))
IS(ibv_open_device, context(struct ibv_device *))
IS(ibv_close_device, int(context))
IS(ibv_query_device, int(context, struct ibv_device_attr *))
IS(ibv_query_port, int(context, uint8_t, struct _compat_ibv_port_attr *))
IS(_ibv_query_gid_table, ssize_t(context, struct ibv_gid_entry *, size_t, uint32_t, size_t))
IS(ibv_query_pkey, int(context, uint8_t, int, uint16_t *))
IS(ibv_get_async_event, int(context, struct ibv_async_event *))
IS(ibv_ack_async_event, void(struct ibv_async_event *))
IS(ibv_alloc_pd, pd(context))
IS(ibv_dealloc_pd, int(pd))
IS(ibv_reg_mr_iova2, mr(pd, void *, size_t, uint64_t, unsigned))
IS(ibv_reg_dmabuf_mr, mr(pd, uint64_t, size_t, uint64_t, int, int))
IS(ibv_dereg_mr, int(mr))
IS(ibv_create_comp_channel, channel(context))
IS(ibv_destroy_comp_channel, int(channel))
IS(ibv_create_cq, cq(context, int, void *, channel, int))
IS(ibv_destroy_cq, int(cq))
IS(ibv_get_cq_event, int(channel, cq *, void **))
IS(ibv_ack_cq_events, void(cq, unsigned))
IS(ibv_create_srq, srq(pd, struct ibv_srq_init_attr *))
IS(ibv_destroy_srq, int(srq))
IS(ibv_create_qp, qp(pd, struct ibv_qp_init_attr *))
IS(ibv_modify_qp, int(qp, struct ibv_qp_attr *, int))
IS(ibv_destroy_qp, int(qp))
IS(*all.context.ops.poll_cq, int(cq, int, struct ibv_wc *))
IS(*all.context.ops.req_notify_cq, int(cq, int))
IS(*all.context.ops.post_srq_recv, int(srq, struct ibv_recv_wr *, struct ibv_recv_wr **))
IS(*all.context.ops.post_send, int(qp, struct ibv_send_wr *, struct ibv_send_wr **))
IS(*all.query_device_ex, int(context, const struct ibv_query_device_ex_input *, struct ibv_device_attr_ex *, size_t))
";

#[test]
fn verbs_declarations_match_the_header() {
    let include = Path::new("/usr/include");
    if !include.join("infiniband/verbs.h").exists() {
        return eprintln!("skipped: infiniband/verbs.h is not installed (libibverbs-dev)");
    }
    let mut facts: Vec<_> =
        CONSTANTS.iter().map(|&(name, value)| (name.to_owned(), value as usize)).collect();
    for &(name, size, fields) in LAYOUTS {
        let (name, start) = match name {
            "verbs_context_tail" => {
                ("verbs_context", "offsetof(struct verbs_context, query_device_ex)")
            }
            name => (name, "0"),
        };
        facts.extend(size.map(|size| (format!("sizeof(struct {name}) - {start}"), size)));
        for &(field, offset, size) in fields.iter().filter(|field| !field.0.starts_with('_')) {
            facts.push((format!("offsetof(struct {name}, {field}) - {start}"), offset));
            facts.push((format!("sizeof(((struct {name} *)0)->{field})"), size));
        }
    }
    let program = format!("#include <infiniband/verbs.h>\n{SIGNATURES}{}", equalities(facts, &[]));
    compile(&program, include);
}
