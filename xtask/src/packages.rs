//! Installs what the tests need beside Rust and a C compiler. Nothing here is needed to build.

use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use crate::workspace::{self, run};

/// The folder that packages are installed under.
pub fn folder() -> PathBuf {
    workspace::target().join("packages")
}

/// The folder with `include/` and `lib/` of the UCX release whose ABI Ferrywire has.
pub fn ucx() -> Result<PathBuf> {
    ucx_for(ARCH)
}

/// The same for any processor.
pub fn ucx_for(arch: &str) -> Result<PathBuf> {
    Ok(wheel("libucx-cu12", "1.22.0", arch)?.join("libucx"))
}

/// The same release from conda-forge, which unlike the wheel has `rc_verbs`. Without it, the tests that compare with that skip.
pub fn ucx_with_verbs() -> Option<PathBuf> {
    let warn = |error: &_| eprintln!("warning: no UCX with verbs: {error:#}");
    conda_forge(&["ucx"], "1.22.0").inspect_err(warn).ok()
}

/// A folder from which Python can import NumPy.
pub fn numpy() -> Result<PathBuf> {
    wheel("numpy", "2.4.6", ARCH)
}

/// The folder with `cuda.h`.
pub fn cuda_include() -> Result<PathBuf> {
    Ok(wheel("nvidia-cuda-runtime-cu12", "12.9.79", ARCH)?.join("nvidia/cuda_runtime/include"))
}

/// The folder with `hip/` and `hsa/` from the distribution's packages, which are unpacked and not installed. Without
/// them, the check of the HIP declarations skips.
pub fn hip_include() -> Option<PathBuf> {
    let folder = workspace::target().join("packages/hip");
    let unpack = || {
        let draft = folder.with_file_name(format!("draft{}", std::process::id()));
        fs::create_dir_all(&draft)?;
        let download = || {
            let mut apt = Command::new("apt-get");
            apt.args(["-qq", "download", "libamdhip64-dev", "libhsa-runtime-dev"]);
            run(apt.current_dir(&draft).stderr(Stdio::null()))
        };
        download().or_else(|_| {
            run(Command::new("apt-get").args(["-qq", "update"])).and_then(|()| download())
        })?;
        for package in fs::read_dir(&draft)?.collect::<Result<Vec<_>, _>>()? {
            run(Command::new("dpkg-deb").arg("--extract").arg(package.path()).arg(&draft))?;
        }
        anyhow::Ok(fs::rename(&draft, &folder)?)
    };
    if !folder.exists() {
        unpack().inspect_err(|error| eprintln!("warning: no HIP headers: {error:#}")).ok()?;
    }
    Some(folder.join("usr/include"))
}

/// Installs `ip` if it is missing and apt lets us. The tests that need it skip otherwise.
pub fn iproute2() {
    if ["/usr/sbin/ip", "/sbin/ip", "/usr/bin/ip"].iter().any(|ip| Path::new(ip).exists()) {
        return;
    }
    if let Err(error) = debian(&["iproute2"]) {
        eprintln!("warning: without iproute2, tests between network namespaces skip: {error:#}");
    }
}

/// The same for libfabric and its headers.
pub fn libfabric() {
    if let Err(error) = debian(&["libfabric-dev"]) {
        eprintln!("warning: without libfabric, the tests over it skip: {error:#}");
    }
}

/// Installs Debian packages unless all are there, and never at the cost of another.
pub fn debian(names: &[&str]) -> Result<()> {
    let mut query = Command::new("dpkg-query");
    let known = query.args(["--show", "--showformat=${db:Status-Status} "]).args(names).output();
    let known = known.context("this is not a Debian system")?;
    if known.stdout == "installed ".repeat(names.len()).as_bytes() {
        return Ok(());
    }
    let apt = |arguments: &[&str], names: &[&str]| {
        let mut apt = Command::new("apt-get");
        apt.args(["-qq", "--yes"])
            .args(arguments)
            .args(names)
            .env("DEBIAN_FRONTEND", "noninteractive");
        run(apt.stdin(Stdio::null()).stdout(Stdio::null()))
    };
    apt(&["update"], &[])?;
    apt(&["install", "--no-install-recommends", "--no-remove"], names)
}

/// Installs packages of one version from conda-forge under `target/packages`, once, without what they depend on.
pub fn conda_forge(names: &[&str], version: &str) -> Result<PathBuf> {
    let prefix = folder().join(format!("{}-{version}", names[0]));
    // A prefix cannot be renamed into place, as its files name it.
    let complete = prefix.join("complete");
    if !complete.exists() {
        let mut micromamba = Command::new("micromamba");
        micromamba.args(["create", "--quiet", "--yes", "--no-deps", "--channel", "conda-forge"]);
        micromamba.arg("--prefix").arg(&prefix);
        run(micromamba.args(names.iter().map(|name| format!("{name}={version}"))))?;
        fs::write(complete, "")?;
    }
    Ok(prefix)
}

/// Unpacks a wheel under `target/packages`, once. The folder appears only when it is complete.
fn wheel(name: &str, version: &str, arch: &str) -> Result<PathBuf> {
    let foreign = if arch == ARCH { "" } else { arch };
    let folder = folder().join(foreign).join(format!("{name}-{version}"));
    if !folder.exists() {
        eprintln!("installing {name} {version} into {}", folder.display());
        let draft = folder.with_file_name(format!("draft{}", std::process::id()));
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps"]);
        pip.args(["--only-binary", ":all:", "--target"]).arg(&draft);
        pip.args((arch != ARCH).then(|| format!("--platform=manylinux_2_28_{arch}")));
        pip.arg(format!("{name}=={version}")).env("PIP_ROOT_USER_ACTION", "ignore");
        run(&mut pip).context("the tests need python3 with pip (on Debian: python3-pip)")?;
        fs::rename(&draft, &folder)?;
    }
    Ok(folder)
}
