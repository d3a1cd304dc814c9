//! The ways of joining the ranks by RDMA. They run in place of the others when `FERRYWIRE_RDMA_PORTS` names ports.

use crate::paths::{Cases, LOW_THRESHOLD, Path};

const RC: (&str, &str) = ("UCX_TLS", "rc");

const VERBS: Path = Path {
    name: "verbs",
    options: &["--split-ports"],
    settings: &[RC],
    cases: Cases::Most,
    on_ucx: false,
    on_rocm: None,
    allowed: &["verbs", "verbs_rdma"],
    host_bulk: "verbs_rdma",
    // No card can register the simulated driver's memory, so it is staged.
    device_bulk: "verbs",
    falls_back: false,
};

const BULK: Path = Path { cases: Cases::Bulk, ..VERBS };

pub const PATHS: &[Path] = &[
    Path { cases: Cases::Rdma, ..VERBS },
    Path { name: "verbs_listener", options: &["--split-ports", "--listen", "127.0.0.1"], ..VERBS },
    Path { name: "verbs_striped", options: &[], ..BULK },
    Path {
        name: "verbs_two_hosts",
        options: &["--namespaces", "4"],
        // The namespaces share a GPU, as two hosts would not.
        settings: &[("UCX_TLS", "^cuda_ipc")],
        ..BULK
    },
    Path {
        name: "verbs_rndv_get",
        settings: &[RC, ("UCX_RNDV_SCHEME", "get_zcopy"), LOW_THRESHOLD],
        ..VERBS
    },
    Path {
        name: "verbs_rndv_put",
        settings: &[RC, ("UCX_RNDV_SCHEME", "put_zcopy"), LOW_THRESHOLD],
        ..VERBS
    },
    Path {
        name: "verbs_rndv_am",
        settings: &[RC, ("UCX_RNDV_SCHEME", "am"), LOW_THRESHOLD],
        host_bulk: "verbs",
        ..BULK
    },
    Path {
        name: "verbs_lock_limit",
        options: &["--split-ports", "--lock-limit"],
        host_bulk: "verbs",
        falls_back: true,
        ..BULK
    },
];

/// The ports to use, such as `mlx5_0:1,mlx5_1:1`.
pub fn ports() -> Option<String> {
    std::env::var("FERRYWIRE_RDMA_PORTS").ok()
}
