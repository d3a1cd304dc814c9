//! The description of one test, which the leader sends to the follower.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use ferrywire::{MemoryKind, Vendor};
use serde::{Deserialize, Serialize};

/// The tests, under ucx_perftest's names where it has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[value(rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Name {
    TagLat,
    TagBw,
    TagSyncLat,
    TagSyncBw,
    UcpPutLat,
    UcpPutBw,
    UcpGet,
    UcpAdd,
    UcpFadd,
    UcpSwap,
    UcpCswap,
    StreamBw,
    StreamLat,
    UcpAmLat,
    UcpAmBw,
    ChannelLat,
}

/// The kinds of memory, under ucx_perftest's names where it has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Place {
    Host,
    Cuda,
    CudaManaged,
    CudaPinned,
    CudaAsync,
    CudaVmm,
    Rocm,
    RocmManaged,
    RocmPinned,
    RocmAsync,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Layout {
    Contig,
    Iov,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Test {
    pub name: Name,
    /// The sizes of a message's pieces. A contiguous layout uses their sum.
    pub pieces: Vec<usize>,
    /// For the buffers that are read, and those that are written.
    pub memory: [Place; 2],
    /// In the same order.
    pub layout: [Layout; 2],
    /// The GPU of the leader, and of the follower.
    pub devices: [u32; 2],
    pub iterations: u64,
    pub warm_up: u64,
    /// Ends the test before `iterations`.
    pub time_limit: Option<Duration>,
    /// The most operations in flight.
    pub window: usize,
    pub threads: usize,
    pub shared_worker: bool,
    pub sleep: bool,
    pub wildcard: bool,
    pub probe: bool,
    pub header: usize,
    pub percentile: f64,
}

impl Name {
    /// Whether an iteration is a round trip, of which half is reported.
    pub fn is_ping_pong(self) -> bool {
        use Name::*;
        matches!(self, TagLat | TagSyncLat | UcpPutLat | StreamLat | UcpAmLat)
    }

    pub fn is_atomic(self) -> bool {
        use Name::*;
        matches!(self, UcpAdd | UcpFadd | UcpSwap | UcpCswap)
    }

    /// Whether it reports the time that an operation takes, rather than the gap between two.
    pub fn is_latency(self) -> bool {
        use Name::*;
        self.is_ping_pong() || matches!(self, UcpGet | UcpFadd | UcpSwap | UcpCswap | ChannelLat)
    }
}

impl Place {
    /// Host memory is the same from either.
    pub fn vendor(self) -> Vendor {
        use Place::*;
        if matches!(self, Rocm | RocmManaged | RocmPinned | RocmAsync) {
            Vendor::Rocm
        } else {
            Vendor::Cuda
        }
    }

    pub fn kind(self) -> MemoryKind {
        match self {
            Self::Host => MemoryKind::Host,
            Self::Cuda | Self::Rocm => MemoryKind::Device,
            Self::CudaManaged | Self::RocmManaged => MemoryKind::Managed,
            Self::CudaPinned | Self::RocmPinned => MemoryKind::Pinned,
            Self::CudaAsync | Self::RocmAsync => MemoryKind::Pool,
            Self::CudaVmm => MemoryKind::Virtual,
        }
    }
}

impl Test {
    /// A message's length in bytes.
    pub fn size(&self) -> usize {
        self.pieces.iter().fold(0, |sum, piece| piece.saturating_add(sum))
    }

    /// Refuses what cannot run. The follower checks too, as the test comes from a socket.
    pub fn validate(&self) -> Result<()> {
        let (name, size) = (spelling(self.name), self.size());
        ensure!(!self.pieces.is_empty() && size <= 1 << 40, "-s: a message must be at most 1 TiB");
        ensure!(self.iterations > 0, "-n: there must be at least one iteration");
        ensure!(
            (1..=1 << 20).contains(&self.window),
            "-O: at most 1048576 operations can be in flight"
        );
        ensure!((1..=1024).contains(&self.threads), "-T: there must be 1 to 1024 threads");
        ensure!(self.header <= 8100, "-H: a header is at most 8100 bytes");
        ensure!((0.0..=100.0).contains(&self.percentile), "-R: a percentile lies from 0 to 100");
        if self.name.is_atomic() {
            ensure!(matches!(size, 4 | 8), "-s: {name} works on 4 or 8 bytes, not {size}");
        }
        if matches!(
            self.name,
            Name::UcpPutLat | Name::StreamLat | Name::StreamBw | Name::ChannelLat
        ) {
            ensure!(size > 0, "-s: {name} needs at least one byte");
        }
        if self.name == Name::ChannelLat {
            let is_cuda = |&place: &Place| place != Place::Host && place.vendor() == Vendor::Cuda;
            ensure!(
                self.memory.iter().all(is_cuda),
                "-m: {name} runs in a CUDA graph, so give it -m cuda or the like"
            );
            ensure!(self.layout == [Layout::Contig; 2], "-D: a channel's buffer is in one piece");
            ensure!(!self.sleep, "-E: {name} must poll, as a graph's end wakes nobody");
        }
        let watches_memory = self.name == Name::UcpPutLat;
        ensure!(!(watches_memory && self.sleep), "-E: {name} must poll, as a put wakes nobody");
        Ok(())
    }
}

/// A value as it is typed on the command line.
pub fn spelling(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
