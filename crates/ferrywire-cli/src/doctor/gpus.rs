//! The GPU drivers, and the trials of each kind of GPU memory.

use std::path::Path;

use super::child::Children;
use super::devices::{self, Gpu};
use super::finding::{Finding, Group, Status};
use super::host;
use super::trial::Trial;

/// The kinds by their names in `perf -m`, each with the paths that are best for it.
const KINDS: [(&str, &str, &[&str]); 9] = [
    ("cuda", "cudaMalloc", &["gpu_ipc"]),
    ("cuda-async", "cudaMallocAsync", &["gpu_bounce"]),
    ("cuda-vmm", "cuMemMap", &["gpu_bounce"]),
    ("cuda-managed", "cudaMallocManaged", &["gpu_bounce"]),
    ("cuda-pinned", "cudaMallocHost", &["cma"]),
    ("rocm", "hipMalloc", &["gpu_ipc"]),
    ("rocm-async", "hipMallocAsync", &["gpu_bounce", "gpu_ipc"]),
    ("rocm-managed", "hipMallocManaged", &["gpu_bounce"]),
    ("rocm-pinned", "hipHostMalloc", &["cma"]),
];

const DRIVER_REMEDY: &str = "See that nvidia-smi or rocminfo works, that the driver's library is \
    on the loader's path, and that CUDA_VISIBLE_DEVICES or HIP_VISIBLE_DEVICES names a GPU";
const IPC_REMEDY: &str = "Let two processes share the GPU (compute mode DEFAULT, or MPS), with \
    memory to spare. In a container, GPU IPC may need --ipc=host and --pid=host";
const PEER_REMEDY: &str = "Both GPUs must be free to use, with peer access between them: see \
    nvidia-smi topo -p2p r, or rocm-smi --showtopo";

pub fn find(children: &Children) -> (Vec<Gpu>, Finding) {
    let finding = |status, detail| Group::Gpu.finding("driver", status, detail);
    let none = match devices::gpus(children) {
        Ok(Ok(gpus)) => {
            let names = gpus.iter().map(|gpu| format!("{}:{} {}", gpu.vendor, gpu.index, gpu.name));
            let found = finding(Status::Ok, Vec::from_iter(names).join(", "));
            return (gpus, found);
        }
        Ok(Err(why)) if !has_device_file() => finding(Status::Absent, why),
        Ok(Err(why)) => finding(Status::Warning, why).mend(DRIVER_REMEDY),
        Err(error) => {
            finding(Status::Failed, format!("starting it failed: {error:#}")).mend(DRIVER_REMEDY)
        }
    };
    (Vec::new(), none)
}

/// Each kind on a vendor's first GPU, and device memory from there to each of the others.
pub fn check(children: &Children, gpus: &[Gpu], shm_works: bool) -> impl Iterator<Item = Finding> {
    let trial = |name: String, what, memory: &str, expected, remedy: &str| Trial {
        group: Group::Gpu,
        name,
        what,
        flags: format!("-t tag_lat -s 4M -m {memory}"),
        transports: "sm,cuda,rocm",
        port: None,
        expected,
        // HIP does not tell pool memory from other, so the library learns it from this refusal.
        foreseen: (memory == "rocm-async").then_some("hipIpcGetMemHandle"),
        remedy: remedy.into(),
    };
    let mut trials = Vec::new();
    for Gpu { vendor, index, .. } in gpus {
        if *index > 0 {
            let (name, what) =
                (format!("{vendor}:{index}"), format!("4 MiB to and from {vendor}:0"));
            let memory = format!("{vendor} -a {vendor}:0,{name}");
            trials.push(trial(name, what, &memory, &["gpu_ipc"][..], PEER_REMEDY));
            continue;
        }
        for (kind, call, expected) in KINDS.into_iter().filter(|kind| kind.0.starts_with(vendor)) {
            let remedy = if expected == ["cma"] { host::cma_remedy() } else { IPC_REMEDY };
            trials.push(trial(kind.into(), format!("4 MiB from {call}"), kind, expected, remedy));
        }
    }
    trials.into_iter().map(move |trial| trial.run_beside_shm(children, shm_works))
}

fn has_device_file() -> bool {
    ["/dev/nvidiactl", "/dev/kfd"].iter().any(|file| Path::new(file).exists())
}
