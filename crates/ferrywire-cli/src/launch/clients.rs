//! The settings that make clients choose UCP, and keep what is left of a real UCX still.
//!
//! Each one gives way to the user, under any of the names that its reader accepts. Each may choose
//! what carries a program's bytes, and nothing else: one that can change what a program computes
//! is a flag of [`Choices`].

use std::env;
use std::ffi::OsString;

use super::tree::Tree;

/// The settings that are made only on request.
#[derive(clap::Args)]
pub struct Choices {
    /// Carry MPICH's messages between ranks of one machine too. MPICH then takes each rank for a
    /// machine of its own: every local rank is 0, and some correct programs hang
    #[arg(long)]
    mpich_nolocal: bool,
}

/// A value, and the names of its variable. The first name is the one that gets set.
type Setting = (&'static str, &'static [&'static str]);

const OPEN_MPI: &[Setting] = &[
    // Named outright: Debian's configuration excludes both, and a job should fail rather than
    // quietly run on something else. Shared windows need `sm`.
    ("ucx", &["OMPI_MCA_pml"]),
    ("ucx,sm", &["OMPI_MCA_osc"]),
    // Open MPI otherwise takes UCX only on Mellanox cards.
    ("any", &["OMPI_MCA_pml_ucx_tls", "OMPI_MCA_osc_ucx_tls", "OMPI_MCA_opal_common_ucx_tls"]),
    (
        "any",
        &[
            "OMPI_MCA_pml_ucx_devices",
            "OMPI_MCA_osc_ucx_devices",
            "OMPI_MCA_opal_common_ucx_devices",
        ],
    ),
    // btl/uct would start a real libuct's transports, and their memory hooks.
    ("none", &["OMPI_MCA_btl_uct_memory_domains"]),
];

const MPICH: &[Setting] =
    &[("ucx", &["MPIR_CVAR_CH4_NETMOD", "MPIR_PARAM_CH4_NETMOD", "MPICH_CH4_NETMOD"])];

const MPICH_NOLOCAL: &[Setting] = &[(
    "1",
    &[
        "MPIR_CVAR_NOLOCAL",
        "MPIR_CVAR_NO_LOCAL",
        "MPIR_PARAM_NOLOCAL",
        "MPIR_PARAM_NO_LOCAL",
        "MPICH_NOLOCAL",
        "MPICH_NO_LOCAL",
    ],
)];

/// It otherwise asks for `rc` or `posix,ib`, which rule out GPU IPC and TCP.
const NVSHMEM: &[Setting] = &[("all", &["NVSHMEM_UCX_TLS"])];

/// A real libucs acts on these as it loads, whether or not anything calls it.
const REAL_UCX: &[Setting] = &[
    ("none", &["UCX_HANDLE_ERRORS"]),
    ("0", &["UCX_DEBUG_SIGNO"]),
    ("n", &["UCX_MEM_EVENTS"]),
    ("n", &["UCX_MEM_MALLOC_HOOKS"]),
    ("n", &["UCX_MEM_MALLOC_RELOC"]),
    ("none", &["UCX_MEM_MMAP_HOOK_MODE"]),
    ("none", &["UCX_MEM_CUDA_HOOK_MODE"]),
    ("n", &["UCX_VFS_ENABLE"]),
];

/// What Open MPI 4 and 5 put before each rank's command. Their mpirun passes no `LD_PRELOAD` to
/// other machines, and its list of variables to pass cannot be used together with a user's `-x`.
const RANK_PREFIXES: [&str; 2] = ["OMPI_MCA_orte_fork_agent", "PRTE_MCA_odls_base_exec_agent"];

/// The settings that the user has not made.
pub fn settings(tree: &Tree, choices: &Choices) -> Vec<(&'static str, OsString)> {
    let unset = |name: &&str| env::var_os(name).is_none();
    let chosen = if choices.mpich_nolocal { MPICH_NOLOCAL } else { &[] };
    let fixed = [OPEN_MPI, MPICH, chosen, NVSHMEM, REAL_UCX].into_iter().flatten();
    let fixed = fixed.filter(|(_, names)| names.iter().all(unset));
    let mut prefix = OsString::from(&tree.command);
    prefix.push(" run --");
    let prefixes = RANK_PREFIXES.into_iter().filter(unset).map(|name| (name, prefix.clone()));
    fixed.map(|(value, names)| (names[0], value.into())).chain(prefixes).collect()
}

/// Every name under which one of the settings can be made.
pub fn names() -> impl Iterator<Item = &'static str> {
    let all = [OPEN_MPI, MPICH, MPICH_NOLOCAL, NVSHMEM, REAL_UCX].into_iter().flatten();
    all.flat_map(|(_, names)| names.iter().copied()).chain(RANK_PREFIXES)
}
