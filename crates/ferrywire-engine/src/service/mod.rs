//! The service thread, which takes a worker's turns while its application is away.
//!
//! There is one in a process, for as long as that has workers. It sleeps until a worker has accepted work that needs more
//! turns, or a peer dials in. If the application then lets a period go by without progressing, the thread visits the
//! worker. It runs none of the application's callbacks.
#![forbid(unsafe_code)]

mod inspection;
mod thread;
mod ward;

use std::sync::Arc;

pub use inspection::{inspect, inspectable};
use thread::{Service, WardId};

use crate::context::Context;
use crate::error::Result;
use crate::os::biased::{Guard, Owner};
use crate::report::{self, Updater};
use crate::worker::Engine;

/// Keeps the service thread away from an engine, and gives the application access to it.
pub type EngineGuard<'a> = Guard<'a, Engine>;

/// An engine that the service thread looks after. Like a `RefCell`, it is for one of the application's threads at a time.
pub struct Worker {
    /// First, so that a context that ends with the engine has the last word in the report.
    _report: Option<Arc<Updater>>,
    engine: Owner<Engine>,
    service: Option<(Arc<Service>, WardId)>,
}

impl Worker {
    /// A worker that listens for peers wherever the settings allow.
    pub fn new(context: Arc<Context>) -> Result<Self> {
        let (port, is_served) = (context.port.clone(), context.async_progress);
        let engine = Owner::new(Engine::new(context)?);
        let service = (is_served || port.is_some()).then(|| Service::shared(port)).transpose()?;
        let ward = service.as_ref().map(|at| at.admit(&engine, is_served)).transpose()?;
        Ok(Self { engine, service: service.zip(ward), _report: report::updater() })
    }

    /// The engine. This waits for at most one turn of the service thread, and panics if there is a guard already.
    #[inline(always)]
    pub fn lock(&self) -> EngineGuard<'_> {
        self.engine.lock()
    }

    /// The same, or `None` where that would wait or panic.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<EngineGuard<'_>> {
        self.engine.try_lock()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some((service, ward)) = &self.service {
            service.dismiss(*ward);
        }
    }
}
