//! Channels that the host carries. A start waits for a stage in host memory, copies to or from it, and hands it back.
//!
//! The stream does all of that with values that never change, so it can be replayed, and with no kernel, so a waiting stream
//! leaves the GPU to other processes. The worker only reads and writes host memory, so no call of the application's can hold it up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::arena::Arena;
use super::words::Words;
use crate::error::Result;
use crate::gpu::context::GpuContext;
use crate::gpu::driver::{Driver, Handle, Piece};
use crate::gpu::ring::Home;
use crate::kinds::Direction;
use crate::os::mapping::Mapping;
use crate::policy::tuning::LIVELY;
use crate::span::Span;

/// What a stream and its worker share.
pub(super) struct Stage {
    /// A start waits for the first to be other than 0. Its lower half lends the stage, and the start clears that when it has
    /// finished. Its upper half lets all starts pass. The second is set while a start waits.
    words: Words,
    /// `Read` at the receiver.
    direction: Direction,
    /// The application's bytes, and whether the stream copies them. Those in host memory the worker copies, while a start waits.
    buffer: Span,
    is_on_gpu: bool,
    span: Span,
    _memory: Box<dyn Send + Sync>,
}

/// The worker's side of a stage.
pub(crate) struct Relay {
    pub(super) stage: Arc<Stage>,
    moved_at: Instant,
    waiting_since: Option<Instant>,
}

impl Stage {
    /// The halves of the first word, and the second.
    fn parts([turn, waiting]: [Span; 2]) -> [Span; 3] {
        [turn.part(0, 4), turn.part(4, 4), waiting.part(0, 4)]
    }

    /// Puts one start in `stream`.
    pub(super) fn queue(&self, driver: &dyn Driver, stream: Handle) -> Result<()> {
        let [lent, _, waiting] = Self::parts(self.words.spans);
        driver.write_word(waiting, 1, stream)?;
        driver.wait_for_word(stream, self.words.spans[0], 1)?;
        driver.write_word(waiting, 0, stream)?;
        if self.is_on_gpu && self.span.len() != 0 {
            let (to, from) = self.ends();
            driver.copy(Piece::new(to, from), stream)?;
        }
        driver.write_word(lent, 0, stream)
    }

    fn ends(&self) -> (Span, Span) {
        match self.direction {
            Direction::Read => (self.buffer, self.span),
            Direction::Write => (self.span, self.buffer),
        }
    }
}

impl Relay {
    pub(super) fn new(
        arena: &mut Arena,
        context: &GpuContext,
        direction: Direction,
        (buffer, is_on_gpu): (Span, bool),
    ) -> Result<Self> {
        let (words, len) = (Words::new(arena, context)?, buffer.len());
        let (span, memory): (_, Box<dyn Send + Sync>) = match is_on_gpu {
            true => arena.take(context, Home::Host, len).map(|at| (at.span, Box::new(at) as _))?,
            false => Mapping::private(len.max(1)).map(|at| (at.span(), Box::new(at) as _))?,
        };
        let span = span.part(0, len);
        let stage = Arc::new(Stage { words, direction, buffer, is_on_gpu, span, _memory: memory });
        Ok(Self { stage, moved_at: Instant::now(), waiting_since: None })
    }

    /// The stage, which is the worker's unless it is lent.
    pub(crate) fn span(&self) -> Span {
        self.stage.span
    }

    fn parts(&self) -> Option<[Span; 3]> {
        self.stage.words.get().map(Stage::parts)
    }

    /// Lends the stage to the next start. False if that must first have begun.
    pub(crate) fn lend(&mut self) -> bool {
        let Some([lent, _, waiting]) = self.parts() else { return false };
        if !self.stage.is_on_gpu {
            if waiting.load() == 0 {
                return false;
            }
            let (to, from) = self.stage.ends();
            to.write(from.bytes());
        }
        lent.update(|_| 1);
        (self.moved_at, self.waiting_since) = (Instant::now(), None);
        true
    }

    /// Whether the start that it was lent to has finished.
    pub(crate) fn is_back(&mut self) -> bool {
        let is_back = self.parts().is_some_and(|[lent, ..]| lent.load() == 0);
        if is_back {
            self.moved_at = Instant::now();
        }
        is_back
    }

    /// For how long a start has been seen to wait for a stage that is not lent.
    pub(crate) fn waited(&mut self) -> Option<Duration> {
        let since = self
            .parts()
            .filter(|[.., waiting]| waiting.load() != 0)
            .map(|_| *self.waiting_since.get_or_insert_with(Instant::now));
        since.map(|since| since.elapsed())
    }

    /// Lets all starts pass from now on. Those of a send overwrite the stage as they do.
    pub(crate) fn release(&self) {
        self.parts().into_iter().for_each(|[_, released, _]| _ = released.update(|_| 1));
    }

    /// Whether the stream's next step is expected at any moment.
    pub(crate) fn is_lively(&self) -> bool {
        self.moved_at.elapsed() < LIVELY
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.release();
    }
}
