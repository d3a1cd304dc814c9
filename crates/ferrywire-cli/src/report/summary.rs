//! The sums, which are also the JSON that the command prints. They are too wide to overflow.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;

use serde::Serialize;

use super::files::{Process, Skipped};

#[derive(Serialize)]
pub struct Summary<'a> {
    /// The most frequent first.
    pub fallbacks: Vec<Fallback<'a>>,
    /// The most bytes first.
    pub traffic: Vec<Traffic<'a>>,
    pub bytes_sent: u128,
    pub processes: usize,
    /// The processes that started any operation.
    pub senders: usize,
    /// Those whose reports were written while they ran, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<NonZeroUsize>,
    pub skipped: Vec<Skipped>,
}

#[derive(Serialize)]
pub struct Fallback<'a> {
    pub path: &'a str,
    pub cause: &'a str,
    pub count: u128,
    pub processes: usize,
}

#[derive(Serialize)]
pub struct Traffic<'a> {
    pub path: &'a str,
    pub memory: &'a str,
    pub messages: u128,
    pub bytes: u128,
    pub processes: usize,
}

/// What the rows with one pair of names add up to.
#[derive(Default)]
struct Sum {
    count: u128,
    bytes: u128,
    processes: BTreeSet<usize>,
}

impl<'a> Summary<'a> {
    pub fn new(processes: &'a [Process], skipped: Vec<Skipped>) -> Self {
        let (mut fallbacks, mut traffic) = (BTreeMap::<_, Sum>::new(), BTreeMap::<_, Sum>::new());
        for (index, process) in processes.iter().enumerate() {
            for row in &process.fallbacks {
                fallbacks.entry((&*row.path, &*row.cause)).or_default().add(index, row.count, 0);
            }
            for row in &process.traffic {
                let sum = traffic.entry((&*row.path, &*row.memory)).or_default();
                sum.add(index, row.messages, row.bytes);
            }
        }
        let fallbacks = fallbacks.into_iter().map(|((path, cause), sum)| Fallback {
            path,
            cause,
            count: sum.count,
            processes: sum.processes.len(),
        });
        let traffic = traffic.into_iter().map(|((path, memory), sum)| Traffic {
            path,
            memory,
            messages: sum.count,
            bytes: sum.bytes,
            processes: sum.processes.len(),
        });
        let (mut fallbacks, mut traffic) = (Vec::from_iter(fallbacks), Vec::from_iter(traffic));
        fallbacks.sort_by_key(|row| Reverse(row.count));
        traffic.sort_by_key(|row| Reverse(row.bytes));
        Self {
            bytes_sent: traffic.iter().map(|row| row.bytes).sum(),
            processes: processes.len(),
            senders: processes.iter().filter(|process| !process.traffic.is_empty()).count(),
            unfinished: NonZeroUsize::new(
                processes.iter().filter(|at| at.finished == Some(false)).count(),
            ),
            fallbacks,
            traffic,
            skipped,
        }
    }
}

impl Sum {
    fn add(&mut self, process: usize, count: u64, bytes: u64) {
        self.count += u128::from(count);
        self.bytes += u128::from(bytes);
        self.processes.insert(process);
    }
}
