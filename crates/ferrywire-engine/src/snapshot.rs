//! What a running process says of itself when it is inspected. The fields are also those of its JSON.

use serde::{Deserialize, Serialize};

/// The most items that a [`Queue`] lists.
pub(crate) const MOST_LISTED: usize = 1000;

/// A process, at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Process {
    /// The name of its host.
    pub host: String,
    /// Its id, as the one who asked sees it.
    pub pid: u32,
    /// The rank that a launcher gave it.
    pub rank: Option<u32>,
    /// The name of its program's file.
    pub program: String,
    /// Its workers.
    pub workers: Vec<Worker>,
}

/// One worker.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Worker {
    /// What its peers call it, as 16 hexadecimal digits.
    pub id: String,
    /// Whether the application stayed inside one call for as long as the inspection could wait. Nothing below is then known.
    pub busy: bool,
    /// The time since its last turn, be that the application's or the service thread's.
    pub idle_seconds: f64,
    /// The workers that it has an endpoint or a link to.
    pub peers: Vec<Peer>,
    /// The tagged receives that no message has matched, oldest first.
    pub posted: Queue<Posted>,
    /// The messages that no receive has taken.
    pub unexpected: Queue<Unexpected>,
    /// The memory that those take.
    pub unexpected_bytes: usize,
    /// The other operations that have not ended.
    pub pending: Queue<Pending>,
}

/// A list that may be too long to give whole.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Queue<T> {
    /// Its whole length.
    pub count: usize,
    /// At most the first thousand.
    pub items: Vec<T>,
}

/// Another worker, and the link to it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Peer {
    /// See [`Worker::id`].
    pub id: String,
    /// Known if this worker was given its address.
    pub rank: Option<u32>,
    /// The path of its link, or of the one that it is to get.
    pub link: String,
    /// `unused`, `connecting`, `up` or `failed`.
    pub state: String,
    /// Why it has failed.
    pub failure: Option<String>,
    /// The paths that take long payloads past the link.
    pub direct_paths: Vec<String>,
    /// Whether its shared-memory link holds something that this worker has yet to read.
    pub unread: bool,
    /// The operations towards it that have completed.
    pub traffic: Vec<Traffic>,
    /// The paths that have failed.
    pub fallbacks: Vec<Fallback>,
}

/// The operations on one path, from one kind of local memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Traffic {
    /// How the bytes travelled.
    pub path: String,
    /// The kind of the local buffer.
    pub memory: String,
    /// How many operations.
    pub messages: u64,
    /// Their payloads' total length.
    pub bytes: u64,
}

/// A path that was given up for a slower one.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fallback {
    /// The path.
    pub path: String,
    /// Why, for people to read.
    pub cause: String,
    /// How often.
    pub count: u64,
}

/// A tag or a mask. In JSON it is text such as `"0x7"`, since many readers keep only 53 bits of a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Bits(pub u64);

/// A receive that waits for a message.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Posted {
    /// What a message's tag must be in the bits of the mask.
    pub tag: Bits,
    /// The bits that count.
    pub mask: Bits,
    /// The length of its buffer.
    pub bytes: usize,
    /// The kind of its buffer.
    pub memory: String,
}

/// A message that waits for a receive.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Unexpected {
    /// Its sender, unless that has been forgotten.
    pub peer: Option<String>,
    /// Absent for stream data, an active message's payload, and a message that a probe has claimed.
    pub tag: Option<Bits>,
    /// The length that was sent.
    pub bytes: usize,
    /// `arrived`, `arriving`, `offered` while the sender keeps the payload, or `lost`.
    pub state: String,
}

/// An operation, or several alike, and what it waits for.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pending {
    /// Such as `tag_send`, `access` or `flush`.
    pub operation: String,
    /// The worker at its other end.
    pub peer: Option<String>,
    /// That of a tagged message.
    pub tag: Option<Bits>,
    /// The length of its payload.
    pub bytes: Option<usize>,
    /// How many operations this stands for.
    pub count: usize,
    /// For people to read. Its wording may change.
    pub waits_for: String,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { count: 0, items: Vec::new() }
    }
}

impl<T> Queue<T> {
    /// Counts an item, and makes it if there is room.
    pub(crate) fn add(&mut self, item: impl FnOnce() -> T) {
        self.count += 1;
        self.items.extend((self.count <= MOST_LISTED).then(item));
    }
}

impl Pending {
    pub(crate) fn new(operation: &str, peer: Option<String>, waits_for: &str) -> Self {
        let (operation, waits_for) = (operation.into(), waits_for.into());
        Self { operation, peer, tag: None, bytes: None, count: 1, waits_for }
    }
}

impl From<Bits> for String {
    fn from(bits: Bits) -> Self {
        format!("{:#x}", bits.0)
    }
}

impl TryFrom<String> for Bits {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(text.trim_start_matches("0x"), 16).map(Self)
    }
}

pub(crate) fn worker_name(id: u64) -> String {
    format!("{id:016x}")
}
