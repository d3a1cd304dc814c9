//! What two workers tell each other to connect their RDMA ports and to use each other's registered memory.

use super::envelope::Target;
use super::words::{wire_enum, wire_struct};

/// The most pairs of ports that one transfer is striped over.
pub(crate) const RAILS: usize = 2;
/// The most ports of a context.
pub(crate) const MAX_PORTS: usize = 64;

/// The key to some memory on one of its owner's ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PortKey {
    pub(crate) port: u8,
    pub(crate) key: u32,
}

/// Those on the ports that are nearest to the memory, best first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PortKeys(pub(crate) [Option<PortKey>; RAILS]);

/// Names a rail by its two ports, as the worker that holds or sends this sees them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PortPair {
    pub(crate) own: u8,
    pub(crate) theirs: u8,
}

wire_struct!(PortKey { port, key });
wire_struct!(PortKeys { 0 });
wire_struct!(PortPair { own, theirs });

impl PortKeys {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl PortPair {
    /// As the other worker sees it.
    pub(crate) fn reversed(self) -> Self {
        Self { own: self.theirs, theirs: self.own }
    }
}

wire_enum! {
    /// Ports can talk only on the same sort of network.
    enum Fabric {
        /// `global` if packets must carry GIDs even within the subnet. `pkey` has its membership bit.
        1 InfiniBand { lid: u32, global: bool, pkey: u32 },
        2 RoceV1,
        3 RoceV2,
    }
}

/// One address of one of a worker's ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Gid {
    /// The port's place in the context's list, which begins with the fastest.
    pub(crate) port: u8,
    /// Its place in the worker's order of preference, and whether it is among those nearest to the worker.
    pub(crate) rank: u8,
    pub(crate) is_near: bool,
    /// The address's place in the port's own table.
    pub(crate) index: u8,
    pub(crate) fabric: Fabric,
    /// The high half and the low half.
    pub(crate) value: [u64; 2],
    /// How many of those bits make its subnet, and whether it may talk only within that.
    pub(crate) prefix: u8,
    pub(crate) is_confined: bool,
    /// As verbs numbers it.
    pub(crate) mtu: u32,
    /// How many RDMA reads a queue pair of the port can have under way, in either role.
    pub(crate) reads: u32,
}

wire_struct!(Gid { port, rank, is_near, index, fabric, value, prefix, is_confined, mtu, reads });

wire_enum! {
    /// The steps of pairing, which both sides take together. The last three repeat for each choice of ports.
    enum Note {
        1 Gid { gid: Gid, last: bool },
        /// The queue pair, if one could be made, how many segments the peer may have under way, and whether this side
        /// would keep the socket.
        2 Queue { number: Option<u32>, window: u32, keeps_socket: bool },
        3 Connected { is_ready: bool },
        4 Probed { is_answered: bool },
    }
}

wire_enum! {
    /// The frames that only an RDMA link carries.
    enum Notice {
        /// Asks for keys to a registration, where those that were packed with it are of no use to the sender.
        1 AskKeys { target: Target },
        /// There are none if it is gone, or if the NIC refused it.
        2 Keys { target: Target, keys: PortKeys },
        /// The sender has made this queue pair for a rail, and has destroyed any that it had there.
        3 Offer { ports: PortPair, queue: u32 },
        /// The sender's `queue` is ready to receive from queue pair number `to`.
        4 Joined { ports: PortPair, queue: u32, to: u32 },
        /// The sender has given a rail up. `is_unwired` if nothing ever passed over it.
        5 Lost { ports: PortPair, is_unwired: bool },
        /// A port of the sender's is active again.
        6 PortUp { port: u8 },
    }
}
