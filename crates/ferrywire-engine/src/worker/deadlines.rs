//! The times at which operations are taken back.
//!
//! An operation that ends in time leaves its entry behind, which is harmless. Those are swept out whenever the number of
//! entries has doubled.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::error::{Error, ErrorKind};
use crate::ids::Token;
use crate::os::clock;
use crate::proto::{Completion, Op, Protocols};

const EXPIRED: Error =
    Error::new(ErrorKind::Expired, "the deadline passed before the operation was matched");
/// How long after its deadline a send waits for a peer on the network to give it back.
const GRACE: Duration = Duration::from_millis(100);
const FIRST_SWEEP: usize = 64;

#[derive(Default)]
pub(super) struct Deadlines {
    /// Equal times are told apart by a serial number. The flag marks the end of a grace.
    entries: BTreeMap<(Instant, u64), (Op, Token, bool)>,
    serial: u64,
    after_last_sweep: usize,
}

impl Deadlines {
    pub(super) fn add(&mut self, proto: &Protocols, (op, token): (Op, Token), time: Instant) {
        if self.entries.len() >= FIRST_SWEEP.max(2 * self.after_last_sweep) {
            self.entries.retain(|_, &mut (op, ..)| proto.may_be_pending(op));
            self.after_last_sweep = self.entries.len();
        }
        self.serial += 1;
        self.entries.insert((time, self.serial), (op, token, false));
    }

    pub(super) fn next(&self) -> Option<Instant> {
        self.entries.first_key_value().map(|(&(time, _), _)| time)
    }

    /// Acts on those that have passed.
    pub(super) fn expire(&mut self, proto: &mut Protocols) {
        while let Some(first) =
            self.entries.first_entry().filter(|at| at.key().0 <= clock::precise())
        {
            let ((_, serial), (op, token, is_overdue)) = first.remove_entry();
            if proto.cancel(op) {
                proto.io.events.complete(token, Completion::of(Err(EXPIRED)));
            } else if !is_overdue {
                proto.withdraw(op, EXPIRED);
                let grace = ((clock::precise() + GRACE, serial), (op, token, true));
                self.entries.extend(proto.may_be_pending(op).then_some(grace));
            } else if let Op::Send(id) = proto.ordered.running_as(op) {
                proto.sender.give_up(&mut proto.io, id, EXPIRED);
            }
            proto.route();
        }
    }
}
