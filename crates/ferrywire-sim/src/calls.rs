//! Counts entry-point calls by name, and decides which of them are made to fail.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::gpu::die;

pub struct Calls {
    counts: BTreeMap<&'static str, u64>,
    failures: Vec<Failure>,
}

struct Failure {
    call: String,
    /// Which calls fail, counted from one.
    turns: Range<u64>,
    code: u32,
}

impl Calls {
    /// Reads `FERRYWIRE_SIM_FAIL`, a comma-separated list of `CALL:NTH:CODE[:TIMES]`.
    pub fn from_env() -> Self {
        let rules = std::env::var("FERRYWIRE_SIM_FAIL").unwrap_or_default();
        let parse = |rule| {
            Failure::parse(rule).unwrap_or_else(|| {
                die(format_args!("FERRYWIRE_SIM_FAIL: `{rule}` is not CALL:NTH:CODE[:TIMES]"))
            })
        };
        Self { counts: BTreeMap::new(), failures: rules.split_terminator(',').map(parse).collect() }
    }

    /// Counts one call, and returns the code that it must fail with, if any.
    pub fn enter(&mut self, call: &'static str) -> Option<u32> {
        let turn = self.counts.entry(call).or_default();
        *turn += 1;
        let failure = self.failures.iter().find(|f| f.call == call && f.turns.contains(turn))?;
        Some(failure.code)
    }

    pub fn count(&self, call: &str) -> u64 {
        self.counts.get(call).copied().unwrap_or(0)
    }

    /// Replaces the rules for `call` by one that fails its next `times` calls.
    pub fn fail(&mut self, call: &str, code: u32, times: u64) {
        self.failures.retain(|failure| failure.call != call);
        self.failures.push(Failure::new(call, self.count(call) + 1, times, code));
    }
}

impl Failure {
    fn new(call: &str, first: u64, times: u64, code: u32) -> Self {
        Self { call: call.into(), turns: first..first.saturating_add(times), code }
    }

    fn parse(rule: &str) -> Option<Self> {
        let mut fields = rule.splitn(4, ':');
        let (call, first, code) = (fields.next()?, fields.next()?, fields.next()?);
        let times = fields.next().map_or(Some(u64::MAX), |times| times.parse().ok())?;
        Some(Self::new(call, first.parse().ok()?, times, code.parse().ok()?))
    }
}
