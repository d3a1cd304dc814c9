//! A link over one TCP connection.
//!
//! Each frame is preceded by one word: its length, and its kind in the top byte. Short frames are gathered and written
//! together. A long payload follows its header as one `More` frame, written from the sender's own buffer and read
//! into the receiver's.

mod dial;
mod greeter;
mod inbox;
mod link;
mod outbox;

pub(crate) use dial::{Dial, Dialled};
pub(crate) use greeter::Greeter;
pub(crate) use link::TcpLink;
