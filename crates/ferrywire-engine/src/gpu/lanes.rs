//! A worker's lanes, one for each GPU context whose memory it has moved.

use super::context::GpuContext;
use super::driver::{Driver, Handle, Location};
use super::imports::Foreign;
use super::installed::installed;
use super::issue::Route;
use super::lane::Lane;
use super::locate::span_at;
use super::release;
use crate::error::{Error, ErrorKind, Result};
use crate::kinds::Vendor;
use crate::os::clock::Millis;
use crate::span::Span;

pub(crate) struct Lanes<W> {
    lanes: Vec<Lane<W>>,
    /// False only if no lane is busy, so that a worker without GPU traffic pays one branch.
    maybe_busy: bool,
}

impl<W> Default for Lanes<W> {
    fn default() -> Self {
        Self { lanes: Vec::new(), maybe_busy: false }
    }
}

impl<W> Lanes<W> {
    /// The lane for memory at `location`: in its own context, whichever is current. Memory that has none takes the
    /// thread's context if that is on its device, or else one already in use there.
    pub(crate) fn owning(&mut self, location: &Location) -> Result<&mut Lane<W>> {
        let driver = location.driver;
        let on_device = |context: &GpuContext| {
            context.ordinal == location.device && context.driver.vendor() == driver.vendor()
        };
        let context = match location.context {
            Some(handle) => self.context(driver, handle)?,
            None => {
                let current =
                    driver.current_context().and_then(|handle| self.context(driver, handle).ok());
                let mut candidates = current.into_iter().chain(self.live_contexts());
                candidates.find(on_device).map_or_else(|| GpuContext::owning(location), Ok)?
            }
        };
        self.of(context)
    }

    /// A lane for copies between pageable memory and a peer's GPU, if the application has a context to run them in.
    fn any(&mut self, vendor: Vendor) -> Result<&mut Lane<W>> {
        let mut drivers = installed().drivers.iter().filter(|driver| driver.vendor() == vendor);
        let current =
            drivers.find_map(|&driver| self.context(driver, driver.current_context()?).ok());
        let context = current
            .or_else(|| self.live_contexts().find(|context| context.device.vendor == vendor));
        self.of(context.ok_or(Error::new(ErrorKind::NoDevice, "this process has no GPU context"))?)
    }

    /// Where a peer's bytes lie here, the lane that can copy between them and memory at `local`, and the route.
    pub(crate) fn reach(
        &mut self,
        local: Option<&Location>,
        foreign: &Foreign,
        now: Millis,
    ) -> Result<(&mut Lane<W>, Span, Route)> {
        let own = *match local {
            Some(location) => self.owning(location)?,
            None => self.any(foreign.vendor)?,
        }
        .context();
        let Some((owner, export)) = &foreign.export else {
            let (span, theirs) = span_at(foreign.address as usize, foreign.len)?;
            return Ok((self.of(own)?, span, Route::between(local, Some(&theirs))));
        };
        // A driver lets only one context of a device map a process's memory. That one then copies for the others.
        let mut siblings = self
            .lanes
            .iter()
            .filter(|lane| !lane.context().is(&own) && lane.context().device == own.device);
        let mapper = siblings
            .find(|lane| lane.imports.has_any_of(*owner) && lane.context().is_alive())
            .map(|lane| *lane.context());
        let lane = self.of(mapper.unwrap_or(own))?;
        let span = lane.import(*owner, export, foreign, now)?;
        Ok((lane, span, if mapper.is_none() { Route::Device } else { Route::Any }))
    }

    /// The lane of a context that has had work since the last [`Self::poll`].
    #[inline]
    pub(crate) fn in_context(&mut self, context: &GpuContext) -> Option<&mut Lane<W>> {
        self.lanes.iter_mut().find(|lane| lane.context().is(context))
    }

    fn live_contexts(&self) -> impl Iterator<Item = GpuContext> {
        self.lanes.iter().map(|lane| *lane.context()).filter(GpuContext::is_alive)
    }

    fn context(&self, driver: &'static dyn Driver, handle: Handle) -> Result<GpuContext> {
        let mut known = self.lanes.iter().map(Lane::context);
        known
            .find(|context| context.handle == handle && context.is_alive())
            .map_or_else(|| GpuContext::new(driver, handle), |known| Ok(*known))
    }

    fn of(&mut self, context: GpuContext) -> Result<&mut Lane<W>> {
        self.maybe_busy = true;
        let index = match self.lanes.iter().position(|lane| lane.context().is(&context)) {
            Some(index) => index,
            None => {
                self.lanes.push(Lane::new(context)?);
                self.lanes.len() - 1
            }
        };
        Ok(&mut self.lanes[index])
    }

    #[inline]
    pub(crate) fn is_busy(&self) -> bool {
        self.maybe_busy
    }

    /// Starts the open batches.
    pub(crate) fn submit(&mut self) {
        self.lanes.iter_mut().for_each(Lane::submit);
    }

    /// Blocks until every copy has ended. The waiters hear how from [`Self::poll`].
    pub(crate) fn finish(&mut self) {
        self.lanes.iter_mut().for_each(|lane| _ = lane.finish());
    }

    /// Collects the waiters of the batches that have finished.
    pub(crate) fn poll(&mut self, mut done: impl FnMut(W, Result<()>)) {
        self.lanes.iter_mut().for_each(|lane| lane.poll(&mut done));
        self.maybe_busy = self.lanes.iter().any(Lane::is_busy);
    }

    /// Marks one allocation of `owner`, or all, as no longer wanted.
    pub(crate) fn retire(&mut self, owner: u64, export: Option<u64>) {
        self.lanes.iter_mut().for_each(|lane| lane.imports.retire(owner, export));
    }

    /// Whether time alone may give [`Self::tidy`] something to do.
    pub(crate) fn needs_tidying(&self) -> bool {
        release::is_pending() || self.lanes.iter().any(|lane| lane.imports.may_end_unannounced())
    }

    /// Lets go of unused mappings, and of lanes whose context is gone.
    pub(crate) fn tidy(&mut self, now: Millis) {
        self.lanes.retain(|lane| lane.is_busy() || lane.context().is_alive());
        self.lanes.iter_mut().for_each(|lane| lane.close_unused_imports(now));
        release::retry();
    }
}
