//! Reserved addresses, and the physical pieces that the application maps into them.
//!
//! Each mapped piece is a region of its own, and lives until it is both unmapped and released.

use std::sync::Arc;

use super::ipc::Export;
use super::memory::Backing;
use super::pages::Mapping;
use super::{Device, Error, Gpu, Handle, Kind, Region, Result, require};

pub const GRANULARITY: usize = 2 << 20;

#[derive(Clone)]
pub struct Physical {
    /// None for host memory.
    device: Option<Device>,
    backing: Arc<Backing>,
    /// The sorts of handle as which it may be exported.
    shared_as: u32,
}

impl Gpu {
    /// The reservation around `address`.
    pub fn reservation(&self, address: u64) -> Option<&Mapping> {
        let (_, reservation) = self.reservations.range(..=address).next_back()?;
        reservation.contains(address).then_some(reservation)
    }

    pub fn reserve(&mut self, len: usize, alignment: usize, hint: u64) -> Result<u64> {
        require(granular(len) && (alignment == 0 || alignment.is_power_of_two()))?;
        let reservation = Mapping::reserve(hint, len, alignment.max(GRANULARITY))?;
        let start = reservation.start;
        self.reservations.insert(start, reservation);
        Ok(start)
    }

    pub fn unreserve(&mut self, start: u64, len: usize) -> Result {
        require(self.reservations.get(&start).is_some_and(|reservation| reservation.len == len))?;
        require(self.regions.range(start..start + len as u64).next().is_none())?;
        self.reservations.remove(&start);
        Ok(())
    }

    /// Physical memory on `device` or, given none, on the host.
    pub fn create_physical(
        &mut self,
        len: usize,
        device: Option<Device>,
        shared_as: u32,
    ) -> Result<Handle> {
        require(granular(len))?;
        let backing = match device {
            Some(device) if shared_as == 0 => {
                Backing::private(len, Some(self.ledger.claim(device, len)?))?
            }
            Some(device) => Backing::shareable(len, Some(self.ledger.claim(device, len)?))?,
            None => Backing::shareable(len, None)?,
        };
        Ok(self.add_physical(Physical { device, backing, shared_as }))
    }

    /// Another reference to the piece that is mapped at `address`.
    pub fn retain_physical(&mut self, address: u64) -> Result<Handle> {
        let Some(&Region {
            kind: Kind::Virtual { on_host, .. },
            device,
            shared_as,
            backing: Some(ref backing),
            ..
        }) = self.region(address)
        else {
            return Err(Error::InvalidValue);
        };
        let (device, backing) = ((!on_host).then_some(device), backing.clone());
        Ok(self.add_physical(Physical { device, backing, shared_as }))
    }

    pub fn export_physical(&self, handle: Handle, sort: u32) -> Result<Export> {
        let physical = self.physical.get(&handle).filter(|at| at.shared_as & sort != 0);
        Export::of(&physical.ok_or(Error::InvalidValue)?.backing)
    }

    pub fn import_physical(&mut self, export: Export) -> Result<Handle> {
        self.check_access(export.device(), export.device())?;
        let (device, backing) = (Some(export.device()), self.open(export)?);
        Ok(self.add_physical(Physical { device, backing, shared_as: 0 }))
    }

    fn add_physical(&mut self, physical: Physical) -> Handle {
        let handle = self.new_handle();
        self.physical.insert(handle, physical);
        handle
    }

    pub fn release_physical(&mut self, handle: Handle) -> Result {
        self.physical.remove(&handle).map(drop).ok_or(Error::InvalidValue)
    }

    /// Maps a whole piece, which no device may touch until it is granted access.
    pub fn map(&mut self, start: u64, len: usize, handle: Handle) -> Result {
        let Physical { device, backing, shared_as } =
            self.physical.get(&handle).ok_or(Error::InvalidValue)?.clone();
        require(len == backing.pages.len && granular(start as usize))?;
        let reservation = self.reservation(start).ok_or(Error::InvalidValue)?;
        let end = start + len as u64;
        require(reservation.contains(end - 1))?;
        require(
            self.regions.range(..end).next_back().is_none_or(|(_, known)| known.end() <= start),
        )?;
        reservation.overlay(start, len, backing.file.as_ref().filter(|_| device.is_none()))?;
        let region = Region {
            start,
            len,
            kind: Kind::Virtual { on_host: device.is_none(), access: 0 },
            device: device.unwrap_or(self.visible[0]),
            context: None,
            id: self.new_handle(),
            pool: 0,
            shared_as,
            synchronous: false,
            backing: Some(backing),
        };
        self.regions.insert(start, region);
        Ok(())
    }

    pub fn set_access(&mut self, start: u64, len: usize, device: Device, allowed: bool) -> Result {
        for piece in self.whole_pieces(start, len)? {
            if allowed && !self.regions[&piece].on_host() {
                self.check_access(device, self.regions[&piece].device)?;
            }
            if let Some(Region { kind: Kind::Virtual { access, .. }, .. }) =
                self.regions.get_mut(&piece)
            {
                *access = *access & !(1 << device) | u8::from(allowed) << device;
            }
        }
        Ok(())
    }

    /// Waits for nothing: work that is still queued on the range will fault.
    pub fn unmap(&mut self, start: u64, len: usize) -> Result {
        for piece in self.whole_pieces(start, len)? {
            if let (Some(region), Some(reservation)) =
                (self.regions.remove(&piece), self.reservation(piece))
            {
                reservation.overlay(piece, region.len, None)?;
            }
        }
        Ok(())
    }

    /// The addresses of the pieces that cover a range exactly.
    fn whole_pieces(&self, start: u64, len: usize) -> Result<Vec<u64>> {
        let (mut pieces, mut covered) = (Vec::new(), 0);
        while covered < len {
            let piece = self.regions.get(&(start + covered as u64));
            let piece = piece
                .filter(|r| matches!(r.kind, Kind::Virtual { .. }))
                .ok_or(Error::InvalidValue)?;
            pieces.push(piece.start);
            covered += piece.len;
        }
        require(len > 0 && covered == len).map(|()| pieces)
    }
}

fn granular(value: usize) -> bool {
    value > 0 && value.is_multiple_of(GRANULARITY)
}
