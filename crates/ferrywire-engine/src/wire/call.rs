//! What is said at a process's service port: one request, and for some a few answers.

use super::exposure::Export;
use super::words::wire_enum;

wire_enum! {
    enum Request {
        /// A peer's accesses or answers wait for this worker.
        1 Attend { worker: u64 },
        /// Asks for the handles of an export, from the block at `offset` on.
        2 Share { export: Export, offset: usize },
        /// Asks for a snapshot of the process, which comes as JSON in a file.
        3 Inspect,
    }
}

wire_enum! {
    /// Each comes with a descriptor, unless it has a fabric handle.
    enum Handed {
        1 Block { size: usize, fabric: Option<[u64; 8]> },
        /// A pool, and what names the allocation in it.
        2 Pool { allocation: [u64; 8], fabric: Option<[u64; 8]> },
    }
}
