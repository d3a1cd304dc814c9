//! GPU memory and copies, for any vendor.
//!
//! The library is a guest here. It does not initialise a driver or create a context unless the application asks it
//! to allocate, it puts work on no stream of the application's unasked, and it leaves the caller's current context as it was.
//! Only [`preparation`], [`release`] and [`imports`] make calls that wait for the application's kernels.

mod bounce;
mod context;
mod cuda;
mod driver;
mod exports;
mod gate;
mod hip;
mod imports;
mod issue;
mod lane;
mod lanes;
mod memory;
mod preparation;
mod release;
mod staging;
mod stream;

use std::sync::OnceLock;

pub(crate) use bounce::BouncePool;
pub(crate) use context::GpuContext;
pub(crate) use driver::{Location, Piece};
pub(crate) use exports::Exports;
pub(crate) use gate::{Gates, Turn};
pub(crate) use imports::Revocable;
pub(crate) use issue::Route;
pub(crate) use lane::Lane;
pub(crate) use lanes::{Foreign, Lanes};
pub(crate) use memory::GpuMemory;
pub(crate) use preparation::prepare_current_context;
pub(crate) use staging::{BLOCK as STAGING_BLOCK, Chunk};
pub use stream::GpuStream;

use crate::error::{Error, ErrorKind, Result};
use crate::kinds::Vendor;
use crate::os::host::PlainMemory;
use crate::os::span::Span;
use driver::Driver;

pub(crate) const TWO_VENDORS: Error =
    Error::new(ErrorKind::Unsupported, "one copy cannot involve the GPUs of two vendors");

/// A GPU that this process can use.
#[derive(Clone, Debug)]
pub struct GpuInfo {
    /// Whose driver serves it.
    pub vendor: Vendor,
    /// Its ordinal in that driver.
    pub index: u32,
    /// Its product name.
    pub name: String,
}

/// Lists the GPUs. This initialises the drivers, so it is for tools and explicit requests only.
pub fn gpus() -> Result<Vec<GpuInfo>> {
    let mut found = Vec::new();
    for driver in &installed().drivers {
        let names = (0..).zip(driver.start().unwrap_or_default());
        found.extend(names.map(|(index, name)| GpuInfo { vendor: driver.vendor(), index, name }));
    }
    if found.is_empty() { start(None).map(|_| found) } else { Ok(found) }
}

/// The vendors whose driver this machine has.
pub fn gpu_vendors() -> Vec<Vendor> {
    installed().drivers.iter().map(|driver| driver.vendor()).collect()
}

/// What the drivers know of `address`, or `None` for ordinary host memory. Nothing is remembered, because an address
/// can change its kind between two calls. Once this returns, the application's plain copies of GPU memory there have landed.
#[inline]
pub(crate) fn locate(address: usize) -> Option<Location> {
    let installed = installed();
    if installed.plain.as_ref()?.contains(address) {
        return None;
    }
    // HIP first, since a runtime that is built on CUDA shares its pointers with that driver.
    installed
        .drivers
        .iter()
        .rev()
        .find_map(|driver| driver.locate(address))
        .inspect(preparation::admit)
}

/// Whether `address` is ordinary host memory.
#[inline(always)]
pub(crate) fn is_plain(address: usize) -> bool {
    #[inline(never)]
    fn ask(address: usize) -> bool {
        locate(address).is_none()
    }
    installed().plain.is_none() || ask(address)
}

/// Whether that is so without asking a driver.
#[inline(always)]
pub(crate) fn is_plainly_plain(address: usize) -> bool {
    INSTALLED.get().is_some_and(|installed| {
        installed.plain.as_ref().is_none_or(|plain| plain.contains(address))
    })
}

/// GPU memory that another worker of this process has named by its address.
#[allow(unsafe_code)]
pub(crate) fn span_at(address: usize, len: usize) -> Result<(Span, Location)> {
    // SAFETY: it is handed out only if a driver says that it is allocated, and only that driver follows it.
    let span = unsafe { Span::new(address, len) };
    let location =
        locate(address).filter(|location| location.kind.on_gpu() && location.holds(span));
    location.map(|location| (span, location)).ok_or(Error::REVOKED)
}

static INSTALLED: OnceLock<Installed> = OnceLock::new();

struct Installed {
    drivers: Vec<&'static dyn Driver>,
    /// Absent if there is no driver, when all memory is plain.
    plain: Option<PlainMemory>,
}

/// Drivers are opened at first use but not initialised: until the application does that, all pointers are the host's.
#[inline]
fn installed() -> &'static Installed {
    INSTALLED.get_or_init(|| {
        let drivers: Vec<_> = cuda::open().into_iter().chain(hip::open()).collect();
        Installed { plain: (!drivers.is_empty()).then(PlainMemory::find), drivers }
    })
}

/// Initialises the driver of `vendor`, or else the first that has a device.
fn start(vendor: Option<Vendor>) -> Result<&'static dyn Driver> {
    let missing = match vendor {
        Some(Vendor::Cuda) => "no CUDA driver: libcuda.so.1 is missing, or older than CUDA 12",
        Some(Vendor::Rocm) => "no AMD GPU: /dev/kfd is missing",
        None => {
            "no GPU driver: libcuda.so.1 is missing or older than CUDA 12, and there is no /dev/kfd"
        }
    };
    let mut failure = None;
    for &driver in &installed().drivers {
        if vendor.is_none_or(|vendor| vendor == driver.vendor()) {
            match driver.start() {
                Ok(_) => return Ok(driver),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
    }
    Err(failure.unwrap_or(Error::new(ErrorKind::NoDevice, missing)))
}
