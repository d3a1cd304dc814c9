//! Timing. A test runs in rounds, and only the time inside them counts.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use ferrywire::{Path, Traffic};

use super::plan::Test;

/// The percentile is of the latest gaps, so that memory stays flat.
const GAPS_KEPT: usize = 1 << 14;
/// Small streamed operations cost about as much as a clock read, so they are timed in groups.
const GROUP: u32 = 32;
const GROUPED_BELOW: usize = 64 << 10;

/// The figures of one line of the table. Times are seconds for one operation, one way.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    pub iterations: u64,
    pub percentile: f64,
    /// Since the line before.
    pub recent: Rate,
    pub overall: Rate,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Rate {
    pub latency: f64,
    /// Messages a second.
    pub messages: f64,
}

pub struct Report {
    pub sample: Sample,
    /// The paths that carried the timed bytes, the busiest first.
    pub paths: Vec<Path>,
}

pub struct Meter {
    legs: f64,
    percentile: f64,
    group: u32,
    /// Ticks left until the clock is read.
    countdown: u32,
    last_read: Option<Instant>,
    gaps: Vec<Duration>,
    gaps_seen: usize,
    overall: Span,
    recent: Span,
}

#[derive(Clone, Copy, Default)]
pub struct Span {
    pub iterations: u64,
    pub time: Duration,
}

impl Meter {
    pub fn new(test: &Test) -> Self {
        let grouped = !test.name.is_ping_pong() && test.size() < GROUPED_BELOW;
        Self {
            legs: if test.name.is_ping_pong() { 2.0 } else { 1.0 },
            percentile: test.percentile,
            group: if grouped { GROUP } else { 1 },
            countdown: 1,
            last_read: None,
            gaps: vec![Duration::ZERO; GAPS_KEPT],
            gaps_seen: 0,
            overall: Span::default(),
            recent: Span::default(),
        }
    }

    /// Marks an iteration. Call it just after starting one, while the message is under way.
    #[inline]
    pub fn tick(&mut self) {
        self.countdown -= 1;
        if self.countdown == 0 {
            self.countdown = self.group;
            let now = Instant::now();
            if let Some(last) = self.last_read.replace(now) {
                self.gaps[self.gaps_seen % GAPS_KEPT] = now - last;
                self.gaps_seen += 1;
            }
        }
    }

    pub fn add_round(&mut self, round: Span) {
        for span in [&mut self.overall, &mut self.recent] {
            span.iterations += round.iterations;
            span.time += round.time;
        }
        (self.countdown, self.last_read) = (1, None);
    }

    pub fn overall(&self) -> Span {
        self.overall
    }

    /// The time measured since the last sample.
    pub fn unreported(&self) -> Duration {
        self.recent.time
    }

    pub fn sample(&mut self) -> Sample {
        let (recent, overall) = (std::mem::take(&mut self.recent), self.rate(self.overall));
        let mut gaps = self.gaps[..self.gaps_seen.min(GAPS_KEPT)].to_vec();
        gaps.sort_unstable();
        let rank = gaps.len().saturating_sub(1) as f64 * self.percentile / 100.0;
        let each = |gap: &Duration| gap.as_secs_f64() / f64::from(self.group) / self.legs;
        Sample {
            iterations: self.overall.iterations,
            percentile: gaps.get(rank.round() as usize).map_or(overall.latency, each),
            recent: self.rate(recent),
            overall,
        }
    }

    fn rate(&self, span: Span) -> Rate {
        let latency = span.time.as_secs_f64() / span.iterations as f64 / self.legs;
        Rate { latency, messages: 1.0 / latency }
    }
}

impl Report {
    /// `before` and `after` are the endpoint's traffic around the timed rounds.
    pub fn new(sample: Sample, before: &[Traffic], after: &[Traffic], size: usize) -> Self {
        // The rounds' own few bytes count only when the test's messages have none.
        let weight = |rows: &[Traffic], path| -> u64 {
            let rows = rows.iter().filter(|row| row.path == path);
            rows.map(|row| if size == 0 { row.messages } else { row.bytes }).sum()
        };
        let mut paths: Vec<_> = after.iter().map(|row| row.path).collect();
        paths.retain(|&path| weight(after, path) > weight(before, path));
        paths.sort_by_key(|&path| {
            (Reverse(weight(after, path) - weight(before, path)), path.name())
        });
        paths.dedup();
        Self { sample, paths }
    }

    /// Threads' iterations and rates add up; their latencies are averaged.
    pub fn of_threads(reports: Vec<Self>) -> Self {
        let threads = reports.len() as f64;
        let mut all = Self { sample: Sample::default(), paths: Vec::new() };
        for Self { sample, paths } in reports {
            let Sample { iterations, percentile, recent, overall } = &mut all.sample;
            *iterations += sample.iterations;
            *percentile += sample.percentile / threads;
            for (sum, part) in [(recent, sample.recent), (overall, sample.overall)] {
                sum.latency += part.latency / threads;
                sum.messages += part.messages;
            }
            let new: Vec<_> = paths.into_iter().filter(|path| !all.paths.contains(path)).collect();
            all.paths.extend(new);
        }
        all
    }

    pub fn path_names(&self) -> Vec<&'static str> {
        self.paths.iter().map(|path| path.name()).collect()
    }
}
