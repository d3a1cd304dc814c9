//! The settings of the environment and the `ucx.conf` files, and the log that they ask for.

use anyhow::Result;
use ferrywire::Config;

/// The settings that UCX does not have, with their defaults. They are read from the environment alone.
pub const OWN: [(&str, &str); 4] = [
    ("FERRYWIRE_ASYNC_PROGRESS", "y"),
    ("FERRYWIRE_HUGE_PAGES", "y"),
    ("FERRYWIRE_MAX_UNEXPECTED", "256m"),
    ("FERRYWIRE_SECRET_FILE", ""),
];

pub fn load() -> Result<Config> {
    ferrywire::install_logger();
    Ok(Config::from_env()?)
}
