//! Finds the machine's active ports, their addresses and their limits.

use std::cmp::Reverse;
use std::ffi::CStr;
use std::mem::offset_of;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use ferrywire_sys::verbs::*;

use super::object::{Object, checked};
use crate::error::{Error, ErrorKind, Result};
use crate::wire::verbs::{Fabric, Gid};

/// An open device and its one protection domain.
pub(super) struct Nic {
    pub(super) verbs: &'static Verbs,
    pub(super) domain: Object<ibv_pd>,
    pub(super) context: Object<ibv_context>,
    pub(super) limits: ibv_device_attr,
    /// Whether RDMA reads and writes work on memory that is paged in on demand.
    pub(super) pages_on_demand: bool,
}

/// An active port of a NIC.
pub(crate) struct Port {
    pub(super) nic: Arc<Nic>,
    pub(super) number: u8,
    /// As UCX names it, such as `mlx5_0:1`.
    pub(crate) name: String,
    /// Its place among the context's ports.
    pub(crate) index: usize,
    pub(crate) gids: Vec<Gid>,
    /// The longest read or write.
    pub(crate) max_message: usize,
    /// In units of 100 Mb/s.
    speed: u32,
}

/// The allowed ports that are active, fastest first.
pub(crate) fn ports(allowed: impl Fn(&str) -> bool) -> Vec<Arc<Port>> {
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
                match Nic::open(verbs, device).and_then(|nic| nic.ports(&name)) {
                    Ok(ports) => found.extend(ports.into_iter().filter(|at| wanted(at.number))),
                    Err(error) => log::info!("not using {name}: {error}"),
                }
            }
        }
        (verbs.ibv_free_device_list)(list);
    }
    found.sort_by_cached_key(|port| (Reverse(port.speed), port.name.len(), port.name.clone()));
    let numbered = found.into_iter().enumerate().map(|(index, mut port)| {
        port.gids.iter_mut().for_each(|gid| gid.port = index as u32);
        Arc::new(Port { index, ..port })
    });
    numbered.collect()
}

impl Port {
    /// False in a forked child.
    pub(crate) fn is_ours(&self) -> bool {
        self.nic.context.is_ours()
    }
}

/// The library is not even loaded on a machine that has no NIC.
fn library() -> Option<&'static Verbs> {
    static LIBRARY: OnceLock<Option<Verbs>> = OnceLock::new();
    let open = || Verbs::open().inspect_err(|error| log::info!("no RDMA: {error}")).ok();
    LIBRARY.get_or_init(|| Path::new("/dev/infiniband").exists().then(open)?).as_ref()
}

impl Nic {
    /// # Safety
    /// `device` is in a list that has not been freed.
    unsafe fn open(verbs: &'static Verbs, device: *mut ibv_device) -> Result<Arc<Self>> {
        // SAFETY: the caller's promise, and each later call gets the context that the first made.
        unsafe {
            let context = (verbs.ibv_open_device)(device);
            let context = Object::made("opening the RDMA device", context, verbs.ibv_close_device)?;
            let domain = (verbs.ibv_alloc_pd)(context.raw());
            let domain = Object::made("making a protection domain", domain, verbs.ibv_dealloc_pd)?;
            let limits = Default::default();
            let mut nic = Self { verbs, context, domain, limits, pages_on_demand: false };
            let queried = (verbs.ibv_query_device)(nic.context.raw(), &mut nic.limits);
            checked("asking the RDMA device for its limits", queried)?;
            if nic.limits.max_srq == 0 {
                return Err(Error::new(ErrorKind::Unsupported, "it has no shared receive queues"));
            }
            let wanted = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_WRITE;
            nic.pages_on_demand = nic.extended_limits().is_some_and(|limits| {
                limits.odp_general_caps & IBV_ODP_SUPPORT != 0
                    && limits.rc_odp_caps & wanted == wanted
            });
            Ok(Arc::new(nic))
        }
    }

    fn extended_limits(&self) -> Option<ibv_device_attr_ex> {
        let (context, mut limits) = (self.context.raw(), ibv_device_attr_ex::default());
        // SAFETY: the mark says that a `verbs_context` ends with this context, and its size how far back it reaches.
        unsafe {
            let tail = context.wrapping_byte_sub(offset_of!(verbs_context_tail, context));
            let tail = tail.cast::<verbs_context_tail>();
            if (*context).abi_compat != usize::MAX || (*tail).sz < size_of::<verbs_context_tail>() {
                return None;
            }
            let query = (*tail).query_device_ex?;
            let code = query(context, std::ptr::null_mut(), &mut limits, size_of_val(&limits));
            (code == 0).then_some(limits)
        }
    }

    fn ports(self: Arc<Self>, name: &str) -> Result<Vec<Port>> {
        let mut all = Vec::new();
        for number in 1..=self.limits.phys_port_cnt {
            let mut port = ibv_port_attr::default();
            // SAFETY: the context is open.
            let code =
                unsafe { (self.verbs.ibv_query_port)(self.context.raw(), number, &mut port) };
            checked("asking about an RDMA port", code)?;
            all.push((number, port));
        }
        let table = self.gid_table(all.iter().map(|(_, port)| port.gid_tbl_len as usize).sum())?;
        let reads = self.limits.max_qp_rd_atom.min(self.limits.max_qp_init_rd_atom) as u32;
        let active = all.into_iter().filter(|(_, port)| port.state == IBV_PORT_ACTIVE);
        let ports = active.map(|(number, port)| {
            let entries = table.iter().filter(|entry| entry.port_num == u32::from(number));
            Port {
                nic: self.clone(),
                number,
                name: format!("{name}:{number}"),
                index: 0,
                gids: entries.filter_map(|entry| gid(entry, &port, reads)).collect(),
                max_message: port.max_msg_sz as usize,
                speed: speed(&port),
            }
        });
        Ok(ports.filter(|port| !port.gids.is_empty()).collect())
    }

    fn gid_table(&self, most: usize) -> Result<Vec<ibv_gid_entry>> {
        let (mut table, size) = (vec![ibv_gid_entry::default(); most], size_of::<ibv_gid_entry>());
        // SAFETY: the table has room for `most` entries.
        let count = unsafe {
            (self.verbs._ibv_query_gid_table)(self.context.raw(), table.as_mut_ptr(), most, 0, size)
        };
        checked("reading the RDMA device's addresses", count.min(0) as i32)?;
        table.truncate(count as usize);
        Ok(table)
    }

    /// The calls that need no system call. Every provider has those that we use.
    #[inline]
    pub(super) fn operations(&self) -> Result<&ibv_context_ops> {
        // SAFETY: the library fills the table when it opens the device, and leaves it alone.
        self.check_owner().map(|()| unsafe { &(*self.context.raw()).ops })
    }

    /// Comes before every use of the NIC.
    #[inline]
    pub(super) fn check_owner(&self) -> Result<()> {
        const INHERITED: Error = Error::new(
            ErrorKind::ConnectionReset,
            "the RDMA device belongs to the process that forked this one",
        );
        if self.context.is_ours() { Ok(()) } else { Err(INHERITED) }
    }
}

fn gid(entry: &ibv_gid_entry, port: &ibv_port_attr, reads: u32) -> Option<Gid> {
    let fabric = match entry.gid_type {
        IBV_GID_TYPE_ROCE_V2 => Fabric::RoceV2,
        IBV_GID_TYPE_IB | IBV_GID_TYPE_ROCE_V1 if port.link_layer == IBV_LINK_LAYER_ETHERNET => {
            Fabric::RoceV1
        }
        IBV_GID_TYPE_IB if entry.gid_index == 0 => Fabric::InfiniBand {
            lid: port.lid.into(),
            global: port.flags & IBV_QPF_GRH_REQUIRED != 0,
        },
        _ => return None,
    };
    let (index, value) = (u8::try_from(entry.gid_index).ok()?.into(), entry.gid.map(u64::from_be));
    Some(Gid { port: 0, index, fabric, value, mtu: port.active_mtu, reads })
}

/// Both attributes have one bit set, whose place indexes these lists.
fn speed(port: &ibv_port_attr) -> u32 {
    let at = |list: &[u32], bit: u8| list.get(bit.trailing_zeros() as usize).map_or(1, |&at| at);
    at(&[1, 4, 8, 12, 2], port.active_width)
        * at(&[25, 50, 100, 100, 140, 250, 500, 1000], port.active_speed)
}
