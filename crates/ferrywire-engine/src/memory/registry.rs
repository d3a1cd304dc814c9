//! Memory that is open to peers.
//!
//! Each registration has a slot and a random secret, which its key carries. While it lasts, the secret also stands in
//! a [`KeyTable`], so that local peers notice a revoked key without this process's help.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::allocation::Allocation;
use super::key_table::KeyTable;
use super::region::Region;
use crate::error::{Error, ErrorKind, Result};
use crate::gpu;
use crate::kinds::{Access, MemoryKind, Vendor};
use crate::os::port::Port;
use crate::os::revocable;
use crate::os::unwind::abort_on_panic;
use crate::os::{fork, lock, process};
use crate::span::Span;
use crate::verbs::{Ports, may_lock_freely};
use crate::wire::key::Key;
use crate::wire::{Exposure, Target};

/// After so long, the user is told what a revocation waits for.
const WORTH_A_WARNING: Duration = Duration::from_secs(5);

/// A context's registrations.
#[derive(Default)]
pub(crate) struct Registry {
    slots: Mutex<Slots>,
    table: OnceLock<KeyTable>,
    /// How many there are, for those who cannot afford the lock.
    count: AtomicUsize,
    /// Those whose keys are packed.
    ports: Arc<Ports>,
}

#[derive(Default)]
struct Slots {
    regions: Vec<Option<Arc<Region>>>,
    free: Vec<u32>,
    /// By first byte and slot, how many registrations had been made before each.
    ages: BTreeMap<(usize, u32), u64>,
    made: u64,
}

/// Keeps memory open to the peers that have its key. Dropping it revokes the key, and waits for the accesses
/// that are under way, however long their peer is paused.
pub struct Registration {
    region: Arc<Region>,
    registry: Arc<Registry>,
    exposure: OnceLock<Exposure>,
    /// See [`fork::generation`].
    generation: u32,
}

impl Registry {
    pub(crate) fn new(ports: Arc<Ports>) -> Arc<Self> {
        Arc::new(Self { ports, ..Self::default() })
    }

    pub(crate) fn register(
        self: &Arc<Self>,
        span: Span,
        allocation: Option<Arc<Allocation>>,
        access: Access,
    ) -> Result<Registration> {
        let location = gpu::locate(span.address()).filter(|_| span.len() != 0);
        if location.is_some_and(|location| location.kind.on_gpu() && !location.holds(span)) {
            return Err(Error::new(
                ErrorKind::OutOfRange,
                "the range runs past the end of its GPU allocation",
            ));
        }
        let secret = process::random()?;
        let mut slots = lock(&self.slots);
        let table = self.table()?;
        let slot = slots.free.pop().unwrap_or(slots.regions.len() as u32);
        let entry = table.secret(slot).ok_or(Error::new(
            ErrorKind::Exhausted,
            "a context holds at most 1,048,576 registrations",
        ))?;
        entry.store(secret, SeqCst);
        let key = Key {
            start: Target { slot, secret, address: span.address() as u64 },
            len: span.len(),
            access,
            table: table.name,
            entry: entry.as_ptr() as u64,
            exposure: Exposure::Hidden,
            port: Port::current().map_or(0, |port| port.name),
            place: allocation
                .as_ref()
                .filter(|whole| whole.len() == span.len())
                .and_then(|whole| whole.place()),
            cards: Default::default(),
        };
        let region = Arc::new(Region {
            span,
            location,
            key,
            pins: Mutex::default(),
            fabric_pins: Default::default(),
            revoked: AtomicBool::new(false),
            users: AtomicU64::new(0),
            _allocation: allocation,
        });
        if slot as usize == slots.regions.len() {
            slots.regions.push(None);
        }
        slots.regions[slot as usize] = Some(region.clone());
        let Slots { ages, made, .. } = &mut *slots;
        ages.insert((span.address(), slot), std::mem::replace(made, *made + 1));
        self.count.fetch_add(1, Relaxed);
        let (registry, generation) = (self.clone(), fork::generation());
        Ok(Registration { region, registry, exposure: OnceLock::new(), generation })
    }

    pub(crate) fn has_any(&self) -> bool {
        self.count.load(Relaxed) != 0
    }

    pub(crate) fn find(&self, slot: u32) -> Option<Arc<Region>> {
        lock(&self.slots).regions.get(slot as usize)?.clone()
    }

    /// The newest of the few registrations that begin nearest before `span`, and hold it.
    pub(super) fn holding(&self, span: Span) -> Option<Arc<Region>> {
        let slots = lock(&self.slots);
        let nearest = slots.ages.range(..=(span.address(), u32::MAX)).rev().take(8);
        let holding = nearest.filter_map(|(&(start, slot), age)| {
            let region = slots.regions[slot as usize].as_ref()?;
            region.span.get(span.address() - start, span.len()).map(|_| (age, region))
        });
        holding.max_by_key(|&(age, _)| age).map(|(_, region)| region.clone())
    }

    /// Called with the slots locked, so that only one is made.
    fn table(&self) -> Result<&KeyTable> {
        if let Some(table) = self.table.get() {
            return Ok(table);
        }
        let table = KeyTable::new()?;
        Ok(self.table.get_or_init(|| table))
    }
}

impl Registration {
    /// The first byte.
    pub fn address(&self) -> *mut u8 {
        self.region.span.address() as *mut u8
    }

    /// The length in bytes.
    pub fn len(&self) -> usize {
        self.region.span.len()
    }

    /// Whether the length is 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Where the memory lives.
    pub fn kind(&self) -> MemoryKind {
        self.region.location.map_or(MemoryKind::Host, |location| location.kind)
    }

    /// Whose driver knows the memory.
    pub fn vendor(&self) -> Option<Vendor> {
        self.region.location.map(|location| location.driver.vendor())
    }

    /// The key to hand to peers: at most 256 bytes, which state their own length.
    pub fn pack(&self) -> Vec<u8> {
        // Exported only now, because most registrations are for local use and an export can pin memory.
        let exposure = *self.exposure.get_or_init(|| {
            self.region.expose().unwrap_or_else(|error| {
                crate::report::warn_slower(crate::kinds::Path::GpuIpc, error);
                Exposure::Hidden
            })
        });
        // A refusal is reported when a peer asks for keys, since a job on one machine never does.
        let (ports, mut cards) = (&self.registry.ports, Default::default());
        if !ports.is_empty() && may_lock_freely() {
            let nearest =
                ports.for_access(self.region.gpu()).best(|port| ports[usize::from(port)].is_up());
            cards = self.region.remote_keys(ports, nearest, drop);
        }
        Key { exposure, cards, ..self.region.key }.pack()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.registry.count.fetch_sub(1, Relaxed);
        let slot = self.region.key.start.slot;
        self.region.revoked.store(true, SeqCst);
        lock(&self.region.pins).clear();
        self.region.fabric_pins.close();
        let Some(table) = self.registry.table.get() else { return };
        table.secret(slot).into_iter().for_each(|secret| revocable::revoke(secret, 0));
        // A forked child has none of the threads that were counted. Unwinding would free memory that is being written.
        if self.generation == fork::generation() {
            let is_in_use = || table.is_in_use(slot) || self.region.users.load(SeqCst) != 0;
            abort_on_panic(|| await_accesses(is_in_use));
        }
        let mut slots = lock(&self.registry.slots);
        slots.regions[slot as usize] = None;
        slots.ages.remove(&(self.region.span.address(), slot));
        slots.free.push(slot);
    }
}

fn await_accesses(is_in_use: impl Fn() -> bool) {
    let (mut since, mut warned) = (None, false);
    while is_in_use() {
        if !warned && since.get_or_insert_with(Instant::now).elapsed() >= WORTH_A_WARNING {
            log::warn!("revoking a key waits for a peer that seems to be paused in an access");
            warned = true;
        }
        std::thread::sleep(Duration::from_micros(50));
    }
}
