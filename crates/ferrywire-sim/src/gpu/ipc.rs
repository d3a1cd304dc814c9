//! Device memory shared between processes.
//!
//! An importer opens the exporter's memory file through `/proc`, so a handle works only while its
//! allocation is alive. Once open, the memory outlives the exporter's free, and the exporter itself.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::{Arc, Weak};

use super::ledger::{self, Claim};
use super::memory::Backing;
use super::pages::{Mapping, memory_file};
use super::topology::has_peer_access;
use super::{Device, Error, Gpu, Kind, Region, Result};

/// Names a whole allocation to other processes.
#[derive(Clone, Copy)]
pub struct Export {
    pub(super) process: u64,
    descriptor: u64,
    file_system: u64,
    inode: u64,
    len: u64,
    claim: u64,
}

impl Export {
    pub(super) fn of(backing: &Backing) -> Result<Self> {
        let Backing { pages, file: Some(file), claim: Some(claim) } = backing else {
            return Err(Error::InvalidValue);
        };
        let identity = file.metadata().map_err(|_| Error::OperatingSystem)?;
        Ok(Self {
            process: own_process(),
            descriptor: file.as_raw_fd() as u64,
            file_system: identity.dev(),
            inode: identity.ino(),
            len: pages.len as u64,
            claim: claim.start,
        })
    }

    pub(super) fn device(self) -> Device {
        ledger::device_of(self.claim)
    }

    /// A descriptor that stands for it in any process that it is passed to.
    pub fn to_descriptor(self) -> Result<OwnedFd> {
        let file = memory_file(0)?;
        file.write_all_at(&self.to_bytes(), 0).map_err(|_| Error::OperatingSystem)?;
        Ok(file.into())
    }

    pub fn from_descriptor(file: &File) -> Result<Self> {
        let mut bytes = [0; 64];
        file.read_exact_at(&mut bytes, 0).map_err(|_| Error::InvalidValue)?;
        Self::from_bytes(&bytes)
    }

    pub fn to_bytes(self) -> [u8; 64] {
        let words = self.words();
        std::array::from_fn(|at| words[at / 8].to_le_bytes()[at % 8])
    }

    /// Refuses bytes that [`Self::to_bytes`] did not make.
    pub fn from_bytes(bytes: &[u8; 64]) -> Result<Self> {
        let word =
            |index: usize| u64::from_le_bytes(std::array::from_fn(|at| bytes[8 * index + at]));
        let [process, descriptor, file_system, inode, len, claim] = std::array::from_fn(word);
        let export = Self { process, descriptor, file_system, inode, len, claim };
        if export.to_bytes() == *bytes { Ok(export) } else { Err(Error::InvalidValue) }
    }

    fn words(self) -> [u64; 8] {
        let Self { process, descriptor, file_system, inode, len, claim } = self;
        let check = process ^ descriptor ^ file_system ^ inode ^ len ^ claim;
        [
            process,
            descriptor,
            file_system,
            inode,
            len,
            claim,
            check,
            u64::from_le_bytes(*b"simulate"),
        ]
    }

    fn open(self) -> Result<Arc<Backing>> {
        let path = format!("/proc/{}/fd/{}", self.process, self.descriptor);
        let is_ours =
            |found: fs::Metadata| (found.dev(), found.ino()) == (self.file_system, self.inode);
        // The descriptor may have been reused: look before opening it, and again after.
        let file = fs::metadata(&path)
            .is_ok_and(is_ours)
            .then(|| File::options().read(true).write(true).open(&path).ok())
            .flatten()
            .filter(|file| file.metadata().is_ok_and(is_ours))
            .ok_or(Error::InvalidHandle)?;
        let len = self.len as usize;
        let (pages, claim) = (Mapping::shared(&file, len)?, Claim::join(self.claim, len)?);
        Ok(Arc::new(Backing { pages, file: Some(file), claim: Some(claim) }))
    }
}

/// As `/proc` numbers it, which is the same for processes of different PID namespaces.
fn own_process() -> u64 {
    let listed = fs::read_link("/proc/self").ok().and_then(|name| name.to_str()?.parse().ok());
    listed.unwrap_or_else(|| std::process::id().into())
}

impl Gpu {
    /// Exports the whole allocation around `address`.
    pub fn export(&mut self, address: u64) -> Result<Export> {
        self.current()?;
        let region = self.region(address).filter(|region| region.kind == Kind::Device);
        Export::of(region.and_then(|at| at.backing.as_deref()).ok_or(Error::InvalidValue)?)
    }

    /// The memory of another process, which this one holds once however often it maps it.
    pub(super) fn open(&mut self, export: Export) -> Result<Arc<Backing>> {
        if export.process == own_process() {
            return Err(Error::InvalidContext);
        }
        self.opened.retain(|_, backing| backing.strong_count() != 0);
        let held = self.opened.get(&export.claim).and_then(Weak::upgrade);
        let backing = held.map_or_else(|| export.open(), Ok)?;
        self.opened.insert(export.claim, Arc::downgrade(&backing));
        Ok(backing)
    }

    /// Opening again in the same context counts a reference. Only one context of a device may map memory of
    /// one process at a time.
    pub fn import(&mut self, export: Export) -> Result<u64> {
        let (context, device) = (self.current()?, self.current_device()?);
        if !has_peer_access(device, export.device()) {
            return Err(Error::NoPeerAccess);
        }
        for region in self.regions.values_mut() {
            let Kind::Imported { process, key, opens } = &mut region.kind else { continue };
            if *process == export.process
                && region.device == device
                && region.context != Some(context)
            {
                return Err(Error::InvalidHandle);
            } else if *key == export.inode && region.context == Some(context) {
                *opens += 1;
                return Ok(region.start);
            }
        }
        let backing = self.open(export)?;
        self.place(
            Kind::Imported { process: export.process, key: export.inode, opens: 1 },
            context,
            backing,
        )
    }

    pub fn close_import(&mut self, start: u64) -> Result {
        let current = self.current()?;
        match self.regions.get_mut(&start) {
            Some(Region { kind: Kind::Imported { opens, .. }, context, .. }) => {
                if *context != Some(current) {
                    return Err(Error::InvalidContext);
                }
                *opens -= 1;
                if *opens == 0 { self.remove(start, |_| true) } else { self.wait_for_context() }
            }
            _ => Err(Error::InvalidValue),
        }
    }
}
