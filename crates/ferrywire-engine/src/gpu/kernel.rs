//! The copy kernel: any number of pieces in one launch, which itself tells the host when it has ended.
//!
//! A word that the host polls is 2 us sooner than an event. A launch that the application's kernels keep from starting
//! can be revoked, so that its copies can be made another way.
#![allow(unsafe_code)]

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, Mutex};

use ferrywire_sys::copy_kernel::{self, INLINE_PIECES, Launch, MOST_IN_A_GRID, Signal, THREADS};

use super::context::GpuContext;
use super::driver::{Driver, Handle, Piece};
use super::staging::{BLOCK, Chunk, Staging};
use super::work::Work;
use crate::error::{Error, ErrorKind, Result};
use crate::kinds::MemoryKind;
use crate::os::lock;
use crate::os::mapping::{Mapping, WordArray};
use crate::policy::tuning::{MOST_BLOCKS, MOST_WAITING_BLOCKS, ONE_WAVE};
use crate::span::Span;

/// For so many queues of one context. Each has a line of host memory, and one of device memory.
const SLOTS: usize = 512;
const LINE: usize = 64;
/// The bytes that one block moves at a time.
const ROUND: usize = 4 * 16 * THREADS;

/// Loaded in one context, and lasts as long as that.
pub(super) struct Kernel {
    function: Handle,
    /// The module's other kernel.
    pub(super) start_channels: Handle,
    states: Span,
    /// Our own pages, so that they can still be read when the context has gone.
    words: WordArray<{ SLOTS * LINE / 8 }>,
    /// The slots not in use, each with the serial of its last launch.
    free: Mutex<Vec<(usize, u64)>>,
}

/// One slot, for launches that run one after another.
pub(super) struct Launcher {
    kernel: Arc<Kernel>,
    slot: usize,
    serial: u64,
}

impl Kernel {
    /// *Waits.*
    pub(super) fn load(context: &GpuContext) -> Result<Arc<Self>> {
        const UNMAPPED: Error =
            Error::new(ErrorKind::Unsupported, "kernels cannot reach pinned memory");
        let words = WordArray::new(Mapping::private(SLOTS * LINE)?).ok_or(UNMAPPED)?;
        let ([function, start_channels], states) = context.blocking(|driver, stream| {
            let (functions, len) = (driver.load_kernels()?, SLOTS * LINE);
            // SAFETY: nothing frees it but the end of its context.
            let states =
                unsafe { Span::new(driver.allocate(MemoryKind::Device, len, stream)?, len) };
            driver.zero(states, stream).map(|()| (functions, states))
        })?;
        if !context.enter()?.pin(words.span())? {
            // The driver has them locked.
            std::mem::forget(words);
            return Err(UNMAPPED);
        }
        let free = Mutex::new((0..SLOTS).rev().map(|slot| (slot, 0)).collect());
        Ok(Arc::new(Self { function, start_channels, states, words, free }))
    }
}

impl Launcher {
    pub(super) fn new(kernel: Arc<Kernel>) -> Option<Self> {
        let (slot, serial) = lock(&kernel.free).pop()?;
        Some(Self { kernel, slot, serial })
    }

    /// For a slot none of whose launches is still queued.
    pub(super) fn retire(self) {
        lock(&self.kernel.free).push((self.slot, self.serial));
    }

    /// Starts all of `work`, and answers with the serials of its launches.
    pub(super) fn launch(
        &mut self,
        driver: &dyn Driver,
        work: &mut Work,
        staging: &mut Staging,
        stream: Handle,
    ) -> Result<RangeInclusive<u64>> {
        work.even_out();
        let (first, words) =
            (self.serial + 1, self.kernel.words.span().address() + self.slot * LINE);
        let mut launch =
            Launch { state: self.state().address(), gave_up: words + 8, ..Launch::default() };
        launch.waits[..work.waits.len()].copy_from_slice(&work.waits);
        let most_blocks = if work.waits.is_empty() { MOST_BLOCKS } else { MOST_WAITING_BLOCKS };
        let is_one_list = size_of_val(&*work.pieces) <= BLOCK && work.pieces.len() > INLINE_PIECES;
        let shifts =
            (is_one_list && !work.shifts.is_empty()).then(|| pinned_copy(&work.shifts, staging));
        let pattern =
            shifts.flatten().and_then(|at| Some((at, pinned_copy(&work.pieces, staging)?)));
        match pattern.clone() {
            Some((shifts, list)) => work.chunks.extend([shifts, list]),
            None => work.flatten(),
        }
        let (count, mut done) = (work.count(), 0);
        while done < count {
            let (pieces, layers) = if let Some((shifts, list)) = &pattern {
                let (rows, first) = (work.pieces.len(), done / work.pieces.len());
                launch.shifts = shifts.span.address() + first * size_of::<[usize; 2]>();
                launch.list = list.span.address();
                (&work.pieces[..], (work.shifts.len() - first).min(MOST_IN_A_GRID / rows))
            } else {
                let (pieces, list) = next_pieces(&work.pieces[done..], &mut launch, staging);
                work.chunks.extend(list);
                (pieces, 1)
            };
            let all = pieces.len() * layers;
            done += all;
            launch.serial = self.serial + 1;
            (launch.done, launch.signal) =
                if done == count { (words, work.signal) } else { (0, Signal::default()) };
            let rounds = pieces.iter().map(|piece| piece.len.div_ceil(ROUND)).max();
            let rounds = rounds.unwrap_or(0);
            let wanted = rounds.min(ONE_WAVE / all).max(rounds / 2);
            let columns = wanted.min(most_blocks / all).max(1);
            driver.launch(
                self.kernel.function,
                &launch,
                [columns, pieces.len(), layers],
                stream,
            )?;
            self.serial += 1;
        }
        Ok(first..=self.serial)
    }

    pub(super) fn has_ended(&self, serial: u64) -> bool {
        self.kernel.words.words()[self.slot * LINE / 8].load(Acquire) >= serial
    }

    /// Whether a launch from `serial` on has waited for a signal in vain.
    pub(super) fn has_given_up(&self, serial: u64) -> bool {
        self.kernel.words.words()[self.slot * LINE / 8 + 1].load(Acquire) >= serial
    }

    /// Revokes all launches so far, from another stream than theirs. Once that has got here, `state` is for [`Self::is_still`].
    pub(super) fn revoke(&self, driver: &dyn Driver, state: Span, stream: Handle) -> Result<()> {
        driver.write_word(self.state().part(4, 4), self.serial, stream)?;
        driver.copy(Piece::new(state, self.state()), stream)
    }

    /// Whether no block was running after the revocation. None will then touch a buffer again.
    pub(super) fn is_still(state: Span) -> bool {
        state.bytes()[..2] == [0, 0]
    }

    fn state(&self) -> Span {
        self.kernel.states.part(self.slot * LINE, 8)
    }
}

/// Gives `launch` as many of `rest` as it can take, and answers which, with the chunk that lists them.
fn next_pieces<'a>(
    rest: &'a [Piece],
    launch: &mut Launch,
    staging: &mut Staging,
) -> (&'a [Piece], Option<Chunk>) {
    let listed = &rest[..rest.len().min(BLOCK / size_of::<Piece>())];
    let list = (rest.len() > INLINE_PIECES).then(|| pinned_copy(listed, staging)).flatten();
    launch.list = list.as_ref().map_or(0, |chunk| chunk.span.address());
    if list.is_some() {
        return (listed, list);
    }
    let plain = |&Piece { to, from, len }| copy_kernel::Piece { to, from, len };
    launch.pieces.iter_mut().zip(rest).for_each(|(to, from)| *to = plain(from));
    (&rest[..rest.len().min(INLINE_PIECES)], None)
}

/// Pieces or shifts, where the kernel can read them.
fn pinned_copy<T>(words: &[T], staging: &mut Staging) -> Option<Chunk> {
    let chunk = staging.take_aligned(size_of_val(words)).ok().filter(|chunk| chunk.pinned)?;
    // SAFETY: both are made of words, with no padding.
    chunk.span.write(unsafe { Span::new(words.as_ptr() as usize, size_of_val(words)) }.bytes());
    Some(chunk)
}
