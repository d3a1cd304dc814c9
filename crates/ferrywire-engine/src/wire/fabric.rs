//! What two workers tell each other to use libfabric between them.

use super::envelope::Target;
use super::words::{wire_enum, wire_struct};

/// An endpoint's address, in the provider's own format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Name(pub(crate) [u64; 8]);

wire_struct!(Name { 0 });

/// What a read or write must name to reach a byte of registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Remote {
    /// An offset or a virtual address, as the provider likes.
    pub(crate) address: u64,
    pub(crate) key: u64,
}

wire_struct!(Remote { address, key });

impl Remote {
    pub(crate) fn add(self, offset: u64) -> Self {
        Self { address: self.address.wrapping_add(offset), ..self }
    }
}

/// Names one end of a link. An endpoint takes datagrams from anyone, so the secret tells whose they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Channel {
    pub(crate) peer: u64,
    pub(crate) secret: u64,
}

wire_struct!(Channel { peer, secret });

/// Begins every datagram. A segment of frames follows, unless the datagram only brings news.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) to: Channel,
    /// The segment's number, or with none, how many have been sent.
    pub(crate) number: u32,
    /// How many of the receiver's own segments have been read.
    pub(crate) read: u32,
    /// Whether no more will be.
    pub(crate) is_last: bool,
}

wire_struct!(Header { to, number, read, is_last });

impl Header {
    /// With padding, so that the first frame is aligned.
    pub(crate) const LEN: usize = 28;
}

wire_enum! {
    /// The steps of pairing, on the socket. One of the first two is followed by rounds of the last.
    enum Note {
        /// `guard` is a word that holds `channel.peer` for as long as the buffers on offer are the sender's to show.
        1 Hello { protocol: u32, name: Name, channel: Channel, guard: Option<Remote> },
        2 Unable,
        3 Probed { outcome: Probe },
    }
}

wire_enum! {
    enum Probe {
        1 Arrived,
        2 Pending,
        3 Failed,
    }
}

wire_enum! {
    /// The frames that only a libfabric link carries.
    enum Notice {
        /// Asks for the provider's key to a registration.
        1 AskKey { target: Target },
        /// Of its first byte. There is none if it is gone, or is to be reached by messages.
        2 Key { target: Target, start: Option<Remote> },
    }
}
