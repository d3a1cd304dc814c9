//! Looks inside a running process, as `ferrywire inspect` does.
//!
//! ```
//! use ferrywire::{Config, Context, inspection};
//!
//! let worker = Context::new(Config::default().with("NET_DEVICES", "lo")?)?.worker()?;
//! let _receive = worker.receive(7, u64::MAX, vec![0u8; 16]);
//! let process = inspection::inspect(std::process::id())?;
//! assert_eq!(process.workers[0].posted.items[0].tag, inspection::Bits(7));
//! # Ok::<(), ferrywire::Error>(())
//! ```

pub use ferrywire_engine::inspectable;
pub use ferrywire_engine::snapshot::*;

use crate::error::{Error, Result};

/// Asks a process of this user, in this network namespace, how its workers stand. Its service thread answers, whatever the
/// application is doing.
pub fn inspect(pid: u32) -> Result<Process> {
    ferrywire_engine::inspect(pid).map_err(Error::engine)
}
