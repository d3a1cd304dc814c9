//! Parsers for values as people type them. Each answers `None` for a value that it refuses.

use std::time::Duration;

use log::LevelFilter;

pub(super) const DEFAULT_KEEPALIVE: Duration = Duration::from_secs(20);

/// How the payload of a rendezvous moves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scheme {
    /// Chosen for each message.
    #[default]
    Auto,
    /// The receiver copies.
    Get,
    /// The sender copies.
    Put,
    /// In fragments over the link that carries messages.
    Stream,
}

/// A comma-separated list, which a leading `^` turns into a list of exclusions.
pub(super) struct List<'a> {
    pub(super) excludes: bool,
    pub(super) items: Vec<&'a str>,
}

impl<'a> List<'a> {
    /// `all` is the list that excludes nothing.
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let excludes = text.starts_with('^');
        let mut items = Vec::new();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            // `^a,^b` can only mean `^a,b`, while `a,^b` has no clear meaning.
            let item = if excludes { item.trim_start_matches('^').trim_start() } else { item };
            if item.is_empty() || item.starts_with('^') {
                return None;
            }
            items.push(item);
        }
        if items.iter().any(|item| item.eq_ignore_ascii_case("all")) {
            return (!excludes).then(|| Self { excludes: true, items: Vec::new() });
        }
        (!items.is_empty()).then_some(Self { excludes, items })
    }
}

/// A number of bytes, in binary units. `auto` is `Some(None)`.
pub fn size(text: &str) -> Option<Option<usize>> {
    let text = text.trim().to_ascii_lowercase();
    match text.as_str() {
        "auto" => return Some(None),
        // UCX reads sizes as unsigned, so job scripts write -1 for the largest.
        "inf" | "-1" => return Some(Some(usize::MAX)),
        _ => {}
    }
    let (number, unit) = quantity(&text)?;
    let shift = match unit {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        "t" | "tb" | "tib" => 40,
        _ => return None,
    };
    // The cast saturates, so a size past the address space means `inf`.
    Some(Some((number * (1_u64 << shift) as f64) as usize))
}

/// UCX takes one threshold within a node and one between nodes. The lower one serves for both.
pub(super) fn threshold(text: &str) -> Option<Option<usize>> {
    let mut lowest = None;
    for item in text.to_ascii_lowercase().split(',') {
        let value = match item.split_once(':') {
            Some((key, value)) if matches!(key.trim(), "intra" | "inter") => value,
            Some(_) => return None,
            None => item,
        };
        lowest = lowest.into_iter().chain(size(value)?).min();
    }
    Some(lowest)
}

/// A positive time, in seconds unless it has a unit. `inf` is `Some(None)`.
pub(super) fn keepalive(text: &str) -> Option<Option<Duration>> {
    let text = text.to_ascii_lowercase();
    match text.as_str() {
        "auto" => return Some(Some(DEFAULT_KEEPALIVE)),
        "inf" => return Some(None),
        _ => {}
    }
    let (number, unit) = quantity(&text)?;
    let seconds = match unit {
        "m" | "min" => number * 60.0,
        "" | "s" | "sec" => number,
        "ms" => number / 1e3,
        "us" => number / 1e6,
        "ns" => number / 1e9,
        _ => return None,
    };
    // Past a year it is `inf`, so that adding the interval to an `Instant` cannot overflow.
    if seconds > 365.0 * 86_400.0 {
        return Some(None);
    }
    Some(Duration::from_secs_f64(seconds)).filter(|time| !time.is_zero()).map(Some)
}

pub(super) fn scheme(text: &str) -> Option<Scheme> {
    match text.to_ascii_lowercase().as_str() {
        "auto" | "rkey_ptr" => Some(Scheme::Auto),
        "get_zcopy" | "get_ppln" => Some(Scheme::Get),
        "put_zcopy" | "put_ppln" => Some(Scheme::Put),
        "am" => Some(Scheme::Stream),
        _ => None,
    }
}

pub(super) fn log_level(text: &str) -> Option<LevelFilter> {
    match text.to_ascii_lowercase().as_str() {
        "fatal" => Some(LevelFilter::Off),
        "error" => Some(LevelFilter::Error),
        "warn" | "warning" => Some(LevelFilter::Warn),
        "diag" | "info" => Some(LevelFilter::Info),
        "debug" => Some(LevelFilter::Debug),
        "trace" | "req" | "data" | "async" | "func" | "poll" => Some(LevelFilter::Trace),
        _ => None,
    }
}

/// `try` and `auto` count as on.
pub(crate) fn parse_switch(text: &str) -> Option<bool> {
    match &*text.to_ascii_lowercase() {
        "y" | "yes" | "on" | "true" | "1" | "try" | "auto" => Some(true),
        "n" | "no" | "off" | "false" | "0" => Some(false),
        _ => None,
    }
}

/// Splits a non-negative decimal number from its unit.
fn quantity(text: &str) -> Option<(f64, &str)> {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    Some((text[..end].parse().ok()?, text[end..].trim_start()))
}
