//! Compiles the C suite against UCX's packaged headers and libraries, and runs its cases.
//!
//! The one binary has no search path of its own: `LD_LIBRARY_PATH` decides which library it meets.
//! Its ranks set their own deadline.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use crate::case::Case;
use crate::{Run, Stack, privileges, rdma};

const EXIT_SKIP: i32 = 77;

/// What `cargo xtask test` has prepared.
pub struct Folders {
    ucx: PathBuf,
    ferrywire: PathBuf,
    simulated_driver: PathBuf,
}

pub struct Program {
    binary: PathBuf,
    folders: Folders,
}

pub enum Verdict {
    /// With what the ranks printed.
    Pass(String),
    Skip(String),
}

impl Folders {
    /// The error is the name of a variable that is not set.
    pub fn from_env() -> Result<Self, &'static str> {
        let folder = |name| env::var_os(name).map(PathBuf::from).ok_or(name);
        Ok(Self {
            ucx: folder("FERRYWIRE_UCX")?,
            ferrywire: folder("FERRYWIRE_LIB_DIR")?,
            simulated_driver: folder("FERRYWIRE_SIM_DIR")?,
        })
    }
}

impl Program {
    pub fn build(folders: Folders) -> Result<Self> {
        let binary = Path::new(env!("CARGO_TARGET_TMPDIR")).join("conformance");
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/c").canonicalize()?;
        let mut sources = Vec::new();
        for entry in fs::read_dir(&root)?.chain(fs::read_dir(root.join("harness"))?) {
            sources.push(entry?.path());
        }
        let modified = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
        if sources.iter().any(|source| modified(source) >= modified(&binary)) {
            sources.retain(|source| source.extension().is_some_and(|extension| extension == "c"));
            compile(&sources, &folders.ucx, &binary)?;
        }
        Ok(Self { binary, folders })
    }

    pub fn cases(&self) -> Result<Vec<Case>> {
        let wrapper = words_of("CONFORMANCE_WRAPPER");
        let listing = succeed(self.command(Stack::Ucx, false, &wrapper)?.arg("--traits"))?;
        listing.lines().map(str::parse).collect()
    }

    /// A failure holds the command line, to be run again by hand, and all that the ranks printed.
    pub fn run(&self, run: &Run, reports: &Path) -> Result<Verdict> {
        let mut wrapper = Vec::new();
        if let Some(commands) = run.path.cards {
            wrapper.push(self.folders.simulated_driver.join("verbs/simulated-fabric").into());
            wrapper.extend(commands.iter().chain(&["--"]).map(OsString::from));
        }
        wrapper.extend(words_of("CONFORMANCE_WRAPPER"));
        let mut command = self.command(run.stack, privileges::are_needed(run), &wrapper)?;
        command.envs(rdma::ports(run.path).map(|ports| ("UCX_NET_DEVICES", format!("lo,{ports}"))));
        if run.stack == Stack::Ucx && run.path.cards.is_some() {
            let Some(folder) = env::var_os("FERRYWIRE_UCX_VERBS").map(PathBuf::from) else {
                return Ok(Verdict::Skip("FERRYWIRE_UCX_VERBS names no UCX that has verbs".into()));
            };
            if let Some(reason) = rdma::fails_on_ucx(&run.case.name) {
                return Ok(Verdict::Skip(reason.into()));
            }
            let nodes = self.folders.simulated_driver.join("verbs/device_nodes.so");
            command.env("LD_LIBRARY_PATH", folder.join("lib")).env("LD_PRELOAD", nodes);
        }
        command.args(words_of("CONFORMANCE_OPTIONS"));
        command.arg(&run.case.name).args(run.path.options).envs(run.path.settings.iter().copied());
        if run.stack == Stack::SimulatedCuda {
            command.arg("--gpu").env("FERRYWIRE_SIM_STRICT", "1");
        }
        if run.stack == Stack::SimulatedRocm {
            command.args((!run.path.has_two_vendors()).then_some("--rocm"));
            // With no /dev/kfd, this is what makes the library watch for a runtime that is loaded late.
            command
                .env("ROCM_PATH", &self.folders.simulated_driver)
                .env("FERRYWIRE_SIM_STRICT", "1");
        }
        let output = command.env("FERRYWIRE_REPORT", reports).output()?;
        let printed = String::from_utf8_lossy(&output.stdout);
        let skipped = printed.lines().find_map(|line| line.strip_prefix("SKIP "));
        match (output.status.code(), skipped) {
            (Some(0), None) if printed.lines().any(|line| line == "PASS") => {
                Ok(Verdict::Pass(printed.into_owned()))
            }
            (Some(EXIT_SKIP), Some(reason)) => Ok(Verdict::Skip(reason.to_owned())),
            _ => {
                let logged = String::from_utf8_lossy(&output.stderr);
                bail!("{command:?}\n{printed}{logged}{}", output.status)
            }
        }
    }

    /// `wrapper` is a program that runs the binary, with its options.
    pub fn command(&self, stack: Stack, privileged: bool, wrapper: &[OsString]) -> Result<Command> {
        let Folders { ucx, ferrywire, simulated_driver } = &self.folders;
        let libraries = match stack {
            Stack::Ucx => ucx.join("lib").into(),
            Stack::Host => ferrywire.into(),
            Stack::SimulatedCuda => env::join_paths([ferrywire, simulated_driver])?,
            Stack::SimulatedRocm => {
                env::join_paths([ferrywire, simulated_driver, &simulated_driver.join("lib")])?
            }
        };
        let mut command = privileges::launcher(privileged);
        command.args(wrapper).arg(&self.binary);
        // The developer's own settings would change the path under test.
        command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
        // An emulated guest needs longer than the default.
        let deadline = env::var_os("CONFORMANCE_DEADLINE");
        command.envs(deadline.map(|seconds| ("CONFORMANCE_DEADLINE", seconds)));
        command.env("LD_LIBRARY_PATH", libraries).env("UCX_NET_DEVICES", "lo");
        Ok(command)
    }
}

fn words_of(variable: &str) -> Vec<OsString> {
    env::var(variable).unwrap_or_default().split_whitespace().map(Into::into).collect()
}

fn compile(sources: &[PathBuf], ucx: &Path, binary: &Path) -> Result<()> {
    let compiler = env::var("CC").unwrap_or_default();
    let mut words = compiler.split_whitespace();
    let mut cc = Command::new(words.next().unwrap_or("cc"));
    cc.args(words).args(["-std=gnu11", "-O2", "-g", "-Wall", "-Werror=implicit", "-pthread"]);
    cc.arg("-isystem").arg(ucx.join("include")).args(sources).arg("-o").arg(binary);
    cc.arg("-L").arg(ucx.join("lib")).args(["-lucp", "-lucs", "-ldl"]);
    cc.arg(format!("-Wl,-rpath-link,{}", ucx.join("lib").display()));
    succeed(&mut cc).map(drop)
}

/// Returns what the command printed. Its diagnostics go to the terminal.
fn succeed(command: &mut Command) -> Result<String> {
    command.stderr(Stdio::inherit());
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed ({})", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
