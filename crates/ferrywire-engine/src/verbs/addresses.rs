//! The addresses and the partition that the settings leave a port.

use std::net::{IpAddr, Ipv6Addr};

use ferrywire_sys::verbs::*;
use if_addrs::IfAddr;

use super::nic::Nic;
use crate::config::Rdma;
use crate::wire::verbs::{Fabric, Gid};

const FULL_MEMBER: u16 = 0x8000;
/// The bits that come before an IPv4 address in a GID.
const MAPPED: u8 = 96;

pub(super) struct Addresses {
    /// They do not yet say which port they belong to.
    pub(super) gids: Vec<Gid>,
    pub(super) pkey_index: u16,
}

impl Addresses {
    /// The error names the setting that the port cannot follow.
    pub(super) fn of(
        nic: &Nic,
        (number, port): (u8, &ibv_port_attr),
        table: &[ibv_gid_entry],
        settings: &Rdma,
    ) -> Result<Self, String> {
        let is_roce = port.link_layer == IBV_LINK_LAYER_ETHERNET;
        let (pkey_index, pkey) =
            if is_roce { (0, 0) } else { partition(nic, (number, port), settings.pkey)? };
        let only = settings.gid_index.or((!is_roce).then_some(0));
        let reads = nic.limits.max_qp_rd_atom.min(nic.limits.max_qp_init_rd_atom) as u32;
        let interfaces =
            if is_roce { if_addrs::get_if_addrs().unwrap_or_default() } else { Vec::new() };
        let gid = |entry: &ibv_gid_entry| {
            let index = u8::try_from(entry.gid_index)
                .ok()
                .filter(|&at| only.is_none_or(|only| only == at))?;
            let fabric = match entry.gid_type {
                IBV_GID_TYPE_ROCE_V2 => Fabric::RoceV2,
                _ if is_roce => Fabric::RoceV1,
                _ => {
                    let global = port.flags & IBV_QPF_GRH_REQUIRED != 0 || index != 0;
                    Fabric::InfiniBand { lid: port.lid.into(), global, pkey: pkey.into() }
                }
            };
            let (value, is_confined) = (entry.gid.map(u64::from_be), settings.keeps_to_subnet());
            let ip = Ipv6Addr::from_bits(u128::from(value[0]) << 64 | u128::from(value[1]))
                .to_canonical();
            let prefix = prefix(ip, settings.subnet_prefix_len, &interfaces);
            Some(Gid {
                port: 0,
                rank: 0,
                is_near: true,
                index,
                fabric,
                value,
                prefix,
                is_confined,
                mtu: port.active_mtu,
                reads,
            })
        };
        let gids: Vec<_> = table
            .iter()
            .filter(|entry| entry.port_num == u32::from(number))
            .filter_map(gid)
            .collect();
        match settings.gid_index {
            Some(index) if gids.is_empty() => {
                Err(format!("it has no address at UCX_IB_GID_INDEX={index}"))
            }
            _ => Ok(Self { gids, pkey_index }),
        }
    }
}

/// The index and key of the partition that is `wanted`, or else of the first. Full membership comes before limited.
fn partition(
    nic: &Nic,
    (number, port): (u8, &ibv_port_attr),
    wanted: Option<u16>,
) -> Result<(u16, u16), String> {
    let table = (0..port.pkey_tbl_len).map(|index| (index, nic.pkey(number, index)));
    let fits = |partition: u16| partition != 0 && wanted.is_none_or(|wanted| wanted == partition);
    let mut fitting = table.filter(|&(_, key)| fits(key & !FULL_MEMBER));
    fitting.clone().find(|&(_, key)| key & FULL_MEMBER != 0).or_else(|| fitting.next()).ok_or_else(
        || match wanted {
            Some(key) => format!("it is not in the partition UCX_IB_PKEY={key:#x}"),
            None => "the subnet manager has put it in no partition".into(),
        },
    )
}

/// The bits of a GID that make its subnet. The interface may be in another network namespace, and then the usual size is assumed.
fn prefix(ip: IpAddr, setting: Option<u8>, interfaces: &[if_addrs::Interface]) -> u8 {
    let netmask =
        interfaces.iter().find(|interface| interface.ip() == ip).map(|interface| match &interface
            .addr
        {
            IfAddr::V4(address) => address.prefixlen,
            IfAddr::V6(address) => address.prefixlen,
        });
    let bits = setting.or(netmask);
    if ip.is_ipv4() { MAPPED + bits.unwrap_or(24).min(32) } else { bits.unwrap_or(64) }
}
