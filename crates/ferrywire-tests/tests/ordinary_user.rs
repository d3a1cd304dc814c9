//! `cargo xtask test` gives the workspace's tests no more than an ordinary user has.

use std::env;

use rustix::process::{Resource, getrlimit};
use rustix::thread::capabilities;

#[test]
fn tests_run_as_an_ordinary_user() {
    if env::var_os("FERRYWIRE_LIB_DIR").is_none() {
        eprintln!("skipped: FERRYWIRE_LIB_DIR is not set: run `cargo xtask test`");
        return;
    }
    assert!(capabilities(None).unwrap().permitted.is_empty());
    let limit = getrlimit(Resource::Nofile);
    assert_eq!((limit.current, limit.maximum), (Some(1024), Some(1024)));
}
