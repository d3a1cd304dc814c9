//! Packs the measuring tools of `bench/` with both libraries into a movable folder, and runs it.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::dist::{self, Profile};
use crate::packages;
use crate::workspace::{self, run};

const PROGRAMS: [&str; 5] = ["rows", "floor", "sweep", "scale", "footprint"];

/// The sources that every program is linked with.
const SHARED: [&str; 5] = [
    "bench/programs/bench.c",
    "bench/programs/kernel.c",
    "tests/c/harness/driver.c",
    "tests/c/harness/memory.c",
    "tests/c/harness/ranks.c",
];

const LIBRARIES: [&str; 4] = ["libucp.so.0", "libucs.so.0", "libuct.so.0", "libucm.so.0"];

/// The modules that UCX uses on one machine.
const UCX_MODULES: [&str; 3] =
    ["ucx/libuct_cma.so.0", "ucx/libuct_cuda.so.0", "ucx/libucm_cuda.so.0"];

/// What the packaged `libucm_cuda` links to.
const PACKAGED_CUDA_RUNTIME: &str = "libcudart-256e6409.so.12.9.79";

/// Takes `--pack`, `--lib` and `--ucx`, and leaves the other arguments to `bench/__main__.py`.
pub fn bench(arguments: &[&str]) -> Result<()> {
    let mut arguments = arguments.to_vec();
    let destination = take_folder(&mut arguments, "--pack")?;
    let ferrywire = take_folder(&mut arguments, "--lib")?;
    let ucx = take_folder(&mut arguments, "--ucx")?;
    if let Some(folder) = destination {
        ensure!(arguments.is_empty(), "--pack runs nothing, so {arguments:?} would have no effect");
        pack(&folder, ferrywire, ucx)?;
        println!("packed; run it with: python3 {}", folder.display());
        return Ok(());
    }
    let folder = workspace::target().join("bench");
    pack(&folder, ferrywire, ucx)?;
    let error = Command::new("python3").arg(folder).args(arguments).exec();
    Err(error).context("cannot start python3")
}

fn take_folder(arguments: &mut Vec<&str>, option: &str) -> Result<Option<PathBuf>> {
    let Some(at) = arguments.iter().position(|argument| *argument == option) else {
        return Ok(None);
    };
    ensure!(at + 1 < arguments.len(), "{option} needs a folder");
    Ok(arguments.drain(at..at + 2).next_back().map(PathBuf::from))
}

fn pack(folder: &Path, ferrywire: Option<PathBuf>, ucx: Option<PathBuf>) -> Result<()> {
    let packaged = packages::ucx()?;
    let ucx = match ucx {
        Some(given) => given,
        None => {
            let bundled = packaged.with_file_name("libucx_cu12.libs");
            copy_all(&bundled, &folder.join("ucx"), &[PACKAGED_CUDA_RUNTIME])?;
            packaged.join("lib")
        }
    };
    copy_all(&ucx, &folder.join("ucx"), LIBRARIES.iter().chain(&UCX_MODULES))?;
    match ferrywire {
        Some(built) => copy_all(&built, &folder.join("lib"), &LIBRARIES)?,
        None => dist::libraries(Profile::Release, &folder.join("lib"))?,
    }
    for entry in fs::read_dir(workspace::root().join("bench"))? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            dist::copy(&entry.path(), &folder.join(entry.file_name()))?;
        }
    }
    fs::create_dir_all(folder.join("bin"))?;
    PROGRAMS.iter().try_for_each(|name| compile(name, &packaged, &folder.join("bin")))
}

fn copy_all<'a>(
    from: &Path,
    to: &Path,
    names: impl IntoIterator<Item = &'a &'a str>,
) -> Result<()> {
    names.into_iter().try_for_each(|name| dist::copy(&from.join(name), &to.join(name)))
}

/// The program gets no run path, so `LD_LIBRARY_PATH` alone chooses its library.
fn compile(name: &str, ucx: &Path, folder: &Path) -> Result<()> {
    let root = workspace::root();
    let mut cc = workspace::cc();
    // PyTorch's expandable segments are mapped in pieces of 20 MiB.
    cc.args(["-O2", "-std=gnu11", "-Wall", "-pthread", "-DGPU_PIECE=(20 << 20)"]);
    cc.arg("-isystem").arg(ucx.join("include")).arg("-o").arg(folder.join(name));
    cc.arg(root.join(format!("bench/programs/{name}.c"))).args(SHARED.map(|file| root.join(file)));
    cc.args(["lib/libucp.so.0", "lib/libucs.so.0"].map(|library| ucx.join(library)));
    run(cc.args(["-Wl,--allow-shlib-undefined", "-ldl"]))
}
