//! The outcome of one check, which is also its JSON.

use std::fmt;

use serde::Serialize;

#[derive(Serialize)]
pub struct Finding {
    pub group: Group,
    pub name: String,
    pub status: Status,
    pub detail: String,
    pub remedy: Option<String>,
    /// What carried a trial's bytes, the busiest first.
    pub paths: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Group {
    Host,
    Gpu,
    Rdma,
    Limits,
    Settings,
    Installed,
    Hosts,
    Pair,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    /// Jobs run, but more slowly or at a smaller size than they could.
    Warning,
    Failed,
    /// The machine has no such thing, which is no fault.
    Absent,
}

impl Group {
    pub fn title(self) -> &'static str {
        match self {
            Self::Host => "Host memory",
            Self::Gpu => "GPU memory",
            Self::Rdma => "RDMA",
            Self::Limits => "Limits",
            Self::Settings => "Settings",
            Self::Installed => "Installed",
            Self::Hosts => "Hosts",
            Self::Pair => "Between them",
        }
    }

    pub fn finding(self, name: &str, status: Status, detail: impl Into<String>) -> Finding {
        let (name, detail) = (name.into(), detail.into());
        Finding { group: self, name, status, detail, remedy: None, paths: Vec::new() }
    }
}

impl Finding {
    /// Adds what to do, unless all is well.
    pub fn mend(self, remedy: impl Into<String>) -> Self {
        Self { remedy: (self.status != Status::Ok).then(|| remedy.into()), ..self }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = match self.status {
            Status::Ok => "ok",
            Status::Warning => "WARNING",
            Status::Failed => "FAILED",
            Status::Absent => "absent",
        };
        writeln!(f, "  {status:<8} {:<14} {}", self.name, self.detail)?;
        self.remedy.iter().try_for_each(|remedy| writeln!(f, "{:25} -> {remedy}", ""))
    }
}
