//! Asks libfabric which devices of a provider can do what a link needs.

use std::ffi::{CStr, CString, c_char, c_int};
use std::net::IpAddr;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use ferrywire_sys::fabric::*;

use crate::error::{Error, ErrorKind};
use crate::os::fork;

const OLDEST: u32 = version(1, 15);
/// From 1.18 on, EFA reads and writes in hardware unasked.
const NEWEST: u32 = version(1, 18);

/// One device of one provider.
pub(crate) struct Provider {
    pub(super) library: &'static Libfabric,
    info: Info,
    /// Such as `efa` or `tcp;ofi_rxm`.
    pub(crate) name: String,
    /// libfabric's domain, such as `rdmap16s27-rdm`. Once it is chosen, the name that `UCX_NET_DEVICES` has for it.
    pub(crate) device: String,
    /// Where it would listen, if it has IP addresses.
    pub(super) ip: Option<IpAddr>,
    /// Whether peers may put and get on their own. `None` leaves that to what the provider can revoke.
    pub(super) one_sided: Option<bool>,
    generation: u32,
}

/// A list that the library has allocated.
struct Info(*mut fi_info, &'static Libfabric);

// SAFETY: it is plain data, which nothing changes once it has been found.
unsafe impl Send for Info {}
// SAFETY: as above.
unsafe impl Sync for Info {}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: this value owns the list, which may be empty.
        unsafe { (self.1.fi_freeinfo)(self.0) };
    }
}

impl Provider {
    /// The devices of the provider `name`, with as much of RMA and GPU memory as it has.
    pub(super) fn all(name: &str, wants_gpu: bool) -> Result<Vec<Self>, String> {
        let (library, version) = library()?;
        let text = CString::new(name).unwrap_or_default();
        let wishes = [FI_MSG | FI_RMA | FI_HMEM, FI_MSG | FI_RMA, FI_MSG];
        let found = wishes.into_iter().skip(usize::from(!wants_gpu)).map(|capabilities| {
            let list = query(library, version, &text, capabilities);
            // SAFETY: each entry leads to the next, or is the last.
            let next = |&at: &*mut fi_info| Some(unsafe { (*at).next }).filter(|at| !at.is_null());
            let entries = std::iter::successors(Some(list.0).filter(|at| !at.is_null()), next);
            entries.filter_map(|entry| Self::of(library, entry)).collect::<Vec<_>>()
        });
        found.into_iter().find(|all| !all.is_empty()).ok_or_else(|| {
            format!(
                "libfabric's {name} provider is missing or finds no device: see fi_info -p {name}"
            )
        })
    }

    fn of(library: &'static Libfabric, entry: *mut fi_info) -> Option<Self> {
        // SAFETY: the entry is the library's own, and so has all its attributes. An address is as long as it says.
        unsafe {
            let info = Info((library.fi_dupinfo)(entry), library);
            let entry = info.0.as_ref()?;
            let address = match entry.src_addr.is_null() {
                true => &[][..],
                false => std::slice::from_raw_parts(entry.src_addr.cast::<u8>(), entry.src_addrlen),
            };
            let ip = match entry.addr_format {
                FI_SOCKADDR_IN => Some(IpAddr::from(*address.get(4..)?.first_chunk::<4>()?)),
                FI_SOCKADDR_IN6 => Some(IpAddr::from(*address.get(8..)?.first_chunk::<16>()?)),
                _ => None,
            };
            let (name, device) =
                (text((*entry.fabric_attr).prov_name), text((*entry.domain_attr).name));
            let generation = fork::watched_generation();
            // That one has no datagram longer than a packet, and no RMA on the older cards.
            (text((*entry.fabric_attr).name) != "efa-direct").then_some(Self {
                library,
                info,
                name,
                device,
                ip,
                one_sided: None,
                generation,
            })
        }
    }

    /// The library takes this as mutable, and leaves it as it is.
    pub(super) fn info(&self) -> *mut fi_info {
        self.info.0
    }

    pub(super) fn has(&self, capability: u64) -> bool {
        // SAFETY: see `of`.
        unsafe { (*self.info()).caps & capability != 0 }
    }

    pub(super) fn domain(&self) -> fi_domain_attr {
        // SAFETY: see `of`.
        unsafe { *(*self.info()).domain_attr }
    }

    pub(super) fn endpoint(&self) -> fi_ep_attr {
        // SAFETY: see `of`.
        unsafe { *(*self.info()).ep_attr }
    }

    /// Whether its registrations follow this rule.
    pub(super) fn requires(&self, mode: c_int) -> bool {
        self.domain().mr_mode & mode != 0
    }

    /// Endpoints can talk only if this is the same for both.
    pub(crate) fn protocol(&self) -> u32 {
        self.endpoint().protocol
    }

    /// The longest datagram, read or write.
    pub(crate) fn longest(&self) -> usize {
        self.endpoint().max_msg_size
    }

    /// How many receives can be posted.
    pub(crate) fn receives(&self) -> usize {
        // SAFETY: see `of`.
        unsafe { (*(*self.info()).rx_attr).size }
    }

    pub(crate) fn has_rma(&self) -> bool {
        self.has(FI_RMA)
    }

    /// Whether its endpoints can be expected to let peers put and get on their own. That needs keys that can be revoked.
    /// A provider that copies in software checks one only as an access begins, and one with a cache keeps it valid.
    pub(crate) fn may_be_one_sided(&self) -> bool {
        self.has_rma() && self.one_sided.unwrap_or(matches!(&*self.name, "efa" | "cxi"))
    }

    /// False in a forked child.
    pub(crate) fn is_ours(&self) -> bool {
        self.generation == fork::generation()
    }

    pub(super) fn check_owner(&self) -> Result<(), Error> {
        let cause = "the fabric belongs to the process that forked this one";
        self.is_ours().then_some(()).ok_or(Error::new(ErrorKind::ConnectionReset, cause))
    }
}

/// With the version of its interface to ask for.
fn library() -> Result<(&'static Libfabric, u32), String> {
    static LIBRARY: OnceLock<Result<Libfabric, String>> = OnceLock::new();
    let library = LIBRARY.get_or_init(|| {
        keeping_signal_handlers(Libfabric::open).map_err(|error| error.to_string())
    });
    let library = library.as_ref().map_err(String::clone)?;
    // SAFETY: it only answers.
    match unsafe { (library.fi_version)() } {
        ..OLDEST => Err("libfabric is older than 1.15".into()),
        version => Ok((library, version.min(NEWEST))),
    }
}

/// Intel's libraries, which libfabric is often linked with, take over SIGINT, SIGTERM and the faults as they are loaded.
fn keeping_signal_handlers<T>(load: impl FnOnce() -> T) -> T {
    use libc::{SIGABRT, SIGBUS, SIGILL, SIGINT, SIGSEGV, SIGTERM, sigaction};
    let saved = [SIGABRT, SIGBUS, SIGILL, SIGINT, SIGSEGV, SIGTERM].map(|signal| {
        // SAFETY: all zeroes is the default action, and the call only fills it in.
        unsafe {
            let mut action = std::mem::zeroed();
            sigaction(signal, null(), &mut action);
            (signal, action)
        }
    });
    let loaded = load();
    for (signal, action) in saved {
        // SAFETY: it was in force a moment ago.
        unsafe { sigaction(signal, &action, null_mut()) };
    }
    loaded
}

/// No order is asked for, between messages, accesses or completions.
fn query(library: &'static Libfabric, version: u32, name: &CStr, capabilities: u64) -> Info {
    let mut found = Info(null_mut(), library);
    // SAFETY: new hints have all their attributes. The name is taken out again before they are freed.
    unsafe {
        let hints = Info((library.fi_dupinfo)(null()), library);
        let Some(wanted) = hints.0.as_mut() else { return found };
        (wanted.caps, wanted.mode) = (capabilities, FI_CONTEXT | FI_CONTEXT2);
        (*wanted.ep_attr).kind = FI_EP_RDM;
        (*wanted.tx_attr).op_flags = FI_TRANSMIT_COMPLETE;
        let domain = &mut *wanted.domain_attr;
        // A registration may end on any thread.
        (domain.threading, domain.resource_mgmt) = (FI_THREAD_SAFE, FI_RM_ENABLED);
        (domain.control_progress, domain.data_progress) = (FI_PROGRESS_MANUAL, FI_PROGRESS_MANUAL);
        domain.av_type = FI_AV_TABLE;
        domain.mr_mode =
            FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_ENDPOINT | FI_MR_HMEM;
        // The keys that Slingshot would choose stay valid in its cache after they are closed.
        domain.mr_mode |= if name == c"cxi" { 0 } else { FI_MR_PROV_KEY };
        (*wanted.fabric_attr).prov_name = name.as_ptr().cast_mut();
        if (library.fi_getinfo)(version, null(), null(), 0, wanted, &mut found.0) != 0 {
            found.0 = null_mut();
        }
        (*wanted.fabric_attr).prov_name = null_mut();
    }
    found
}

/// # Safety
/// It is null or terminated.
unsafe fn text(name: *const c_char) -> String {
    if name.is_null() {
        String::new()
    } else {
        // SAFETY: the caller's promise.
        unsafe { CStr::from_ptr(name) }.to_string_lossy().into()
    }
}
