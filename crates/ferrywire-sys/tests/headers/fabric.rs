//! libfabric's headers: the installed ones, and those in `FERRYWIRE_FABRIC_INCLUDE`.

use std::path::PathBuf;

use ferrywire_sys::fabric::{CONSTANTS, LAYOUTS, fi_cq_err_entry, fi_mr_attr};

use crate::{compile, equalities};

/// The C types of the functions in our table, and of those that we call through an object.
const SIGNATURES: &str = "
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext.h>
#include <rdma/fi_rma.h>
#define IS(function, ...) _Static_assert(__builtin_types_compatible_p(__typeof__(function), __VA_ARGS__), #function);
#define OP(table, name) *((struct fi_##table *)0)->name
typedef struct fi_info *info; typedef struct fid_fabric *fabric; typedef struct fid_domain *domain;
typedef struct fid_av *av; typedef struct fid_cq *cq; typedef struct fid_ep *ep;
IS(fi_version, uint32_t(void))
IS(fi_getinfo, int(uint32_t, const char *, const char *, uint64_t, const struct fi_info *, info *))
IS(fi_dupinfo, info(const struct fi_info *))
IS(fi_freeinfo, void(info))
IS(fi_fabric, int(struct fi_fabric_attr *, fabric *, void *))
IS(OP(ops, close), int(fid_t))
IS(OP(ops, bind), int(fid_t, fid_t, uint64_t))
IS(OP(ops, control), int(fid_t, int, void *))
IS(OP(ops_fabric, domain), int(fabric, info, domain *, void *))
IS(OP(ops_fabric, trywait), int(fabric, fid_t *, int))
IS(OP(ops_domain, av_open), int(domain, struct fi_av_attr *, av *, void *))
IS(OP(ops_domain, cq_open), int(domain, struct fi_cq_attr *, cq *, void *))
IS(OP(ops_domain, endpoint), int(domain, info, ep *, void *))
IS(OP(ops_av, insert), int(av, const void *, size_t, fi_addr_t *, uint64_t, void *))
IS(OP(ops_av, remove), int(av, fi_addr_t *, size_t, uint64_t))
IS(OP(ops_cq, read), ssize_t(cq, void *, size_t))
IS(OP(ops_cq, readerr), ssize_t(cq, struct fi_cq_err_entry *, uint64_t))
IS(OP(ops_mr, regattr), int(fid_t, const struct fi_mr_attr *, uint64_t, struct fid_mr **))
IS(OP(ops_ep, getopt), int(fid_t, int, int, void *, size_t *))
IS(OP(ops_ep, setopt), int(fid_t, int, int, const void *, size_t))
IS(OP(ops_cm, getname), int(fid_t, void *, size_t *))
IS(OP(ops_msg, recv), ssize_t(ep, void *, size_t, void *, fi_addr_t, void *))
IS(OP(ops_msg, send), ssize_t(ep, const void *, size_t, void *, fi_addr_t, void *))
IS(OP(ops_rma, readmsg), ssize_t(ep, const struct fi_msg_rma *, uint64_t))
IS(OP(ops_rma, writemsg), ssize_t(ep, const struct fi_msg_rma *, uint64_t))
";

#[test]
fn fabric_declarations_match_the_headers() {
    let newer = std::env::var_os("FERRYWIRE_FABRIC_INCLUDE").map(PathBuf::from);
    let installed =
        Some(PathBuf::from("/usr/include")).filter(|at| at.join("rdma/fabric.h").exists());
    if installed.is_none() && newer.is_none() {
        return eprintln!("skipped: rdma/fabric.h is not installed (libfabric-dev)");
    }
    let mut facts = Vec::new();
    for &(name, size, fields) in LAYOUTS {
        facts.extend(size.map(|size| (format!("sizeof(struct {name})"), size)));
        for &(field, offset, size) in fields.iter().filter(|field| !field.0.starts_with('_')) {
            facts.push((format!("offsetof(struct {name}, {field})"), offset));
            facts.push((format!("sizeof(((struct {name} *)0)->{field})"), size));
        }
    }
    let growing = [
        ("fi_cq_err_entry", size_of::<fi_cq_err_entry>()),
        ("fi_mr_attr", size_of::<fi_mr_attr>()),
    ];
    facts.extend(growing.map(|(name, room)| (format!("(sizeof(struct {name}) <= {room})"), 1)));
    let mut program = format!("{SIGNATURES}{}", equalities(facts, &[]));
    for &(name, value) in CONSTANTS {
        let is_new = name.starts_with("FI_OPT_") && name != "FI_OPT_ENDPOINT";
        program += &format!(
            "#if FI_MAJOR_VERSION >= {}\n_Static_assert((uint64_t){name} == {value}u, \"{name}\");\n#endif\n",
            if is_new { 2 } else { 1 }
        );
    }
    installed.iter().chain(&newer).for_each(|include| compile(&program, include));
}
