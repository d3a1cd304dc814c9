//! Builds the Python package beside a test tree, and runs its tests.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::Result;

use crate::dist::{self, Profile};
use crate::packages;
use crate::workspace::{self, run};

/// Returns a `PYTHONPATH` with the package and NumPy. The package finds the tree's command from there.
pub fn path(tree: &Path) -> Result<OsString> {
    let folder = tree.join("python");
    for source in fs::read_dir(workspace::root().join("python/ferrywire"))? {
        let source = source?;
        if source.path().is_file() {
            dist::copy(&source.path(), &folder.join("ferrywire").join(source.file_name()))?;
        }
    }
    let built = dist::build("ferrywire-py", Profile::Dev)?.join("libferrywire_py.so");
    dist::copy(&built, &folder.join("ferrywire/_native.abi3.so"))?;
    Ok(env::join_paths([folder, packages::numpy()?])?)
}

/// Runs the tests that are named with one of `words`, or all, through the program `ordinary` and on the simulated `driver`.
pub fn test(tree: &Path, ordinary: &Path, driver: &Path, words: &[&str]) -> Result<()> {
    let mut python = Command::new(ordinary);
    python.args(["python3", "-B", "-m", "unittest", "discover", "--verbose"]);
    python.args(words.iter().flat_map(|word| ["-k", word]));
    python.current_dir(workspace::root().join("tests/python"));
    python.env("PYTHONPATH", path(tree)?);
    python.env("UCX_NET_DEVICES", "lo").env("OPENBLAS_NUM_THREADS", "1");
    run(python.env("LD_LIBRARY_PATH", driver).env("FERRYWIRE_SIM_STRICT", "1"))
}
