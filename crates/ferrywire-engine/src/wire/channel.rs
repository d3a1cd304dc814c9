//! What the two workers of a channel tell each other.

use super::exposure::GpuExposure;
use super::words::wire_enum;

wire_enum! {
    /// The first three match a channel. It is direct if each side has mapped the other's mailbox.
    enum ChannelStep {
        /// From the sender, for the oldest receiving end with this tag.
        1 Offer { tag: u64, len: usize, mailbox: Option<GpuExposure> },
        2 Accept { mailbox: Option<GpuExposure> },
        3 Confirm { is_direct: bool },
        /// The receiver's stage is empty. The next message is to come as the answer to `receive`.
        4 Room { receive: u64 },
        /// The sender's stage stayed as it was until that message had left.
        5 Sent,
        /// In place of an `Accept`.
        6 TooLong,
        /// Nothing more follows.
        7 Closed,
    }
}
