//! Allocations, and the translation of their addresses.
//!
//! Device memory has two addresses: the one that the application gets, which faults on the CPU, and
//! a hidden one that holds the bytes. The lowest free address is always used first, so an
//! application that frees and allocates gets the same address under a new buffer id.

use std::fs::File;
use std::sync::Arc;

use super::ledger::{Claim, device_of};
use super::pages::{Mapping, memory_file};
use super::stream::Work;
use super::{Device, Error, GRANULARITY, Gpu, Handle, Result, require};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Plain device memory: the only kind that has an IPC handle.
    Device,
    /// Another process's device memory. `key` names the allocation on this machine.
    Imported {
        process: u64,
        key: u64,
        opens: u32,
    },
    Pool,
    /// Another process's, in a pool that was imported. `access` has a bit for each device that may touch it.
    ImportedFromPool {
        access: u8,
    },
    Managed,
    /// One physical piece in a reservation. `access` has a bit for each device that may touch it.
    Virtual {
        on_host: bool,
        access: u8,
    },
    Pinned,
    Registered {
        portable: bool,
    },
}

pub struct Region {
    pub start: u64,
    pub len: usize,
    pub kind: Kind,
    pub device: Device,
    /// Pool and virtual memory belong to no context.
    pub context: Option<Handle>,
    pub id: u64,
    /// The pool that the application made, or zero.
    pub pool: Handle,
    /// The sorts of handle as which pool or virtual memory may be exported.
    pub shared_as: u32,
    /// Whether synchronous copies must have finished when they return.
    pub synchronous: bool,
    /// None if the application owns the pages.
    pub(super) backing: Option<Arc<Backing>>,
}

pub struct Backing {
    pub pages: Mapping,
    /// Present where the pages may be mapped a second time.
    pub file: Option<File>,
    /// Present where the pages count as device memory.
    pub claim: Option<Claim>,
}

/// Where some bytes really are: an address that the CPU can use, and a length.
pub type Span = (u64, usize);

impl Backing {
    pub fn private(len: usize, claim: Option<Claim>) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { pages: Mapping::private(len)?, file: None, claim }))
    }

    pub fn shareable(len: usize, claim: Option<Claim>) -> Result<Arc<Self>> {
        let file = memory_file(len)?;
        Ok(Arc::new(Self { pages: Mapping::shared(&file, len)?, file: Some(file), claim }))
    }
}

impl Region {
    pub fn on_host(&self) -> bool {
        matches!(
            self.kind,
            Kind::Pinned | Kind::Registered { .. } | Kind::Virtual { on_host: true, .. }
        )
    }

    /// Whether a kernel that runs in `context`, on `device`, may touch this region.
    pub fn mapped_in(&self, context: Handle, device: Device) -> bool {
        match self.kind {
            Kind::Managed | Kind::Pinned | Kind::Registered { portable: true } => true,
            Kind::Pool => self.device == device,
            Kind::Virtual { access, .. } | Kind::ImportedFromPool { access } => {
                access & (1 << device) != 0
            }
            Kind::Device | Kind::Imported { .. } | Kind::Registered { portable: false } => {
                self.context == Some(context)
            }
        }
    }

    /// The device that holds the bytes, which for an IPC mapping need not be the one that maps them.
    pub(super) fn owner(&self) -> Device {
        let claim = self.backing.as_ref().and_then(|backing| backing.claim.as_ref());
        claim.map_or(self.device, |claim| device_of(claim.start))
    }

    pub(super) fn end(&self) -> u64 {
        self.start + self.len as u64
    }
}

impl Gpu {
    pub fn region(&self, address: u64) -> Option<&Region> {
        let (_, region) = self.regions.range(..=address).next_back()?;
        (address < region.end()).then_some(region)
    }

    pub fn free_memory(&mut self) -> Result<usize> {
        self.current()?;
        Ok(self.ledger.free(self.current_device()?))
    }

    pub fn alloc_device(&mut self, len: usize) -> Result<u64> {
        let context = self.current()?;
        require(len > 0)?;
        let claim = self.ledger.claim(self.current_device()?, len)?;
        self.place(Kind::Device, context, Backing::shareable(len, Some(claim))?)
    }

    pub fn alloc_pool(&mut self, len: usize, stream: Handle) -> Result<u64> {
        let (_, context) = self.stream(stream)?;
        if len == 0 {
            return Ok(0);
        }
        let device = self.context(context)?.device;
        let claim = self.ledger.claim(device, len)?;
        self.place(Kind::Pool, context, Backing::private(len, Some(claim))?)
    }

    /// Pinned or managed memory, which the CPU may touch.
    pub fn alloc_visible(&mut self, kind: Kind, len: usize) -> Result<u64> {
        let context = self.current()?;
        require(len > 0)?;
        let backing = Backing::private(len, None)?;
        self.add_region(backing.pages.start, len, kind, context, Some(backing))
    }

    pub fn register(&mut self, start: u64, len: usize, portable: bool) -> Result {
        let context = self.current()?;
        let end = start.checked_add(len as u64).ok_or(Error::InvalidValue)?;
        require(start != 0 && len > 0 && !self.is_device_address(start))?;
        match self.regions.range(..end).next_back().filter(|(_, known)| known.end() > start) {
            Some((_, Region { kind: Kind::Registered { .. }, .. })) => {
                Err(Error::AlreadyRegistered)
            }
            Some(_) => Err(Error::InvalidValue),
            None => {
                self.add_region(start, len, Kind::Registered { portable }, context, None).map(drop)
            }
        }
    }

    pub fn free(&mut self, start: u64) -> Result {
        self.remove(start, |kind| {
            matches!(
                kind,
                Kind::Device | Kind::Managed | Kind::Pool | Kind::ImportedFromPool { .. }
            )
        })
    }

    pub fn free_pinned(&mut self, start: u64) -> Result {
        self.remove(start, |kind| kind == Kind::Pinned)
    }

    pub fn unregister(&mut self, start: u64) -> Result {
        self.current()?;
        self.region(start).ok_or(Error::NotRegistered)?;
        self.remove(start, |kind| matches!(kind, Kind::Registered { .. }))
    }

    /// Frees in stream order, with no regard for other streams.
    pub fn free_later(&mut self, start: u64, stream: Handle) -> Result {
        let (stream, _) = self.stream(stream)?;
        let region =
            self.regions.get(&start).filter(|r| matches!(r.kind, Kind::Pool | Kind::Device));
        let id = region.ok_or(Error::InvalidValue)?.id;
        self.enqueue(stream, Work::Free { start, id });
        Ok(())
    }

    pub fn set_synchronous(&mut self, address: u64, on: bool) -> Result {
        let start = self.region(address).ok_or(Error::InvalidValue)?.start;
        match self.regions.get_mut(&start) {
            Some(Region { kind: Kind::Virtual { .. }, .. }) | None => Err(Error::NotSupported),
            Some(region) => {
                region.synchronous = on;
                Ok(())
            }
        }
    }

    /// Removes a region once all the work that could use it is done, as a real driver does.
    pub(super) fn remove(&mut self, start: u64, accepts: fn(Kind) -> bool) -> Result {
        let current = self.current()?;
        if start == 0 {
            return Ok(());
        }
        let region =
            self.regions.get(&start).filter(|r| accepts(r.kind)).ok_or(Error::InvalidValue)?;
        let (owner, everywhere) = (region.context.unwrap_or(current), region.on_host());
        self.drain(|context| everywhere || context == owner);
        self.regions.remove(&start);
        Ok(())
    }

    /// Whether `address` is set aside for device memory, allocated or not.
    pub(super) fn is_device_address(&self, address: u64) -> bool {
        self.arena.contains(address) || self.reservation(address).is_some()
    }

    /// Where a card would find a range, if that is in one piece.
    pub fn pages(&self, address: u64, len: usize) -> Option<u64> {
        let spans = self.translate(address, len, |_| true)?;
        (spans.len() == 1).then(|| spans[0].0)
    }

    /// Finds the bytes of a range. It lies in one region, or in adjacent pieces of virtual memory.
    pub(super) fn translate(
        &self,
        mut address: u64,
        len: usize,
        allowed: impl Fn(&Region) -> bool,
    ) -> Option<Vec<Span>> {
        let end = address.checked_add(len as u64)?;
        let mut spans = Vec::new();
        while address < end {
            let region = self.region(address).filter(|region| allowed(region))?;
            let whole = spans.is_empty() && end <= region.end();
            if !whole && !matches!(region.kind, Kind::Virtual { .. }) {
                return None;
            }
            let bytes = region.backing.as_ref().map_or(region.start, |backing| backing.pages.start);
            let stop = end.min(region.end());
            spans.push((bytes + (address - region.start), (stop - address) as usize));
            address = stop;
        }
        Some(spans)
    }

    /// Gives `backing` the lowest device address that has room.
    pub(super) fn place(
        &mut self,
        kind: Kind,
        context: Handle,
        backing: Arc<Backing>,
    ) -> Result<u64> {
        let len = backing.pages.len;
        let alignment = if len > GRANULARITY / 2 { GRANULARITY as u64 } else { 512 };
        let room = |start| self.blocks.as_ref().map_or(start, |blocks| blocks.room(start, len));
        let (mut start, limit) = (room(self.arena.start), self.arena.start + self.arena.len as u64);
        for (_, taken) in self.regions.range(self.arena.start..limit) {
            if start + len as u64 <= taken.start {
                break;
            }
            start = room(start.max(taken.end().next_multiple_of(alignment)));
        }
        if start + len as u64 > limit {
            return Err(Error::OutOfMemory);
        }
        self.add_region(start, len, kind, context, Some(backing))
    }

    fn add_region(
        &mut self,
        start: u64,
        len: usize,
        kind: Kind,
        context: Handle,
        backing: Option<Arc<Backing>>,
    ) -> Result<u64> {
        let (device, id) = (self.context(context)?.device, self.new_handle());
        let (context, synchronous) = (
            (!matches!(kind, Kind::Pool | Kind::ImportedFromPool { .. })).then_some(context),
            kind == Kind::Managed,
        );
        self.regions.insert(
            start,
            Region {
                start,
                len,
                kind,
                device,
                context,
                id,
                pool: 0,
                shared_as: 0,
                synchronous,
                backing,
            },
        );
        Ok(start)
    }
}
