//! Registered memory, as the workers that serve it see it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::allocation::Allocation;
use crate::error::{Error, Result};
use crate::fabric::RegionPins;
use crate::gpu::{Extent, GpuContext, Location};
use crate::kinds::{Access, MemoryKind};
use crate::os::{biased, lock};
use crate::span::Span;
use crate::verbs::{Keys, Pin, Port, Rights};
use crate::wire::key::Key;
use crate::wire::verbs::{PortKey, PortKeys, RAILS};
use crate::wire::{Exposure, GpuExposure, Target};

pub(crate) struct Region {
    pub(super) span: Span,
    pub(super) location: Option<Location>,
    pub(super) key: Key,
    /// By port, each made at its first use.
    pub(super) pins: Mutex<Vec<(u8, Result<Pin>)>>,
    pub(super) fabric_pins: RegionPins,
    pub(super) revoked: AtomicBool,
    /// This process's threads that are touching the memory for a peer.
    pub(super) users: AtomicU64,
    pub(super) _allocation: Option<Arc<Allocation>>,
}

/// See [`Region::enter`].
pub(crate) struct Entered<'a>(&'a Region);

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        self.0.users.fetch_sub(1, SeqCst);
    }
}

/// See [`Region::hold`].
pub(crate) struct Held(Arc<Region>);

impl Drop for Held {
    fn drop(&mut self) {
        drop(Entered(&self.0));
    }
}

impl Region {
    pub(crate) fn is_revoked(&self) -> bool {
        self.revoked.load(SeqCst)
    }

    /// Holds a revocation up until the answer is dropped, which must be within the same call into the engine.
    pub(crate) fn enter(&self) -> Result<Entered<'_>> {
        self.users.fetch_add(1, SeqCst);
        Some(Entered(self)).filter(|_| !self.is_revoked()).ok_or(Error::REVOKED)
    }

    /// The same for a GPU copy, whose end only a later turn sees. The thread that revokes takes no turn while it waits, so
    /// this needs the service thread.
    pub(crate) fn hold(self: &Arc<Self>) -> Result<Option<Held>> {
        let entered = self.enter()?;
        Ok(biased::has_visitor().then(|| {
            std::mem::forget(entered);
            Held(self.clone())
        }))
    }

    /// The location, if only the driver may touch the memory.
    pub(crate) fn gpu(&self) -> Option<&Location> {
        self.location.as_ref().filter(|location| location.kind.on_gpu())
    }

    /// The bytes that a peer names, if its key allows the access.
    pub(crate) fn open(&self, target: Target, len: usize, wanted: Access) -> Result<Span> {
        if target.secret != self.key.start.secret || self.is_revoked() {
            return Err(Error::REVOKED);
        }
        Ok(self.span.part(self.key.offset_of(target.address, len, wanted)?, len))
    }

    /// What local peers need to reach the memory by themselves.
    pub(super) fn expose(&self) -> Result<Exposure> {
        let address = self.span.address() as u64;
        Ok(match self.gpu() {
            None => Exposure::Host { address, pinned: self.location.map(|at| at.driver.vendor()) },
            Some(location) => {
                let context = GpuContext::owning(location)?;
                let extent = Extent::of(location, self.span.address(), self.span.len()).ok();
                let export = extent.map(|extent| extent.export(&context)).transpose()?;
                Exposure::Gpu { at: GpuExposure::new(address, context.device.id, export) }
            }
        })
    }

    /// The keys on `port`, which allow peers what the registration does.
    pub(crate) fn keys(&self, port: &Port) -> Result<Keys> {
        let mut pins = lock(&self.pins);
        if self.is_revoked() {
            return Err(Error::REVOKED);
        }
        let at = pins.iter().position(|&(index, _)| index == port.index).unwrap_or_else(|| {
            pins.push((port.index, Pin::new(port, self.span, self.gpu(), self.rights())));
            pins.len() - 1
        });
        pins[at].1.as_ref().map(|pin| pin.keys).map_err(|&error| error)
    }

    pub(super) fn rights(&self) -> Rights {
        Rights::of(self.key.access)
    }

    /// Whether a NIC could use it at all. Managed memory moves under the NIC's feet.
    pub(crate) fn is_pinnable(&self) -> bool {
        self.span.len() != 0 && self.location.is_none_or(|at| at.kind != MemoryKind::Managed)
    }

    /// The keys for peers on the `chosen` of `ports`. Memory that may only be written has none, as a writer reads its last byte back.
    pub(crate) fn remote_keys(
        &self,
        ports: &[Arc<Port>],
        chosen: [Option<u8>; RAILS],
        refused: impl Fn(Error),
    ) -> PortKeys {
        PortKeys(chosen.map(|port| {
            let port = port.filter(|_| self.is_pinnable() && self.key.access.read)?;
            let keys = self.keys(&ports[usize::from(port)]);
            keys.err().filter(|&error| error != Error::REVOKED).map(&refused);
            keys.ok().map(|keys| PortKey { port, key: keys.remote })
        }))
    }
}
