//! Advice for the compiler.

/// Marks the branch that calls it as seldom taken, so that the other is laid out straight.
#[cold]
#[inline(always)]
pub(crate) fn rarely() {}
