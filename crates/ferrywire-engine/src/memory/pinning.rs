//! Registers the application's memory with RDMA NICs, and never keeps a registration that could go stale.
//!
//! The application's own registration serves until it ends. Other memory stays registered for one transfer, unless the
//! [cache](super::pin_cache) can tell when its pages change.

use std::sync::Arc;

use super::buffer::Buffer;
use super::pin_cache::PinCache;
use super::region::Region;
use super::registry::Registry;
use crate::error::{Error, Result};
use crate::gpu::Location;
use crate::kinds::{MemoryKind, Path};
use crate::os::clock::Millis;
use crate::policy::tuning::{WORTH_PINNING, WORTH_STRIPING};
use crate::report::Ledger;
use crate::span::Span;
use crate::verbs::{Pin, Port, Rights};
use crate::wire::verbs::{PortKey, PortKeys, RAILS};

/// Longer host buffers are copied. Locking one would stall the worker for long, and commit pages that a receive with
/// less room never asks for.
pub(super) const LONGEST_PINNED: usize = 1 << 30;
/// How long a sort of memory is left alone after a refusal.
const PAUSE: Millis = 1000;

/// The keys to one buffer on each rail. They work while this lives, unless the application's registration ends.
#[derive(Default)]
pub(crate) struct Pinned {
    pub(crate) local: [Option<u32>; RAILS],
    pub(crate) remote: PortKeys,
    pins: [Option<Arc<Pin>>; RAILS],
    /// What keeps it on offer through a link that has no rails.
    pub(crate) shown: Option<Arc<dyn std::any::Any + Send + Sync>>,
}

impl Pinned {
    pub(crate) fn is_empty(&self) -> bool {
        self.remote.is_empty()
    }
}

/// What a transfer asks for.
pub(crate) struct Wanted<'a> {
    pub(crate) buffer: &'a Buffer,
    /// The part of it that is used.
    pub(crate) span: Span,
    pub(crate) rights: Rights,
    /// Whether to register host memory even where copying it would be cheaper.
    pub(crate) forced: bool,
}

impl Registry {
    /// The application's registration that a transfer can use, if any.
    pub(crate) fn reusable(&self, wanted: &Wanted<'_>) -> Option<Arc<Region>> {
        let id = |location: Option<&Location>| location.map(|location| location.id);
        let region = wanted.buffer.region().cloned().or_else(|| self.holding(wanted.span))?;
        let same = id(region.gpu()) == id(wanted.buffer.gpu());
        (same && region.rights().covers(wanted.rights)).then_some(region)
    }
}

/// One worker's registrations of memory that the application has not registered.
#[derive(Default)]
pub(crate) struct Pinner {
    cache: PinCache,
    /// Until when each kind of memory is left alone.
    paused: [Millis; MemoryKind::ALL.len()],
}

impl Pinner {
    /// Keys on as many of `ports` as are worth having and can be had. Refusals go in `ledger`.
    pub(crate) fn keys(
        &mut self,
        registry: &Registry,
        ports: [Option<&Port>; RAILS],
        wanted: &Wanted<'_>,
        ledger: &Ledger,
        now: Millis,
    ) -> Pinned {
        let (mut held, kind, len) = (Pinned::default(), wanted.buffer.kind(), wanted.span.len());
        if kind == MemoryKind::Managed {
            return held;
        }
        let region = registry.reusable(wanted);
        for (rail, port) in ports.into_iter().enumerate() {
            let Some(port) = port else { continue };
            let mut keys = region.as_ref().map(|region| region.keys(port));
            let worth = match held.is_empty() {
                true => len >= WORTH_PINNING || wanted.forced || kind.on_gpu(),
                false => len >= WORTH_STRIPING,
            };
            // A peer's access must end when the registration does, so it gets no pin of its own.
            let may = wanted.buffer.region().is_none() && now >= self.paused[kind as usize];
            let bounded = len <= LONGEST_PINNED || kind.on_gpu();
            if !matches!(keys, Some(Ok(_))) && worth && may && bounded {
                let pinned = self.pin(port, wanted, now);
                self.paused[kind as usize] = if pinned.is_ok() { 0 } else { now + PAUSE };
                keys = Some(pinned.map(|pin| held.pins[rail].insert(pin).keys));
            }
            match keys {
                Some(Ok(keys)) => {
                    held.local[rail] = Some(keys.local);
                    held.remote.0[rail] = Some(PortKey { port: port.index, key: keys.remote });
                }
                Some(Err(error)) if error != Error::REVOKED => {
                    ledger.fall_back(Path::VerbsRdma, error)
                }
                _ => {}
            }
        }
        held
    }

    /// Why [`Self::keys`] is not expected to register `len` bytes of this kind.
    pub(crate) fn obstacle(&self, kind: MemoryKind, len: usize) -> Option<&'static str> {
        match kind {
            MemoryKind::Managed => Some("managed memory cannot be registered with a card"),
            _ if len > LONGEST_PINNED && !kind.on_gpu() => {
                Some("host buffers of over 1 GiB are used in place only if you register them")
            }
            _ => (self.paused[kind as usize] != 0)
                .then_some("the last such registration was refused"),
        }
    }

    fn pin(&mut self, port: &Port, wanted: &Wanted<'_>, now: Millis) -> Result<Arc<Pin>> {
        let Wanted { buffer, span, rights, .. } = *wanted;
        let cache = &mut self.cache;
        let kept = cache.find(port, (buffer, span), rights, now);
        if let Some(pin) = kept.or_else(|| cache.add(port, (buffer, span), rights, now)) {
            return Ok(pin);
        }
        // What is kept may be what fills the NIC's tables, the GPU's aperture or the lock limit.
        let pin = || Pin::new(port, span, buffer.gpu(), rights);
        pin().or_else(|error| if cache.clear() { pin() } else { Err(error) }).map(Arc::new)
    }

    pub(crate) fn remembers_any(&self) -> bool {
        !self.cache.is_empty()
    }

    pub(crate) fn tidy(&mut self, now: Millis) {
        self.cache.tidy(now);
    }
}
