//! The context, which workers share, and what it finds on this machine.

use std::{fmt, sync::Arc};

use ferrywire_engine as engine;

use crate::config::Config;
use crate::error::{Error, Result};
use crate::memory::{Access, Foreign, Memory, Region};
use crate::request::Failed;
use crate::worker::{SharedWorker, Worker};

/// The settings and registered memory that a process's workers share. Clones are the same context.
///
/// ```
/// use ferrywire::{Config, Context};
///
/// let context = Context::new(Config::from_env()?.with("NET_DEVICES", "lo")?)?;
/// let (one, other) = (context.worker()?, context.worker()?);
/// assert_ne!(one.address(), other.address());
/// # Ok::<(), ferrywire::Error>(())
/// ```
#[derive(Clone)]
pub struct Context(Arc<engine::Context>);

/// A transport and a device that it can use.
///
/// ```
/// use ferrywire::{Config, Context};
///
/// let config = Config::default().with("TLS", "tcp")?.with("NET_DEVICES", "lo")?;
/// let resources = Context::new(config)?.resources();
/// assert!(resources.iter().any(|found| found.transport == "tcp" && found.device == "lo"));
/// # Ok::<(), ferrywire::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resource {
    /// The name that `UCX_TLS` knows it by.
    pub transport: &'static str,
    /// The network interface, or the sort of memory.
    pub device: String,
}

/// A GPU that this process can use.
///
/// ```
/// use ferrywire::{Memory, MemoryKind};
///
/// for gpu in ferrywire::gpus().unwrap_or_default() {
///     let memory = Memory::of_vendor(gpu.vendor, MemoryKind::Device, gpu.index, 4096)?;
///     println!("{memory:?} on {}", gpu.name);
/// }
/// # Ok::<(), ferrywire::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gpu {
    /// Whose driver serves it. Each vendor counts its devices from 0.
    pub vendor: engine::Vendor,
    /// The `device` to give to [`Memory::new`].
    pub index: u32,
    /// The name that its driver gives it.
    pub name: String,
}

impl Context {
    /// Makes a context. It leaves the GPU driver uninitialised.
    pub fn new(config: Config) -> Result<Self> {
        engine::Context::new(config.0).map(Self).map_err(Error::engine)
    }

    /// Makes a worker for the calling thread.
    pub fn worker(&self) -> Result<Worker> {
        Worker::new(self.0.clone())
    }

    /// Makes a worker that threads can share.
    pub fn shared_worker(&self) -> Result<SharedWorker> {
        Worker::new(self.0.clone())
    }

    /// Opens memory to the puts, gets and atomics of peers that are given its key.
    pub fn register(&self, memory: Memory, access: Access) -> Result<Region, Failed<Memory>> {
        Region::of_memory(&self.0, memory, access).map_err(Failed::at_once)
    }

    /// The same for memory that Ferrywire did not allocate.
    ///
    /// ```
    #[doc = example_setup!()]
    /// let mut owner = vec![0u8; 2];
    /// // SAFETY: the vector's bytes stay in place, and are not read until the put has been flushed.
    /// let foreign = unsafe { Foreign::new(owner.as_mut_ptr(), owner.len(), owner) };
    /// let region = context.register_foreign(foreign, Access::Write)?;
    ///
    /// endpoint.put(&endpoint.unpack_key(&region.key())?, 0, b"hi".as_slice()).wait()?;
    /// endpoint.flush().wait()?;
    /// assert_eq!(region.revoke().into_owner(), b"hi");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn register_foreign<T>(
        &self,
        memory: Foreign<T>,
        access: Access,
    ) -> Result<Region<Foreign<T>>, Failed<Foreign<T>>> {
        Region::of_foreign(&self.0, memory, access).map_err(Failed::at_once)
    }

    /// The transports and devices that the settings allow.
    pub fn resources(&self) -> Vec<Resource> {
        let resources = self.0.resources().into_iter();
        resources
            .map(|found| Resource { transport: found.transport, device: found.device })
            .collect()
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").finish_non_exhaustive()
    }
}

/// Initialises the GPU drivers and lists their devices. If there is none, the error says why.
///
/// ```
/// match ferrywire::gpus() {
///     Ok(gpus) => println!("device 0 is {}", gpus[0].name),
///     Err(why) => println!("no GPU: {why}"),
/// }
/// ```
pub fn gpus() -> Result<Vec<Gpu>> {
    let gpus = engine::gpus().map_err(Error::engine)?;
    Ok(gpus
        .into_iter()
        .map(|gpu| Gpu { vendor: gpu.vendor, index: gpu.index, name: gpu.name })
        .collect())
}
