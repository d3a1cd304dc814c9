//! Runs every test of the workspace, with the packages and libraries that they look for.

use std::path::PathBuf;

use anyhow::Result;

use crate::dist::{self, Profile};
use crate::workspace::{self, run};
use crate::{bench, clients, packages};

/// `arguments` go to each test binary, so a word filters tests by name. With none, the quick
/// selection of clients and a smoke test of the measuring tools run too.
pub fn test(arguments: &[&str]) -> Result<()> {
    let ucx = packages::ucx()?;
    let cuda_include = packages::cuda_include()?;
    packages::iproute2();
    let tree = workspace::target().join("test");
    dist::tree(Profile::Dev, &tree)?;
    run(workspace::cargo()
        .args(["test", "--workspace", "--no-fail-fast", "--"])
        .args(arguments)
        .env("UCX_NET_DEVICES", "lo")
        .env("FERRYWIRE_UCX", ucx)
        .env("FERRYWIRE_CUDA_INCLUDE", cuda_include)
        .envs(packages::hip_include().map(|folder| ("FERRYWIRE_HIP_INCLUDE", folder)))
        .env("FERRYWIRE_LIB_DIR", tree.join("lib"))
        .env("FERRYWIRE_SIM_DIR", simulated_driver()?))?;
    if arguments.is_empty() {
        clients::quick(&tree)?;
        bench::smoke_test(&tree.join("lib"))?;
    }
    Ok(())
}

/// Returns a folder in which the simulated driver is `libcuda.so.1`, and which can be `ROCM_PATH`.
fn simulated_driver() -> Result<PathBuf> {
    let folder = workspace::target().join("test/sim");
    let built = dist::build("ferrywire-sim", Profile::Dev)?;
    // Copies and not links, so that a process that loads both has a model for each.
    for name in ["libcuda.so.1", "lib/libamdhip64.so.6"] {
        dist::copy(&built.join("libferrywire_sim.so"), &folder.join(name))?;
    }
    Ok(folder)
}
