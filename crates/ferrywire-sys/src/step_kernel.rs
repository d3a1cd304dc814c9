//! The parameter of the kernel that stands for an application's in `ferrywire perf`, and which the simulated driver reads.
//!
//! `step.ptx` in the command has the kernel. Each thread writes one 32-bit word, which is one more than the source's.

/// The kernel's name.
pub const NAME: &std::ffi::CStr = c"ferrywire_step";
/// The threads of a block.
pub const THREADS: usize = 256;

/// One launch.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// The destination.
    pub to: usize,
    /// The source.
    pub from: usize,
    /// How many words there are.
    pub words: usize,
}
