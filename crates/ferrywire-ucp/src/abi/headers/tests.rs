//! Holds the committed headers to the declarations, and both to the headers of a packaged UCX.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{HEADERS, probe, render};

const OURS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/include");
const WARNINGS: &str = "-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wundef -Werror";

#[test]
fn headers_are_current() {
    for header in HEADERS {
        let file = Path::new(OURS).join(header.path);
        expect_test::expect_file![file].assert_eq(&render::header(header));
    }
    let found = output(Command::new("find").args([OURS, "-type", "f", "-printf", "%P\n"]), "");
    let expected = HEADERS.iter().map(|header| header.path).chain(["ferrywire.h"]);
    assert_eq!(found.lines().collect::<BTreeSet<_>>(), expected.collect());
}

#[test]
fn headers_compile_alone_in_c_and_cpp() {
    let mut files: Vec<_> = HEADERS.iter().map(|header| header.path).collect();
    files.push("ferrywire.h");
    let mut dialects = vec![("cc", "-xc -std=c99"), ("cc", "-xc -std=gnu17")];
    dialects.extend(has_cpp().then_some(("c++", "-xc++ -std=c++11")));
    for (compiler, dialect) in dialects {
        // The declaration keeps a header that has only macros from being an empty program.
        let mut command = compile(compiler, &format!("-fsyntax-only {dialect} {WARNINGS}"), OURS);
        command.args(["-include", "stddef.h"]).args(&files).current_dir(OURS);
        output(&mut command, "");
    }
}

#[test]
fn headers_have_rust_s_layouts_and_constants() {
    output(&mut compile("cc", "-fsyntax-only -xc -", OURS), &probe::layouts());
}

#[test]
fn layouts_and_constants_match_ucx() {
    let Some(ucx) = ucx() else { return };
    output(&mut compile("cc", "-fsyntax-only -xc -", ucx), &probe::layouts());
}

#[test]
fn headers_have_ucx_s_types_and_macros() {
    let Some(ucx) = ucx().filter(|_| has_cpp()) else { return };
    let program = std::env::current_exe().unwrap().with_extension("probe");
    let [ours, theirs] = [OURS.into(), ucx].map(|include| {
        output(compile("c++", "-xc++ - -o", include).arg(&program), &probe::types());
        output(&mut Command::new(&program), "")
    });
    let different: Vec<_> = ours.lines().zip(theirs.lines()).filter(|(a, b)| a != b).collect();
    assert!(different.is_empty(), "ours, then UCX's: {different:#?}");
    assert_eq!(ours.len(), theirs.len());
    assert!(ours.contains("ucp_tag_send_nbx: ") && ours.contains("UCP_API_VERSION = "));
}

#[test]
fn headers_have_every_name_of_ucp() {
    let Some(ucx) = ucx() else { return };
    let [ours, theirs] = [OURS.into(), ucx].map(|include| {
        let text =
            output(&mut compile("cc", "-E -P -dD -xc -", include), "#include <ucp/api/ucp.h>");
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let is_guard = |word: &str| word.ends_with("_H_");
        let names = words.filter(|word| word.to_lowercase().starts_with("ucp_") && !is_guard(word));
        names.map(String::from).collect::<BTreeSet<_>>()
    });
    let different: Vec<_> = ours.symmetric_difference(&theirs).collect();
    assert!(different.is_empty() && !ours.is_empty(), "missing or stray: {different:?}");
}

/// A program may link through `ferrywire.pc`, and use parts of UCX that only UCX's headers have.
#[test]
fn headers_give_way_to_ucx_s_when_asked() {
    let Some(ucx) = ucx() else { return };
    let ucp = "#include <ferrywire.h>\n#include <uct/api/version.h>\n";
    let flags = "-fsyntax-only -xc - -Wall -Werror";
    let asked = format!("{flags} -DFERRYWIRE_PREFER_UCX_HEADERS");
    let mixed = format!("{ucp}#include <uct/api/uct.h>\n#include <ucs/sys/sock.h>\n");
    output(compile("cc", &asked, OURS).arg("-I").arg(&ucx), &mixed);
    output(compile("cc", flags, &ucx).args(["-I", OURS]), &mixed);

    let only_ours = format!("{ucp}#ifndef FERRYWIRE_UCP_API_UCP_H\n#error\n#endif\n");
    output(compile("cc", flags, OURS).arg("-I").arg(&ucx), &only_ours);
}

/// The conformance suite is built with UCX's headers, and must compile with ours too.
#[test]
fn headers_serve_the_project_s_c_programs() {
    let script = format!(
        "cc -fsyntax-only -std=gnu11 -Wall -Werror -I{OURS} tests/c/*.c tests/c/harness/*.c"
    );
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
    output(Command::new("sh").args(["-c", &script]).current_dir(root), "");
}

/// The folder with UCX's headers.
fn ucx() -> Option<PathBuf> {
    let ucx = std::env::var_os("FERRYWIRE_UCX");
    if ucx.is_none() {
        eprintln!("skipped: FERRYWIRE_UCX does not name the folder of a packaged UCX 1.22");
    }
    Some(Path::new(&ucx?).join("include"))
}

fn has_cpp() -> bool {
    let found = Command::new("c++").arg("--version").output().is_ok();
    if !found {
        eprintln!("skipped: there is no c++");
    }
    found
}

fn compile(compiler: &str, flags: &str, include: impl AsRef<Path>) -> Command {
    let mut command = Command::new(compiler);
    command.arg("-I").arg(include.as_ref()).args(flags.split(' '));
    command
}

/// Runs a command that must succeed. Its complaints go to standard error.
fn output(command: &mut Command, input: &str) -> String {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{command:?} failed");
    String::from_utf8(output.stdout).unwrap()
}
