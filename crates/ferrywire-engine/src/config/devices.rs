//! `UCX_NET_DEVICES`: which network interfaces may be used. Their names are case-sensitive.

use std::ops::RangeInclusive;

use super::values::List;

/// A choice of network devices. The default allows all of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Devices {
    excludes: bool,
    patterns: Vec<Pattern>,
}

impl Default for Devices {
    fn default() -> Self {
        Self { excludes: true, patterns: Vec::new() }
    }
}

impl Devices {
    /// Whether the device of this name may be used.
    pub fn allows(&self, name: &str) -> bool {
        self.patterns.iter().any(|pattern| pattern.matches(name)) != self.excludes
    }

    /// Whether the choice is left to the library.
    pub fn is_all(&self) -> bool {
        self.excludes && self.patterns.is_empty()
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let list = List::parse(text)?;
        let patterns = list.items.into_iter().map(Pattern::parse).collect::<Option<_>>()?;
        Some(Self { excludes: list.excludes, patterns })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Pattern {
    Exact(String),
    /// `prefix[first-last]suffix`
    Range(String, RangeInclusive<u32>, String),
}

impl Pattern {
    fn parse(text: &str) -> Option<Self> {
        if text.contains(char::is_whitespace) {
            return None;
        }
        let Some((prefix, rest)) = text.split_once('[') else {
            return Some(Self::Exact(text.to_owned()));
        };
        let (range, suffix) = rest.split_once(']')?;
        let (first, last) = range.split_once('-')?;
        let range = first.parse().ok()?..=last.parse().ok()?;
        (!range.is_empty()).then(|| Self::Range(prefix.to_owned(), range, suffix.to_owned()))
    }

    fn matches(&self, name: &str) -> bool {
        match self {
            Self::Exact(exact) => name == exact,
            Self::Range(prefix, range, suffix) => name
                .strip_prefix(prefix)
                .and_then(|rest| rest.strip_suffix(suffix)?.parse().ok())
                .is_some_and(|number| range.contains(&number)),
        }
    }
}
