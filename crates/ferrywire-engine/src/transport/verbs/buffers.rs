//! Registered buffers of one segment each: those that a port sends from, and those that it receives into.

use std::sync::Arc;

use super::credits::{PER_PEER, Stock, Window};
use crate::error::Result;
use crate::kinds::Path;
use crate::os::mapping::{Mapping, SharedFile};
use crate::report::warn_slower;
use crate::span::Span;
use crate::transport::segment::SEGMENT;
use crate::verbs::{CHAIN, Pin, Port, Rights, SharedReceives};

/// How many to begin with, from what keeps a fast link busy down to what a lock limit of 64 KiB allows.
const OUTGOING: [usize; 3] = [256, 32, 2];
const INCOMING: [usize; 3] = [4 * SLAB, 64, 3];
/// Receive buffers are added so many at a time.
const SLAB: usize = 128;
/// Enough for 1,948 peers. Beyond that, a NIC may have to try again.
pub(super) const MOST_INCOMING: usize = 8192;

/// Buffers in one registration, and a spare byte.
struct Slab {
    pin: Pin,
    memory: Mapping,
    count: usize,
}

pub(super) struct Outgoing {
    slab: Slab,
    free: Vec<u32>,
}

pub(crate) struct Incoming {
    pub(super) receives: Arc<SharedReceives>,
    /// All but the last have [`SLAB`] buffers.
    slabs: Vec<Slab>,
    /// Buffers that have been read and not posted again, and how many are posted at once.
    spent: Vec<u32>,
    batch: usize,
    pub(super) stock: Stock,
    /// How many buffers it takes to honour every credit.
    needed: usize,
}

/// Takes the first of `sizes` that can be locked.
fn largest<T>(sizes: [usize; 3], make: impl Fn(usize) -> Result<T>) -> Result<T> {
    let smaller = |made: Result<T>, &size| {
        made.or_else(|error| make(size).inspect(|_| warn_slower(Path::VerbsRdma, error)))
    };
    sizes[1..].iter().fold(make(sizes[0]), smaller)
}

impl Slab {
    fn new(port: &Port, count: usize) -> Result<Self> {
        // Shared, so that a fork cannot leave the NIC with pages that this process has stopped using.
        let memory =
            SharedFile::create("ferrywire-rdma", count * SEGMENT + 1)?.map_uninherited()?;
        Ok(Self { pin: Pin::locked(port, memory.span(), Rights::SINK)?, memory, count })
    }

    /// A buffer and its key.
    #[inline]
    fn buffer(&self, index: usize) -> (Span, u32) {
        (self.memory.span().part(index * SEGMENT, SEGMENT), self.pin.keys.local)
    }
}

impl Outgoing {
    pub(super) fn new(port: &Port) -> Result<Self> {
        let slab = largest(OUTGOING, |count| Slab::new(port, count))?;
        Ok(Self { free: (0..slab.count as u32).collect(), slab })
    }

    /// A buffer and its key, for a queue pair that holds `held`. Each gets only a part of what is left, so that those of peers
    /// that have died leave enough for the others.
    pub(super) fn lend(&mut self, held: usize) -> Option<(u32, Span, u32)> {
        let id = (4 * held < self.free.len()).then(|| self.free.pop())??;
        let (span, key) = self.slab.buffer(id as usize);
        Some((id, span, key))
    }

    pub(super) fn give_back(&mut self, buffer: u32) {
        self.free.push(buffer);
    }

    /// Where a byte that nobody wants can be read to, and its key.
    pub(super) fn sink(&self) -> (Span, u32) {
        (self.slab.memory.span().part(self.slab.count * SEGMENT, 1), self.slab.pin.keys.local)
    }
}

impl Incoming {
    pub(super) fn new(port: &Port, receives: Arc<SharedReceives>) -> Result<Self> {
        let slabs: Vec<_> = largest(INCOMING.map(|count| count.min(receives.size)), |count| {
            (0..count).step_by(SLAB).map(|first| Slab::new(port, SLAB.min(count - first))).collect()
        })?;
        let count: usize = slabs.iter().map(|slab| slab.count).sum();
        let (batch, stock) = (CHAIN.min(count / 8), count / 4 * 3);
        let spent = (0..count as u32).collect();
        let mut incoming = Self {
            receives,
            slabs,
            spent,
            batch,
            stock: Stock::new(stock as u32),
            needed: stock + batch,
        };
        incoming.post().map(|()| incoming)
    }

    /// Makes room for a peer. If no more can be locked, its NIC tries again when it finds no buffer.
    pub(super) fn admit(&mut self, port: &Port) -> Result<Window> {
        let count: usize = self.slabs.iter().map(|slab| slab.count).sum();
        let may_grow = count.is_multiple_of(SLAB) && count + SLAB <= self.receives.size;
        if self.needed + PER_PEER > count
            && may_grow
            && let Ok(slab) = Slab::new(port, SLAB)
        {
            self.slabs.push(slab);
            self.spent.extend(count as u32..(count + SLAB) as u32);
            self.post()?;
        }
        self.needed += PER_PEER;
        Ok(self.stock.open())
    }

    pub(super) fn dismiss(&mut self, window: &Window) {
        self.needed -= PER_PEER;
        self.stock.close(window);
    }

    /// A buffer and its key.
    #[inline]
    pub(crate) fn buffer(&self, id: u32) -> (Span, u32) {
        self.slabs[id as usize / SLAB].buffer(id as usize % SLAB)
    }

    /// Takes back a buffer that has been read.
    #[inline]
    pub(crate) fn recycle(&mut self, buffer: u32) -> Result<()> {
        self.spent.push(buffer);
        if self.spent.len() >= self.batch { self.post() } else { Ok(()) }
    }

    fn post(&mut self) -> Result<()> {
        let posted = self.receives.post(&self.spent, |id| self.buffer(id));
        self.spent.clear();
        posted
    }
}
