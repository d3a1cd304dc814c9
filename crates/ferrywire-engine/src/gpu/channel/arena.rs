//! Zeroed memory for channels, cut from a few segments.
//!
//! No byte is handed out twice, since a peer's graph may write to a mailbox long after its channel has been closed. A segment
//! is freed with its last slice, and a peer's mapping then keeps the pages from serving anything else.

use std::sync::{Arc, Mutex, Weak};

use crate::error::{Error, ErrorKind, Result};
use crate::gpu::context::GpuContext;
use crate::gpu::memory::GpuMemory;
use crate::gpu::pinned::Pinned;
use crate::gpu::ring::Home;
use crate::gpu::starts;
use crate::kinds::MemoryKind;
use crate::os::lock;
use crate::span::Span;

/// The driver carves smaller allocations from blocks of this size, and shares a block with their neighbours.
const SEGMENT: usize = 2 << 20;
pub(super) const ALIGNMENT: usize = 256;

/// All segments, for the workers of this process to find one another's.
static SEGMENTS: Mutex<Vec<Weak<Segment>>> = Mutex::new(Vec::new());

/// The segments that are being cut, each with how much of it is gone.
#[derive(Default)]
pub(crate) struct Arena(Vec<(Arc<Segment>, usize)>);

struct Segment {
    context: GpuContext,
    home: Home,
    span: Span,
    _memory: Box<dyn Send + Sync>,
}

#[derive(Clone)]
pub(super) struct Slice {
    pub(super) span: Span,
    _segment: Arc<Segment>,
}

impl Arena {
    /// Of a slice that is longer than a segment, only so much is zeroed.
    pub(super) fn take(&mut self, context: &GpuContext, home: Home, len: usize) -> Result<Slice> {
        starts::forget_graphs();
        self.0.retain(|(segment, _)| segment.context.is_alive());
        let rounded = len.next_multiple_of(ALIGNMENT);
        if rounded > SEGMENT / 2 {
            let segment = Segment::new(context, home, len.next_multiple_of(SEGMENT))?;
            return Ok(Slice { span: segment.span.part(0, len), _segment: segment });
        }
        let suits = |segment: &Segment| segment.context.is(context) && segment.home == home;
        let open = self.0.iter().position(|(segment, _)| suits(segment));
        let open = open.map(|at| self.0.swap_remove(at)).filter(|at| at.1 + rounded <= SEGMENT);
        let (segment, used) =
            open.map_or_else(|| Segment::new(context, home, SEGMENT).map(|new| (new, 0)), Ok)?;
        self.0.push((segment.clone(), used + rounded));
        Ok(Slice { span: segment.span.part(used, len), _segment: segment })
    }
}

impl Segment {
    fn new(context: &GpuContext, home: Home, len: usize) -> Result<Arc<Self>> {
        let (span, memory): (_, Box<dyn Send + Sync>) = match home {
            Home::Device => {
                let memory = GpuMemory::new(*context, MemoryKind::Device, len)?;
                let first = memory.span().part(0, SEGMENT);
                context.blocking(|driver, stream| driver.zero(first, stream))?;
                (memory.span(), Box::new(memory))
            }
            Home::Host => Pinned::private(context, len).map(|at| (at.span(), Box::new(at) as _))?,
        };
        let segment = Arc::new(Self { context: *context, home, span, _memory: memory });
        let mut all = lock(&SEGMENTS);
        all.retain(|known| known.strong_count() != 0);
        all.push(Arc::downgrade(&segment));
        Ok(segment)
    }
}

impl Slice {
    /// The device memory of `context` that another worker of this process has named by its address.
    pub(super) fn find(context: &GpuContext, address: usize, len: usize) -> Result<Self> {
        const ELSEWHERE: Error =
            Error::new(ErrorKind::Unsupported, "the two ends are in different GPU contexts");
        let all: Vec<_> = lock(&SEGMENTS).iter().filter_map(Weak::upgrade).collect();
        let mut ours =
            all.into_iter().filter(|at| at.home == Home::Device && at.context.is(context));
        let part = |segment: Arc<Segment>| {
            let span = segment.span.get(address.wrapping_sub(segment.span.address()), len)?;
            Some(Self { span, _segment: segment })
        };
        ours.find_map(part).ok_or(ELSEWHERE)
    }
}
