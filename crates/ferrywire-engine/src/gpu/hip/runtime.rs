//! Finds the HIP runtime that the application uses, without loading or starting one.
//!
//! Every HIP call initialises the runtime, so none is made until the HSA runtime beneath it says that it is running.
//! Nor is a copy loaded on speculation: that is slow, and it would take the soname from the copy that an application
//! such as PyTorch brings along and loads later.
#![allow(unsafe_code)]

use std::path::{Path, PathBuf};
use std::sync::{OnceLock, PoisonError, RwLock};

use ferrywire_sys::hip::*;

use crate::error::{Error, ErrorKind, Result};

#[derive(Default)]
pub(super) struct Runtime {
    running: OnceLock<Hip>,
    /// The runtimes that were loaded when the loader's count had this value.
    loaded: RwLock<(u64, Vec<(Hip, Hsa)>)>,
}

impl Runtime {
    /// Whether this process could come to have ROCm memory. If not, nothing is ever looked for.
    pub(super) fn is_possible() -> bool {
        Path::new("/dev/kfd").exists()
            || std::env::var_os("ROCM_PATH").is_some()
            || !loaded_libraries(HIP_STEM).is_empty()
    }

    /// The runtime, once the application has started it.
    #[inline]
    pub(super) fn running(&self) -> Option<&Hip> {
        self.running.get().or_else(|| self.search())
    }

    /// The runtime for an explicit request, which may have to be loaded. The caller's first call starts it.
    pub(super) fn demand(&self) -> Result<&Hip> {
        if let Some(hip) = self.running() {
            return Ok(hip);
        }
        let root = std::env::var_os("ROCM_PATH").map_or("/opt/rocm".into(), PathBuf::from);
        let installed = SONAMES.map(|name| root.join("lib").join(name).display().to_string());
        let names = loaded_libraries(HIP_STEM).into_iter().chain(SONAMES.map(Into::into));
        let hip = names.chain(installed).find_map(|name| open(&name)).ok_or(Error::new(
            ErrorKind::NoDevice,
            "no HIP runtime of ROCm 5.2 to 7: add the folder of libamdhip64 to LD_LIBRARY_PATH",
        ))?;
        Ok(self.running.get_or_init(|| hip))
    }

    fn search(&self) -> Option<&Hip> {
        let count = load_count();
        let mut loaded = self.loaded.read().unwrap_or_else(PoisonError::into_inner);
        if loaded.0 != count {
            // The lock is not held across calls to the loader, whose own lock a thread that sends may hold.
            drop(loaded);
            let found = loaded_libraries(HIP_STEM).iter().filter_map(|path| pair(path)).collect();
            *self.loaded.write().unwrap_or_else(PoisonError::into_inner) = (count, found);
            loaded = self.loaded.read().unwrap_or_else(PoisonError::into_inner);
        }
        let (hip, _) = loaded.1.iter().find(|(_, hsa)| is_running(hsa))?;
        Some(self.running.get_or_init(|| *hip))
    }
}

fn open(library: &str) -> Option<Hip> {
    Hip::open(library).inspect_err(|error| log::debug!("no HIP: {error}")).ok()
}

/// A loaded HIP runtime with its HSA runtime, which it either depends on or opens when it starts.
fn pair(path: &str) -> Option<(Hip, Hsa)> {
    let opened = || loaded_libraries(HSA_STEM).iter().find_map(|path| Hsa::open(path).ok());
    open(path).zip(Hsa::open(path).ok().or_else(opened))
}

fn is_running(hsa: &Hsa) -> bool {
    let mut major = 0u16;
    // SAFETY: this attribute is a `uint16_t`.
    let status = unsafe {
        (hsa.hsa_system_get_info)(HSA_SYSTEM_INFO_VERSION_MAJOR, (&raw mut major).cast())
    };
    status == HSA_STATUS_SUCCESS
}
