//! The install tree that this command is part of. It can be anywhere, and can be moved.

use std::env;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub const LIBUCP: &str = "libucp.so.0";

pub struct Tree {
    pub command: PathBuf,
    /// The folder of `libucp.so.0` and its companions.
    pub libraries: PathBuf,
}

impl Tree {
    /// How to come by a whole tree.
    pub const ADVICE: &str = "Install the command with its libraries, which `cargo install` leaves \
        out: run `pip install .` or `cargo xtask dist` in Ferrywire's source. When moving a dist, \
        keep bin/ and lib/ together";

    /// Fails where the loader would only warn, and then run the program on UCX.
    pub fn locate() -> Result<Self> {
        let tree = Self::find()?.with_context(|| {
            format!("Ferrywire's {LIBUCP} is missing beside this command. {}", Self::ADVICE)
        })?;
        ensure!(
            !tree.libraries.as_os_str().as_bytes().iter().any(|byte| b" :;".contains(byte)),
            "cannot preload {}: the loader splits paths at spaces, colons and semicolons, so move \
             Ferrywire to a folder without them",
            tree.libucp().display()
        );
        Ok(tree)
    }

    /// `None` if the command was installed alone.
    pub fn find() -> Result<Option<Self>> {
        let command = env::current_exe().context("cannot find the ferrywire command's own file")?;
        let prefix = command.ancestors().nth(2).unwrap_or("/".as_ref());
        let folders = ["libexec/ferrywire", "lib"].map(|folder| prefix.join(folder));
        let libraries = folders.into_iter().find(|folder| Self::owns(&folder.join(LIBUCP)));
        Ok(libraries.map(|libraries| Self { command, libraries }))
    }

    /// Whether a library is Ferrywire's. In a prefix that others share, `lib` may hold UCX's.
    pub fn owns(library: &Path) -> bool {
        library.is_file() && library.with_file_name("libucp.ferrywire").is_file()
    }

    pub fn libucp(&self) -> PathBuf {
        self.libraries.join(LIBUCP)
    }
}
