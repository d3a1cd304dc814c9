//! The settings of UCX that have no effect here.
//!
//! Clients set them through `ucp_config_modify`, and some stop if that fails. Others rely on a
//! misspelt name or a malformed size being refused, so the names are known and not just waved on.

use super::names::{self, has};
use super::values;

const SIZES: &str = "BCOPY_THRESH MIN_RMA_CHUNK_SIZE MIN_RNDV_CHUNK_SIZE RKEY_PTR_SEG_SIZE \
    RMA_ZCOPY_MAX_SEG_SIZE RNDV_ALIGN_THRESH RNDV_MEMTYPE_DIRECT_SIZE RNDV_PIPELINE_SEND_THRESH \
    RNDV_SEND_NBR_THRESH RNDV_THRESH_FALLBACK SEG_SIZE TM_FORCE_THRESH TM_MAX_BB_SIZE TM_THRESH \
    ZCOPY_THRESH";

const SWITCHES: &str = "ADAPTIVE_PROGRESS ADDRESS_DEBUG_INFO CM_USE_ALL_DEVICES \
    CONNECT_ALL_TO_ALL FLUSH_WORKER_EPS MEMTYPE_CACHE MEMTYPE_COPY_ENABLE PREFER_OFFLOAD \
    PROTO_ENABLE RESOLVE_REMOTE_EP_ID SINGLE_NET_DEVICE UNIFIED_MODE USE_MT_MUTEX \
    WIREUP_VIA_AM_LANE";

/// The first word of the settings of a transport or a subsystem, such as `IB_NUM_PATHS`. A program may know of newer ones
/// than we do.
const FAMILIES: &str = "BUILTIN CM CMA CUDA DC DISTANCE DYNAMIC ERROR GAUDI GDR GGA GVA IB KNEM \
    LOG MAX MEM MEMTRACK MEMTYPE MM MODULE MULTI POSIX PROFILE PROTO RC RCACHE RDMA REG RKEY RMA \
    RNDV ROCM SELF SHM SM SOCKADDR SRD STATS SYSV TCP TM UD UGNI VFS XPMEM ZE";

/// The settings that decide who can reach whom: their names, the values that ask for nothing, and what happens instead.
const GUARDS: [(&str, &str, &str); 10] = [
    ("SELF_DEVICES SHM_DEVICES ACC_DEVICES", "all", "UCX_TLS chooses the paths within a machine"),
    ("TCP_AF_PRIO", "inet,inet6", "IPv4 and IPv6 are both used, on the devices of UCX_NET_DEVICES"),
    ("TCP_EP_BIND_SRC_ADDR", "n try", "the routing table chooses a connection's source address"),
    ("TCP_LOOPBACK_ENABLE CM_USE_ALL_DEVICES", "y", DEVICES),
    ("SINGLE_NET_DEVICE", "n", DEVICES),
    ("TCP_KEEPIDLE", "auto 10s", KEEPALIVE),
    ("TCP_KEEPINTVL", "auto 2s", KEEPALIVE),
    ("TCP_KEEPCNT TCP_USER_TIMEOUT TCP_CM_USER_TIMEOUT", "auto", KEEPALIVE),
    ("RDMA_CM_SOURCE_ADDRESS", "", "connections are set up over TCP"),
    ("IB_SUBNET_PREFIX", "", "UCX_NET_DEVICES chooses the ports"),
];

/// The same for the fields that each RDMA transport has.
const RDMA_GUARDS: [(&str, &str, &str); 8] = [
    ("ROCE_SUBNETS", "all", "UCX_NET_DEVICES and UCX_IB_GID_INDEX choose the addresses"),
    ("ADDR_TYPE", "auto", ROUTING),
    ("IS_GLOBAL", "n", ROUTING),
    ("FLID_ROUTE", "y", ROUTING),
    ("HOP_LIMIT", "255", "the hop limit is fixed"),
    ("LID_PATH_BITS", "0", "a port's base LID is used"),
    ("PATH_MTU", "default", "the lower MTU of the two ports is used"),
    ("REVERSE_SL", "auto", "UCX_IB_SL serves both directions"),
];

const DEVICES: &str = "UCX_NET_DEVICES chooses the devices";
const KEEPALIVE: &str = "UCX_KEEPALIVE_INTERVAL sets when a connection is probed and given up";
const ROUTING: &str = "the two ports' addresses decide how packets are routed";

/// Accepts a setting that UCX has, or says what was expected.
pub(super) fn check(name: &str, value: &str) -> Result<(), &'static str> {
    let in_family = name.split_once('_').is_some_and(|(family, _)| has(FAMILIES, family))
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if has(SIZES, name) {
        values::size(value).map(drop).ok_or("auto, inf or a size such as 8192, 8k or 1MB")
    } else if has(SWITCHES, name) {
        values::parse_switch(value).map(drop).ok_or("y, yes, on, n, no, off, try or auto")
    } else if in_family || names::is_known(name) {
        Ok(())
    } else {
        Err("the name of a UCX setting, such as TLS or NET_DEVICES")
    }
}

/// What happens instead, if a user who relies on this setting may lose a connection or expose one.
pub(super) fn loss(name: &str, value: &str, is_given: impl Fn(&str) -> bool) -> Option<String> {
    let guard = |guards: &[(&str, &str, &str)], name| {
        let (_, plain, instead) = guards.iter().find(|(names, ..)| has(names, name))?;
        let mut plain = plain.split(' ');
        (!plain.any(|plain| means_the_same(plain, value))).then(|| instead.to_string())
    };
    let (family, rest) = name.split_once('_')?;
    if !has("IB RC DC UD SRD", family) {
        return guard(&GUARDS, name);
    }
    let field = rest.trim_start_matches("VERBS_").trim_start_matches("MLX5_");
    let general = format!("IB_{field}");
    if has("PKEY SL TRAFFIC_CLASS ROCE_LOCAL_SUBNET ROCE_SUBNET_PREFIX_LEN GID_INDEX", field) {
        let is_lost = !is_given(&general) && !has("auto n", &value.to_ascii_lowercase());
        return is_lost
            .then(|| format!("only reliable connections are made, so set UCX_{general}"));
    }
    guard(&GUARDS, name).or_else(|| guard(&RDMA_GUARDS, field))
}

/// `try` and `auto` are no mere switches here.
fn means_the_same(plain: &str, value: &str) -> bool {
    value.eq_ignore_ascii_case(plain)
        || has("y n", plain) && values::parse_switch(value) == values::parse_switch(plain)
        || values::time(plain).is_some_and(|time| values::time(value) == Some(time))
}
