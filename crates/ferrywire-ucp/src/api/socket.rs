//! Socket addresses, between C's form and Rust's.

use std::net::SocketAddr;

use libc::{AF_INET, AF_INET6, sockaddr_in, sockaddr_in6, sockaddr_storage};
use socket2::{SockAddr, SockAddrStorage};

use crate::abi::ucs_sock_addr_t;
use crate::pointer::null;
use crate::status::{Outcome, invalid};

/// The family gives the length, as in UCX, whose clients are careless with `addrlen`.
pub(super) fn read(from: ucs_sock_addr_t) -> Outcome<SocketAddr> {
    if from.addr.is_null() {
        return Err(null("socket address"));
    }
    // SAFETY: by UCP's contract it is a socket address, and those start with their family.
    let family = i32::from(unsafe { (*from.addr).sa_family });
    let len = match family {
        AF_INET => size_of::<sockaddr_in>(),
        AF_INET6 => size_of::<sockaddr_in6>(),
        _ => 0,
    };
    let mut storage = SockAddrStorage::zeroed();
    // SAFETY: an address of this family has `len` bytes, and the storage holds any address.
    let address = unsafe {
        (&raw mut storage).cast::<u8>().copy_from_nonoverlapping(from.addr.cast(), len);
        SockAddr::new(storage, len as _)
    };
    address.as_socket().ok_or_else(|| invalid!("address family {family} is not IPv4 or IPv6"))
}

pub(super) fn storage(address: SocketAddr) -> sockaddr_storage {
    // SAFETY: the storage is a `sockaddr_storage` on this platform.
    unsafe { *SockAddr::from(address).as_storage().view_as() }
}
