//! Finds the machine's active ports.

use std::cmp::Reverse;
use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ferrywire_sys::verbs::*;

use super::addresses::Addresses;
use super::nic::{Nic, library};
use crate::config::Rdma;
use crate::error::Result;
use crate::report::warn_once;
use crate::wire::verbs::{Gid, MAX_PORTS};

/// A port that was active when its context was made.
pub(crate) struct Port {
    pub(super) nic: Arc<Nic>,
    pub(super) number: u8,
    /// As UCX names it, such as `mlx5_0:1`.
    pub(crate) name: String,
    /// Its place among the context's ports.
    pub(crate) index: u8,
    pub(crate) gids: Vec<Gid>,
    pub(super) pkey_index: u16,
    pub(crate) settings: Rdma,
    /// The longest read or write.
    pub(crate) max_message: usize,
    /// In units of 100 Mb/s.
    pub(super) speed: u32,
}

/// The allowed ports that are active, fastest first.
pub(super) fn find(settings: Rdma, allowed: impl Fn(&str) -> bool) -> Vec<Port> {
    let Some(verbs) = library() else { return Vec::new() };
    let (mut found, mut count) = (Vec::new(), 0);
    // SAFETY: the list holds `count` devices, each with a terminated name. An open device outlives the list.
    unsafe {
        let list = (verbs.ibv_get_device_list)(&mut count);
        if list.is_null() {
            return Vec::new();
        }
        for &device in std::slice::from_raw_parts(list, count as usize) {
            let name = CStr::from_ptr((*device).name.as_ptr()).to_string_lossy();
            let wanted = |number| allowed(&format!("{name}:{number}"));
            // iWARP connects only through a connection manager.
            if (*device).transport_type == IBV_TRANSPORT_IB && (1..=u8::MAX).any(wanted) {
                let nic = Nic::open(verbs, device, name.to_string());
                match nic.and_then(|nic| ports_of(&nic, settings, wanted)) {
                    Ok(ports) => found.extend(ports),
                    Err(error) => log::info!("not using {name}: {error}"),
                }
            }
        }
        (verbs.ibv_free_device_list)(list);
    }
    found.sort_by_cached_key(|port| (Reverse(port.speed), port.name.len(), port.name.clone()));
    found.truncate(MAX_PORTS);
    found.iter_mut().zip(0..).for_each(|(port, index)| port.index = index);
    found
}

fn ports_of(nic: &Arc<Nic>, settings: Rdma, wanted: impl Fn(u8) -> bool) -> Result<Vec<Port>> {
    let all: Vec<_> =
        (1..=nic.limits.phys_port_cnt).map(|number| nic.port(number)).collect::<Result<_>>()?;
    let table = nic.gid_table(all.iter().map(|port| port.gid_tbl_len as usize).sum())?;
    let active = all
        .iter()
        .zip(1..)
        .filter(|&(port, number)| port.state == IBV_PORT_ACTIVE && wanted(number));
    let ports = active.filter_map(|(port, number)| {
        let name = format!("{}:{number}", nic.name);
        let addresses = Addresses::of(nic, (number, port), &table, &settings);
        let Addresses { gids, pkey_index } =
            addresses.inspect_err(|cause| warn_once(&format!("not using {name}: {cause}"))).ok()?;
        let (nic, max_message, speed) = (nic.clone(), port.max_msg_sz as usize, speed(port));
        Some(Port { nic, number, name, index: 0, gids, pkey_index, settings, max_message, speed })
    });
    Ok(ports.filter(|port| !port.gids.is_empty()).collect())
}

impl Port {
    /// False in a forked child.
    pub(crate) fn is_ours(&self) -> bool {
        self.nic.context.is_ours()
    }

    /// As far as the events that have been read tell.
    #[inline]
    pub(crate) fn is_up(&self) -> bool {
        !self.has_failed() && !self.nic.health.is_down[usize::from(self.number) - 1].load(Relaxed)
    }

    /// Whether its NIC has stopped for good.
    #[inline]
    pub(crate) fn has_failed(&self) -> bool {
        self.nic.health.has_failed.load(Relaxed)
    }

    /// Changes whenever the port does, or one of its NIC's queue pairs fails by itself.
    pub(crate) fn alarms(&self) -> u32 {
        self.nic.health.alarms.load(Relaxed)
    }

    pub(crate) fn shares_nic(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.nic, &other.nic)
    }
}

/// Both attributes have one bit set, whose place indexes these lists.
fn speed(port: &ibv_port_attr) -> u32 {
    let at = |list: &[u32], bit: u8| list.get(bit.trailing_zeros() as usize).map_or(1, |&at| at);
    at(&[1, 4, 8, 12, 2], port.active_width)
        * at(&[25, 50, 100, 100, 140, 250, 500, 1000], port.active_speed)
}
