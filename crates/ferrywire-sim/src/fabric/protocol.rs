//! What the simulated libibverbs asks of the fabric. Each call is answered with a [`Result`].

use serde::{Deserialize, Serialize};

/// The fabric's socket, in the folder that stands for `/sys`.
pub const SOCKET: &str = "fabric";
pub const MAX_REQUESTS: u32 = 16_384;
pub const MAX_PIECES: u32 = 16;
pub const MAX_INLINE: u32 = 256;
pub const MAX_COMPLETIONS: u32 = 65_536;
pub const MAX_READS: u8 = 16;
pub const MAX_MESSAGE: u32 = 1 << 30;

/// Names an object. A queue pair's is its number, and a registration's is both its keys.
pub type Handle = u32;

/// The error is an `errno`.
pub type Result<T = ()> = std::result::Result<T, i32>;

#[derive(Serialize, Deserialize)]
pub enum Call {
    Cards,
    /// See `docs/simulated-cards.md`.
    Control(String),
    /// The caller's GPU has ordered the cards' writes.
    OrderWrites,
    /// Makes a context, which ends with this connection.
    Open {
        card: usize,
    },
    /// From now on this connection gets a byte for each event: the context's own, or those of a new completion channel.
    Listen {
        context: Handle,
        is_channel: bool,
    },
    NextEvent {
        source: Handle,
    },
    Acknowledge {
        object: Handle,
        events: u32,
    },
    NewDomain,
    Register {
        domain: Handle,
        registration: Registration,
    },
    /// `cookie` is what events name. The byte at `flag` is set while completions wait.
    NewCompletions {
        size: u32,
        channel: Option<Handle>,
        cookie: u64,
        flag: u64,
    },
    NewSharedReceives {
        domain: Handle,
        size: u32,
    },
    NewQueuePair(Shape),
    Modify {
        queue: Handle,
        mask: i32,
        to: Attributes,
    },
    Destroy(Handle),
    Send {
        queue: Handle,
        requests: Vec<Request>,
    },
    /// To a queue pair's own queue, or to a shared one.
    Receive {
        queue: Handle,
        buffers: Vec<Buffer>,
    },
    Poll {
        queue: Handle,
        most: usize,
    },
    Arm {
        queue: Handle,
    },
}

/// A card with one port.
#[derive(Clone, Serialize, Deserialize)]
pub struct Card {
    pub name: String,
    /// 0 on RoCE.
    pub lid: u16,
    /// Each with its type.
    pub gids: Vec<([u8; 16], u32)>,
    pub pkeys: Vec<u16>,
    pub is_up: bool,
    pub pages_on_demand: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Registration {
    pub address: u64,
    pub access: u32,
    /// Where the bytes really are.
    pub spans: Vec<(u64, usize)>,
    pub memory: Memory,
    /// The caller's `ulimit -l`.
    pub lock_limit: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Memory {
    Host,
    Gpu { by_dma_buf: bool, is_ordered: bool },
}

/// What a queue pair is made with.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Shape {
    pub cookie: u64,
    pub domain: Handle,
    pub is_datagram: bool,
    pub send_completions: Handle,
    pub receive_completions: Handle,
    pub shared_receives: Option<Handle>,
    pub sends: u32,
    pub receives: u32,
    pub inline: u32,
    pub signals_all: bool,
}

/// The fields of `ibv_qp_attr` that matter.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Attributes {
    pub state: u32,
    pub access: u32,
    pub pkey_index: u16,
    pub port: u8,
    pub address: Address,
    pub peer: Handle,
    pub receive_psn: u32,
    pub send_psn: u32,
    pub reads_served: u8,
    pub reads_issued: u8,
    pub timeout: u8,
    pub retries: u8,
    pub rnr_retries: u8,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Address {
    pub lid: u16,
    pub is_global: bool,
    pub gid: [u8; 16],
    pub gid_index: u8,
    pub service_level: u8,
    pub traffic_class: u8,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Piece {
    pub address: u64,
    pub len: u32,
    pub key: Handle,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    pub id: u64,
    pub operation: Operation,
    pub is_signalled: bool,
    pub pieces: Vec<Piece>,
    /// If present, the pieces are not looked at.
    pub inline: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Operation {
    Send { immediate: Option<u32> },
    Datagram { to: Address, queue: Handle },
    Write { address: u64, key: Handle },
    Read { address: u64, key: Handle },
    Add { address: u64, key: Handle, operand: u64 },
    Swap { address: u64, key: Handle, compare: u64, new: u64 },
}

#[derive(Serialize, Deserialize)]
pub struct Buffer {
    pub id: u64,
    pub pieces: Vec<Piece>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Completion {
    pub id: u64,
    pub status: u32,
    pub opcode: u32,
    pub len: u32,
    pub immediate: Option<u32>,
    pub queue: Handle,
    pub from: Handle,
}

/// For a completion channel, only the cookie counts.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Event {
    /// 0 for a port or the card.
    pub object: Handle,
    pub cookie: u64,
    pub sort: u32,
}
