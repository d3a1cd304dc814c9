//! The tasks that Cargo cannot do alone, run as `cargo xtask TASK`.

mod dist;
mod workspace;

use std::path::Path;

use anyhow::{Result, bail};

use crate::dist::Profile;

const USAGE: &str = "usage: cargo xtask TASK

  dist        build target/dist/bin/ferrywire and the UCX libraries in target/dist/lib
  libs DIR    build the UCX libraries alone into DIR, with debug assertions";

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["dist"] => dist::dist(),
        ["libs", folder] => dist::libraries(Profile::Dev, Path::new(folder)),
        ["help" | "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => bail!("{USAGE}"),
    }
}
