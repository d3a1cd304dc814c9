//! `UCX_TLS`: UCX's transport names and aliases, mapped to our paths.
//!
//! A name stands for a set of UCX's transports, and a path is on while any transport that could do
//! its job is. So `^posix` keeps shared memory, as it does in UCX, which then uses `sysv`.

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
}

impl Default for Transports {
    fn default() -> Self {
        Self::from_set(Set::MAX)
    }
}

impl Transports {
    /// Like UCX, warns about an unknown name, since vendors' builds add transports of their own.
    /// A list of unknown names alone is refused.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let list = List::parse(&text)?;
        let (mut named, mut unknown) = (0, Vec::new());
        for &item in &list.items {
            match item_set(item) {
                Some(set) => named |= set,
                None => unknown.push(item),
            }
        }
        if !unknown.is_empty() {
            if unknown.len() == list.items.len() {
                return None;
            }
            log::warn!("UCX_TLS: ignoring unknown {}: expected {EXPECTED}", unknown.join(","));
        }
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
        }
    }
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
        "srd" => SRD,
        // Memory kinds are not transports: every pointer is understood whatever the list says.
        "cuda_copy" | "rocm_copy" | "ze_copy" | "gdr_copy" | "rocm_gdr" | "gaudi_gdr" => 0,
        "xpmem" | "knem" | "ze_ipc" | "gga_mlx5" | "rc_gda" | "cm" | "rdmacm" | "sockcm"
        | "ugni_smsg" | "ugni_udt" | "ugni_rdma" => 0,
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
