//! A setting as it was given, and where.

use std::fmt;
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Variable {
    /// In full, such as `MPI_UCX_TLS`.
    pub(super) name: String,
    pub(super) value: String,
    pub(super) source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Source {
    /// With the number of the line.
    File(PathBuf, usize),
    Environment,
    Program,
}

/// A setting that was refused. It names the variable, the value and what is allowed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid setting {variable}: expected {expected}")]
pub struct ConfigError {
    variable: Variable,
    expected: &'static str,
}

impl Variable {
    pub(super) fn refuse(&self, expected: &'static str) -> ConfigError {
        ConfigError { variable: self.clone(), expected }
    }
}

impl fmt::Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={:?}", self.name, self.value)?;
        if let Source::File(..) = self.source { write!(f, " in {}", self.source) } else { Ok(()) }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path, line) => write!(f, "{}:{line}", path.display()),
            Self::Environment => f.write_str("the environment"),
            Self::Program => f.write_str("the program"),
        }
    }
}
