//! What every handle of one worker shares: the engine, its operations, and those who wait for it.
//!
//! The application's code (callbacks, wakers, the destructors of buffers) never runs while the
//! state is borrowed, so all of it may call back into the worker.

mod driver;
mod mode;
mod sleep;
mod state;

pub(crate) use driver::Driver;
pub use mode::{Local, Mode, Shared};
pub(crate) use state::{Operation, State};
