//! Where a shell finds programs, and the loader libraries.
//!
//! Only names are looked at, since opening a real libucs would run its constructors.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// The files of this name on `PATH`, in its order.
pub fn programs(name: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    let files = folders("PATH").into_iter().map(move |folder| folder.join(&name));
    files.filter(|file| file.is_file())
}

/// The files of this name on `LD_LIBRARY_PATH`, and then in the loader's cache.
pub fn libraries(name: &str) -> impl Iterator<Item = PathBuf> {
    let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
    let strings = cache.split(|&byte| byte == 0).map(|bytes| Path::new(OsStr::from_bytes(bytes)));
    let cached: Vec<_> =
        strings.filter(|file| file.is_absolute() && file.ends_with(name)).map(Into::into).collect();
    let listed = folders("LD_LIBRARY_PATH").into_iter().map(move |folder| folder.join(name));
    listed.chain(cached).filter(|file| file.exists())
}

/// The library of this name in the prefix whose folder of programs is `bin`.
pub fn library_beside(bin: &Path, name: &str) -> Option<PathBuf> {
    let prefix = bin.parent()?;
    ["lib", "lib64"].map(|lib| prefix.join(lib).join(name)).into_iter().find(|file| file.exists())
}

/// The list of folders in a variable.
pub fn folders(variable: &str) -> Vec<PathBuf> {
    env::var_os(variable).map_or_else(Vec::new, |list| env::split_paths(&list).collect())
}
