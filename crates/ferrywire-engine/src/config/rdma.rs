//! The settings that a site's RDMA fabric depends on. `None` is `auto`, which leaves the choice to the library.

use std::time::Duration;

use super::values::{self, integer};

/// How RDMA ports are addressed and used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rdma {
    /// `UCX_IB_GID_INDEX`: the one entry of each port's GID table that may be used.
    pub gid_index: Option<u8>,
    /// `UCX_IB_PKEY`: the InfiniBand partition, without the membership bit. RoCE has none.
    pub pkey: Option<u16>,
    /// `UCX_IB_SL`: the service level, or on RoCE the Ethernet priority. At most 15.
    pub service_level: Option<u8>,
    /// `UCX_IB_TRAFFIC_CLASS`: the whole byte, whose upper six bits are the DSCP on RoCE.
    pub traffic_class: Option<u8>,
    pub(super) local_subnet: bool,
    pub(super) local_subnet_mode: bool,
    /// `UCX_IB_ROCE_SUBNET_PREFIX_LEN`: the bits that make a subnet, in place of the interface's netmask. `inf` is 128, which
    /// for IPv4 too means the whole address.
    pub subnet_prefix_len: Option<u8>,
    /// `UCX_IB_GPU_DIRECT_RDMA`: whether cards register GPU memory.
    pub gpu_direct: Demand,
    /// `UCX_IB_PCI_RELAXED_ORDERING`: whether registrations ask for relaxed ordering.
    pub relaxed_ordering: Demand,
    /// `UCX_RCACHE_ENABLE`: whether registrations are kept between transfers.
    pub cache: Demand,
    /// `UCX_MAX_RNDV_RAILS`: the most devices that one long message uses. At least 1.
    pub rendezvous_rails: Option<usize>,
    /// `UCX_MAX_RMA_RAILS`: the same for a put or a get.
    pub rma_rails: Option<usize>,
    /// `UCX_RC_TIMEOUT`: how long a card waits for an acknowledgement before it sends again. `inf` is `Duration::MAX`.
    pub timeout: Option<Duration>,
    /// `UCX_RC_RETRY_COUNT`: how often it does so. At most 7.
    pub retries: Option<u8>,
}

/// How much a feature is wanted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Demand {
    /// Never.
    No,
    /// Wherever it can be had: `try` and `auto`.
    #[default]
    Try,
    /// Its absence is a fault.
    Yes,
}

impl Rdma {
    /// Whether a RoCE port reaches only the addresses in its own subnet: `UCX_IB_ROCE_LOCAL_SUBNET=y`, or
    /// `UCX_IB_ROCE_REACHABILITY_MODE=local_subnet`.
    pub fn keeps_to_subnet(&self) -> bool {
        self.local_subnet || self.local_subnet_mode
    }
}

pub(super) fn demand(text: &str) -> Option<Demand> {
    match &*text.to_ascii_lowercase() {
        "try" | "maybe" | "auto" => Some(Demand::Try),
        text => values::parse_switch(text).map(|on| if on { Demand::Yes } else { Demand::No }),
    }
}

pub(super) fn at_most(most: u8, text: &str) -> Option<u8> {
    integer(text)?.try_into().ok().filter(|&number| number <= most)
}

/// Without `0x`, `8001` could be either base. Subnet managers print keys with the membership bit.
pub(super) fn pkey(text: &str) -> Option<u16> {
    text.to_ascii_lowercase().starts_with("0x").then_some(())?;
    u16::try_from(integer(text)?).ok().map(|key| key & 0x7fff)
}

/// A number that is cut down to what the hardware's field holds.
pub(super) fn capped(most: u8, text: &str) -> Option<u8> {
    integer(text).map(|number| number.min(most.into()) as u8)
}

pub(super) fn rails(text: &str) -> Option<usize> {
    integer(text).map(|number| number.max(1) as usize)
}

pub(super) fn is_local_subnet(mode: &str) -> Option<bool> {
    match &*mode.to_ascii_lowercase() {
        "local_subnet" => Some(true),
        "route" | "all" => Some(false),
        _ => None,
    }
}
