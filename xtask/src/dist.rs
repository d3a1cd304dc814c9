//! The install tree: the `ferrywire` command, `libucp.so.0` and its companions.
//!
//! The tree can be moved, as the libraries find each other through `$ORIGIN`. Every file is
//! renamed into place, so a process that has the old one mapped keeps running.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::workspace::{self, run};

/// UCX's other libraries, each built from the C file of that name.
const COMPANIONS: [&str; 4] = ["ucs", "uct", "ucm", "ucs_signal"];

/// The tools that the command stands in for. They get a folder of their own, so that putting `bin`
/// on `PATH` does not hide UCX's.
const UCX_TOOLS: [&str; 2] = ["ucx_perftest", "ucx_info"];

/// A Cargo profile.
#[derive(Clone, Copy)]
pub enum Profile {
    Dev,
    Release,
}

/// Builds `target/dist`.
pub fn dist() -> Result<()> {
    let dist = workspace::target().join("dist");
    tree(Profile::Release, &dist)?;
    println!("built {}", dist.display());
    Ok(())
}

/// Builds the whole tree into `root`.
pub fn tree(profile: Profile, root: &Path) -> Result<()> {
    libraries(profile, &root.join("lib"))?;
    copy(&build("ferrywire-cli", profile)?.join("ferrywire"), &root.join("bin/ferrywire"))?;
    for tool in UCX_TOOLS {
        replace(&root.join("ucx-bin").join(tool), |link| Ok(symlink("../bin/ferrywire", link)?))?;
    }
    Ok(())
}

/// Builds `libucp.so.0` and its companions into `folder`, each with its unversioned link.
pub fn libraries(profile: Profile, folder: &Path) -> Result<()> {
    let built = build("ferrywire-ucp", profile)?;
    let libucp = folder.join("libucp.so.0");
    copy(&built.join("libferrywire_ucp.so"), &libucp)?;
    for name in COMPANIONS {
        let soname = format!("lib{name}.so.0");
        let source = workspace::root().join(format!("crates/ferrywire-ucp/companions/{name}.c"));
        replace(&folder.join(&soname), |output| {
            let mut cc = workspace::cc();
            cc.args(["-shared", "-fPIC", "-O2", "-Wall"]).arg(source).arg("-o").arg(output);
            cc.arg(format!("-Wl,-soname,{soname},-rpath,$ORIGIN,--enable-new-dtags"));
            if name == "ucs" {
                // A program that opens libucs alone must find the `ucs_*` calls that libucp holds.
                cc.arg("-Wl,--no-as-needed").arg(&libucp);
            }
            run(&mut cc)
        })?;
    }
    for name in COMPANIONS.into_iter().chain(["ucp"]) {
        let link = folder.join(format!("lib{name}.so"));
        replace(&link, |link| Ok(symlink(format!("lib{name}.so.0"), link)?))?;
    }
    Ok(())
}

/// Builds a package, and returns the folder that holds the result.
pub fn build(package: &str, profile: Profile) -> Result<PathBuf> {
    let (name, folder) = match profile {
        Profile::Dev => ("dev", "debug"),
        Profile::Release => ("release", "release"),
    };
    run(workspace::cargo().args(["build", "--package", package, "--profile", name]))?;
    Ok(workspace::target().join(folder))
}

/// Copies a file into place, making its folder.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    replace(to, |to| {
        fs::copy(from, to).map(drop).with_context(|| format!("cannot copy {}", from.display()))
    })
}

/// Has `make` create a file beside `path`, and renames it to `path`.
fn replace(path: &Path, make: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let draft = path.with_extension(format!("draft{}", std::process::id()));
    let write = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        make(&draft)?;
        anyhow::Ok(fs::rename(&draft, path)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
