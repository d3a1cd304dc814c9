//! Code that a panic must not leave half way.

/// Runs `work`, and ends the process if it panics, as an application's logger may.
pub(crate) extern "C" fn abort_on_panic<F: FnOnce()>(work: F) {
    work();
}
