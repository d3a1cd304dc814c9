//! Has the C compiler compare every layout and constant with the headers of a packaged UCX.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

#[test]
fn layouts_and_constants_match_ucx() {
    let Some(ucx) = std::env::var_os("FERRYWIRE_UCX") else {
        eprintln!("skipped: FERRYWIRE_UCX does not name the folder of a packaged UCX 1.22");
        return;
    };
    let mut facts = super::types::layouts();
    facts.extend(super::constants::values());
    facts.push(("sizeof(ucs_status_t)".into(), size_of::<crate::status::Status>() as i128));
    let mut source = "#include <stddef.h>\n#include <ucp/api/ucp.h>\n".to_owned();
    for (fact, ours) in facts {
        source += &format!("_Static_assert(({fact}) == {ours}, \"ours is {ours}: {fact}\");\n");
    }

    let mut cc = Command::new("cc")
        .args(["-fsyntax-only", "-xc", "-", "-I"])
        .arg(Path::new(&ucx).join("include"))
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    cc.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    assert!(cc.wait().unwrap().success(), "the compiler's errors name each difference");
}
