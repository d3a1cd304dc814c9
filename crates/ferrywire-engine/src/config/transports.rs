//! `UCX_TLS`: UCX's transport names and aliases, mapped to our paths.
//!
//! A name stands for a set of UCX's transports, and a path is on while any transport that could do
//! its job is. So `^posix` keeps shared memory, as it does in UCX, which then uses `sysv`.

use std::collections::BTreeMap;

use super::values::List;
use crate::kinds::Vendor;

pub(super) const EXPECTED: &str = "all, or transports such as self, sm, shm, mm, posix, sysv, cma, \
    cuda, cuda_ipc, cuda_copy, rocm, tcp, ib, rc, ud and dc, after one leading ^ to exclude them";

/// The ways in which bytes may travel between peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transports {
    /// From a worker to itself.
    pub loopback: bool,
    /// Shared-memory rings.
    pub shm: bool,
    /// Cross-memory attach, between processes of one machine.
    pub cma: bool,
    /// Direct GPU copies, between processes of one machine.
    pub gpu_ipc: bool,
    /// The same for ROCm memory, which `gpu_ipc` does not govern.
    pub rocm_ipc: bool,
    /// TCP sockets.
    pub tcp: bool,
    /// RDMA network NICs.
    pub verbs: bool,
    /// The fabrics that libfabric reaches.
    pub fabric: bool,
}

impl Default for Transports {
    fn default() -> Self {
        Self::from_set(Set::MAX)
    }
}

impl Transports {
    /// Like UCX, passes over an unknown name, since vendors' builds add transports of their own.
    /// A list that allows unknown names alone is refused.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let list = List::parse(&text)?;
        let named =
            list.items.iter().filter_map(|item| item_set(item)).reduce(|all, set| all | set);
        let named = named.or(list.excludes.then_some(0))?;
        // Excluding `cuda_ipc` has to turn GPU copies off, though `rocm_ipc` stays in the set.
        Some(match list.excludes {
            true => Self { rocm_ipc: named & ROCM_IPC == 0, ..Self::from_set(!(named | ROCM_IPC)) },
            false => Self::from_set(named),
        })
    }

    /// Whether direct copies are allowed between the GPUs of `vendor`.
    pub(crate) fn ipc_of(&self, vendor: Vendor) -> bool {
        match vendor {
            Vendor::Cuda => self.gpu_ipc,
            Vendor::Rocm => self.rocm_ipc,
        }
    }

    fn from_set(set: Set) -> Self {
        let any = |of: Set| set & of != 0;
        Self {
            loopback: any(SELF),
            shm: any(POSIX | SYSV),
            cma: any(CMA),
            gpu_ipc: any(CUDA_IPC | ROCM_IPC),
            rocm_ipc: any(CUDA_IPC | ROCM_IPC),
            tcp: any(TCP),
            verbs: any(IB),
            fabric: any(SRD),
        }
    }
}

/// What a machine may lack for a transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Means {
    Interface,
    Port,
    Driver(Vendor),
}

/// What is wrong with each item of a list, if anything is. `lacks` says why the machine has no such means.
pub(super) fn faults(text: &str, lacks: impl Fn(Means) -> Option<&'static str>) -> Vec<String> {
    let text = text.to_ascii_lowercase();
    let Some(list) = List::parse(&text) else { return Vec::new() };
    if text.starts_with('^') && list.items.is_empty() {
        return vec!["that excludes nothing".into()];
    }
    let mut by_cause = BTreeMap::<String, Vec<&str>>::new();
    for &item in &list.items {
        let name = item.trim_start_matches('\\');
        let cause = match item_set(item) {
            None => Some(format!("there is no such transport; expected {EXPECTED}")),
            Some(_) if list.excludes || name.ends_with(":aux") => None,
            Some(_) if name.starts_with("cuda") || name == "gdr_copy" => {
                lacks(Means::Driver(Vendor::Cuda)).map(String::from)
            }
            Some(_) if name.starts_with("rocm") => {
                lacks(Means::Driver(Vendor::Rocm)).map(String::from)
            }
            Some(0) => Some("Ferrywire has no such transport".into()),
            Some(TCP) => lacks(Means::Interface).map(String::from),
            Some(set) if set & IB != 0 => lacks(Means::Port).map(String::from),
            Some(_) => None,
        };
        cause.into_iter().for_each(|cause| by_cause.entry(cause).or_default().push(item));
    }
    let fault = |(cause, items): (_, Vec<_>)| format!("cannot use {}: {cause}", items.join(", "));
    by_cause.into_iter().map(fault).collect()
}

type Set = u16;
const SELF: Set = 1 << 0;
const POSIX: Set = 1 << 1;
const SYSV: Set = 1 << 2;
const CMA: Set = 1 << 3;
const CUDA_IPC: Set = 1 << 4;
const ROCM_IPC: Set = 1 << 5;
const TCP: Set = 1 << 6;
const RC_VERBS: Set = 1 << 7;
const RC_MLX5: Set = 1 << 8;
const UD_VERBS: Set = 1 << 9;
const UD_MLX5: Set = 1 << 10;
const DC: Set = 1 << 11;
const SRD: Set = 1 << 12;
const IB: Set = RC_VERBS | RC_MLX5 | UD_VERBS | UD_MLX5 | DC | SRD;

/// `\name` is never an alias. `name:aux` serves only UCX's wire-up, so it decides nothing.
fn item_set(item: &str) -> Option<Set> {
    let name = item.strip_suffix(":aux").unwrap_or(item);
    let set = match name.strip_prefix('\\') {
        Some(exact) => transport_set(exact),
        None => transport_set(name).or_else(|| alias_set(name)),
    }?;
    Some(if name == item { set } else { 0 })
}

fn transport_set(name: &str) -> Option<Set> {
    Some(match name {
        "self" => SELF,
        "posix" => POSIX,
        "sysv" => SYSV,
        "cma" => CMA,
        "cuda_ipc" => CUDA_IPC,
        "rocm_ipc" => ROCM_IPC,
        "tcp" => TCP,
        "rc_verbs" => RC_VERBS,
        "rc_mlx5" => RC_MLX5,
        "ud_verbs" => UD_VERBS,
        "ud_mlx5" => UD_MLX5,
        "dc_mlx5" => DC,
        "srd" | "ofi" => SRD,
        // Memory kinds are not transports: every pointer is understood whatever the list says.
        "cuda_copy" | "rocm_copy" | "ze_copy" | "gdr_copy" | "rocm_gdr" | "gaudi_gdr" => 0,
        "xpmem" | "knem" | "ze_ipc" | "ze_gdr" | "gga_mlx5" | "rc_gda" | "cm" | "rdmacm"
        | "sockcm" | "ugni_smsg" | "ugni_udt" | "ugni_rdma" => 0,
        _ => return None,
    })
}

fn alias_set(name: &str) -> Option<Set> {
    Some(match name {
        "sm" | "shm" => POSIX | SYSV | CMA,
        "mm" => POSIX | SYSV,
        "cuda" => CUDA_IPC,
        "rocm" => ROCM_IPC,
        "ib" => IB,
        "rc" => RC_VERBS | RC_MLX5,
        "rc_v" => RC_VERBS,
        "rc_x" => RC_MLX5,
        "ud" => UD_VERBS | UD_MLX5,
        "ud_v" => UD_VERBS,
        "ud_x" => UD_MLX5,
        "dc" | "dc_x" => DC,
        "ugni" | "ze" | "gaudi" | "gga" => 0,
        _ => return None,
    })
}
