//! Names for where memory lives and how bytes travel, shared by every layer.
//!
//! Peers number each enum's variants in the order of their declaration.

use std::ffi::{CStr, CString};
use std::sync::LazyLock;

use strum::{IntoStaticStr, VariantArray};

/// Where a buffer's memory comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum MemoryKind {
    /// Ordinary pageable memory.
    Host,
    /// Host memory that the GPU driver has locked.
    Pinned,
    /// Plain device memory, as from `cudaMalloc`.
    Device,
    /// Stream-ordered device memory, as from `cudaMallocAsync`.
    Pool,
    /// Device memory mapped by the virtual-memory calls, perhaps in several physical pieces.
    Virtual,
    /// Memory that migrates between host and device.
    Managed,
}

impl MemoryKind {
    /// Every kind.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// The name used in reports.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether only the GPU driver may touch it. Managed memory counts: the CPU would drag its pages off the GPU.
    pub(crate) fn on_gpu(self) -> bool {
        !matches!(self, Self::Host | Self::Pinned)
    }
}

/// Whose driver owns a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Vendor {
    /// NVIDIA's CUDA driver.
    Cuda,
    /// AMD's HIP runtime.
    Rocm,
}

impl Vendor {
    /// The name used in reports.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Which way bytes move, seen from this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Direction {
    Read,
    Write,
}

/// How bytes travelled. GPU memory over a link (loopback, shm or TCP) is staged through pinned host memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Path {
    /// From a worker to itself.
    #[strum(serialize = "self")]
    Loopback,
    /// Through a shared-memory ring.
    Shm,
    /// One copy between two processes' own buffers, by cross-memory attach.
    Cma,
    /// Loads and stores on the peer's memory, mapped here.
    Mapped,
    /// One GPU copy to or from the peer's own buffer.
    GpuIpc,
    /// Two GPU copies, through a device buffer of the sender's.
    GpuBounce,
    /// Through a TCP connection.
    Tcp,
    /// Through RDMA NICs, as messages between registered buffers of the library's.
    Verbs,
    /// RDMA reads or writes on the peer's own buffer.
    VerbsRdma,
    /// Through libfabric, as datagrams between registered buffers of the library's.
    Fabric,
    /// libfabric's reads or writes on the peer's own buffer.
    FabricRma,
}

impl Path {
    /// The name used in reports.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The same for C.
    #[doc(hidden)]
    pub fn c_name(self) -> &'static CStr {
        static NAMES: LazyLock<Vec<CString>> = LazyLock::new(|| {
            Path::VARIANTS
                .iter()
                .map(|path| CString::new(path.name()).unwrap_or_default())
                .collect()
        });
        &NAMES[self as usize]
    }
}

/// What an atomic operation does to its word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray)]
pub enum AtomicOp {
    /// Wrapping addition.
    Add,
    /// Bitwise and.
    And,
    /// Bitwise or.
    Or,
    /// Bitwise exclusive or.
    Xor,
    /// Stores the operand.
    Swap,
    /// Stores the operand if the word equals `compare`.
    CompareSwap,
}

/// An atomic operation with its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atomic {
    /// What to do.
    pub op: AtomicOp,
    /// The word's size in bytes: 4 or 8.
    pub width: usize,
    /// The value to combine with the word, or to store in it.
    pub operand: u64,
    /// The value that [`AtomicOp::CompareSwap`] expects.
    pub compare: u64,
}

impl Atomic {
    /// Whether it names a whole, aligned word at `address`.
    pub(crate) fn fits(&self, address: u64) -> bool {
        matches!(self.width, 4 | 8) && address.is_multiple_of(self.width as u64)
    }

    /// The word's new value. Bits beyond the width are for the caller to drop.
    pub(crate) fn apply(&self, old: u64) -> u64 {
        let compare = if self.width == 4 { self.compare as u32 as u64 } else { self.compare };
        match self.op {
            AtomicOp::Add => old.wrapping_add(self.operand),
            AtomicOp::And => old & self.operand,
            AtomicOp::Or => old | self.operand,
            AtomicOp::Xor => old ^ self.operand,
            AtomicOp::CompareSwap if old != compare => old,
            AtomicOp::Swap | AtomicOp::CompareSwap => self.operand,
        }
    }
}

/// What peers may do with registered memory. Atomics need both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// Get.
    pub read: bool,
    /// Put.
    pub write: bool,
}

impl Access {
    pub(crate) const NONE: Self = Self { read: false, write: false };
    pub(crate) const READ: Self = Self { read: true, write: false };
    pub(crate) const WRITE: Self = Self { read: false, write: true };
    pub(crate) const BOTH: Self = Self { read: true, write: true };

    pub(crate) fn covers(self, wanted: Self) -> bool {
        (self.read || !wanted.read) && (self.write || !wanted.write)
    }
}
