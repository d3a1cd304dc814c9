//! A worker's address: who it is, the secret that lets a peer in, and where it listens.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use super::sealed::{PREFIX_LEN, Seal};
use super::words::{Reader, Writer, wire_struct};
use crate::error::{ErrorKind, Result};
use crate::os::mapping::FileName;

pub(crate) const SEAL: Seal = Seal {
    magic: *b"FWA",
    max_len: 1024,
    kind: ErrorKind::InvalidAddress,
    foreign: "not a Ferrywire worker address: every rank of a job must run Ferrywire, not UCX",
    other_version: "the worker address comes from another version of Ferrywire",
    damaged: "the worker address is damaged or cut short",
};

/// Known to a worker and to those who hold its address.
pub(crate) type Secret = [u64; 2];

/// What a peer needs to connect to a worker. Whoever holds it is let in.
#[derive(Clone, PartialEq, Eq)]
pub struct Address {
    pub(crate) identity: Identity,
    /// TCP sockets, best first.
    pub(crate) sockets: Vec<SocketAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    pub(crate) worker: u64,
    pub(crate) secret: Secret,
    /// What its launcher calls its process, or `u32::MAX`. It is only ever shown to people.
    pub(crate) rank: u32,
    /// See [`crate::os::host::network_namespace`].
    pub(crate) namespace: u64,
    /// See [`crate::os::host::user_word`].
    pub(crate) user: u64,
    /// See [`crate::os::host::pid_namespace`]. 0 if its settings allow no direct copies.
    pub(crate) processes: u64,
    /// Present if it listens for shared-memory peers.
    pub(crate) mailbox: Option<FileName>,
    pub(crate) nic: Cards,
}

/// Whether a worker has an RDMA port, and a libfabric provider.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cards {
    pub(crate) verbs: bool,
    pub(crate) fabric: bool,
}

wire_struct!(Cards { verbs, fabric });
wire_struct!(Identity { worker, secret, rank, namespace, user, processes, mailbox, nic });

impl Identity {
    pub(crate) fn is_local(&self) -> bool {
        self.mailbox.is_some()
    }
}

impl Address {
    /// How many bytes [`Self::encoded_len`] needs.
    pub const PREFIX_LEN: usize = PREFIX_LEN;
    /// Keeps an address under the 1,024 bytes that NVSHMEM allows.
    pub(crate) const MAX_SOCKETS: usize = 32;

    /// The length of the address that begins with `prefix`.
    pub fn encoded_len(prefix: &[u8; PREFIX_LEN]) -> Result<usize> {
        SEAL.whole_len(prefix)
    }

    /// Reads an address. Bytes after its end are ignored.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader(SEAL.open(bytes)?);
        let identity = reader.take().map_err(|_| SEAL.damage())?;
        let mut sockets = Vec::new();
        while !reader.0.is_empty() {
            sockets.push(take_socket(&mut reader.0).ok_or(SEAL.damage())?);
        }
        Ok(Self { identity, sockets })
    }

    /// The bytes to hand to a peer.
    pub fn encode(&self) -> Vec<u8> {
        let mut body = Writer::of(&self.identity).bytes().to_vec();
        for socket in &self.sockets {
            match socket.ip() {
                IpAddr::V4(ip) => body.extend([4].into_iter().chain(ip.octets())),
                IpAddr::V6(ip) => body.extend([6].into_iter().chain(ip.octets())),
            }
            body.extend(socket.port().to_le_bytes());
        }
        SEAL.wrap(&body)
    }

    /// The worker's random id.
    pub fn worker_id(&self) -> u64 {
        self.identity.worker
    }

    /// The address for peers on other hosts. Shared memory takes no room in an address, so it is the same one.
    pub fn network_only(&self) -> Self {
        self.clone()
    }
}

/// Leaves the secret out.
impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Address({:016x}, {:?})", self.worker_id(), self.sockets)
    }
}

fn take_socket(bytes: &mut &[u8]) -> Option<SocketAddr> {
    let ip = match take_bytes(bytes)? {
        [4] => IpAddr::from(take_bytes::<4>(bytes)?),
        [6] => IpAddr::from(take_bytes::<16>(bytes)?),
        _ => return None,
    };
    Some(SocketAddr::new(ip, u16::from_le_bytes(take_bytes(bytes)?)))
}

fn take_bytes<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (taken, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*taken)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Address {
        let identity = Identity {
            worker: 7,
            secret: [1, 2],
            rank: 8,
            namespace: 3,
            user: 4,
            processes: 5,
            mailbox: Some(FileName { descriptor: 6, inode: 7 }),
            nic: Cards { verbs: true, fabric: false },
        };
        Address {
            identity,
            sockets: vec!["127.0.0.1:80".parse().unwrap(), "[::1]:81".parse().unwrap()],
        }
    }

    #[test]
    fn survives_padding_and_states_its_length() {
        let mut bytes = sample().encode();
        assert_eq!(Address::encoded_len(bytes.first_chunk().unwrap()), Ok(bytes.len()));
        bytes.resize(4096, 0);
        assert_eq!(Address::decode(&bytes), Ok(sample()));
    }

    #[test]
    fn any_flipped_bit_or_cut_is_refused() {
        let bytes = sample().encode();
        for bit in 0..bytes.len() * 8 {
            let mut damaged = bytes.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(Address::decode(&damaged).unwrap_err().kind(), ErrorKind::InvalidAddress);
            assert!(Address::decode(&bytes[..bit / 8]).is_err());
        }
    }

    #[test]
    fn errors_name_the_cause() {
        let mut bytes = sample().encode();
        bytes[3] += 1;
        assert!(Address::decode(&bytes).unwrap_err().to_string().contains("another version"));
        assert!(Address::decode(&[0; 184]).unwrap_err().to_string().contains("not UCX"));
    }

    #[test]
    fn the_longest_address_fits() {
        let longest =
            Address { sockets: vec![sample().sockets[1]; Address::MAX_SOCKETS], ..sample() };
        assert_eq!(Address::decode(&longest.encode()), Ok(longest));
    }
}
