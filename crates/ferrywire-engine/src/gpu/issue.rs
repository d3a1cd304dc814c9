//! Turns a batch of copies into as few driver calls as possible, on the engine that suits them.
//!
//! Without MPS, processes that share a GPU take turns on its compute engine, and a change of turn costs about 140 us (H100,
//! H200). The copy engines have no such cost. The driver gives them every download, but does device-to-device copies and
//! plain uploads of up to 24 KiB on the compute engine. An upload of two rows goes to a copy engine at any size.

use super::context::GpuContext;
use super::driver::{Driver, Handle, Piece};
use super::staging::{BLOCK, Chunk, Staging};
use super::work::{Route, Work};
use crate::error::{Error, ErrorKind, Result};
use crate::kinds::MemoryKind;
use crate::policy::tuning::{LONG_COPY, SHORT_UPLOAD, WORTH_A_LAUNCH, WORTH_A_TURN};
use crate::span::Span;

/// No fault of either side's: the same bytes can be asked for again.
pub(crate) const NOT_FILLED: Error =
    Error::new(ErrorKind::TimedOut, "the peer's GPU had not yet filled its ring");

/// Whether the copy kernel is better than the driver's copies.
pub(super) fn suits_the_kernel(context: &GpuContext, route: Route, work: &Work) -> bool {
    match route {
        Route::Fill | Route::Kernel(_) | Route::Await => true,
        Route::Download | Route::Upload => {
            let least = if context.device.takes_turns { WORTH_A_TURN } else { WORTH_A_LAUNCH };
            (work.mean_len() < LONG_COPY && work.count() >= least) || context.is_crowded()
        }
        Route::Link(..) | Route::Any => false,
    }
}

/// Puts every piece on `stream` as the driver's own copies. A refused shortcut falls back to plain ones.
pub(super) fn copy(
    context: &GpuContext,
    route: Route,
    work: &mut Work,
    staging: &mut Staging,
    stream: Handle,
) -> Result<()> {
    work.flatten();
    let driver = context.driver;
    match route {
        Route::Await => return Err(NOT_FILLED),
        Route::Download
            if work.pieces.len() > 1 && driver.copy_batch(&work.pieces, stream).is_ok() => {}
        Route::Upload if context.device.takes_turns => {
            for &piece in &work.pieces {
                let rows =
                    (2..=SHORT_UPLOAD).contains(&piece.len).then(|| staging.take(piece.len + 8));
                let rows = rows.and_then(Result::ok).filter(|rows| rows.pinned);
                work.chunks.extend(rows.clone());
                if rows.is_none_or(|rows| upload_as_rows(driver, stream, piece, &rows).is_err()) {
                    driver.copy(piece, stream)?;
                }
            }
        }
        Route::Any => work.pieces.iter().try_for_each(|&piece| copy_any(driver, piece, stream))?,
        _ => work.pieces.iter().try_for_each(|&piece| driver.copy(piece, stream))?,
    }
    signal(driver, work, stream)
}

/// The same with no use of a multiprocessor. The driver copies within a GPU by a kernel, so such bytes go through the host.
pub(super) fn copy_without_kernels(
    context: &GpuContext,
    route: Route,
    work: &mut Work,
    staging: &mut Staging,
    stream: Handle,
) -> Result<()> {
    if !matches!(route, Route::Fill | Route::Kernel(_)) {
        return copy(context, route, work, staging, stream);
    }
    work.flatten();
    let longest = work.pieces.iter().map(|piece| piece.len).max();
    let stop = staging.take(longest.unwrap_or(0).clamp(1, BLOCK))?;
    let (driver, on_host) = (context.driver, stop.span.address());
    work.chunks.push(stop);
    for piece in work.pieces.iter().flat_map(|piece| piece.split(BLOCK)) {
        driver.copy(Piece { to: on_host, ..piece }, stream)?;
        driver.copy(Piece { from: on_host, ..piece }, stream)?;
    }
    signal(driver, work, stream)
}

#[allow(unsafe_code)]
fn signal(driver: &dyn Driver, work: &Work, stream: Handle) -> Result<()> {
    // SAFETY: a signal's word lies in the ring that the work fills.
    let word = unsafe { Span::new(work.signal.address, 8) };
    if word.address() == 0 { Ok(()) } else { driver.write_word(word, work.signal.value, stream) }
}

/// A copy between two devices must name both contexts.
fn copy_any(driver: &'static dyn Driver, piece: Piece, stream: Handle) -> Result<()> {
    let context = |address| {
        let location =
            driver.locate(address).filter(|at| at.kind.on_gpu() && at.kind != MemoryKind::Managed);
        GpuContext::known_for(&location?)
    };
    match context(piece.to).and_then(|to| Some((to, context(piece.from)?))) {
        Some((to, from)) if to.device != from.device => {
            driver.copy_between(piece, [to.handle, from.handle], stream)
        }
        _ => driver.copy(piece, stream),
    }
}

/// Lays the halves of `piece` out with a gap, so that the driver cannot treat them as one row. An odd last byte goes
/// with its neighbour, as two more rows.
#[allow(unsafe_code)]
fn upload_as_rows(driver: &dyn Driver, stream: Handle, piece: Piece, rows: &Chunk) -> Result<()> {
    // SAFETY: an upload's source is pinned memory that lasts as long as the batch.
    let source = unsafe { Span::new(piece.from, piece.len) };
    let mut used = 0;
    for (start, half) in [(0, piece.len / 2), (piece.len - 2, piece.len % 2)] {
        if half > 0 {
            let space = rows.span.part(used, 2 * half + 1);
            space.write(source.part(start, half).bytes());
            space.part(half + 1, half).write(source.part(start + half, half).bytes());
            driver.upload_two_rows(
                Piece { to: piece.to + start, from: space.address(), len: half },
                half + 1,
                stream,
            )?;
            used += space.len();
        }
    }
    Ok(())
}
