//! The two ways to share a worker's state: within a thread, or between threads under a lock.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};

/// Which threads may use a worker and its handles: [`Local`] or [`Shared`].
pub trait Mode: Sharing + 'static {}

/// A worker whose handles stay on the thread that made it. Calls take no lock.
///
/// ```compile_fail,E0277
/// fn share<T: Sync>() {}
/// share::<ferrywire::Worker<ferrywire::Local>>();
/// ```
#[derive(Debug)]
pub enum Local {}

/// A worker whose handles are `Send` and `Sync`. Each call takes the worker's lock.
#[derive(Debug)]
pub enum Shared {}

impl Mode for Local {}
impl Mode for Shared {}

pub trait Sharing {
    type Handle<T>: Clone;
    fn share<T>(value: T) -> Self::Handle<T>;
    fn with<T, R>(handle: &Self::Handle<T>, visit: impl FnOnce(&mut T) -> R) -> R;
}

impl Sharing for Local {
    type Handle<T> = Rc<RefCell<T>>;

    fn share<T>(value: T) -> Self::Handle<T> {
        Rc::new(RefCell::new(value))
    }

    #[inline]
    fn with<T, R>(handle: &Self::Handle<T>, visit: impl FnOnce(&mut T) -> R) -> R {
        visit(&mut handle.borrow_mut())
    }
}

impl Sharing for Shared {
    type Handle<T> = Arc<Mutex<T>>;

    fn share<T>(value: T) -> Self::Handle<T> {
        Arc::new(Mutex::new(value))
    }

    #[inline]
    fn with<T, R>(handle: &Self::Handle<T>, visit: impl FnOnce(&mut T) -> R) -> R {
        // Requests that unwind must still get in, to leave their buffers with the worker.
        visit(&mut handle.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
