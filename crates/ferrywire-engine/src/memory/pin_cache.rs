//! Keeps registrations between transfers, each for as long as something proves that it still has the application's pages.

use std::sync::Arc;
use std::task::Poll;

use super::buffer::Buffer;
use crate::config::Demand;
use crate::gpu::span_at;
use crate::kinds::{Access, MemoryKind};
use crate::os::clock::Millis;
use crate::os::unmapping::{Monitor, Watch};
use crate::span::Span;
use crate::verbs::{Pin, Port, Rights};

const MOST_KEPT: usize = 256;
/// How long one stays unused. Nothing tells when a GPU driver's memory is freed, and the registration keeps it allocated.
const DRIVER_MEMORY: Millis = 1000;
const HOST_MEMORY: Millis = 10_000;

#[derive(Default)]
pub(super) struct PinCache {
    entries: Vec<Entry>,
    /// Asked for when it is first needed.
    monitor: Option<Option<Arc<Monitor>>>,
}

struct Entry {
    span: Span,
    port: u8,
    rights: Rights,
    pin: Arc<Pin>,
    proof: Proof,
    expires: Millis,
}

enum Proof {
    /// A GPU driver never uses one twice.
    BufferId(u64),
    Watched(Watch),
    /// The NIC follows the page tables.
    PagedOnDemand,
}

impl PinCache {
    /// A registration that holds `span` of `buffer`, if there is one.
    pub(super) fn find(
        &mut self,
        port: &Port,
        (buffer, span): (&Buffer, Span),
        rights: Rights,
        now: Millis,
    ) -> Option<Arc<Pin>> {
        let id = buffer.location().map(|location| location.id);
        let entry = self.entries.iter_mut().rev().find(|at| {
            let holds =
                at.span.get(span.address().wrapping_sub(at.span.address()), span.len()).is_some();
            (at.port == port.index && holds && at.rights.covers(rights))
                && match &at.proof {
                    Proof::BufferId(known) => id == Some(*known),
                    Proof::Watched(watch) => id.is_none() && watch.is_intact(),
                    Proof::PagedOnDemand => id.is_none(),
                }
        })?;
        entry.expires = now + entry.proof.lifetime();
        Some(entry.pin.clone())
    }

    /// Makes one and keeps it. `None` if that is refused, and for memory whose pages could change unseen.
    pub(super) fn add(
        &mut self,
        port: &Port,
        (buffer, span): (&Buffer, Span),
        wanted: Rights,
        now: Millis,
    ) -> Option<Arc<Pin>> {
        // A buffer that is received into is often sent next. Locking for writes also gives untouched memory pages of its own.
        let rights = Rights { fill: true, remote: Access { read: true, ..wanted.remote } };
        let (span, proof) = match buffer.location() {
            _ if port.settings.cache == Demand::No => return None,
            Some(at) if at.kind == MemoryKind::Device => {
                (span_at(at.base, at.size).ok()?.0, Proof::BufferId(at.id))
            }
            Some(at) if at.kind == MemoryKind::Pinned && at.covers(span) => {
                (span, Proof::BufferId(at.id))
            }
            // Pool and virtual memory can change its pages and keep its id.
            Some(_) => return None,
            None => match self.monitor()? {
                Some(monitor) => (span, Proof::Watched(monitor.watch(span)?)),
                None => (span, Proof::PagedOnDemand),
            },
        };
        let pin = Arc::new(match proof {
            Proof::PagedOnDemand => Pin::on_demand(port, span, rights)?,
            _ => Pin::new(port, span, buffer.gpu(), rights).ok()?,
        });
        if self.entries.len() == MOST_KEPT {
            let oldest = (0..MOST_KEPT).min_by_key(|&index| self.entries[index].expires)?;
            self.entries.remove(oldest);
        }
        let expires = now + proof.lifetime();
        self.entries.push(Entry {
            span,
            port: port.index,
            rights,
            pin: pin.clone(),
            proof,
            expires,
        });
        Some(pin)
    }

    /// `None` if it is too early to tell whether there is one.
    fn monitor(&mut self) -> Option<&Option<Arc<Monitor>>> {
        if self.monitor.is_none()
            && let Poll::Ready(answer) = Monitor::shared()
        {
            self.monitor = Some(answer);
        }
        self.monitor.as_ref()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// True if there was anything to let go of.
    pub(super) fn clear(&mut self) -> bool {
        !std::mem::take(&mut self.entries).is_empty()
    }

    /// Lets go of what has been unmapped, or not used lately.
    pub(super) fn tidy(&mut self, now: Millis) {
        let is_broken = |proof: &Proof| matches!(proof, Proof::Watched(watch) if watch.is_broken());
        self.entries.retain(|entry| now < entry.expires && !is_broken(&entry.proof));
    }
}

impl Proof {
    fn lifetime(&self) -> Millis {
        if let Self::BufferId(_) = self { DRIVER_MEMORY } else { HOST_MEMORY }
    }
}
