//! What a worker has on each port that it uses. It is made for the first peer and shared by all.

use std::sync::Arc;

use hashbrown::HashMap;

use super::buffers::{Incoming, MOST_INCOMING, Outgoing};
use super::credits::Window;
use crate::error::Result;
use crate::os::clock::Millis;
use crate::os::poller::{OWN, Poller, Watched};
use crate::verbs::{Completions, Port, QueuePair, SharedReceives, may_lock_freely};

/// The room in a port's first completion queue for its queue pairs. Each further queue has four times the room of the last.
const FIRST_ROOM: usize = 1024;
/// For a last segment to leave, and for a stopped queue pair to hand back the shared buffer that it was filling.
const REST: Millis = 100;

/// What a link needs from its worker.
pub(crate) struct Site<'a> {
    pub(crate) port_queues: &'a mut Vec<PortQueues>,
    pub(crate) ports: &'a [Arc<Port>],
    pub(crate) poller: &'a Poller,
}

pub(crate) struct PortQueues {
    /// Queue pairs for segments that have been given up.
    resting: Vec<Resting>,
    /// Whose each queue pair is, by its number.
    owners: HashMap<u32, u64>,
    /// Absent on a port that only reads and writes.
    pub(crate) incoming: Option<Incoming>,
    pub(super) outgoing: Outgoing,
    /// A provider need not be able to enlarge one, so more are added.
    pub(crate) completions: Vec<Watched<Arc<Completions>>>,
    pub(crate) port: Arc<Port>,
}

struct Resting {
    until: Millis,
    is_stopped: bool,
    queue: QueuePair,
    window: Window,
    /// The send buffers that it held.
    buffers: Vec<u32>,
}

impl Site<'_> {
    /// The place in `port_queues` of those on a port, which are made if there are none.
    fn open(&mut self, port: u8) -> Result<usize> {
        if let Some(index) = self.port_queues.iter().position(|queues| queues.port.index == port) {
            return Ok(index);
        }
        let port = self.ports[usize::from(port)].clone();
        let (outgoing, (resting, owners, completions)) =
            (Outgoing::new(&port)?, Default::default());
        self.port_queues.push(PortQueues {
            resting,
            owners,
            incoming: None,
            outgoing,
            completions,
            port,
        });
        Ok(self.port_queues.len() - 1)
    }

    /// A queue pair for segments, with its place in `port_queues` and the peer's window.
    pub(super) fn frame_queue(
        &mut self,
        port: u8,
        owner: u64,
    ) -> Result<(usize, QueuePair, Window)> {
        let at = self.open(port)?;
        let queues = &mut self.port_queues[at];
        let mut incoming =
            queues.incoming.take().map_or_else(|| queues.open_incoming(self.poller), Ok)?;
        let made = queues.add_queue(self.poller, Some(&incoming.receives));
        let made = made.and_then(|queue| Ok((at, queue, incoming.admit(&queues.port)?)));
        queues.incoming = Some(incoming);
        made.inspect(|(_, queue, _)| _ = queues.owners.insert(queue.number, owner))
    }

    /// The same for reads and writes.
    pub(super) fn rail_queue(&mut self, port: u8, owner: u64) -> Result<(usize, QueuePair)> {
        let at = self.open(port)?;
        let queue = self.port_queues[at].add_queue(self.poller, None)?;
        self.port_queues[at].owners.insert(queue.number, owner);
        Ok((at, queue))
    }
}

impl PortQueues {
    fn open_incoming(&mut self, poller: &Poller) -> Result<Incoming> {
        // A NIC's own queues are locked memory too.
        let wanted = if may_lock_freely() { MOST_INCOMING } else { FIRST_ROOM / 2 };
        let size = wanted.min(SharedReceives::limit(&self.port));
        let receives = SharedReceives::new(&self.with_room(size, poller)?, size)?;
        Incoming::new(&self.port, receives)
    }

    fn add_queue(
        &mut self,
        poller: &Poller,
        receives: Option<&Arc<SharedReceives>>,
    ) -> Result<QueuePair> {
        let completions = self.with_room(QueuePair::DEPTH, poller)?;
        QueuePair::new(&self.port, &completions, receives)
    }

    fn with_room(&mut self, entries: usize, poller: &Poller) -> Result<Arc<Completions>> {
        if let Some(queue) = self.completions.iter().find(|queue| queue.room() >= entries) {
            return Ok(Arc::clone(queue));
        }
        let room = FIRST_ROOM << (2 * self.completions.len()).min(16);
        let size = if entries > room { entries + room } else { room };
        let queue = Completions::new(&self.port, size)?;
        self.completions.push(poller.watch(queue.clone(), OWN)?);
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
        buffers.for_each(|buffer| self.outgoing.give_back(buffer));
    }

    /// The same for a queue pair for segments, but later: a provider discards the completions of one that is destroyed,
    /// and their receive buffers would be lost. Unless it `runs_on` for a while, it is stopped at once.
    pub(super) fn retire(
        &mut self,
        (queue, window): (QueuePair, Window),
        buffers: Vec<u32>,
        runs_on: bool,
        now: Millis,
    ) {
        self.owners.remove(&queue.number);
        if !runs_on {
            queue.stop();
        }
        self.resting.push(Resting {
            until: now + REST,
            is_stopped: !runs_on,
            queue,
            window,
            buffers,
        });
    }

    pub(crate) fn has_resting(&self) -> bool {
        !self.resting.is_empty()
    }

    /// Called when the completion queues have been found empty.
    #[inline]
    pub(crate) fn bury(&mut self, now: Millis) {
        while self.resting.first().is_some_and(|first| now >= first.until) {
            let Resting { is_stopped, queue, window, buffers, .. } = self.resting.remove(0);
            if is_stopped {
                self.incoming.iter_mut().for_each(|incoming| incoming.dismiss(&window));
                self.destroy(queue, buffers.into_iter());
            } else {
                self.retire((queue, window), buffers, false, now);
            }
        }
    }
}
