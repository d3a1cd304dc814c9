//! The parameter of Ferrywire's copy kernel, which the engine fills and the simulated driver reads.
//!
//! `copy_pieces.ptx` in the engine has the kernel, and names these fields by their offsets.

/// The kernel's name.
pub const NAME: &std::ffi::CStr = c"ferrywire_copy_pieces";
/// The threads of a block.
pub const THREADS: usize = 256;
/// How many pieces the parameter itself holds.
pub const INLINE_PIECES: usize = 16;
/// The most copies that one row makes.
pub const LONGEST_SHARE: usize = 32;
/// The most blocks in one launch.
pub const MOST_IN_A_GRID: usize = 65_535;
/// How many words one launch can wait for.
pub const WAITS: usize = 8;

/// One copy.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Piece {
    /// The destination.
    pub to: usize,
    /// The source.
    pub from: usize,
    /// The length in bytes.
    pub len: usize,
}

/// A word of device memory, and a value for it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Signal {
    /// Null for none.
    pub address: usize,
    /// It only ever grows.
    pub value: u64,
}

/// One launch, whose grid has a row for each piece, or for each share of a list, and at most [`MOST_IN_A_GRID`] blocks. A null address is left alone.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Launch {
    /// A device word that launches use one at a time. Bits 0 to 15 count the blocks that are running, and bits 16 to 31
    /// those that have ended. Its upper half revokes every launch up to that `serial`: their blocks then touch nothing else.
    pub state: usize,
    /// Counts from 1.
    pub serial: u64,
    /// A host word that gets `serial` once all bytes are visible everywhere.
    pub done: usize,
    /// A host word that gets `serial`, before `done` does, if one of `waits` has not come in time.
    pub gave_up: usize,
    /// The pieces, in pinned memory, if they are not in `pieces`.
    pub list: usize,
    /// Is set when `done` is.
    pub signal: Signal,
    /// What must have been signalled before any byte is read. The unused ones come last.
    pub waits: [Signal; WAITS],
    /// See `list`.
    pub pieces: [Piece; INLINE_PIECES],
    /// With a `list`: how many copies there are.
    pub copies: u32,
    /// How many of those a row makes, up to [`LONGEST_SHARE`].
    pub share: u32,
    /// If this is given, the `list` has no pieces but two 32-bit numbers for each block: in the destination, and in the source.
    /// Those blocks are copied between each pair of a destination and a source here, in pinned memory.
    pub layers: usize,
    /// The length of each block.
    pub block_len: usize,
    /// How many the list has.
    pub blocks: u32,
}

const _: () = assert!(size_of::<Launch>() == 600);
