//! An open RDMA device.

use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};

use ferrywire_sys::verbs::*;

use super::object::{Object, checked};
use crate::error::{Error, ErrorKind, Result};
use crate::os::fork::{self, Uninherited};

/// A device and its one protection domain.
pub(super) struct Nic {
    pub(super) verbs: &'static Verbs,
    pub(super) name: String,
    /// Its folder in sysfs.
    pub(super) folder: PathBuf,
    pub(super) domain: Object<ibv_pd>,
    /// A forked child that kept it open would hide this process's death.
    pub(super) context: Uninherited<Object<ibv_context>>,
    pub(super) limits: ibv_device_attr,
    /// Whether RDMA reads and writes work on memory that is paged in on demand.
    pub(super) pages_on_demand: bool,
    pub(super) health: Health,
}

/// What its asynchronous events have told. Any worker may read those, and so leaves this for the others.
#[derive(Default)]
pub(super) struct Health {
    /// By port, from number 1.
    pub(super) is_down: Box<[AtomicBool]>,
    pub(super) has_failed: AtomicBool,
    /// Counts the events after which a link may be broken although none of its requests has failed.
    pub(super) alarms: AtomicU32,
}

/// The library is not even loaded on a machine that has no NIC.
pub(super) fn library() -> Option<&'static Verbs> {
    static LIBRARY: OnceLock<Option<Verbs>> = OnceLock::new();
    let open = || Verbs::open().inspect_err(|error| log::info!("no RDMA: {error}")).ok();
    // The variable is libibverbs's own, and has it look for its devices elsewhere.
    let may_have_any =
        || Path::new("/dev/infiniband").exists() || std::env::var_os("SYSFS_PATH").is_some();
    LIBRARY.get_or_init(|| may_have_any().then(open)?).as_ref()
}

impl AsFd for Object<ibv_context> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the context keeps its descriptor open until it is closed.
        unsafe { BorrowedFd::borrow_raw((*self.raw()).cmd_fd) }
    }
}

impl Nic {
    /// # Safety
    /// `device` is in a list that has not been freed.
    pub(super) unsafe fn open(
        verbs: &'static Verbs,
        device: *mut ibv_device,
        name: String,
    ) -> Result<Arc<Self>> {
        // SAFETY: the caller's promise, and each later call gets the context that the first made.
        unsafe {
            let folder = std::ffi::CStr::from_ptr((*device).ibdev_path.as_ptr());
            let folder = folder.to_string_lossy().into_owned().into();
            let context = (verbs.ibv_open_device)(device);
            let context = Object::made("opening the RDMA device", context, verbs.ibv_close_device);
            let context = Uninherited::open(|| context)?;
            fork::blank_cards_in_children();
            let domain = (verbs.ibv_alloc_pd)(context.raw());
            let domain = Object::made("making a protection domain", domain, verbs.ibv_dealloc_pd)?;
            let (limits, health) = Default::default();
            let mut nic = Self {
                verbs,
                name,
                folder,
                context,
                domain,
                limits,
                pages_on_demand: false,
                health,
            };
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
            nic.health.is_down = (0..nic.limits.phys_port_cnt).map(|_| false.into()).collect();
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

    pub(super) fn port(&self, number: u8) -> Result<ibv_port_attr> {
        let mut port = ibv_port_attr::default();
        // SAFETY: the context is open.
        let code = unsafe { (self.verbs.ibv_query_port)(self.context.raw(), number, &mut port) };
        checked("asking about an RDMA port", code).map(|()| port)
    }

    /// Of all its ports, which have at most `most` entries.
    pub(super) fn gid_table(&self, most: usize) -> Result<Vec<ibv_gid_entry>> {
        let (mut table, size) = (vec![ibv_gid_entry::default(); most], size_of::<ibv_gid_entry>());
        // SAFETY: the table has room for `most` entries.
        let count = unsafe {
            (self.verbs._ibv_query_gid_table)(self.context.raw(), table.as_mut_ptr(), most, 0, size)
        };
        checked("reading the RDMA device's addresses", count.min(0) as i32)?;
        table.truncate(count as usize);
        Ok(table)
    }

    /// An entry of a port's partition table, or 0 if it is empty.
    pub(super) fn pkey(&self, port: u8, index: u16) -> u16 {
        let mut key = 0;
        // SAFETY: the context is open.
        let code = unsafe {
            (self.verbs.ibv_query_pkey)(self.context.raw(), port, index.into(), &mut key)
        };
        if code == 0 { u16::from_be(key) } else { 0 }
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
