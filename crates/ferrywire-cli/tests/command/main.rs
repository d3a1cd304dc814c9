//! The `ferrywire` command, as a user runs it. `tests/clients` has `run` and `env`.

mod doctor;
mod info;
mod inspect;
mod perf;
mod report;
mod support;
