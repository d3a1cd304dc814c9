//! Where this process stands in its job.

use std::env;
use std::sync::OnceLock;

use rustix::thread::{CpuSet, sched_getaffinity};

/// The host's name, as this UTS namespace has it.
pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The rank that a launcher gave it. Slurm's comes last, since the ranks of another launcher inherit their daemon's.
pub(crate) fn rank() -> Option<u32> {
    const NAMES: [&str; 6] =
        ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "RANK", "PMIX_RANK", "PALS_RANKID", "SLURM_PROCID"];
    // Kept, since the service thread logs while the application may be changing its environment.
    static RANK: OnceLock<Option<u32>> = OnceLock::new();
    *RANK.get_or_init(|| first_of(&NAMES))
}

/// The same among the ranks of this host.
pub(crate) fn local_rank() -> Option<u32> {
    first_of(&[
        "OMPI_COMM_WORLD_LOCAL_RANK",
        "MPI_LOCALRANKID",
        "LOCAL_RANK",
        "PALS_LOCAL_RANKID",
        "SLURM_LOCALID",
    ])
}

/// The name of the program's file.
pub(crate) fn program() -> String {
    let path = env::current_exe().unwrap_or_default();
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The lowest core that it may run on.
pub(crate) fn first_cpu() -> usize {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).find(|&cpu| allowed.is_set(cpu)).unwrap_or(0)
}

fn first_of(variables: &[&str]) -> Option<u32> {
    variables.iter().find_map(|name| env::var(name).ok()?.trim().parse().ok())
}
