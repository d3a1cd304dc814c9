//! A case as `conformance --traits` lists it. `tests/c/harness/harness.h` explains the traits.

use std::str::FromStr;

use anyhow::{Context, Error, Result, bail};

#[derive(Clone)]
pub struct Case {
    pub name: String,
    traits: Vec<Trait>,
    /// Paths that the reports must show, and `fallback` if they must show one.
    pub proves: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trait {
    Ucx,
    Pair,
    Kinds,
    AnyToAny,
    Bulk,
    Once,
    Bare,
    Gpu,
    Silent,
    OneSided,
    Rocm,
    Card,
    Fabric,
}

impl Case {
    pub fn is(&self, wanted: Trait) -> bool {
        self.traits.contains(&wanted)
    }

    pub fn takes_gpu_memory(&self) -> bool {
        self.is(Trait::Gpu) || self.is(Trait::Kinds) || self.is(Trait::AnyToAny)
    }
}

impl FromStr for Case {
    type Err = Error;

    /// Reads `NAME TRAIT... [: PROOF...]`.
    fn from_str(line: &str) -> Result<Self> {
        let (head, proves) = line.split_once(':').unwrap_or((line, ""));
        let mut words = head.split_whitespace();
        Ok(Self {
            name: words.next().context("a case has no name")?.to_owned(),
            traits: words.map(str::parse).collect::<Result<_>>()?,
            proves: proves.split_whitespace().map(str::to_owned).collect(),
        })
    }
}

impl FromStr for Trait {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        Ok(match word {
            "ucx" => Self::Ucx,
            "pair" => Self::Pair,
            "kinds" => Self::Kinds,
            "any-to-any" => Self::AnyToAny,
            "bulk" => Self::Bulk,
            "once" => Self::Once,
            "bare" => Self::Bare,
            "gpu" => Self::Gpu,
            "silent" => Self::Silent,
            "one-sided" => Self::OneSided,
            "rocm" => Self::Rocm,
            "card" => Self::Card,
            "fabric" => Self::Fabric,
            _ => bail!("unknown trait {word}"),
        })
    }
}
