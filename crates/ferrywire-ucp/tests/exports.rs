//! The built libraries export UCX's API and nothing else, under UCX's names.
//!
//! `FERRYWIRE_LIB_DIR` names our libraries and `FERRYWIRE_UCX` a packaged UCX. `cargo xtask test`
//! sets both. Layouts and constants are checked in `src/abi/headers`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

type Names = BTreeSet<String>;

const COMPANIONS: [&str; 4] = ["ucs", "uct", "ucm", "ucs_signal"];

#[test]
fn libucp_exports_the_whole_api_and_two_ucs_calls() {
    let Some((ours, ucx)) = folders() else { return };
    let mut expected = declared(&ucx, "ucp/api/ucp.h");
    assert!(expected.remove("ucp_init"), "ucp.h defines it inline");
    assert_eq!(expected.len(), 114);
    expected.extend(declared(&ucx, "ucp/api/device/ucp_host.h"));
    expected.extend(["ucs_status_string", "ucs_log_dispatch"].map(String::from));

    let mut exported = exports(&ours.join("libucp.so.0"));
    exported.retain(|name| !name.starts_with("ferrywire_"));
    let different: Vec<_> = exported.symmetric_difference(&expected).collect();
    assert!(different.is_empty(), "missing or stray: {different:?}");
}

/// The headers promise no function that would fail to link.
#[test]
fn libraries_export_all_that_our_headers_declare() {
    let Some((ours, _)) = folders() else { return };
    let mut declared = declared(Path::new(env!("CARGO_MANIFEST_DIR")), "ucp/api/ucp.h");
    declared.remove("ucp_init");
    let mut exported = exports(&ours.join("libucp.so.0"));
    exported.retain(|name| name.starts_with("ucp_") && !name.starts_with("ucp_device_"));
    assert_eq!(declared, exported);
}

#[test]
fn companions_export_only_what_ucx_does() {
    let Some((ours, ucx)) = folders() else { return };
    for name in ["libucs.so.0", "libuct.so.0", "libucm.so.0"] {
        let (ours, theirs) = (exports(&ours.join(name)), exports(&ucx.join("lib").join(name)));
        assert!(!ours.is_empty() && ours.is_subset(&theirs), "{name}: {:?}", &ours - &theirs);
    }
}

#[test]
fn libraries_have_ucx_s_names_and_find_each_other() {
    let Some((ours, _)) = folders() else { return };
    for name in COMPANIONS.into_iter().chain(["ucp"]) {
        let link = ours.join(format!("lib{name}.so"));
        let dynamic = output(Command::new("readelf").arg("--dynamic").arg(link));
        let has = |tag: &str, value: &str| {
            dynamic.lines().any(|line| line.contains(tag) && line.contains(&format!("[{value}]")))
        };
        assert!(has("(SONAME)", &format!("lib{name}.so.0")), "{dynamic}");
        assert_eq!(has("(RUNPATH)", "$ORIGIN"), name != "ucp", "{dynamic}");
        assert_eq!(has("(NEEDED)", "libucp.so.0"), name == "ucs", "{dynamic}");
    }
}

fn folders() -> Option<(PathBuf, PathBuf)> {
    let folder = |variable| {
        let folder = std::env::var_os(variable).map(PathBuf::from);
        if folder.is_none() {
            eprintln!("skipped: {variable} is not set; `cargo xtask test` sets it");
        }
        folder
    };
    folder("FERRYWIRE_LIB_DIR").zip(folder("FERRYWIRE_UCX"))
}

/// The `ucp_` names that stand before a parenthesis in the preprocessed header.
fn declared(ucx: &Path, header: &str) -> Names {
    let include = ucx.join("include");
    let text =
        output(Command::new("cc").args(["-E", "-I"]).arg(&include).arg(include.join(header)));
    let outside_name = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    text.split_inclusive('(')
        .filter_map(|piece| piece.strip_suffix('(')?.rsplit(outside_name).next())
        .filter(|name| name.starts_with("ucp_"))
        .map(String::from)
        .collect()
}

fn exports(library: &Path) -> Names {
    let table = output(Command::new("nm").args(["--dynamic", "--defined-only", "-P"]).arg(library));
    // Some linkers add marks of their own, such as `_end`.
    let names = table.lines().filter_map(|line| line.split(' ').next());
    names.filter(|name| !name.starts_with('_')).map(String::from).collect()
}

fn output(command: &mut Command) -> String {
    let output = command.env("LC_ALL", "C").output().expect("binutils and cc are installed");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}
