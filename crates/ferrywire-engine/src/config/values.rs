//! Parsers for values as people type them. Each answers `None` for a value that it refuses.

use std::ops::RangeInclusive;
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
    /// `all` is the list that excludes nothing. So is `^all`, as in UCX.
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let excludes = text.starts_with('^');
        // `^a,^b` can only mean `^a,b`. In `a,^b` the second is a name that nothing has.
        let bare =
            |item: &'a str| if excludes { item.trim().trim_start_matches('^') } else { item };
        let items = text.split(',').map(|item| bare(item).trim());
        let items: Vec<_> = items.filter(|item| !item.is_empty()).collect();
        if items.iter().any(|item| item.eq_ignore_ascii_case("all")) {
            return Some(Self { excludes: true, items: Vec::new() });
        }
        (excludes || !items.is_empty()).then_some(Self { excludes, items })
    }
}

/// Without the quotes that a shell would have removed, and a file or a container's `--env-file` leaves.
pub(super) fn unquoted(text: &str) -> &str {
    let text = text.trim();
    let within = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    within('"').or_else(|| within('\'')).map_or(text, str::trim)
}

/// The same parser, with `None` for `auto`.
pub(super) fn or_auto<T>(parse: fn(&str) -> Option<T>) -> impl Fn(&str) -> Option<Option<T>> {
    move |text| if text.eq_ignore_ascii_case("auto") { Some(None) } else { parse(text).map(Some) }
}

/// Decimal, or hexadecimal after `0x`. `inf` is the largest.
pub(super) fn integer(text: &str) -> Option<u64> {
    match &*text.to_ascii_lowercase() {
        "inf" => Some(u64::MAX),
        text => {
            text.strip_prefix("0x").map_or(text.parse(), |hex| u64::from_str_radix(hex, 16)).ok()
        }
    }
}

/// `first-last`, or one port. 0 is `Some(None)`.
pub(super) fn ports(text: &str) -> Option<Option<RangeInclusive<u16>>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (first, last): (u16, u16) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
    (first <= last).then_some((last != 0).then_some(first.max(1)..=last))
}

/// UCX also takes `used`, or a pattern that picks some of its tables. Either asks for the paths.
pub(super) fn proto_info(text: &str) -> Option<Option<bool>> {
    or_auto(|text| Some(parse_switch(text).unwrap_or(!text.is_empty())))(text)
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

/// A positive time. `inf` is `Some(None)`.
pub(super) fn keepalive(text: &str) -> Option<Option<Duration>> {
    let time = or_auto(time)(text)?.unwrap_or(DEFAULT_KEEPALIVE);
    (!time.is_zero()).then_some((time != Duration::MAX).then_some(time))
}

/// In seconds unless it has a unit. `inf` is `Duration::MAX`.
pub(super) fn time(text: &str) -> Option<Duration> {
    let text = text.to_ascii_lowercase();
    // Whole, it may be `inf` or have an exponent.
    let (number, unit) =
        text.parse().map_or_else(|_| quantity(&text), |number| Some((number, "")))?;
    let seconds: f64 = match unit {
        "m" | "min" => number * 60.0,
        "" | "s" | "sec" => number,
        "ms" => number / 1e3,
        "us" => number / 1e6,
        "ns" => number / 1e9,
        _ => return None,
    };
    // Past a year it is `inf`, so that adding any other time to an `Instant` cannot overflow.
    if seconds > 365.0 * 86_400.0 {
        return Some(Duration::MAX);
    }
    Duration::try_from_secs_f64(seconds).ok()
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
