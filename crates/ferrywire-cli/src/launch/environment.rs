//! Has the loader bind a program's UCP calls to Ferrywire.
//!
//! `libucp.so.0` is preloaded, alone. Its symbols then come first whatever RPATH a client has and
//! whatever a wheel has renamed its UCX to, while UCC and stock `ucx_perftest` keep the real
//! libucs that they need. Our companions go on the search path only where no UCX is in sight, as
//! that path would also win over a RUNPATH to a real one.
//!
//! Applying the changes twice changes nothing more, so `ferrywire run` can be nested.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::clients;
use super::tree::Tree;

const LIBUCS: &str = "libucs.so.0";

/// The variables to set in this process's environment, for `program` if that is known.
pub fn changes(tree: &Tree, program: Option<&OsStr>) -> Vec<(&'static str, OsString)> {
    // Last, because sanitizers and allocators that the user preloads have to be first.
    let mut changes = vec![appended("LD_PRELOAD", tree.libucp().as_os_str())];
    if !loader_finds_ucx() && !program.is_some_and(installed_with_ucx) {
        changes.push(appended("LD_LIBRARY_PATH", tree.libraries.as_os_str()));
        // UCXX would otherwise open its bundled libucs, and that would meet our libucm.
        let rapids = "RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY";
        changes.extend(env::var_os(rapids).is_none().then(|| (rapids, "1".into())));
    }
    // AddressSanitizer refuses to start behind any preload, lest it replace malloc. Ours does not.
    changes.push(appended("ASAN_OPTIONS", "verify_asan_link_order=0".as_ref()));
    changes.extend(clients::settings(tree));
    changes
}

/// The colon-separated list in a variable, with `item` at its end unless it is there already.
fn appended(name: &'static str, item: &OsStr) -> (&'static str, OsString) {
    let mut list = env::var_os(name).unwrap_or_default();
    if !list.as_bytes().split(|byte| b": ".contains(byte)).any(|old| old == item.as_bytes()) {
        if !list.is_empty() {
            list.push(":");
        }
        list.push(item);
    }
    (name, list)
}

/// Looks at names only, since opening a real libucs would run its constructors.
fn loader_finds_ucx() -> bool {
    let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
    folders("LD_LIBRARY_PATH").iter().any(|folder| folder.join(LIBUCS).exists())
        || cache.split(|&byte| byte == 0).any(|name| name.ends_with(LIBUCS.as_bytes()))
}

/// Whether the program is `PREFIX/bin/NAME` and there is a libucs in `PREFIX/lib`.
fn installed_with_ucx(program: &OsStr) -> bool {
    let file = if program.as_bytes().contains(&b'/') {
        Some(PathBuf::from(program))
    } else {
        folders("PATH").iter().map(|folder| folder.join(program)).find(|file| file.is_file())
    };
    let file = file.and_then(|file| file.canonicalize().ok());
    let has_ucx = |prefix: &Path| {
        ["lib", "lib64"].iter().any(|folder| prefix.join(folder).join(LIBUCS).exists())
    };
    file.is_some_and(|file| file.ancestors().nth(2).is_some_and(has_ucx))
}

fn folders(variable: &str) -> Vec<PathBuf> {
    env::var_os(variable).map_or_else(Vec::new, |list| env::split_paths(&list).collect())
}
