//! Runs the conformance suite over libfabric.

use anyhow::Result;

use crate::test;
use crate::workspace::run;

/// Runs the tests named with `arguments`, or all.
pub fn suite(arguments: &[&str]) -> Result<()> {
    let mut cargo = test::prepared_cargo()?;
    cargo.args(["test", "--workspace", "--test", "conformance", "--"]).args(arguments);
    run(cargo.env("CONFORMANCE_FABRIC", "1"))
}
