//! A link over TCP.
//!
//! Each frame is preceded by one word: its kind and its length. Short frames are gathered and written
//! together. A long payload follows its header as one `More` frame, written from the sender's own buffer and read
//! into the receiver's.
//!
//! A link with several connections, or flows, cuts long payloads into stripes. Each stripe's word stays on the first flow
//! and names the one that has its bytes. Both sides keep to the order of the words, so the link is still one stream, and
//! the kernel's buffers keep all the wires busy.

mod balance;
mod dial;
mod flows;
mod greeter;
mod header;
mod inbox;
mod link;
mod outbox;
pub(crate) mod rails;

pub(crate) use dial::{Dial, Dialled};
pub(crate) use greeter::Greeter;
pub(crate) use link::TcpLink;
