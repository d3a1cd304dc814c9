//! The kernel that starts channels, run as by a single block: one lane after another.

use std::time::Instant;

use ferrywire_sys::channel_kernel::{EXPIRED, End, GIVEN_UP, LINE, STOPPED, Start};

use super::copy::{Side, Source, Transfer};
use super::stream::Work;
use super::{Gpu, Handle, Result, require};

#[derive(Clone)]
pub struct Starting {
    /// Those that have yet to run, the next one last.
    lanes: Vec<(End, usize)>,
    waiting_since: Option<Instant>,
}

impl Gpu {
    pub fn start_channels(&mut self, function: Handle, start: &Start, stream: Handle) -> Result {
        let stream = self.stream_for_kernel(function, stream)?;
        let ends = start.ends.into_iter().zip(start.lanes);
        let lanes = ends.flat_map(|(end, lanes)| (0..lanes as usize).map(move |lane| (end, lane)));
        let lanes: Vec<_> = lanes.rev().collect();
        require(lanes.len() as u64 == start.all_lanes)?;
        self.enqueue(stream, Work::Start(Starting { lanes, waiting_since: None }));
        Ok(())
    }

    /// Runs the kernel at the front of `stream` as far as it gets. True if it then waits.
    pub(super) fn start_waits(&mut self, stream: Handle) -> bool {
        loop {
            let (context, Some(Work::Start(starting))) = self.front(stream) else { return false };
            let Some(&(end, lane)) = starting.lanes.last() else { return false };
            let waited = starting.waiting_since.get_or_insert_with(Instant::now).elapsed();
            if self.usable(context).is_ok() {
                match self.run_lane(&end, lane, waited.as_nanos() >= end.timeout.into(), context) {
                    Some(false) => return true,
                    Some(true) => {}
                    None => self.fault(context),
                }
            }
            if let (_, Some(Work::Start(starting))) = self.front(stream) {
                starting.lanes.pop();
                starting.waiting_since = None;
            }
        }
    }

    /// False if it must wait, and `None` if it faults.
    fn run_lane(&mut self, end: &End, lane: usize, is_late: bool, context: Handle) -> Option<bool> {
        let (own, other) = (end.own + lane * LINE, end.other + lane * LINE);
        let (stop, reason) = (self.load(end.words, context)?, self.load(end.words + 8, context)?);
        let (theirs, ours) = (self.load(own, context)?, self.load(own + 8, context)?);
        if ours == GIVEN_UP {
            return Some(true);
        } else if theirs < ours + end.lead {
            let reason = match (reason, stop, is_late) {
                (0, 0, false) => return Some(false),
                (0, 0, true) => EXPIRED,
                (0, ..) => STOPPED,
                _ => reason,
            };
            self.store(own + 8, GIVEN_UP, context)?;
            return self.store(end.words + 8, reason, context).and(Some(true));
        }
        let at = (lane * end.stripe).min(end.len);
        let [dst, src] = [end.to, end.from].map(|address| Side::Kernel((address + at) as u64));
        let len = end.stripe.min(end.len - at);
        if len != 0 {
            self.move_bytes(&Transfer { dst, src: Source::Memory(src), len }, context)?;
        }
        self.store(other, ours + 1, context)?;
        self.store(own + 8, ours + 1, context).and(Some(true))
    }
}
