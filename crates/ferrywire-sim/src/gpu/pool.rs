//! Pools that the application makes, and their allocations in other processes.

use super::ipc::Export;
use super::memory::Backing;
use super::{Device, Error, Gpu, Handle, Kind, Result, require};

pub struct Pool {
    device: Device,
    /// The sorts of handle as which it may be exported.
    shared_as: u32,
    /// The process that made it, if that is another.
    owner: Option<u64>,
    /// A bit for each device that may touch its memory.
    access: u8,
    /// What its handles name.
    token: std::sync::Arc<Backing>,
}

impl Gpu {
    pub fn create_pool(&mut self, device: Device, shared_as: u32) -> Result<Handle> {
        let token = Backing::shareable(1, Some(self.ledger.claim(device, 1)?))?;
        Ok(self.add_pool(Pool { device, shared_as, owner: None, access: 1 << device, token }))
    }

    pub fn destroy_pool(&mut self, pool: Handle) -> Result {
        self.pools.remove(&pool).map(drop).ok_or(Error::InvalidValue)
    }

    pub fn alloc_from_pool(&mut self, len: usize, handle: Handle, stream: Handle) -> Result<u64> {
        let (_, context) = self.stream(stream)?;
        let &Pool { device, shared_as, owner, .. } = self.pool(handle)?;
        require(len > 0 && owner.is_none())?;
        let backing = Backing::shareable(len, Some(self.ledger.claim(device, len)?))?;
        let start = self.place(Kind::Pool, context, backing)?;
        let region = self.regions.get_mut(&start).expect("it was just placed");
        (region.device, region.pool, region.shared_as) = (device, handle, shared_as);
        Ok(start)
    }

    pub fn set_pool_access(&mut self, handle: Handle, device: Device) -> Result {
        self.check_access(device, self.pool(handle)?.device)?;
        self.pools.entry(handle).and_modify(|pool| pool.access |= 1 << device);
        Ok(())
    }

    pub fn export_pool(&self, pool: Handle, sort: u32) -> Result<Export> {
        let pool = self.pool(pool)?;
        require(pool.shared_as & sort != 0).and_then(|()| Export::of(&pool.token))
    }

    pub fn import_pool(&mut self, export: Export) -> Result<Handle> {
        let (device, owner, token) = (export.device(), Some(export.process), self.open(export)?);
        self.check_access(device, device)?;
        Ok(self.add_pool(Pool { device, shared_as: 0, owner, access: 1 << device, token }))
    }

    pub fn export_from_pool(&self, address: u64) -> Result<Export> {
        let region = self.region(address).filter(|at| at.kind == Kind::Pool && at.shared_as != 0);
        Export::of(region.and_then(|at| at.backing.as_deref()).ok_or(Error::InvalidValue)?)
    }

    /// Access is as the pool has it now.
    pub fn import_into_pool(&mut self, handle: Handle, export: Export) -> Result<u64> {
        let &Pool { owner, access, .. } = self.pool(handle)?;
        require(owner == Some(export.process))?;
        let (context, backing) = (self.current()?, self.open(export)?);
        self.place(Kind::ImportedFromPool { access }, context, backing)
    }

    fn pool(&self, handle: Handle) -> Result<&Pool> {
        self.pools.get(&handle).ok_or(Error::InvalidValue)
    }

    fn add_pool(&mut self, pool: Pool) -> Handle {
        let handle = self.new_handle();
        self.pools.insert(handle, pool);
        handle
    }
}
