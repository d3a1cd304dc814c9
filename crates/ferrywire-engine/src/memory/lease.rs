//! The rule that keeps a buffer valid: its operation completes only when it has an outcome and every lease is back.

use crate::error::Result;

/// The right of a link, a mover or a peer to touch an operation's buffer. It cannot be copied, nor made but by [`Life`].
#[must_use]
#[derive(Debug)]
pub(crate) struct Lease(());

/// What decides when an operation completes.
#[derive(Debug, Default)]
pub(crate) struct Life {
    leases: u32,
    outcome: Option<Result<()>>,
}

impl Life {
    pub(crate) fn lend(&mut self) -> Lease {
        self.leases += 1;
        Lease(())
    }

    /// Takes back a lease whose holder has ended with `result`.
    pub(crate) fn take_back(&mut self, _: Lease, result: Result<()>) {
        self.leases -= 1;
        if result.is_err() {
            self.end(result);
        }
    }

    /// The first error stands.
    pub(crate) fn end(&mut self, result: Result<()>) {
        if self.outcome.is_none_or(|outcome| outcome.is_ok()) {
            self.outcome = Some(result);
        }
    }

    pub(crate) fn is_over(&self) -> bool {
        self.outcome.is_some()
    }

    pub(crate) fn is_lent(&self) -> bool {
        self.leases != 0
    }

    /// The result, once the operation can complete.
    pub(crate) fn settled(&self) -> Option<Result<()>> {
        self.outcome.filter(|_| !self.is_lent())
    }
}
