//! The install tree that this command is part of. It can be anywhere, and can be moved.

use std::env;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

pub struct Tree {
    pub command: PathBuf,
    /// The folder of `libucp.so.0` and its companions.
    pub libraries: PathBuf,
}

impl Tree {
    /// Fails where the loader would only warn, and then run the program on UCX.
    pub fn locate() -> Result<Self> {
        let command = env::current_exe().context("cannot find the ferrywire command's own file")?;
        let root = command.ancestors().nth(2).unwrap_or("/".as_ref());
        let tree = Self { libraries: root.join("lib"), command };
        let libucp = tree.libucp();
        ensure!(
            libucp.is_file(),
            "{} is missing: keep bin/ and lib/ together, as `cargo xtask dist` builds them",
            libucp.display()
        );
        ensure!(
            !libucp.as_os_str().as_bytes().iter().any(|byte| b" :;".contains(byte)),
            "cannot preload {}: the loader splits paths at spaces, colons and semicolons, so move \
             Ferrywire to a folder without them",
            libucp.display()
        );
        Ok(tree)
    }

    pub fn libucp(&self) -> PathBuf {
        self.libraries.join("libucp.so.0")
    }
}
