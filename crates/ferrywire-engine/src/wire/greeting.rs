//! The first bytes on a socket. Every greeting has the same length, so a stranger can make us hold no more.
//!
//! No lasting secret crosses a connection: each side shows a keyed hash instead. On TCP the dialler's first hash only
//! keeps strangers from holding a socket, for it can be replayed. The two that follow answer fresh nonces.

use super::address::{Cards, Identity, Secret};
use super::fabric;
use super::verbs::Note;
use super::words::VERSION;
use super::words::{Reader, Writer, wire_enum};
use crate::error::{Error, Result};
use crate::os::cma::Guard;
use crate::os::mapping::FileName;

/// Shows knowledge of a [`Secret`].
pub(crate) type Proof = [u64; 2];

const MAGIC: [u8; 8] = [b'f', b'e', b'r', b'r', b'y', b'w', b'i', VERSION];

wire_enum! {
    enum Greeting {
        /// On a local socket, with the file of a connection. `channel` is 0, or names a connection made through a listener.
        1 Ring { from: u64, channel: u64, guard: Guard, mailbox: Option<FileName>, proof: Proof },
        /// Dialler to worker, on TCP, or client to a listener that has a shared secret.
        2 Hello { from: u64, nonce: u64, proof: Proof },
        3 Answer { nonce: u64, proof: Proof },
        /// The dialler has chosen this socket. Frames follow.
        4 Confirm { proof: Proof, nic: Cards },
        /// Client to listener. The identity's secret opens this channel only.
        5 Knock { client: Identity, channel: u64, client_id: u64 },
        /// Frames follow on this socket, or, if `local`, on the ring that has just been sent.
        6 Welcome { worker: u64, local: bool, nic: Cards, processes: u64 },
        7 Rejected,
        /// Comes before the frames if both sides have said that they have an RDMA `nic`.
        8 Pairing { note: Note },
        /// The client and the listener do not have the same shared secret.
        9 Denied,
        /// Comes before the frames, or in their place, if both sides have a libfabric provider.
        20 Fabric { note: fabric::Note },
        /// Dialler to worker: this socket is to be a further flow of the link that has invited it.
        30 Join { from: u64, flow: u8, proof: Proof },
        31 Joined { proof: Proof },
    }
}

impl Greeting {
    /// The longest is the hello of a libfabric endpoint, at 111 bytes.
    pub(crate) const LEN: usize = 128;

    pub(crate) fn encode(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        let body = Writer::of(self);
        bytes[..8].copy_from_slice(&MAGIC);
        bytes[8..][..body.bytes().len()].copy_from_slice(body.bytes());
        bytes
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        match bytes.strip_prefix(&MAGIC) {
            Some(body) => Reader(body).take(),
            None if bytes.starts_with(&MAGIC[..7]) => {
                Err(Error::protocol("the peer runs another version of Ferrywire"))
            }
            None => Err(Error::protocol("the peer does not speak Ferrywire's protocol")),
        }
    }
}

/// What a proof is for, so that none can stand in for another.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Ring,
    Hello,
    Answer,
    Confirm,
    Channel,
    Export,
    Neighbour,
    Flows,
    Join,
    Joined,
}

/// The proof that worker `from` may talk to the holder of `secret`, tied to a nonce or channel.
pub(crate) fn prove(secret: Secret, purpose: Purpose, from: u64, nonce: u64) -> Proof {
    let mut key = [0; 32];
    key[..16].copy_from_slice(Writer::of(&secret).bytes());
    let hash = blake3::keyed_hash(&key, Writer::of(&[purpose as u64, from, nonce]).bytes());
    first_words(hash.as_bytes())
}

/// The secret with which a ring is posted to the holder of `secret` on `channel`.
pub(crate) fn channel_secret(secret: Secret, channel: u64) -> Secret {
    if channel == 0 { secret } else { prove(secret, Purpose::Channel, 0, channel) }
}

/// The secret that a user's text stands for.
pub(crate) fn derive_secret(text: &[u8]) -> Secret {
    first_words(&blake3::derive_key("Ferrywire listener secret 1", text))
}

fn first_words(hash: &[u8; 32]) -> [u64; 2] {
    let (words, _) = hash.as_chunks();
    [u64::from_le_bytes(words[0]), u64::from_le_bytes(words[1])]
}

/// Compares in constant time.
pub(crate) fn same(a: Proof, b: Proof) -> bool {
    (a[0] ^ b[0]) | (a[1] ^ b[1]) == 0
}
