//! The copies of one batch, and the ways between their ends.

use std::sync::Arc;

use ferrywire_sys::copy_kernel::Signal;

use super::driver::{Location, Piece};
use super::staging::Chunk;
use crate::kinds::Direction;

/// What is known of a copy's two ends. Each route has a stream of its own, so that none waits for another.
/// A turn starts them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Route {
    /// Into this worker's device ring, whose readers may already be waiting.
    Fill,
    /// From device memory into pinned memory.
    Download,
    /// Between device memory that this context's kernels can reach, by the side that the bytes go to or come from.
    Kernel(Direction),
    /// The same for long copies to or from another GPU, which this number stands for. They need no multiprocessor.
    Link(u64, Direction),
    /// From pinned memory into device memory.
    Upload,
    /// Out of a peer's ring, as soon as that has been filled.
    Await,
    /// Anything else: only the driver's general copy will do.
    Any,
}

impl Route {
    /// The route between two buffers of this process.
    pub(crate) fn between(a: Option<&Location>, b: Option<&Location>) -> Self {
        let is_near = a.zip(b).is_some_and(|(a, b)| a.shares_context(b));
        if is_near { Self::Kernel(Direction::Read) } else { Self::Any }
    }
}

/// Equal blocks that are copied between two buffers. The kernel reads this form, which spares the host a piece for each block of
/// each layer.
pub(crate) struct BlockList {
    /// The number of each block in the destination, and in the source.
    pub(crate) ids: Vec<[u32; 2]>,
    pub(crate) block_len: usize,
    /// How long the two must be.
    pub(crate) ends: [usize; 2],
}

/// Copies that may happen in any order, and the memory that must last until they have.
#[derive(Default)]
pub(super) struct Work {
    pub(super) pieces: Vec<Piece>,
    /// More copies: these blocks, between each pair of a destination and a source.
    pub(super) table: Option<(Arc<BlockList>, Vec<[usize; 2]>)>,
    pub(super) bytes: usize,
    /// What comes before the first byte is read, and what is set after the last has landed.
    pub(super) waits: Vec<Signal>,
    pub(super) signal: Signal,
    pub(super) chunks: Vec<Chunk>,
    /// Mappings, and holds on registered memory.
    pub(super) kept: Vec<Arc<dyn Send + Sync>>,
}

impl Work {
    /// `piece` joins the one before it if they are neighbours at both ends and `may_join`.
    #[inline]
    pub(super) fn push(&mut self, piece: Piece, may_join: bool) {
        self.bytes += piece.len;
        match self.pieces.last_mut() {
            Some(last)
                if may_join
                    && last.to + last.len == piece.to
                    && last.from + last.len == piece.from =>
            {
                last.len += piece.len;
            }
            _ => self.pieces.push(piece),
        }
    }

    pub(super) fn push_layer(&mut self, blocks: &Arc<BlockList>, layer: [usize; 2]) {
        if self.table.as_ref().is_some_and(|(other, _)| !Arc::ptr_eq(other, blocks)) {
            self.flatten();
        }
        self.bytes += blocks.ids.len() * blocks.block_len;
        self.table.get_or_insert_with(|| (blocks.clone(), Vec::new())).1.push(layer);
    }

    /// Turns the table into pieces.
    pub(super) fn flatten(&mut self) {
        let Some((blocks, layers)) = self.table.take() else { return };
        let len = blocks.block_len;
        self.bytes -= layers.len() * blocks.ids.len() * len;
        for [to, from] in layers {
            for (index, ids) in blocks.ids.iter().enumerate() {
                let [there, here] = ids.map(|id| id as usize * len);
                self.push(Piece { to: to + there, from: from + here, len }, index != 0);
            }
        }
    }

    /// How many copies there are.
    pub(super) fn count(&self) -> usize {
        self.pieces.len()
            + self.table.as_ref().map_or(0, |(blocks, layers)| blocks.ids.len() * layers.len())
    }

    pub(super) fn mean_len(&self) -> usize {
        self.bytes / self.count().max(1)
    }

    /// Splits the pieces that are far longer than most, since the kernel gives every piece as many blocks.
    pub(super) fn even_out(&mut self) {
        let most = (2 * self.mean_len()).next_multiple_of(64 << 10);
        if self.pieces.iter().any(|piece| piece.len > most) {
            self.pieces = self.pieces.iter().flat_map(|piece| piece.split(most)).collect();
        }
    }

    pub(super) fn clear(&mut self) {
        (self.bytes, self.signal) = (0, Signal::default());
        self.pieces.clear();
        self.table = None;
        self.waits.clear();
        self.chunks.clear();
        self.kept.clear();
    }
}
