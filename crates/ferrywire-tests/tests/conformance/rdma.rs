//! The ways of joining the ranks by RDMA. They run in place of the others when `FERRYWIRE_RDMA_PORTS` names ports, or is
//! `simulated`.

use crate::fabric;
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
    // No real card can register the simulated driver's memory, so it is staged.
    device_bulk: "verbs",
    falls_back: false,
    cards: None,
};

const BULK: Path = Path { cases: Cases::Bulk, ..VERBS };

const PATHS: &[Path] = &[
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

/// What every run of the tests tries on simulated cards.
pub const QUICK: Path = Path {
    name: "simulated_verbs",
    cases: Cases::Cards(&[
        "tag_expected",
        "rma_fence",
        "rma_revoked",
        "delivery_",
        "peer_death_",
        "fork_hides_no_death",
        "wakeup_messages",
    ]),
    device_bulk: "verbs_rdma",
    cards: Some(&[]),
    ..VERBS
};

/// Stock UCX checks the simulated cards in turn. It takes an acknowledged write to have landed, so none is late.
pub const STOCK: Path = Path {
    settings: &[("UCX_TLS", "rc_verbs,ud_verbs"), ("UCX_MODULES", "ib")],
    cases: Cases::Cards(&["tag_expected", "am_sizes", "rma_sizes", "atomic_"]),
    on_ucx: true,
    cards: Some(&["lateness 0"]),
    ..QUICK
};

/// Why stock UCX fails a case on the simulated cards, if it does.
pub fn fails_on_ucx(case: &str) -> Option<&'static str> {
    match case {
        "rma_fence" => Some("after a fence, UCX reads address 0 with a key that no card has made"),
        "wakeup_messages" => Some("UCX often sleeps through a message, for an unknown reason"),
        _ => None,
    }
}

/// The paths that run in place of the others, if any.
pub fn chosen_paths(is_ucx: bool) -> Option<Vec<&'static Path>> {
    Some(match &*chosen_ports()? {
        "simulated" if is_ucx => vec![&Path { cases: Cases::Most, ..STOCK }],
        "simulated" => Vec::leak(PATHS.iter().map(simulated).collect()).iter().collect(),
        _ => PATHS.iter().chain(fabric::ON_RDMA).collect(),
    })
}

fn simulated(path: &Path) -> Path {
    let is_limited = path.options.contains(&"--lock-limit");
    Path {
        cards: Some(if is_limited { &["enforce lock-limit"] } else { &[] }),
        device_bulk: if is_limited { "verbs_rdma" } else { path.host_bulk },
        ..*path
    }
}

/// The ports that `path` uses, such as `mlx5_0:1,mlx5_1:1`.
pub fn ports(path: &Path) -> Option<String> {
    path.cards.map(|_| "sim0:1,sim1:1".into()).or_else(chosen_ports)
}

fn chosen_ports() -> Option<String> {
    std::env::var("FERRYWIRE_RDMA_PORTS").ok()
}
