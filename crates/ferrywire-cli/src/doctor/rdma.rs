//! The RDMA ports: why some cannot be used, and a trial of each of the others.

use std::fs;
use std::path::{Path, PathBuf};

use super::child::Children;
use super::devices::{self, Gpu};
use super::finding::{Finding, Group, Status};
use super::trial::Trial;

const PORT_REMEDY: &str = "See that ibv_rc_pingpong works on this port, and that ulimit -l is \
    unlimited. A RoCE port needs an IP address on its interface";
const GPU_REMEDY: &str = "The card must be able to register GPU memory: use a driver with dma-buf \
    (NVIDIA's open kernel modules), or load nvidia-peermem";

/// The ports that the library would use, and a finding for each that only the kernel knows.
pub fn find(children: &Children) -> (Vec<String>, Vec<Finding>) {
    let mut command = children.unset_ferrywire();
    command.env("UCX_TLS", "rc,ofi");
    let (resources, output) = match devices::resources(children, command) {
        Ok(listed) => listed,
        Err(error) => {
            let detail = format!("listing them failed: {error:#}");
            let failed = Group::Rdma.finding("ports", Status::Failed, detail);
            return (Vec::new(), vec![failed.mend("See that ibv_devinfo works")]);
        }
    };
    let fabric = resources.iter().find(|resource| resource.transport == "ofi");
    let fabric = fabric.map(|resource| try_libfabric(children, &resource.device));
    let ports = resources.into_iter().filter(|resource| resource.transport == "rc_verbs");
    let usable: Vec<_> = ports.map(|resource| resource.device).collect();
    let others = kernel_ports()
        .into_iter()
        .filter(|(name, state)| !usable.contains(name) && (fabric.is_none() || state != "ACTIVE"));
    let mut findings: Vec<_> =
        others.map(|(name, state)| unusable(&name, &state, &output.notes)).collect();
    findings.extend(fabric);
    if usable.is_empty() && findings.is_empty() {
        let detail = "no RDMA device, so TCP joins this machine to others";
        findings.push(Group::Rdma.finding("ports", Status::Absent, detail));
    }
    (usable, findings)
}

/// Host memory through each port, and each vendor's GPU memory through the fastest.
pub fn check(children: &Children, ports: &[String], gpus: &[Gpu]) -> impl Iterator<Item = Finding> {
    let trial = |name: String, port: &String, memory: &str, remedy: &str| Trial {
        group: Group::Rdma,
        name,
        what: format!("512 KiB of {memory} memory"),
        flags: format!("-t tag_lat -s 512k -m {memory}"),
        transports: "rc",
        port: Some(port.clone()),
        expected: &["verbs_rdma"],
        foreseen: None,
        remedy: remedy.into(),
    };
    let mut trials: Vec<_> =
        ports.iter().map(|port| trial(port.clone(), port, "host", PORT_REMEDY)).collect();
    for Gpu { vendor, .. } in gpus.iter().filter(|gpu| gpu.index == 0) {
        let first = ports.first();
        trials
            .extend(first.map(|port| trial(format!("{port}/{vendor}"), port, vendor, GPU_REMEDY)));
    }
    trials.into_iter().map(|trial| trial.run(children))
}

fn try_libfabric(children: &Children, device: &str) -> Finding {
    let trial = Trial {
        group: Group::Rdma,
        name: format!("{device}/libfabric"),
        what: "512 KiB of host memory".into(),
        flags: "-t tag_lat -s 512k".into(),
        transports: "ofi",
        port: Some(device.into()),
        expected: &["fabric_rma"],
        foreseen: None,
        remedy: "See that fi_pingpong works on this card, and that ulimit -l is unlimited".into(),
    };
    trial.run(children)
}

fn unusable(name: &str, state: &str, notes: &[String]) -> Finding {
    let finding = |status, detail: &str| Group::Rdma.finding(name, status, detail);
    if state != "ACTIVE" {
        // Many cards have a port that nobody has plugged in.
        finding(Status::Absent, &format!("the port is {state}"))
            .mend("To use it, check its cable, its interface, and InfiniBand's subnet manager")
    } else if !Path::new("/dev/infiniband").exists() {
        finding(Status::Warning, "the port is active, but /dev/infiniband is missing")
            .mend("Load ib_uverbs, or pass the devices in (Docker: --device /dev/infiniband)")
    } else {
        let detail = [&["the port is active, but cannot be used".into()], notes].concat();
        finding(Status::Warning, &detail.join("; ")).mend(
            "Install rdma-core 32 or later with this card's provider (Debian: ibverbs-providers). \
             EFA and iWARP cards need libfabric with their provider",
        )
    }
}

/// Each port's name and state, such as `mlx5_0:1` and `DOWN`.
fn kernel_ports() -> Vec<(String, String)> {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let mut found = Vec::new();
    for card in entries("/sys/class/infiniband".into()) {
        for port in entries(card.path().join("ports")) {
            let name = format!("{}:{}", card.file_name().display(), port.file_name().display());
            let state = fs::read_to_string(port.path().join("state")).unwrap_or_default();
            found.push((name, state.split_whitespace().last().unwrap_or("unknown").into()));
        }
    }
    found.sort();
    found
}
