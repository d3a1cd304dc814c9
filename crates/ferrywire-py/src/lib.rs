//! `ferrywire._native`: the Python package's classes, on the Rust API. `python/ferrywire/_native.pyi` documents them.
//!
//! No lock is held while Python code may run, and a buffer's release counts as that. So a thread that holds the GIL never waits
//! for a lock whose holder needs the GIL.

mod array;
mod channel;
mod errors;
mod event_loop;
mod ids;
mod link;
mod listener;
mod peer;
mod region;
mod remote;
mod request;
mod results;
mod stream;
mod worker;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        channel::{Channel, start},
        errors::Truncated,
        listener::Listener,
        peer::Peer,
        region::Region,
        remote::RemoteRegion,
        request::Request,
        results::{Explanation, Received, Traffic},
        worker::Worker,
    };

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
