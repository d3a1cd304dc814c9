//! Has the loader bind a program's UCP calls to Ferrywire.
//!
//! `libucp.so.0` is preloaded, alone. Its symbols then come first whatever RPATH a client has and
//! whatever a wheel has renamed its UCX to, while UCC and stock `ucx_perftest` keep the real
//! libucs that they need. Our companions go on the search path only where no UCX is in sight, as
//! that path would also win over a RUNPATH to a real one.
//!
//! Applying the changes twice changes nothing more, so `ferrywire run` can be nested.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::clients::{self, Choices};
use super::tree::Tree;
use super::{search, slurm};

const LIBUCS: &str = "libucs.so.0";
const RAPIDS: &str = "RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY";

/// The variables to set in this process's environment, for `program` if that is known.
pub fn changes(
    tree: &Tree,
    choices: &Choices,
    program: Option<&OsStr>,
) -> Vec<(&'static str, OsString)> {
    // Last, because sanitizers and allocators that the user preloads have to be first.
    let mut changes = vec![appended("LD_PRELOAD", tree.libucp().as_os_str())];
    if !loader_finds_ucx() && !program.is_some_and(installed_with_ucx) {
        changes.push(appended("LD_LIBRARY_PATH", tree.libraries.as_os_str()));
        // UCXX would otherwise open its bundled libucs, and that would meet our libucm.
        changes.extend(env::var_os(RAPIDS).is_none().then(|| (RAPIDS, "1".into())));
    }
    // AddressSanitizer refuses to start behind any preload, lest it replace malloc. Ours does not.
    changes.push(appended("ASAN_OPTIONS", "verify_asan_link_order=0".as_ref()));
    changes.extend(clients::settings(tree, choices));
    let is_set = |name: &&str| env::var_os(name).is_some();
    let made = changes.iter().map(|&(name, _)| name).chain(["LD_LIBRARY_PATH", RAPIDS]);
    let names: Vec<_> = made.chain(clients::names().filter(is_set)).collect();
    changes.extend(slurm::exports(&names));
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

fn loader_finds_ucx() -> bool {
    search::libraries(LIBUCS).next().is_some()
}

/// Whether the program is `PREFIX/bin/NAME` and there is a libucs in `PREFIX/lib`.
fn installed_with_ucx(program: &OsStr) -> bool {
    let file = if program.as_bytes().contains(&b'/') {
        Path::new(program).canonicalize().ok()
    } else {
        search::programs(program).next().and_then(|file| file.canonicalize().ok())
    };
    let folder = file.as_deref().and_then(Path::parent);
    folder.is_some_and(|folder| search::library_beside(folder, LIBUCS).is_some())
}
