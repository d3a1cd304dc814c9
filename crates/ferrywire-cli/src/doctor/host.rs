//! The trials of the paths that host memory takes.

use std::iter;

use super::child::Children;
use super::finding::{Finding, Group, Status};
use super::limits;
use super::trial::Trial;

pub fn check(children: &Children) -> impl Iterator<Item = Finding> {
    let trial = |expected: &'static [&str; 1], what: &str, flags: &str, remedy: &str| Trial {
        group: Group::Host,
        name: expected[0].into(),
        what: what.into(),
        flags: flags.into(),
        transports: "sm",
        port: None,
        expected,
        foreseen: None,
        remedy: remedy.into(),
    };
    let shm = "Allow memfd_create and Unix sockets, and see the limits below. Until then, \
        UCX_TLS=tcp,self avoids shared memory";
    let mapped = "Mount /proc, and let processes of one user open each other's /proc/PID/fd";
    let tcp = "Bring loopback up (ip link set lo up), and let the firewall pass its connections";
    let shm = trial(&["shm"], "1 KiB messages", "-t tag_lat -s 1k", shm).run(children);
    let shm_works = shm.status != Status::Failed;
    let beside = [
        trial(&["cma"], "1 MiB messages", "-t tag_lat -s 1M", cma_remedy()),
        trial(&["mapped"], "64 KiB puts", "-t ucp_put_bw -s 64k", mapped),
    ];
    let tcp =
        Trial { transports: "tcp", ..trial(&["tcp"], "1 MiB messages", "-t tag_lat -s 1M", tcp) };
    let beside = beside.into_iter().map(move |trial| trial.run_beside_shm(children, shm_works));
    iter::once(shm).chain(beside).chain(iter::once_with(|| tcp.run(children)))
}

pub fn cma_remedy() -> &'static str {
    match limits::ptrace_scope() {
        Some(2) => "Let ranks attach to each other: sysctl kernel.yama.ptrace_scope=1",
        Some(3) => "Set kernel.yama.ptrace_scope=1 in /etc/sysctl.d, and reboot",
        _ => {
            "Allow process_vm_readv and process_vm_writev (Docker: --cap-add SYS_PTRACE). Until \
             then, UCX_TLS=^cma avoids them"
        }
    }
}
