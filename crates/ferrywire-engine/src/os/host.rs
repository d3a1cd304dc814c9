//! Facts about this machine and process.
#![allow(unsafe_code)]

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};

/// A word that is equal for processes in one network namespace of one running kernel, or 0 if `/proc` does not say.
pub(crate) fn network_namespace() -> u64 {
    in_namespace("net", &[])
}

/// The same for processes that know each other by the same ids.
pub(crate) fn pid_namespace() -> u64 {
    in_namespace("pid", &[])
}

/// The user that this process runs as.
pub(crate) fn own_user() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// A word that is equal where a user id means the same user, or 0 if `/proc` does not say.
pub(crate) fn user_word(user: u32) -> u64 {
    in_namespace("user", &user.to_le_bytes())
}

fn in_namespace(sort: &str, name: &[u8]) -> u64 {
    let (Ok(boot), Ok(namespace)) = (
        fs::read("/proc/sys/kernel/random/boot_id"),
        fs::metadata(format!("/proc/thread-self/ns/{sort}")),
    ) else {
        return 0;
    };
    let mut word = [0; 8];
    blake3::Hasher::new()
        .update(&boot)
        .update(&namespace.ino().to_le_bytes())
        .update(name)
        .finalize_xof()
        .fill(&mut word);
    u64::from_le_bytes(word)
}

/// One address of a network interface.
#[derive(Clone, Debug)]
pub(crate) struct Interface {
    pub(crate) name: String,
    pub(crate) ip: IpAddr,
    /// How many leading bits its subnet's addresses share.
    pub(crate) prefix: u8,
    /// In Mb/s. It is 1 if the hardware does not say, and 0 if there is none.
    pub(crate) speed: u32,
}

impl Interface {
    /// Whether `other` is in its subnet.
    pub(crate) fn is_beside(&self, other: IpAddr) -> bool {
        let shared = match (self.ip, other) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            _ => return false,
        };
        shared >= self.prefix.into()
    }
}

/// The bytes that a connection has delivered, and how long it has waited for the network over them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Effort {
    pub(crate) bytes: u64,
    pub(crate) time: Duration,
}

/// The address from which the kernel would reach `to`, if it has a route. Nothing is sent.
pub(crate) fn source_for(to: IpAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((to, 1)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

/// The addresses of the allowed interfaces that are up, the likeliest to reach another host fast first.
pub(crate) fn interfaces(allowed: impl Fn(&str) -> bool) -> Vec<Interface> {
    let routes = fs::read_to_string("/proc/net/route").unwrap_or_default();
    let is_default =
        |name: &str| routes.lines().any(|line| line.split('\t').take(2).eq([name, "00000000"]));
    let mut found: Vec<_> = if_addrs::get_if_addrs()
        .unwrap_or_default()
        .into_iter()
        .filter(|interface| {
            allowed(&interface.name)
                && (interface.is_loopback() || interface.is_oper_up() || is_unknown(interface))
        })
        // A link-local address needs a scope, which means nothing to another host.
        .filter(|interface| !matches!(interface.ip(), IpAddr::V6(ip) if ip.is_unicast_link_local()))
        .map(|interface| Interface {
            ip: interface.ip(),
            prefix: match &interface.addr {
                if_addrs::IfAddr::V4(address) => address.prefixlen,
                if_addrs::IfAddr::V6(address) => address.prefixlen,
            },
            speed: speed_of(&Path::new("/sys/class/net").join(&interface.name)),
            name: interface.name,
        })
        .collect();
    found.sort_by_cached_key(|Interface { name, ip, speed, .. }| {
        let folder = Path::new("/sys/class/net").join(name);
        (
            ip.is_loopback(),
            std::cmp::Reverse(*speed),
            !is_default(name),
            folder.join("bridge").exists(),
            ip.is_ipv6(),
        )
    });
    found
}

/// A VLAN or a bridge is as fast as the hardware under it.
fn speed_of(folder: &Path) -> u32 {
    if folder.join("device").exists() || folder.join("bonding").exists() {
        let text = fs::read_to_string(folder.join("speed")).unwrap_or_default();
        return text.trim().parse().unwrap_or(1);
    }
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let lower = entries.filter(|at| at.file_name().as_encoded_bytes().starts_with(b"lower_"));
    lower.map(|at| speed_of(&at.path())).max().unwrap_or(0)
}

/// Tunnels and some virtual NICs carry traffic without ever reporting a state.
fn is_unknown(interface: &if_addrs::Interface) -> bool {
    interface.oper_status == if_addrs::IfOperStatus::Unknown
}

/// Address ranges in which no GPU driver places device memory: the `brk` heap and the main thread's stack.
#[derive(Debug)]
pub(crate) struct PlainMemory {
    heap_start: usize,
    /// The C library's record of the break. Reading it saves a call to `sbrk`.
    heap_end: &'static AtomicUsize,
    stack: Range<usize>,
}

impl PlainMemory {
    pub(crate) fn find() -> Self {
        let stat = fs::read_to_string("/proc/self/stat").unwrap_or_default();
        // The second field is the program's name in brackets, which may itself hold anything.
        let field = |number: usize| {
            let value =
                stat.rsplit(')').next()?.split_whitespace().nth(number - 3)?.parse::<usize>().ok();
            value.filter(|&address| address != 0)
        };
        let depth = getrlimit(Resource::Stack).current.unwrap_or(u64::MAX).min(8 << 20) as usize;
        let stack_top = field(28).unwrap_or(0);
        let heap_end = program_break();
        // Under an emulator or valgrind, the kernel's heap and the program's are not the same one.
        let heap_start =
            field(47).filter(|&start| heap_end.load(Relaxed).wrapping_sub(start) < 1 << 36);
        Self {
            heap_start: heap_start.unwrap_or(usize::MAX),
            heap_end,
            stack: stack_top.saturating_sub(depth)..stack_top,
        }
    }

    #[inline]
    pub(crate) fn contains(&self, address: usize) -> bool {
        self.stack.contains(&address)
            || (address >= self.heap_start && address < self.heap_end.load(Relaxed))
    }
}

/// Zero for good where the C library is not glibc.
fn program_break() -> &'static AtomicUsize {
    static NONE: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: with no increment, sbrk only brings the record up to date. That is a pointer which lasts as long as the
    // process, and is written whole.
    unsafe {
        libc::sbrk(0);
        libc::dlsym(libc::RTLD_DEFAULT, c"__curbrk".as_ptr())
            .cast::<AtomicUsize>()
            .as_ref()
            .unwrap_or(&NONE)
    }
}

/// Runs `hook` when the process exits normally or this library is unloaded.
pub(crate) fn at_exit(hook: extern "C" fn()) {
    // SAFETY: the C library runs the hook before it unmaps the library that registered it.
    unsafe { libc::atexit(hook) };
}
