//! The ways in which the ranks can be joined. A new transport is a new row of [`PATHS`].

use crate::case::{Case, Trait};

#[derive(Clone, Copy)]
pub struct Path {
    pub name: &'static str,
    /// Options of the C program.
    pub options: &'static [&'static str],
    pub settings: &'static [(&'static str, &'static str)],
    pub cases: Cases,
    /// Whether stock UCX can be run this way.
    pub on_ucx: bool,
    /// Which of its cases run again on ROCm, whose protocols are the same as CUDA's.
    pub on_rocm: Option<Cases>,
    /// The only paths that the reports may show.
    pub allowed: &'static [&'static str],
    /// What the reports of a bulk case must show for host memory, and for `cudaMalloc` memory.
    pub host_bulk: &'static str,
    pub device_bulk: &'static str,
    /// Whether a bulk case on host memory reports a fallback.
    pub falls_back: bool,
    /// Present if the ranks run on simulated RDMA cards: the commands that set those up.
    pub cards: Option<&'static [&'static str]>,
}

/// Which cases a path runs.
#[derive(Clone, Copy)]
pub enum Cases {
    /// Also those that choose their own path.
    All,
    /// Those that depend on the path, and those that need RDMA.
    Rdma,
    /// Those that need RDMA, and those whose names begin with one of these.
    Cards(&'static [&'static str]),
    /// Those that depend on the path.
    Most,
    /// Those of them that need no second process.
    Solitary,
    /// Those that move bulk data, for paths that differ from another only in how they do that.
    Bulk,
    /// Those that depend on the path, and whose names begin with one of these.
    Named(&'static [&'static str]),
}

const SHM: Path = Path {
    name: "shm",
    options: &[],
    settings: &[],
    cases: Cases::Most,
    on_ucx: false,
    on_rocm: None,
    allowed: &["shm", "cma", "mapped", "gpu_ipc", "gpu_bounce"],
    host_bulk: "cma",
    device_bulk: "gpu_ipc",
    falls_back: false,
    cards: None,
};

const SHM_WITHOUT_CMA: Path =
    Path { allowed: &["shm", "mapped", "gpu_ipc", "gpu_bounce"], host_bulk: "shm", ..SHM };

pub const TCP: Path = Path {
    name: "tcp",
    settings: &[("UCX_TLS", "tcp")],
    allowed: &["tcp"],
    host_bulk: "tcp",
    device_bulk: "tcp",
    ..SHM
};

const BESIDE_TCP: Path = Path {
    name: "beside_tcp",
    settings: &[("UCX_TLS", "tcp,cma,cuda_ipc")],
    allowed: &["tcp", "cma", "gpu_ipc", "gpu_bounce"],
    ..SHM
};

/// Sends all but the shortest messages by rendezvous.
pub const LOW_THRESHOLD: (&str, &str) = ("UCX_RNDV_THRESH", "64");

pub const PATHS: &[Path] = &[
    Path {
        name: "self",
        options: &["--self"],
        cases: Cases::Solitary,
        on_rocm: Some(Cases::Bulk),
        on_ucx: true,
        allowed: &["self", "mapped"],
        host_bulk: "self",
        device_bulk: "self",
        ..SHM
    },
    Path { cases: Cases::All, on_ucx: true, on_rocm: Some(Cases::All), ..SHM },
    Path {
        name: "shm_two_vendors",
        options: &["--two-vendors"],
        cases: Cases::Bulk,
        on_rocm: Some(Cases::Bulk),
        allowed: &["shm", "cma", "mapped"],
        device_bulk: "shm",
        ..SHM
    },
    Path { name: "shm_two_gpus", options: &["--two-gpus"], on_rocm: Some(Cases::Bulk), ..SHM },
    Path {
        name: "shm_mps",
        options: &["--gpu"],
        settings: &[("FERRYWIRE_SIM_MPS", "1")],
        cases: Cases::Bulk,
        ..SHM
    },
    Path {
        name: "shm_no_peer_access",
        options: &["--two-gpus"],
        settings: &[("FERRYWIRE_SIM_TOPOLOGY", "ab")],
        cases: Cases::Bulk,
        on_rocm: Some(Cases::Bulk),
        allowed: &["shm", "cma", "mapped"],
        device_bulk: "shm",
        ..SHM
    },
    Path { name: "shm_listener", options: &["--listen", "127.0.0.1"], ..SHM },
    Path { name: "shm_cma_absent", settings: &[("UCX_TLS", "^cma")], ..SHM_WITHOUT_CMA },
    Path {
        name: "shm_cma_refused",
        options: &["--refuse-cma"],
        falls_back: true,
        ..SHM_WITHOUT_CMA
    },
    Path {
        name: "shm_no_gpu_ipc",
        options: &["--gpu"],
        settings: &[("UCX_TLS", "shm")],
        cases: Cases::Bulk,
        allowed: &["shm", "cma", "mapped"],
        device_bulk: "shm",
        ..SHM
    },
    Path {
        name: "shm_oldest_driver",
        options: &["--gpu"],
        settings: &[("FERRYWIRE_SIM_DRIVER", "12000")],
        cases: Cases::Bulk,
        ..SHM
    },
    Path {
        name: "shm_rndv_get",
        settings: &[("UCX_RNDV_SCHEME", "get_zcopy"), LOW_THRESHOLD],
        ..SHM
    },
    Path {
        name: "shm_rndv_put",
        settings: &[("UCX_RNDV_SCHEME", "put_zcopy"), LOW_THRESHOLD],
        ..SHM
    },
    Path {
        name: "shm_rndv_am",
        settings: &[("UCX_RNDV_SCHEME", "am"), LOW_THRESHOLD],
        host_bulk: "shm",
        device_bulk: "shm",
        ..SHM
    },
    Path { on_ucx: true, on_rocm: Some(Cases::Bulk), ..TCP },
    Path { name: "tcp_rndv", settings: &[("UCX_TLS", "tcp"), LOW_THRESHOLD], ..TCP },
    Path { name: "tcp_listener_ipv6", options: &["--listen", "::1"], ..TCP },
    Path { on_rocm: Some(Cases::Bulk), ..BESIDE_TCP },
    Path {
        name: "beside_tcp_listener",
        options: &["--listen", "::1"],
        cases: Cases::Bulk,
        ..BESIDE_TCP
    },
    Path {
        name: "beside_veth",
        options: &["--namespaces", "4"],
        settings: &[],
        cases: Cases::Bulk,
        ..BESIDE_TCP
    },
    Path { name: "veth_ipv4", options: &["--namespaces", "4"], ..TCP },
    Path { name: "veth_ipv6", options: &["--namespaces", "6"], cases: Cases::Bulk, ..TCP },
];

impl Cases {
    pub fn include(self, case: &Case) -> bool {
        match self {
            Cases::Rdma => !case.is(Trait::Once),
            Cases::Cards(_) if case.is(Trait::Card) => true,
            Cases::Cards(names) => {
                !case.is(Trait::Once) && names.iter().any(|name| case.name.starts_with(name))
            }
            _ if case.is(Trait::Card) => false,
            Cases::All => true,
            Cases::Most => !case.is(Trait::Once),
            Cases::Solitary => !case.is(Trait::Once) && !case.is(Trait::Pair),
            Cases::Bulk => case.is(Trait::Bulk),
            Cases::Named(names) => {
                !case.is(Trait::Once) && names.iter().any(|name| case.name.starts_with(name))
            }
        }
    }
}

impl Path {
    pub fn runs(&self, case: &Case) -> bool {
        self.cases.include(case) && self.has_fabric_for(case)
    }

    pub fn has_two_vendors(&self) -> bool {
        self.options.contains(&"--two-vendors")
    }

    pub fn needs_gpu(&self) -> bool {
        self.has_two_vendors()
            || self.options.iter().any(|option| ["--gpu", "--two-gpus"].contains(option))
    }
}
