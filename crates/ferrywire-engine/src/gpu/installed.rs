//! The drivers that this machine has.

use std::sync::OnceLock;

use super::driver::{Driver, Location};
use super::{cuda, hip};
use crate::error::{Error, ErrorKind, Result};
use crate::kinds::Vendor;
use crate::os::host::PlainMemory;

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

pub(super) static INSTALLED: OnceLock<Installed> = OnceLock::new();

pub(super) struct Installed {
    pub(super) drivers: Vec<&'static dyn Driver>,
    /// Absent if there is no driver, when all memory is plain.
    pub(super) plain: Option<PlainMemory>,
}

/// Drivers are opened at first use but not initialised: until the application does that, all pointers are the host's.
#[inline]
pub(super) fn installed() -> &'static Installed {
    INSTALLED.get_or_init(|| {
        let drivers: Vec<_> = cuda::open().into_iter().chain(hip::open()).collect();
        Installed { plain: (!drivers.is_empty()).then(PlainMemory::find), drivers }
    })
}

/// Initialises the driver of `vendor`, or else the first that has a device.
pub(super) fn start(vendor: Option<Vendor>) -> Result<&'static dyn Driver> {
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

/// What the drivers know of `address`.
#[inline(always)]
pub(super) fn describe(address: usize) -> Option<Location> {
    // HIP first, since a runtime that is built on CUDA shares its pointers with that driver.
    installed().drivers.iter().rev().find_map(|driver| driver.locate(address))
}
