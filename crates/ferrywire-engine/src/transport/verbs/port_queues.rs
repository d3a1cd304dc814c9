//! What a worker has on each port that it uses. It is made for the first peer and shared by all.

use std::sync::Arc;

use hashbrown::HashMap;

use crate::error::Result;
use crate::kinds::Path;
use crate::os::clock::Millis;
use crate::os::mapping::{Mapping, SharedFile};
use crate::os::poller::{OWN, Poller, Watched};
use crate::report::warn_slower;
use crate::span::Span;
use crate::transport::segment::SEGMENT;
use crate::verbs::{CHAIN, Completions, Pin, Port, QueuePair, Rights, SharedReceives};

/// Buffers to receive into, from what keeps a fast link busy down to what a lock limit of 64 KiB allows. There are
/// half as many to send from.
const POOL_SIZES: [usize; 3] = [512, 64, 4];
/// For a stopped queue pair to hand back the shared buffer that it was filling.
const REST: Millis = 100;

pub(crate) struct PortQueues {
    /// Queue pairs that have been stopped, with the send buffers that they held.
    resting: Vec<(Millis, QueuePair, Vec<u32>)>,
    /// Whose each queue pair is, by its number.
    owners: HashMap<u32, u64>,
    /// Absent on a port that only reads and writes.
    pub(crate) pool: Option<Pool>,
    pub(crate) completions: Watched<Arc<Completions>>,
    pub(crate) port: Arc<Port>,
}

/// Registered buffers of one segment each. The first `incoming` are for receiving.
pub(crate) struct Pool {
    receives: Arc<SharedReceives>,
    pin: Pin,
    memory: Mapping,
    incoming: usize,
    /// Receive buffers that have been read and not posted again.
    spent: Vec<u32>,
    free: Vec<u32>,
}

impl PortQueues {
    /// The place in `all` of the queues on `port`, which are made if there are none.
    pub(crate) fn open(all: &mut Vec<Self>, port: &Arc<Port>, poller: &Poller) -> Result<usize> {
        if let Some(index) = all.iter().position(|queues| queues.port.index == port.index) {
            return Ok(index);
        }
        let completions = poller.watch(Completions::new(port)?, OWN)?;
        let (resting, owners) = Default::default();
        all.push(Self { resting, owners, pool: None, completions, port: port.clone() });
        Ok(all.len() - 1)
    }

    /// A queue pair for segments.
    pub(super) fn frame_queue(&mut self, owner: u64) -> Result<QueuePair> {
        let pool = match &mut self.pool {
            Some(pool) => pool,
            none => none.insert(Pool::new(&self.port, &self.completions)?),
        };
        let queue = QueuePair::new(&self.port, &self.completions, Some(&pool.receives))?;
        self.owners.insert(queue.number, owner);
        Ok(queue)
    }

    /// A queue pair for reads and writes.
    pub(super) fn rail_queue(&mut self, owner: u64) -> Result<QueuePair> {
        let queue = QueuePair::new(&self.port, &self.completions, None)?;
        self.owners.insert(queue.number, owner);
        Ok(queue)
    }

    #[inline]
    pub(crate) fn owner(&self, queue: u32) -> Option<u64> {
        self.owners.get(&queue).copied()
    }

    /// Destroys a queue pair for reads and writes, and takes back the buffers that it held.
    pub(super) fn destroy(&mut self, queue: QueuePair, buffers: impl Iterator<Item = u32>) {
        self.owners.remove(&queue.number);
        drop(queue);
        buffers.for_each(|buffer| self.give_back(buffer));
    }

    /// The same for a queue pair for segments, but later: a provider discards the completions of one that is destroyed,
    /// and their receive buffers would be lost.
    pub(super) fn retire(&mut self, queue: QueuePair, buffers: Vec<u32>, now: Millis) {
        self.owners.remove(&queue.number);
        queue.stop();
        self.resting.push((now + REST, queue, buffers));
    }

    pub(crate) fn has_resting(&self) -> bool {
        !self.resting.is_empty()
    }

    /// Called when the completion queue has been found empty.
    #[inline]
    pub(crate) fn bury(&mut self, now: Millis) {
        while self.resting.first().is_some_and(|&(due, ..)| now >= due) {
            let (_, queue, buffers) = self.resting.remove(0);
            self.destroy(queue, buffers.into_iter());
        }
    }

    /// A buffer to send from, and its key, for a queue pair that holds `held`. None gets more than are left, so that a
    /// paused peer cannot starve the others.
    pub(super) fn lend(&mut self, held: usize) -> Option<(u32, Span, u32)> {
        let pool = self.pool.as_mut().filter(|pool| held < pool.free.len())?;
        pool.free.pop().map(|buffer| (buffer, pool.span(buffer), pool.pin.keys.local))
    }

    pub(super) fn give_back(&mut self, buffer: u32) {
        self.pool.iter_mut().for_each(|pool| pool.free.push(buffer));
    }
}

impl Pool {
    fn new(port: &Port, completions: &Arc<Completions>) -> Result<Self> {
        let sized = |incoming: usize| {
            Self::sized(port, completions, incoming.min(SharedReceives::limit(port)))
        };
        let mut pool = sized(POOL_SIZES[0]);
        for incoming in &POOL_SIZES[1..] {
            let Err(error) = pool else { break };
            pool = sized(*incoming).inspect(|_| warn_slower(Path::VerbsRdma, error));
        }
        pool
    }

    fn sized(port: &Port, completions: &Arc<Completions>, incoming: usize) -> Result<Self> {
        let count = incoming + incoming / 2;
        // Shared, so that a fork cannot leave the NIC with pages that this process has stopped using.
        let memory = SharedFile::create("ferrywire-rdma", count * SEGMENT)?.map_uninherited()?;
        let mut pool = Self {
            pin: Pin::locked(port, memory.span(), Rights::SINK)?,
            receives: SharedReceives::new(completions, incoming)?,
            memory,
            incoming,
            spent: (0..incoming as u32).collect(),
            free: (incoming as u32..count as u32).collect(),
        };
        pool.post().map(|()| pool)
    }

    /// How many segments one peer may send ahead of its credits.
    pub(super) fn window(&self) -> u32 {
        (self.incoming as u32 / 4).max(2)
    }

    #[inline]
    pub(crate) fn span(&self, buffer: u32) -> Span {
        self.memory.span().part(buffer as usize * SEGMENT, SEGMENT)
    }

    /// Takes back a receive buffer that has been read.
    #[inline]
    pub(crate) fn recycle(&mut self, buffer: u32) -> Result<()> {
        self.spent.push(buffer);
        if self.spent.len() >= CHAIN.min(self.incoming / 8) { self.post() } else { Ok(()) }
    }

    fn post(&mut self) -> Result<()> {
        let posted = self.receives.post(&self.spent, |id| self.span(id), self.pin.keys.local);
        self.spent.clear();
        posted
    }
}
