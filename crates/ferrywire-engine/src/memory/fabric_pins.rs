//! Registers the application's memory with a libfabric endpoint, by the rules of [`super::pinning`].

use std::sync::Arc;

use super::pinning::{LONGEST_PINNED, Wanted};
use super::region::Region;
use super::registry::Registry;
use crate::error::{Error, Result};
use crate::fabric::{Endpoint, Pin};
use crate::gpu::span_at;
use crate::kinds::MemoryKind;
use crate::os::clock::Millis;
use crate::os::lock;
use crate::policy::tuning::{RETRY_AFTER, WORTH_PINNING};
use crate::wire::fabric::Remote;

impl Region {
    /// Opens it to the puts and gets that its key allows, and names its first byte.
    pub(crate) fn open_to(&self, endpoint: &Endpoint) -> Result<Remote> {
        let mut pins = lock(&self.fabric_pins.targets);
        if self.is_revoked() {
            return Err(Error::REVOKED);
        }
        pins.retain(Pin::is_open);
        if let Some(pin) = pins.iter().find(|pin| endpoint.owns(pin)) {
            return Ok(pin.remote(self.span));
        }
        let pin = endpoint.pin(self.span, self.gpu(), self.rights())?;
        let start = pin.remote(self.span);
        pins.push(pin);
        Ok(start)
    }

    fn pin_for(&self, endpoint: &Endpoint, wanted: &Wanted<'_>) -> Result<Arc<Pin>> {
        let mut pins = lock(&self.fabric_pins.shared);
        if self.is_revoked() {
            return Err(Error::REVOKED);
        }
        let fits = |pin: &&Arc<Pin>| endpoint.owns(pin) && pin.rights.covers(wanted.rights);
        if let Some(pin) = pins.iter().find(fits) {
            return Ok(pin.clone());
        }
        pins.retain(|pin| pin.is_open());
        let pin = Arc::new(endpoint.pin(self.span, self.gpu(), wanted.rights)?);
        pins.push(pin.clone());
        Ok(pin)
    }
}

/// One worker's registrations of memory that the application has not registered.
#[derive(Default)]
pub(crate) struct FabricPinner {
    /// GPU allocations, each with its buffer id and its last use.
    allocations: Vec<(u64, Arc<Pin>, Millis)>,
    /// Until when each kind of memory is left alone after a refusal.
    paused: [Millis; MemoryKind::ALL.len()],
}

impl FabricPinner {
    /// `None` where a registration is not worth trying.
    pub(crate) fn pin(
        &mut self,
        registry: &Registry,
        endpoint: &Endpoint,
        wanted: &Wanted<'_>,
        now: Millis,
    ) -> Option<Result<Arc<Pin>>> {
        let (kind, gpu) = (wanted.buffer.kind(), wanted.buffer.gpu());
        if now < self.paused[kind as usize] || Self::rules_out(endpoint, kind).is_some() {
            return None;
        }
        let reused = registry.reusable(wanted).and_then(|at| at.pin_for(endpoint, wanted).ok());
        let fits = |(id, pin, _): &&mut (u64, Arc<Pin>, _)| {
            gpu.is_some_and(|at| at.id == *id) && pin.rights.covers(wanted.rights)
        };
        let remembered = self.allocations.iter_mut().find(fits).map(|(_, pin, used)| {
            *used = now;
            pin.clone()
        });
        if let Some(pin) = reused.or(remembered) {
            return Some(Ok(pin));
        }
        let len = wanted.span.len();
        if gpu.is_none() && (len > LONGEST_PINNED || (len < WORTH_PINNING && !wanted.forced)) {
            return None;
        }
        // Pool and virtual memory can change its pages and keep its id.
        let whole = gpu.filter(|_| kind == MemoryKind::Device).and_then(|at| {
            let (span, _) = span_at(at.base, at.size).ok()?;
            let pin = Arc::new(endpoint.pin(span, gpu, wanted.rights).ok()?);
            self.allocations.push((at.id, pin.clone(), now));
            Some(Ok(pin))
        });
        let pinned =
            whole.unwrap_or_else(|| endpoint.pin(wanted.span, gpu, wanted.rights).map(Arc::new));
        self.paused[kind as usize] = if pinned.is_ok() { 0 } else { now + RETRY_AFTER };
        Some(pinned)
    }

    fn rules_out(endpoint: &Endpoint, kind: MemoryKind) -> Option<&'static str> {
        match kind {
            _ if !endpoint.provider.has_rma() => Some("the libfabric provider has no RMA"),
            MemoryKind::Managed => Some("managed memory cannot be registered with a card"),
            _ => (kind.on_gpu() && !endpoint.takes_gpu())
                .then_some("the libfabric provider cannot reach GPU memory"),
        }
    }

    /// Why [`Self::pin`] is not expected to register memory of this kind.
    pub(crate) fn obstacle(&self, endpoint: &Endpoint, kind: MemoryKind) -> Option<&'static str> {
        Self::rules_out(endpoint, kind)
            .or((self.paused[kind as usize] != 0)
                .then_some("the last such registration was refused"))
    }

    pub(crate) fn remembers_any(&self) -> bool {
        !self.allocations.is_empty()
    }

    /// Lets go of the GPU allocations that have not been used lately, which may have been freed.
    pub(crate) fn tidy(&mut self, now: Millis) {
        self.allocations.retain(|&(.., used)| now < used + RETRY_AFTER);
    }
}
