//! The settings of UCX that have no effect here.
//!
//! Clients set them through `ucp_config_modify`, and some stop if that fails. Others rely on a
//! misspelt name or a malformed size being refused, so the names are known and not just waved on.

use super::values;

const SIZES: &str = "BCOPY_THRESH MIN_RMA_CHUNK_SIZE MIN_RNDV_CHUNK_SIZE RKEY_PTR_SEG_SIZE \
    RMA_ZCOPY_MAX_SEG_SIZE RNDV_ALIGN_THRESH RNDV_MEMTYPE_DIRECT_SIZE RNDV_PIPELINE_SEND_THRESH \
    RNDV_SEND_NBR_THRESH RNDV_THRESH_FALLBACK SEG_SIZE TM_FORCE_THRESH TM_MAX_BB_SIZE TM_THRESH \
    ZCOPY_THRESH";

const SWITCHES: &str = "ADAPTIVE_PROGRESS ADDRESS_DEBUG_INFO CM_USE_ALL_DEVICES \
    CONNECT_ALL_TO_ALL FLUSH_WORKER_EPS MEMTYPE_CACHE MEMTYPE_COPY_ENABLE PREFER_OFFLOAD \
    PROTO_ENABLE RESOLVE_REMOTE_EP_ID SINGLE_NET_DEVICE UNIFIED_MODE USE_MT_MUTEX \
    WARN_INVALID_CONFIG WARN_UNUSED_ENV_VARS WIREUP_VIA_AM_LANE";

const OTHERS: &str = "ACC_DEVICES ADDRESS_VERSION ALLOC_PRIO ASYNC_SIGNO ATOMIC_MODE BCOPY_BW \
    DEBUG_SIGNO EXTRA_OP_ATTR_FLAGS FENCE_MODE GDB_COMMAND HANDLE_ERRORS KEEPALIVE_NUM_EPS \
    LISTENER_BACKLOG MODULES NODE_LOCAL_ID NT_BUFFER_TRANSFER_MIN NUM_EPS NUM_PPN PLUGIN_PATH \
    PRINT_TRANSPORT_TABLES PROTOS RECOVERY_RETRIES RX_MPOOL_SIZES SA_DATA_VERSION \
    SELECT_DISTANCE_MD TOPO_PRIO";

/// The first word of the settings of a transport or a subsystem, such as `IB_GID_INDEX`.
const FAMILIES: &str = "BUILTIN CM CMA CUDA DC DISTANCE DYNAMIC ERROR GAUDI GDR GGA GVA IB KNEM \
    LOG MAX MEM MEMTRACK MEMTYPE MM MODULE MULTI POSIX PROFILE PROTO RC RCACHE RDMA REG RKEY RMA \
    RNDV ROCM SELF SHM SM SOCKADDR SRD STATS SYSV TCP TM UD UGNI VFS XPMEM ZE";

/// Accepts a setting that UCX has, or says what was expected.
pub(super) fn check(name: &str, value: &str) -> Result<(), &'static str> {
    let among = |words: &str, word: &str| words.split(' ').any(|known| known == word);
    let in_family = name.split_once('_').is_some_and(|(family, _)| among(FAMILIES, family))
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if among(SIZES, name) {
        values::size(value).map(drop).ok_or("auto, inf or a size such as 8192, 8k or 1MB")
    } else if among(SWITCHES, name) {
        values::parse_switch(value).map(drop).ok_or("y, yes, on, n, no, off, try or auto")
    } else if in_family || among(OTHERS, name) {
        Ok(())
    } else {
        Err("the name of a UCX setting, such as TLS or NET_DEVICES")
    }
}
