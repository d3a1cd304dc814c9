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
    /// Whether the device of this name may be used. A card's name stands for all its ports.
    pub fn allows(&self, name: &str) -> bool {
        self.patterns.iter().any(|pattern| pattern.covers(name)) != self.excludes
    }

    /// Whether the list names the devices to use, and not those to leave out.
    pub fn is_positive(&self) -> bool {
        !self.excludes
    }

    /// Whether the choice is left to the library.
    pub fn is_all(&self) -> bool {
        self.excludes && self.patterns.is_empty()
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let list = List::parse(text)?;
        let patterns = list.items.into_iter().map(Pattern::parse).collect();
        Some(Self { excludes: list.excludes, patterns })
    }

    /// Names the items of the list that match none of the machine's devices.
    pub(super) fn fault(&self, present: impl FnOnce() -> Vec<String>) -> Option<String> {
        let present = if self.is_all() { return None } else { present() };
        let mut absent: Vec<_> = self.patterns.iter().flat_map(Pattern::names).collect();
        absent.retain(|name| !present.iter().any(|at| Pattern::Exact(name.clone()).covers(at)));
        let (absent, present) = (absent.join(", "), present.join(", "));
        (!absent.is_empty())
            .then(|| format!("{absent} is absent or down; this machine has {present}"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Pattern {
    Exact(String),
    /// `prefix[first-last]suffix`
    Range(String, RangeInclusive<u32>, String),
}

impl Pattern {
    /// What is no range is a name, if perhaps of nothing.
    fn parse(text: &str) -> Self {
        let range = || {
            let (prefix, rest) = text.split_once('[')?;
            let (range, suffix) = rest.split_once(']')?;
            let (first, last) = range.split_once('-')?;
            let range = first.parse().ok()?..=last.parse().ok()?;
            (!range.is_empty()).then(|| Self::Range(prefix.to_owned(), range, suffix.to_owned()))
        };
        range().unwrap_or_else(|| Self::Exact(text.to_owned()))
    }

    /// Of a long range, the first ones.
    fn names(&self) -> Vec<String> {
        match self {
            Self::Exact(name) => vec![name.clone()],
            Self::Range(prefix, range, suffix) => {
                range.clone().take(32).map(|number| format!("{prefix}{number}{suffix}")).collect()
            }
        }
    }

    fn covers(&self, name: &str) -> bool {
        self.matches(name) || name.split_once(':').is_some_and(|(card, _)| self.matches(card))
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
