//! The checks between two hosts, under the settings that a job there would have.
//!
//! The two doctors swap their facts, from which each works out the same list of trials. For each trial they make one more
//! connection, hand it to a child, and swap what the children said. So both print the same findings, and neither takes orders.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result, anyhow, ensure};
use ferrywire::Config;
use serde::{Deserialize, Serialize};

use super::child::{Children, Output};
use super::devices::{self, Gpu, Resource};
use super::finding::{Finding, Group, Status};
use super::partner::Partner;
use super::trial::Trial;

const TCP_REMEDY: &str = "Let the firewall pass connections between the hosts: open a range of \
    ports, and name it in UCX_TCP_PORT_RANGE. See that UCX_NET_DEVICES has an interface that joins them";
const FABRIC_REMEDY: &str = "Run ferrywire doctor on each host alone. A fabric may need the site's \
    UCX_IB_GID_INDEX, UCX_IB_TRAFFIC_CLASS, UCX_IB_SL or UCX_IB_PKEY";
/// The settings in which two sound hosts may differ.
const LOCAL_SETTINGS: [&str; 4] = ["NET_DEVICES", "IB_GID_INDEX", "LOG_LEVEL", "LOG_FILE"];

#[derive(Serialize, Deserialize)]
struct Host {
    name: String,
    system: String,
    /// Those that are not at their defaults, by name without `UCX_`.
    settings: BTreeMap<String, String>,
    /// What they allow, and the warnings that they draw; or why they allow nothing.
    resources: Result<(Vec<Resource>, Vec<String>), String>,
    gpus: Vec<Gpu>,
}

/// A trial, and each host's part in it. The client is host 0.
struct Round {
    trial: Trial,
    /// The host that sends. A trial's port is one of its own.
    leader: usize,
}

/// Gives `found` each finding as it is made.
pub fn check(
    children: &Children,
    mut partner: Partner,
    mut found: impl FnMut(Finding) -> Result<()>,
) -> Result<()> {
    let versions = partner.swap(String::from(env!("CARGO_PKG_VERSION")))?;
    ensure!(versions[0] == versions[1], "the hosts have Ferrywire {}", versions.join(" and "));
    let hosts = partner.swap(Host::find(children))?;
    for (host, role) in hosts.iter().zip(["client", "server"]) {
        found(host.finding(role))?;
    }
    found(compare_settings(&hosts))?;
    if hosts.iter().any(|host| host.resources.is_err()) {
        return Ok(());
    }
    for round in rounds(&hosts) {
        let (own, connection) = (partner.index(), partner.connect_again()?);
        let said = round.play(children, own, &hosts[own], connection);
        let mut said = partner.swap(said.map_err(|error| format!("{error:#}")))?;
        said.rotate_left(round.leader);
        let [leader, follower] = said.map(|said| said.map_err(|why| anyhow!(why)));
        found(round.trial.judge(leader, Some(follower)))?;
    }
    Ok(())
}

impl Host {
    fn find(children: &Children) -> Self {
        let system = rustix::system::uname();
        let [name, kernel, machine] =
            [system.nodename(), system.release(), system.machine()].map(|at| at.to_string_lossy());
        let made = Config::from_env().unwrap_or_default().sources().into_iter();
        let made = made.filter(|setting| setting.has_effect && !setting.is_default());
        let resources = devices::resources(children, children.ferrywire());
        Self {
            name: name.into(),
            system: format!("Ferrywire {}, Linux {kernel} {machine}", env!("CARGO_PKG_VERSION")),
            settings: made.map(|setting| (setting.name, setting.value)).collect(),
            resources: resources
                .map(|(all, said)| (all, said.remarks))
                .map_err(|at| format!("{at:#}")),
            gpus: devices::gpus(children).ok().and_then(Result::ok).unwrap_or_default(),
        }
    }

    /// What can join it to another host.
    fn networks(&self) -> impl Iterator<Item = &Resource> {
        let all = self.resources.iter().flat_map(|(all, _)| all);
        all.filter(|at| !["memory", "cuda", "rocm"].contains(&&*at.device))
    }

    fn devices(&self, transport: &str) -> Vec<&str> {
        self.networks().filter(|at| at.transport == transport).map(|at| &*at.device).collect()
    }

    fn finding(&self, role: &str) -> Finding {
        let networks = self.networks().map(|at| format!("{} {}", at.transport, at.device));
        let gpus = self.gpus.chunk_by(|one, other| one.name == other.name);
        let settings = self.settings.iter().map(|(name, value)| format!("UCX_{name}={value}"));
        let (status, remarks) = match &self.resources {
            Ok((_, warnings)) if warnings.is_empty() => (Status::Ok, String::new()),
            Ok((_, warnings)) => (Status::Warning, warnings.join("; ")),
            Err(error) => (Status::Failed, error.clone()),
        };
        let mut parts = vec![
            format!("{}: {}", self.name, self.system),
            Vec::from_iter(networks).join(", "),
            Vec::from_iter(gpus.map(|all| format!("{} x {}", all.len(), all[0].name))).join(", "),
            Vec::from_iter(settings).join(" "),
            remarks,
        ];
        parts.retain(|part| !part.is_empty());
        Group::Hosts
            .finding(role, status, parts.join("; "))
            .mend("Run ferrywire doctor there alone")
    }
}

fn compare_settings([client, server]: &[Host; 2]) -> Finding {
    let mut names = Vec::from_iter(client.settings.keys().chain(server.settings.keys()));
    names.retain(|&name| {
        !LOCAL_SETTINGS.contains(&&**name) && client.settings.get(name) != server.settings.get(name)
    });
    let mut names = Vec::from_iter(names.into_iter().map(|name| format!("UCX_{name}")));
    names.sort();
    names.dedup();
    let (status, detail) = match &names[..] {
        [] => (Status::Ok, "the hosts agree".into()),
        names => (Status::Warning, format!("the hosts differ in {}", names.join(", "))),
    };
    Group::Hosts
        .finding("settings", status, detail)
        .mend("ferrywire info -c says where each is set")
}

fn rounds(hosts: &[Host; 2]) -> Vec<Round> {
    let both = |has: &dyn Fn(&Host) -> bool| hosts.iter().all(has);
    let has_fabric = both(&|host| host.networks().any(|at| at.transport != "tcp"));
    let round = |name: &str, what: &str, flags: &str| Round {
        trial: Trial {
            group: Group::Pair,
            name: name.into(),
            what: what.into(),
            flags: flags.into(),
            transports: "",
            port: None,
            expected: &[],
            foreseen: None,
            remedy: if has_fabric { FABRIC_REMEDY } else { TCP_REMEDY }.into(),
        },
        leader: 0,
    };
    let (short, long) = ("-t tag_lat -s 8 -n 200", "-t tag_bw -s 1M -n 32");
    let mut rounds =
        vec![round("latency", "8 B messages", short), round("bandwidth", "1 MiB messages", long)];
    for vendor in ["cuda", "rocm"] {
        if both(&|host| host.gpus.iter().any(|gpu| gpu.vendor == vendor)) {
            let what = format!("1 MiB messages in {vendor} memory");
            rounds.push(round(vendor, &what, &format!("{long} -m {vendor}")));
        }
    }
    for (index, (name, from)) in
        [("tcp_out", "client"), ("tcp_in", "server")].into_iter().enumerate()
    {
        if both(&|host| !host.devices("tcp").is_empty()) {
            let mut tcp = round(name, &format!("1 MiB on a connection from the {from}"), "");
            (tcp.trial.transports, tcp.trial.expected) = ("tcp", &["tcp"]);
            (tcp.trial.remedy, tcp.leader) = (TCP_REMEDY.into(), index);
            rounds.push(tcp);
        }
        let has_peer = !hosts[1 - index].devices("rc_verbs").is_empty();
        for port in hosts[index].devices("rc_verbs").into_iter().filter(|_| has_peer) {
            let mut rdma = round(port, &format!("1 MiB messages from the {from}"), long);
            (rdma.trial.transports, rdma.trial.expected) = ("rc", &["verbs_rdma"]);
            (rdma.trial.port, rdma.leader) = (Some(port.into()), index);
            rounds.push(rdma);
        }
    }
    rounds
}

impl Round {
    /// The part of `host`, whose index is `own`.
    fn play(
        &self,
        children: &Children,
        own: usize,
        host: &Host,
        connection: TcpStream,
    ) -> Result<Output> {
        let Trial { flags, transports, port, .. } = &self.trial;
        let mut command = children.ferrywire();
        let arguments = match (flags.is_empty(), own == self.leader) {
            (true, true) => "doctor --dial caller",
            (true, false) => "doctor --dial callee",
            (false, true) => &format!("perf --sibling --json -w 8 {flags}"),
            (false, false) => "perf --child",
        };
        command.args(arguments.split(' '));
        // The host's finding has these warnings.
        command.env("UCX_WARN_UNUSED_ENV_VARS", "n").env("UCX_WARN_INVALID_CONFIG", "n");
        command.envs((!transports.is_empty()).then_some(("UCX_TLS", transports)));
        // Spelt out, as two ranks of `perf` otherwise keep to loopback.
        let devices = match port.as_deref().filter(|_| own == self.leader) {
            Some(port) => [vec![port], host.devices("tcp")].concat().join(","),
            None => host.settings.get("NET_DEVICES").map_or("all", String::as_str).into(),
        };
        command.env("UCX_NET_DEVICES", devices);
        let child = children.start(command, OwnedFd::from(connection).into())?;
        child.finish().with_context(|| format!("on {}", host.name))
    }
}
