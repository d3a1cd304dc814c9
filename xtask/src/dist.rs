//! The install tree: the `ferrywire` command, `libucp.so.0` and its companions, and what a C
//! program needs to build against them.
//!
//! The tree can be moved, as the libraries find each other through `$ORIGIN`. Every file is
//! renamed into place, so a process that has the old one mapped keeps running.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::workspace::{self, run};

/// UCX's other libraries, each built from the C file of that name.
const COMPANIONS: [&str; 4] = ["ucs", "uct", "ucm", "ucs_signal"];

/// The tools that the command stands in for. They get a folder of their own, so that putting `bin`
/// on `PATH` does not hide UCX's.
const UCX_TOOLS: [&str; 2] = ["ucx_perftest", "ucx_info"];

/// The files of `packaging` that pkg-config and CMake read, and where they go in `lib`.
const AS_FERRYWIRE: [(&str, &str); 4] = [
    ("ferrywire.pc", "pkgconfig/ferrywire.pc"),
    ("ferrywire-ucx.pc", "pkgconfig/ferrywire-ucx.pc"),
    ("cmake/ferrywire-config.cmake", "cmake/ferrywire/ferrywire-config.cmake"),
    ("cmake/config-version.cmake", "cmake/ferrywire/ferrywire-config-version.cmake"),
];

/// Those that answer to UCX's name, and so would hide a real one. They go where neither tool looks
/// unless it is told to: CMake searches `lib/cmake`, and folders named `ucx*`, beside any `bin` on `PATH`.
const AS_UCX: [(&str, &str); 3] = [
    ("ucx.pc", "ferrywire-ucx/ucx.pc"),
    ("cmake/ucx-config.cmake", "ferrywire-ucx/ucx-config.cmake"),
    ("cmake/config-version.cmake", "ferrywire-ucx/ucx-config-version.cmake"),
];

/// They are generated, and committed, so that a build needs no generator.
const HEADERS: &str = "crates/ferrywire-ucp/include";

const LICENCES: [&str; 2] = ["LICENSE-APACHE", "LICENSE-MIT"];
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A Cargo profile.
#[derive(Clone, Copy)]
pub enum Profile {
    Dev,
    Release,
}

/// Builds `target/dist`, and a tarball of it beside that.
pub fn dist() -> Result<()> {
    let dist = workspace::target().join("dist");
    tree(Profile::Release, &dist)?;
    println!("built {} and {}", dist.display(), tarball(&dist, &workspace::target())?.display());
    Ok(())
}

/// Builds the whole tree into `root`.
pub fn tree(profile: Profile, root: &Path) -> Result<()> {
    // Apart, the two would have other features, and the engine would be compiled for each.
    let built = build_together(&["ferrywire-ucp", "ferrywire-cli"], profile)?;
    place_libraries(&built, &root.join("lib"))?;
    copy(&built.join("ferrywire"), &root.join("bin/ferrywire"))?;
    for tool in UCX_TOOLS {
        replace(&root.join("ucx-bin").join(tool), |link| Ok(symlink("../bin/ferrywire", link)?))?;
    }
    let source = workspace::root();
    copy_folder(&source.join(HEADERS), &root.join("include"))?;
    let ucx_version = ucx_version(&root.join("include"))?;
    for (files, version) in [(&AS_FERRYWIRE[..], VERSION), (&AS_UCX[..], &ucx_version)] {
        for (from, to) in files {
            let template = fs::read_to_string(source.join("packaging").join(from))?;
            write(&root.join("lib").join(to), &template.replace("@VERSION@", version))?;
        }
    }
    let licences = root.join("share/licenses/ferrywire");
    LICENCES.iter().try_for_each(|name| copy(&source.join(name), &licences.join(name)))
}

/// The release of UCX whose ABI the headers in `include` have.
fn ucx_version(include: &Path) -> Result<String> {
    let header = fs::read_to_string(include.join("ucp/api/ucp_version.h"))?;
    let number = |name| {
        let value = header.lines().find_map(|line| line.strip_prefix(&format!("#define {name} ")));
        value.with_context(|| format!("ucp_version.h does not define {name}"))
    };
    Ok(format!("{}.{}.0", number("UCP_API_MAJOR")?, number("UCP_API_MINOR")?))
}

/// Packs the tree at `root` into a file in `folder`, under one directory of the file's name.
pub fn tarball(root: &Path, folder: &Path) -> Result<PathBuf> {
    let name = format!("ferrywire-{VERSION}-linux-{}", workspace::arch());
    let file = folder.join(format!("{name}.tar.gz"));
    replace(&file, |draft| {
        let mut tar = Command::new("tar");
        tar.args(["--create", "--gzip", "--sort=name", "--owner=0", "--group=0", "--file"]);
        // `S` leaves the targets of links alone.
        tar.arg(draft).arg(format!("--transform=s,^,{name}/,S")).arg("--directory").arg(root);
        run(tar.args(["bin", "include", "lib", "share", "ucx-bin"]))
    })?;
    Ok(file)
}

/// Builds `libucp.so.0` and its companions into `folder`, each with its unversioned link.
pub fn libraries(profile: Profile, folder: &Path) -> Result<()> {
    place_libraries(&build("ferrywire-ucp", profile)?, folder)
}

fn place_libraries(built: &Path, folder: &Path) -> Result<()> {
    let libucp = folder.join("libucp.so.0");
    copy(&built.join("libferrywire_ucp.so"), &libucp)?;
    let mark = "Tells the ferrywire command that the libucp.so.0 in this folder is not UCX's.\n";
    write(&folder.join("libucp.ferrywire"), mark)?;
    for name in COMPANIONS {
        let soname = format!("lib{name}.so.0");
        let source = workspace::root().join(format!("crates/ferrywire-ucp/companions/{name}.c"));
        replace(&folder.join(&soname), |output| {
            let mut cc = workspace::cc();
            cc.args(["-shared", "-fPIC", "-O2", "-Wall"]).arg(source).arg("-o").arg(output);
            cc.arg("-I").arg(workspace::root().join(HEADERS));
            cc.arg(format!("-Wl,-soname,{soname},-rpath,$ORIGIN,--enable-new-dtags"));
            if name == "ucs" {
                // A program that opens libucs alone must find the `ucs_*` calls that libucp holds.
                cc.arg("-Wl,--no-as-needed").arg(&libucp);
            } else if name == "ucs_signal" {
                cc.arg("-ldl");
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
    build_together(&[package], profile)
}

fn build_together(packages: &[&str], profile: Profile) -> Result<PathBuf> {
    let (name, folder) = match profile {
        Profile::Dev => ("dev", "debug"),
        Profile::Release => ("release", "release"),
    };
    // The tests' own selection. Any other has other features, for which the engine would be compiled again.
    let selection = match (profile, workspace::foreign_triple()) {
        (Profile::Dev, None) => vec!["--workspace", "--all-targets"],
        _ => packages.iter().flat_map(|package| ["--package", package]).collect(),
    };
    run(workspace::cargo().args(["build", "--profile", name]).args(selection))?;
    Ok(workspace::target().join(workspace::foreign_triple().unwrap_or_default()).join(folder))
}

/// Copies a file into place, making its folder.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    replace(to, |to| {
        fs::copy(from, to).map(drop).with_context(|| format!("cannot copy {}", from.display()))
    })
}

fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    fs::read_dir(from)?.try_for_each(|entry| {
        let entry = entry?;
        let copy = if entry.file_type()?.is_dir() { copy_folder } else { copy };
        copy(&entry.path(), &to.join(entry.file_name()))
    })
}

fn write(path: &Path, text: &str) -> Result<()> {
    replace(path, |draft| Ok(fs::write(draft, text)?))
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
