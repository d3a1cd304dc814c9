//! The log of the C library and of the command: lines that say when and where, on the console or in `UCX_LOG_FILE`.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::sync::{Once, RwLock};
use std::time::SystemTime;

use log::{Level, Log, Metadata, Record};

use crate::config::Config;
use crate::os::{host, job};

/// With the setting that it was opened for.
static SINK: RwLock<(String, Sink)> = RwLock::new((String::new(), Sink::Stderr));

enum Sink {
    Stderr,
    Stdout,
    File(File),
}

/// Starts logging as the environment and the `ucx.conf` files say, unless the program has a logger.
pub fn install() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        if log::set_logger(&Logger).is_ok() {
            follow(&Config::of_log());
        }
    });
}

/// Changes to the level and the file of these settings.
pub fn follow(config: &Config) {
    log::set_max_level(config.log_level);
    if SINK.read().is_ok_and(|sink| sink.0 == config.log_file) {
        return;
    }
    let (sink, failure) = match &*config.log_file {
        "" | "stderr" => (Sink::Stderr, None),
        "stdout" => (Sink::Stdout, None),
        template => {
            // Appended to, so that ranks can share a file.
            let path = expand(template.strip_prefix("file:").unwrap_or(template));
            match File::options().append(true).create(true).open(&path) {
                Ok(file) => (Sink::File(file), None),
                Err(error) => (Sink::Stderr, Some((path, error))),
            }
        }
    };
    if let Ok(mut current) = SINK.write() {
        *current = (config.log_file.clone(), sink);
    }
    if let Some((path, error)) = failure {
        log::warn!("UCX_LOG_FILE: cannot open {path}, so the log stays here: {error}");
    }
}

/// Adds a line to the log, whatever the level. `origin` is the library or the source file that speaks.
pub fn write_line(origin: impl Display, level: impl Display, text: impl Display) {
    let time = humantime::format_rfc3339_micros(SystemTime::now().max(SystemTime::UNIX_EPOCH));
    let (host, process) = (job::host_name(), std::process::id());
    let rank = job::rank().map(|rank| format!(" rank {rank}")).unwrap_or_default();
    let line = format!("[{time} {host}:{process}{rank}] {origin} {level} {text}\n");
    // One write, so that the lines of a job's ranks do not mix. A closed console or a full disk is no error.
    let _ = match SINK.read().as_deref() {
        Ok((_, Sink::File(file))) => Write::write_all(&mut &*file, line.as_bytes()),
        Ok((_, Sink::Stdout)) => io::stdout().write_all(line.as_bytes()),
        _ => io::stderr().write_all(line.as_bytes()),
    };
}

/// Says how a peer is reached: as information, or under `UCX_PROTO_INFO=y` whatever the level.
pub(crate) fn tell_of_paths(config: &Config, text: impl FnOnce() -> String) {
    if config.proto_info.unwrap_or(log::log_enabled!(Level::Info)) {
        let (text, mut record) = (text(), Record::builder());
        let args = format_args!("{text}");
        log::logger().log(&record.level(Level::Info).target(module_path!()).args(args).build());
    }
}

/// Fills in the `%` fields that UCX has.
fn expand(template: &str) -> String {
    let mut pieces = template.split('%');
    let mut path = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let user = || host::own_user().to_string();
        let now =
            || humantime::format_rfc3339_seconds(SystemTime::now().max(SystemTime::UNIX_EPOCH));
        let field = match piece.bytes().next() {
            Some(b'p') => std::process::id().to_string(),
            Some(b'h') => job::host_name(),
            Some(b'e') => job::program(),
            Some(b'i') => user(),
            Some(b'u') => std::env::var("USER").unwrap_or_else(|_| user()),
            Some(b'c') => format!("{:02}", job::first_cpu()),
            Some(b't') => now().to_string().replace(['T', ':'], "-").replace('Z', ""),
            _ => {
                path.extend(["%", piece]);
                continue;
            }
        };
        path.extend([&field, &piece[1..]]);
    }
    path
}

struct Logger;

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record) {
        write_line("ferrywire", record.level(), record.args());
    }

    fn flush(&self) {}
}
