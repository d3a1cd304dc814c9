//! A link's connections, and which of them carries each byte of its one ordered stream.

use std::collections::VecDeque;
use std::ops::{Index, Range};
use std::time::Duration;

use super::balance::{Balance, Load};
use super::greeter::SILENT_HOST;
use crate::error::{Error, Result};
use crate::os::poller::Watched;
use crate::os::tcp_socket::TcpSocket;
use crate::policy::tuning::{MAX_FLOWS, SHORTEST_STRIPE};

pub(super) struct Flows {
    /// The first has the number 0, and carries all but stripes.
    flows: Vec<Flow>,
    label: u64,
    /// The marks of the stripes on other flows that may be undelivered, in order, each with its flow's index.
    stripes: VecDeque<(Range<u64>, usize)>,
    balance: Balance,
    /// The mark up to which the other host was last found to have acknowledged everything.
    pub(super) delivered: u64,
    pub(super) is_shut: bool,
    /// Whether the first is out of the poller.
    is_suspended: bool,
}

struct Flow {
    socket: Watched<TcpSocket>,
    /// What both sides call it.
    number: u8,
    /// Whether the peer would read it.
    is_ready: bool,
    /// Whether the poller reports bytes to read, and room to write.
    watch: (bool, bool),
}

impl Flows {
    /// The poller reports the sockets as `label`.
    pub(super) fn new(socket: Watched<TcpSocket>, label: u64) -> Self {
        socket.relabel(label, false);
        Self {
            flows: vec![Flow { socket, number: 0, is_ready: true, watch: (true, false) }],
            label,
            stripes: VecDeque::new(),
            balance: Balance::default(),
            delivered: 0,
            is_shut: false,
            is_suspended: false,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.flows.len()
    }

    pub(super) fn index_of(&self, number: u8) -> Option<usize> {
        self.flows.iter().position(|flow| flow.number == number)
    }

    pub(super) fn admits(&self, number: u8) -> bool {
        !self.is_shut && usize::from(number) < MAX_FLOWS && self.index_of(number).is_none()
    }

    pub(super) fn add(&mut self, number: u8, socket: Watched<TcpSocket>) {
        socket.mute();
        self.flows.push(Flow { socket, number, is_ready: false, watch: (false, false) });
    }

    pub(super) fn set_ready(&mut self, index: usize) {
        self.flows[index].is_ready = true;
    }

    /// Has the poller report only what can be acted on. Bytes that wait on another flow would let the worker get no sleep.
    pub(super) fn watch(&mut self, read: usize, write: Option<usize>) {
        for (index, flow) in self.flows.iter_mut().enumerate() {
            let watch = (index == read, Some(index) == write);
            match watch {
                _ if std::mem::replace(&mut flow.watch, watch) == watch => {}
                (true, for_room) => flow.socket.relabel(self.label, for_room),
                (false, true) => flow.socket.await_room(self.label),
                (false, false) => flow.socket.mute(),
            }
        }
    }

    pub(super) fn suspend(&mut self) {
        if !std::mem::replace(&mut self.is_suspended, true) {
            self.flows[0].socket.suspend();
        }
    }

    /// [`Self::watch`] must follow.
    pub(super) fn resume(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_suspended) {
            self.flows[0].watch = (false, false);
            self.flows[0].socket.resume()?;
        }
        Ok(())
    }

    /// The index of the flow for the byte at `mark`, and how many bytes from there on are that flow's.
    pub(super) fn route(&self, mark: u64) -> (usize, usize) {
        match self.stripes.get(self.stripes.partition_point(|(marks, _)| marks.end <= mark)) {
            None => (0, usize::MAX),
            Some((marks, _)) if mark < marks.start => (0, (marks.start - mark) as usize),
            Some((marks, index)) => (*index, (marks.end - mark) as usize),
        }
    }

    /// Finds out how the flows are doing, before the stripes of a payload are placed.
    pub(super) fn survey(&mut self, written: u64, queued: u64) {
        let missing = self.check_delivery(written);
        let loads = &mut self.balance.loads;
        loads.resize(self.flows.len(), Load::default());
        for ((load, flow), missing) in loads.iter_mut().zip(&self.flows).zip(missing) {
            let effort = flow.socket.effort();
            (load.is_usable, load.backlog) = (flow.is_ready && effort.is_some(), missing);
            // The first flow also spends time on short messages, which say nothing of its speed.
            effort.inspect(|&totals| {
                load.note(totals, flow.number != 0 || missing >= SHORTEST_STRIPE)
            });
        }
        let mut mark = written;
        while mark < queued {
            let (index, most) = self.route(mark);
            let len = most.min((queued - mark) as usize);
            self.balance.loads[index].backlog += len;
            mark += len as u64;
        }
    }

    /// Gives the `len` bytes from the mark `start` to a flow, and answers its number.
    pub(super) fn place(&mut self, start: u64, len: usize) -> u8 {
        let index = self.balance.choose(len);
        self.stripes.extend((index != 0).then_some((start..start + len as u64, index)));
        self.flows[index].number
    }

    /// Brings [`Self::delivered`] up to date, and answers how many bytes of each flow are unacknowledged.
    pub(super) fn check_delivery(&mut self, written: u64) -> [usize; MAX_FLOWS] {
        let missing =
            std::array::from_fn(|at| self.flows.get(at).map_or(0, |flow| self.missing(flow)));
        self.delivered = self.delivered.max(first_missing(&self.stripes, written, missing));
        while self.stripes.pop_front_if(|(marks, _)| marks.end <= self.delivered).is_some() {}
        missing
    }

    fn missing(&self, flow: &Flow) -> usize {
        // The end of the stream counts as one byte.
        flow.socket.unacknowledged().saturating_sub(self.is_shut.into())
    }

    /// Whether any bytes are unacknowledged. The loss of a flow that carries nothing does no harm, unless it is the first.
    pub(super) fn check_host(&self, limit: Duration) -> Result<bool> {
        let mut is_owed = self[0].unacknowledged() != 0;
        let mut silence = self[0].silence();
        for flow in self.flows[1..].iter().filter(|flow| flow.is_ready && self.missing(flow) != 0) {
            flow.socket.effort().ok_or(Error::PEER_GONE)?;
            (is_owed, silence) = (true, silence.max(flow.socket.silence()));
        }
        if silence < limit { Ok(is_owed) } else { Err(SILENT_HOST) }
    }

    pub(super) fn shut_down(&mut self) {
        self.flows.iter().for_each(|flow| flow.socket.shut_down());
        self.is_shut = true;
    }
}

impl Index<usize> for Flows {
    type Output = TcpSocket;

    fn index(&self, index: usize) -> &TcpSocket {
        &self.flows[index].socket
    }
}

/// The lowest mark that is among the last `missing` bytes of its flow, or else `written`.
fn first_missing(
    stripes: &VecDeque<(Range<u64>, usize)>,
    written: u64,
    mut missing: [usize; MAX_FLOWS],
) -> u64 {
    let (mut first, mut end) = (written, written);
    let mut step_back = |start: u64, index: usize| {
        let len = end.saturating_sub(start).min(missing[index] as u64);
        missing[index] -= len as usize;
        first = if len == 0 { first } else { end - len };
        end = end.min(start);
    };
    for (marks, index) in stripes.iter().rev() {
        step_back(marks.end, 0);
        step_back(marks.start, *index);
    }
    step_back(0, 0);
    first
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delivery_ends_at_the_first_byte_that_any_flow_owes() {
        let stripes = [(10..20, 1), (25..35, 2), (40..50, 1), (55..65, 2)].into();
        let first = |written, [a, b, c]: [usize; 3]| {
            first_missing(&stripes, written, [a, b, c, 0, 0, 0, 0, 0])
        };
        assert_eq!(first(70, [0, 0, 0]), 70);
        assert_eq!(first(70, [6, 0, 0]), 54);
        assert_eq!(first(70, [0, 11, 1]), 19);
        assert_eq!(first(45, [0, 5, 0]), 40);
        assert_eq!(first(45, [0, 0, 1]), 34);
        assert_eq!(first(45, [11, 0, 0]), 9);
        assert_eq!(first(5, [128, 0, 0]), 0);
    }
}
