//! The limits that a trial between two processes is too small to meet.

use std::{fs, thread};

use rustix::process::{Resource, getrlimit};

use super::finding::{Finding, Group, Status};
use super::host;

/// The usual soft limit, which serves the ranks of one machine. A TCP peer takes one more each.
const ENOUGH_DESCRIPTORS: u64 = 1024;

/// What this machine has that makes a limit matter.
#[derive(Clone, Copy)]
pub struct Needs {
    pub gpu: bool,
    pub rdma: bool,
}

pub fn check(needs: Needs, cma_refused: bool) -> [Finding; 6] {
    let locked = "RDMA copies the buffers that it cannot lock";
    let mapped = "GPU drivers reserve far more than they use";
    let shared = "it also bounds shared memory, and with it the library's allocations";
    [
        descriptors(),
        size("locked_memory", Resource::Memlock, needs.rdma.then_some(locked)).mend(
            "ulimit -l unlimited, or memlock in /etc/security/limits.conf (Docker: --ulimit \
             memlock=-1)",
        ),
        size("address_space", Resource::As, needs.gpu.then_some(mapped))
            .mend("ulimit -v unlimited"),
        size("file_size", Resource::Fsize, Some(shared)).mend("ulimit -f unlimited"),
        ptrace(cma_refused),
        cpus(),
    ]
}

/// Yama's setting, if the kernel has Yama.
pub fn ptrace_scope() -> Option<u8> {
    fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").ok()?.trim().parse().ok()
}

fn descriptors() -> Finding {
    let limit = getrlimit(Resource::Nofile);
    let most = limit.current.unwrap_or(u64::MAX);
    let detail = format!("{most}; a peer takes one or two");
    let remedy = match limit.maximum.filter(|&hard| hard >= ENOUGH_DESCRIPTORS) {
        Some(hard) => format!("ulimit -n {hard}"),
        None => "Raise nofile in /etc/security/limits.conf (Docker: --ulimit nofile=65536)".into(),
    };
    finding("descriptors", most >= ENOUGH_DESCRIPTORS, detail).mend(remedy)
}

/// `harm` is what any limit does here.
fn size(name: &str, resource: Resource, harm: Option<&str>) -> Finding {
    match (getrlimit(resource).current, harm) {
        (None, _) => finding(name, true, "unlimited".into()),
        (Some(bytes), None) => finding(name, true, format!("{} KiB", bytes >> 10)),
        (Some(bytes), Some(harm)) => finding(name, false, format!("{} KiB; {harm}", bytes >> 10)),
    }
}

fn ptrace(cma_refused: bool) -> Finding {
    let (fine, detail) = match ptrace_scope() {
        None => (true, "the kernel has no Yama".into()),
        Some(scope @ 0..=1) => (true, scope.to_string()),
        Some(scope) if cma_refused => {
            (false, format!("{scope}, which forbids cross-memory attach"))
        }
        Some(scope) => (true, format!("{scope}; only privileged ranks get cross-memory attach")),
    };
    finding("ptrace_scope", fine, detail).mend(host::cma_remedy())
}

fn cpus() -> Finding {
    let count = thread::available_parallelism().map_or(1, usize::from);
    finding("cpus", count > 1, format!("{count}; a rank that polls needs one to itself"))
        .mend("Widen the affinity or the CPU quota, unless a launcher has bound this process")
}

fn finding(name: &str, fine: bool, detail: String) -> Finding {
    Group::Limits.finding(name, if fine { Status::Ok } else { Status::Warning }, detail)
}
