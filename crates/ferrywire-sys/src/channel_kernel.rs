//! The parameter of the kernel that starts channels, which the engine fills and the simulated driver reads.
//!
//! `start_channels.ptx` in the engine has the kernel, and names these fields by their offsets.
//!
//! A message is cut into stripes, each of which has a lane to itself. At both ends a lane has a line of device memory with
//! two counts: the starts that the other end has finished, which that end writes, and then those that this end has.
//! A lane waits for its turn, copies its stripe, and counts. So blocks need not wait for one another.

/// The kernel's name.
pub const NAME: &std::ffi::CStr = c"ferrywire_start_channels";
/// The threads of a block.
pub const THREADS: usize = 256;
/// How many ends one launch starts.
pub const ENDS: usize = 16;
/// The distance between the counts of two lanes.
pub const LINE: usize = 64;
/// A lane's own count once it has given up. It then does nothing more.
pub const GIVEN_UP: u64 = u64::MAX;
/// Why it has: the host has stopped the channel.
pub const STOPPED: u64 = 1;
/// Why it has: it has waited for its timeout.
pub const EXPIRED: u64 = 2;

/// One end of a channel.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct End {
    /// The destination.
    pub to: usize,
    /// The source.
    pub from: usize,
    /// The message's length.
    pub len: usize,
    /// That of each stripe but the last ones.
    pub stripe: usize,
    /// The first line of this end.
    pub own: usize,
    /// That of the other end.
    pub other: usize,
    /// Two host words. The host sets the first to stop the channel, and a lane that gives up puts its reason in the second.
    /// They are read only during a long wait, and either then ends it.
    pub words: usize,
    /// The nanoseconds that a lane may wait.
    pub timeout: u64,
    /// How far the other end's count must be ahead of this one's: 0 for a send, and 1 for a receive.
    pub lead: u64,
}

/// One launch. Its blocks share out the lanes of all its ends, in order.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Start {
    /// The sum of `lanes`.
    pub all_lanes: u64,
    /// How many each end has.
    pub lanes: [u32; ENDS],
    /// Those with no lanes are not read.
    pub ends: [End; ENDS],
}

const _: () = assert!(size_of::<Start>() == 1224);
