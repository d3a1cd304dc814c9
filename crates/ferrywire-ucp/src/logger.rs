//! Prints the `log` facade's records to stderr, by `UCX_LOG_LEVEL`.

use std::io::Write;
use std::sync::Once;

use ferrywire_engine::config::Config;
use log::{Log, Metadata, Record};

/// Starts logging at the environment's level. A context's configuration can change it later.
pub fn install() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        // A bad level is reported when the whole configuration is read.
        let mut config = Config::default();
        let _ = config.set("LOG_LEVEL", &std::env::var("UCX_LOG_LEVEL").unwrap_or_default());
        if log::set_logger(&Stderr).is_ok() {
            log::set_max_level(config.log_level);
        }
    });
}

struct Stderr;

impl Log for Stderr {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record) {
        // One write, so that the lines of a job's ranks do not mix. A closed stderr is no error.
        let (process, level) = (std::process::id(), record.level());
        let line = format!("[ferrywire {process}] {level} {}\n", record.args());
        let _ = std::io::stderr().write_all(line.as_bytes());
    }

    fn flush(&self) {}
}
