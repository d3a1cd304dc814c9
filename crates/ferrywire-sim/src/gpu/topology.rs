//! The machine's devices, and which of them can reach each other's memory.

use std::sync::LazyLock;

use super::{DEVICES, Device, Error, Gpu, Result, die};

/// `FERRYWIRE_SIM_TOPOLOGY` gives each device a letter, and those with the same letter have peer access.
static ISLANDS: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let letters = std::env::var("FERRYWIRE_SIM_TOPOLOGY").unwrap_or("aa".into());
    if !(1..=DEVICES).contains(&letters.len()) || !letters.bytes().all(|at| at.is_ascii_lowercase())
    {
        die(format_args!("FERRYWIRE_SIM_TOPOLOGY: `{letters}` is not 1 to {DEVICES} letters"));
    }
    letters.into_bytes()
});

pub fn installed_devices() -> usize {
    ISLANDS.len()
}

/// Where a device lies in the simulated fabric's sysfs tree.
pub fn bus_address(device: Device) -> String {
    format!("0000:{:x}b:00.0", device + 1)
}

/// Whether processes run on a device side by side, as under MPS.
pub fn is_multiplexed() -> bool {
    std::env::var_os("FERRYWIRE_SIM_MPS").is_some_and(|on| on == "1")
}

pub(super) fn has_peer_access(device: Device, owner: Device) -> bool {
    ISLANDS.get(device).is_some_and(|island| ISLANDS.get(owner) == Some(island))
}

impl Gpu {
    /// Fails unless `device` may be given access to virtual or pool memory of `owner`, which must be visible for that.
    pub(super) fn check_access(&self, device: Device, owner: Device) -> Result {
        let allowed = self.visible.contains(&owner) && has_peer_access(device, owner);
        if allowed { Ok(()) } else { Err(Error::InvalidDevice) }
    }
}
