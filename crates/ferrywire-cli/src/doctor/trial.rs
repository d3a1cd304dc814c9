//! One path's trial: a few checked iterations of `ferrywire perf` between two processes.
//!
//! The two are siblings, as the ranks of a job are. A parent may reach into its child where
//! siblings may not reach into each other.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;

use super::child::{Children, Output};
use super::finding::{Finding, Group, Status};

pub struct Trial {
    pub group: Group,
    pub name: String,
    /// What is moved, as the subject of a sentence.
    pub what: String,
    /// The flags of `perf` that choose the test. Between two hosts, none chooses [`super::dial`].
    pub flags: String,
    /// `UCX_TLS`. Between two hosts it may be empty, which keeps the user's.
    pub transports: &'static str,
    /// An RDMA port. On one host, sockets stay on loopback either way.
    pub port: Option<String>,
    /// The paths that may be the busiest, or none if any may.
    pub expected: &'static [&'static str],
    /// Part of a warning that a sound machine gives too.
    pub foreseen: Option<&'static str>,
    pub remedy: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Measurement {
    paths: Vec<String>,
    size: usize,
    latency_us: f64,
    bytes_per_second: f64,
}

impl Trial {
    /// For a path that lies beside shared memory, whose failure it would only repeat.
    pub fn run_beside_shm(self, children: &Children, shm_works: bool) -> Finding {
        if shm_works {
            return self.run(children);
        }
        self.group.finding(&self.name, Status::Absent, "not tried, since it needs shm")
    }

    pub fn run(self, children: &Children) -> Finding {
        match self.exchange(children) {
            Ok((leader, follower)) => self.judge(leader, follower),
            Err(error) => self.judge(Err(error), None),
        }
    }

    /// From what the two ranks have said. The follower may not have ended.
    pub fn judge(self, leader: Result<Output>, follower: Option<Result<Output>>) -> Finding {
        let (group, name, what) = (self.group, &self.name, &self.what);
        let (measurement, warnings) = match self.read(leader, follower) {
            Ok(outcome) => outcome,
            Err(error) => {
                let detail = format!("{what} failed: {error:#}");
                return group.finding(name, Status::Failed, detail).mend(self.remedy);
            }
        };
        let Measurement { paths, size, latency_us, bytes_per_second } = measurement;
        // The trials on one host are too short to time.
        let speed = match (group, size) {
            (Group::Pair, 1..=1024) => format!(" in {latency_us:.1} us"),
            (Group::Pair, 1025..) => format!(" at {:.2} GB/s", bytes_per_second / 1e9),
            _ => String::new(),
        };
        let mut detail = vec![format!("{what} arrived by {}{speed}", paths.join(" and "))];
        let as_expected = self.expected.is_empty()
            || paths.first().is_some_and(|path| self.expected.contains(&&**path));
        if !as_expected && warnings.is_empty() {
            detail.push(format!("expected {}", self.expected.join(" or ")));
        }
        detail.extend(warnings);
        let status = if detail.len() == 1 { Status::Ok } else { Status::Warning };
        Finding { paths, ..group.finding(name, status, detail.join("; ")).mend(self.remedy) }
    }

    fn exchange(&self, children: &Children) -> Result<(Result<Output>, Option<Result<Output>>)> {
        let devices = self.port.as_ref().map_or("lo".into(), |port| format!("lo,{port}"));
        let start = |flags: &str, socket: UnixStream| {
            let mut command = children.unset_ferrywire();
            command.arg("perf").args(flags.split(' '));
            command.env("UCX_TLS", self.transports).env("UCX_NET_DEVICES", &devices);
            children.start(command, OwnedFd::from(socket).into())
        };
        let (one, other) = UnixStream::pair().context("cannot make a pair of sockets")?;
        let follower = start("--child", one)?;
        let leader = start(&format!("--sibling --json -w 2 -n 4 {}", self.flags), other)?;
        Ok((leader.finish(), follower.finish_soon()))
    }

    /// The result, and both ranks' warnings.
    fn read(
        &self,
        leader: Result<Output>,
        follower: Option<Result<Output>>,
    ) -> Result<(Measurement, Vec<String>)> {
        let (ours, theirs) = match (leader, follower.transpose()) {
            (Ok(ours), Ok(theirs)) => (ours, theirs),
            (Err(ours), Err(theirs)) if ours.to_string() != theirs.to_string() => {
                return Err(anyhow!("{ours:#}; the other rank: {theirs:#}"));
            }
            (Err(error), _) | (_, Err(error)) => return Err(error),
        };
        let measurement: Measurement =
            serde_json::from_str(&ours.text).context("cannot read the result")?;
        let mut warnings = ours.remarks;
        warnings.extend(theirs.into_iter().flat_map(|theirs| theirs.remarks));
        warnings.retain(|warning| self.foreseen.is_none_or(|part| !warning.contains(part)));
        warnings.sort();
        warnings.dedup();
        Ok((measurement, warnings))
    }
}
