//! What two workers tell each other to connect their RDMA ports and to use each other's registered memory.

use super::envelope::Target;
use super::words::{wire_enum, wire_struct};

/// The most pairs of ports that one link stripes over.
pub(crate) const RAILS: usize = 2;

/// A queue pair's number or a memory key for each rail of a link that has one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PerRail(pub(crate) [Option<u32>; RAILS]);

wire_struct!(PerRail { 0 });

wire_enum! {
    /// Ports can talk only on the same sort of network.
    enum Fabric {
        /// `global` if packets must carry GIDs even within the subnet.
        1 InfiniBand { lid: u32, global: bool },
        2 RoceV1,
        3 RoceV2,
    }
}

/// One address of one of a worker's ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Gid {
    /// The port's place in the worker's list, which begins with the fastest.
    pub(crate) port: u32,
    /// The address's place in the port's own table.
    pub(crate) index: u32,
    pub(crate) fabric: Fabric,
    /// The high half and the low half.
    pub(crate) value: [u64; 2],
    /// As verbs numbers it.
    pub(crate) mtu: u32,
    /// How many RDMA reads a queue pair of the port can have under way, in either role.
    pub(crate) reads: u32,
}

wire_struct!(Gid { port, index, fabric, value, mtu, reads });

wire_enum! {
    /// The steps of pairing, which both sides take together. The last three repeat for each choice of ports.
    enum Note {
        1 Gid { gid: Gid, last: bool },
        /// The queue pairs that could be made, and how many segments the peer may have under way.
        2 Queues { frames: Option<u32>, rails: PerRail, window: u32 },
        /// The rails that are ready to receive.
        3 Connected { rails: PerRail },
        /// The rails whose probe was acknowledged.
        4 Probed { rails: PerRail },
    }
}

wire_enum! {
    /// The frames that only an RDMA link carries.
    enum Notice {
        /// Asks for the NIC's keys to a registration.
        1 AskKeys { target: Target },
        /// There are none if it is gone, or if the NIC refused it.
        2 Keys { target: Target, keys: PerRail },
        /// The sender has destroyed a rail's queue pair. It has made this one instead, or has given the rail up.
        3 Renew { rail: usize, queue: Option<u32> },
        /// The sender's new queue pair is ready to receive.
        4 Renewed { rail: usize },
    }
}
