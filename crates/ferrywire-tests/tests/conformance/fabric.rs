//! The ways of joining the ranks by libfabric: its tcp and verbs providers, and the stand-in for cards in `tests/fabric/strict.c`.

use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use anyhow::{Result, ensure};

use crate::case::{Case, Trait};
use crate::paths::{Cases, LOW_THRESHOLD, Path, TCP};

type Setting = (&'static str, &'static str);

const OFI: Setting = ("UCX_TLS", "ofi");
const PROVIDER: Setting = ("FERRYWIRE_FABRIC", "tcp");
const VERBS_PROVIDER: Setting = ("FERRYWIRE_FABRIC", "verbs");
/// By default that provider sizes its completion queue for more peers than Soft-RoCE has room for.
const FEW_PEERS: Setting = ("FI_UNIVERSE_SIZE", "16");
/// Without this it can post a receive to a connection that it has just closed, and crash.
const SHARED_RECEIVES: Setting = ("FI_OFI_RXM_USE_SRX", "1");
const ONE_SIDED: Setting = ("FERRYWIRE_FABRIC_ONE_SIDED", "y");

const STRICT: Setting = ("LD_PRELOAD", concat!(env!("CARGO_TARGET_TMPDIR"), "/libfabric.so.1"));
/// With this, the ranks are as far apart as two hosts, and nothing else is chosen for them.
const APART: Setting = ("UCX_TLS", "^sm,cuda_ipc");
const CARDS: Setting = ("UCX_NET_DEVICES", "lo,rdmap0s6:1,cxi0");
const QUIET: Setting = ("UCX_WARN_INVALID_CONFIG", "n");

macro_rules! source {
    ($name:literal) => {
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fabric/", $name)
    };
}

/// The settings of a machine that has this fabric.
macro_rules! having {
    ($sysfs:literal $(, $more:expr)?) => {
        &[STRICT, APART, CARDS, QUIET, ("SYSFS_PATH", source!($sysfs)), $($more)?]
    };
}

const FABRIC: Path = Path {
    name: "fabric",
    settings: &[OFI, PROVIDER],
    allowed: &["fabric", "fabric_rma"],
    host_bulk: "fabric_rma",
    // The provider cannot reach GPU memory, so that is staged.
    device_bulk: "fabric",
    ..TCP
};

const BULK: Path = Path { cases: Cases::Bulk, ..FABRIC };
const ON_VERBS: Path = Path {
    name: "fabric_verbs",
    options: &["--split-ports"],
    settings: &[OFI, VERBS_PROVIDER, FEW_PEERS, SHARED_RECEIVES],
    ..FABRIC
};
const EFA: Path = Path { name: "fabric_as_efa", settings: having!("sysfs/efa"), ..FABRIC };
const SLINGSHOT: Path = Path {
    name: "fabric_as_slingshot",
    settings: having!("sysfs/slingshot"),
    device_bulk: "fabric_rma",
    ..FABRIC
};
const BROKEN: Path = Path {
    name: "fabric_broken",
    settings: having!("sysfs/slingshot", ("STRICT_FABRIC", "broken")),
    cases: Cases::Named(&["tag_expected"]),
    falls_back: true,
    ..TCP
};

/// What every run of the tests tries.
const QUICK: &[Path] = &[
    Path { cases: Cases::Named(&["tag_expected", "delivery_after_a_flush"]), ..FABRIC },
    Path { cases: Cases::Named(&["rma_sizes", "tag_order"]), ..EFA },
    Path { cases: Cases::Named(&["fabric_", "tag_expected", "wakeup_messages"]), ..SLINGSHOT },
    BROKEN,
];

const WHOLE: &[Path] = &[
    FABRIC,
    Path { name: "fabric_listener", options: &["--listen", "127.0.0.1"], ..FABRIC },
    Path {
        name: "fabric_rndv",
        settings: &[OFI, PROVIDER, ("UCX_RNDV_SCHEME", "get_zcopy"), LOW_THRESHOLD],
        ..FABRIC
    },
    Path {
        name: "fabric_rndv_put",
        settings: &[OFI, PROVIDER, ("UCX_RNDV_SCHEME", "put_zcopy"), LOW_THRESHOLD],
        ..BULK
    },
    Path {
        name: "fabric_rndv_am",
        settings: &[OFI, PROVIDER, ("UCX_RNDV_SCHEME", "am"), LOW_THRESHOLD],
        host_bulk: "fabric",
        ..BULK
    },
    Path { name: "fabric_one_sided", settings: &[OFI, PROVIDER, ONE_SIDED], ..BULK },
    Path {
        name: "fabric_two_hosts",
        options: &["--namespaces", "4"],
        // The namespaces share a GPU, as two hosts would not.
        settings: &[("UCX_TLS", "^cuda_ipc"), PROVIDER],
        ..BULK
    },
    EFA,
    SLINGSHOT,
    Path {
        name: "fabric_sleepless",
        settings: having!("sysfs/efa", ("STRICT_FABRIC", "sleepless")),
        cases: Cases::Named(&["wakeup_messages", "wakeup_when_", "service_serves_"]),
        ..EFA
    },
    BROKEN,
    Path {
        name: "fabric_silent",
        settings: having!("sysfs/slingshot", ("STRICT_FABRIC", "silent")),
        ..BROKEN
    },
];

/// They run among the RDMA paths.
pub const ON_RDMA: &[Path] = &[
    ON_VERBS,
    Path {
        name: "fabric_verbs_one_sided",
        settings: &[OFI, VERBS_PROVIDER, FEW_PEERS, SHARED_RECEIVES, ONE_SIDED],
        cases: Cases::Bulk,
        ..ON_VERBS
    },
];

/// The paths of this run, given the others. `cargo xtask fabric` asks for the whole suite in their place.
pub fn paths(others: impl IntoIterator<Item = &'static Path>) -> Vec<&'static Path> {
    match env::var_os("CONFORMANCE_FABRIC") {
        Some(_) => WHOLE.iter().collect(),
        None => others.into_iter().chain(QUICK).collect(),
    }
}

impl Path {
    fn names_a_provider(&self) -> bool {
        self.settings.iter().any(|&(name, _)| name == PROVIDER.0)
    }

    /// Whether its puts and gets go as messages, since the provider cannot revoke a key.
    pub fn serves_accesses(&self) -> bool {
        self.names_a_provider() && !self.settings.contains(&ONE_SIDED)
    }

    pub fn has_fabric_for(&self, case: &Case) -> bool {
        !case.is(Trait::Fabric) || self.settings.contains(&STRICT)
    }

    /// Why a case cannot run on it here, if libfabric is the cause.
    pub fn lacks_fabric(&self, case: &Case) -> Result<Option<&'static str>> {
        static STAND_IN: LazyLock<Result<()>> = LazyLock::new(build_stand_in);
        let is_strict = self.settings.contains(&STRICT);
        if !is_strict && !self.names_a_provider() {
            return Ok(None);
        }
        if !fs::exists("/usr/include/rdma/fabric.h")? {
            return Ok(Some("libfabric is not installed (libfabric-dev)"));
        }
        ensure!(!is_strict || STAND_IN.is_ok(), "{:?}", *STAND_IN);
        let cause = "the stand-in cannot stop an access that is under way, as the card does";
        Ok((is_strict && case.name.starts_with("unmap_waits_")).then_some(cause))
    }
}

fn build_stand_in() -> Result<()> {
    let real = Command::new("cc").arg("-print-file-name=libfabric.so.1").output()?.stdout;
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-O1", "-Wall", "-pthread", "-Wl,-soname,libfabric.so.1"]);
    cc.arg(format!("-DREAL_LIBRARY={:?}", String::from_utf8(real)?.trim()));
    let status = cc.args([source!("strict.c"), "-ldl", "-o", STRICT.1]).status()?;
    ensure!(status.success(), "{cc:?} failed");
    Ok(())
}
