//! Two words of host memory, through which a channel's worker and the GPU signal each other.

use super::arena::Arena;
use crate::error::Result;
use crate::gpu::context::GpuContext;
use crate::gpu::memory::GpuMemory;
use crate::gpu::ring::Home;
use crate::os::fork;
use crate::span::Span;

pub(super) struct Words {
    /// On a driver that has our kernels, they lie side by side.
    pub(super) spans: [Span; 2],
    context: GpuContext,
    /// Present if they are our own pages. Those outlast the context, so using them takes no call that the driver could hold
    /// up behind a thread that waits for the GPU.
    generation: Option<u32>,
    _memory: Box<dyn Send + Sync>,
}

impl Words {
    pub(super) fn new(arena: &mut Arena, context: &GpuContext) -> Result<Self> {
        let is_own = context.driver.has_shortcuts();
        let (spans, memory): (_, Box<dyn Send + Sync>) = if is_own {
            let slice = arena.take(context, Home::Host, 16)?;
            ([0, 8].map(|at| slice.span.part(at, 8)), Box::new(slice))
        } else {
            let words = [GpuMemory::word(context)?, GpuMemory::word(context)?];
            (words.each_ref().map(GpuMemory::span), Box::new(words))
        };
        let generation = is_own.then(fork::generation);
        Ok(Self { spans, context: *context, generation, _memory: memory })
    }

    /// `None` where the host has lost them: with their context, or in a forked child.
    pub(super) fn get(&self) -> Option<[Span; 2]> {
        let is_alive = || self.context.is_alive();
        self.generation.map_or_else(is_alive, |at| at == fork::generation()).then_some(self.spans)
    }
}
