//! Proves from the ranks' `FERRYWIRE_REPORT` files which paths carried a case's bytes.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;

use crate::case::Trait;
use crate::{Run, Stack};

const MEMORY_KINDS: [&str; 6] = ["host", "pinned", "device", "pool", "virtual", "managed"];
/// HIP describes pool and virtual memory as device memory.
const ROCM_MEMORY_KINDS: [&str; 4] = ["host", "pinned", "device", "managed"];

/// One report, or those of all ranks together.
#[derive(Deserialize)]
pub struct Evidence {
    traffic: Vec<Traffic>,
    fallbacks: Vec<Fallback>,
}

#[derive(Deserialize)]
struct Traffic {
    path: String,
    memory: String,
    bytes: u64,
}

#[derive(Deserialize)]
struct Fallback {
    cause: String,
}

impl Evidence {
    /// `None` if no rank wrote a report.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let mut reports = Vec::new();
        for file in fs::read_dir(folder)? {
            let text = fs::read_to_string(file?.path())?;
            reports
                .push(serde_json::from_str(&text).with_context(|| format!("bad report {text}"))?);
        }
        Ok(reports.into_iter().reduce(|mut all: Self, one| {
            all.traffic.extend(one.traffic);
            all.fallbacks.extend(one.fallbacks);
            all
        }))
    }

    pub fn check(&self, run: &Run) -> Result<()> {
        let checked = self.check_case(run).and_then(|()| self.check_path(run));
        checked.map_err(|error| anyhow!("{error}, as the reports show:{self}"))
    }

    fn check_case(&self, Run { stack, case, .. }: &Run) -> Result<()> {
        ensure!(case.is(Trait::Silent) || self.moved(|_| true), "nothing was sent");
        for proof in &case.proves {
            let shown = match proof.as_str() {
                "fallback" => self.fell_back(),
                path => self.moved(|traffic| traffic.path == path),
            };
            ensure!(shown, "{proof} was not used");
        }
        let kinds = match stack {
            Stack::SimulatedCuda => &MEMORY_KINDS[..],
            Stack::SimulatedRocm => &ROCM_MEMORY_KINDS,
            _ => &[],
        };
        if case.is(Trait::AnyToAny) {
            for &kind in kinds {
                ensure!(self.moved(|traffic| traffic.memory == kind), "no {kind} memory was seen");
            }
        }
        Ok(())
    }

    fn check_path(&self, Run { stack, path, case }: &Run) -> Result<()> {
        if case.is(Trait::Once) {
            return Ok(());
        }
        for traffic in &self.traffic {
            ensure!(path.allowed.contains(&&*traffic.path), "{} was used", traffic.path);
        }
        let has_scheme = path.settings.iter().any(|&(name, _)| name == "UCX_RNDV_SCHEME");
        let is_unproved = (has_scheme || path.serves_accesses()) && case.is(Trait::OneSided);
        if case.is(Trait::Bulk) && !is_unproved {
            let (memory, wanted) = match stack {
                Stack::SimulatedCuda | Stack::SimulatedRocm => ("device", path.device_bulk),
                _ => ("host", path.host_bulk),
            };
            let shown = self.moved(|traffic| traffic.path == wanted && traffic.memory == memory);
            ensure!(shown, "{wanted} carried no {memory} memory");
            if *stack == Stack::Host {
                ensure!(self.fell_back() == path.falls_back, "fallbacks are not as expected");
            }
        }
        Ok(())
    }

    fn moved(&self, wanted: impl Fn(&Traffic) -> bool) -> bool {
        self.traffic.iter().any(|traffic| traffic.bytes > 0 && wanted(traffic))
    }

    fn fell_back(&self) -> bool {
        self.fallbacks.iter().any(|fallback| !fallback.cause.is_empty())
    }
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let traffic = self.traffic.iter().map(|at| format!("{} over {}", at.memory, at.path));
        let fallbacks = self.fallbacks.iter().map(|at| format!("fell back: {}", at.cause));
        let lines: BTreeSet<_> = traffic.chain(fallbacks).collect();
        lines.iter().try_for_each(|line| write!(f, "\n  {line}"))
    }
}
