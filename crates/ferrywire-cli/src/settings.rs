//! The environment's settings, and a logger that follows `UCX_LOG_LEVEL`.

use anyhow::Result;
use ferrywire::Config;

/// Reads the `UCX_*` variables, and sends the library's log to standard error.
pub fn load() -> Result<Config> {
    // First, since reading the settings can warn.
    if log::set_logger(&StandardError).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
    let config = Config::from_env()?;
    log::set_max_level(config.log_level());
    Ok(config)
}

struct StandardError;

impl log::Log for StandardError {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        eprintln!("ferrywire[{}] {}: {}", std::process::id(), record.level(), record.args());
    }

    fn flush(&self) {}
}
