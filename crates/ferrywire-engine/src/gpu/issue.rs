//! Turns a batch of copies into as few driver calls as possible, on the engine that suits each.
//!
//! Processes that share a GPU take turns on its compute engine, and a change of turn costs about 140 us (H100, H200).
//! The copy engines have no such cost. The driver gives them every download, but does device-to-device copies and
//! plain uploads of up to 24 KiB on the compute engine. An upload of two rows goes to a copy engine at any size.

use super::driver::{Driver, Handle, KERNEL_PIECES, Location, Piece};
use super::staging::Chunk;
use crate::error::Result;
use crate::policy::tuning::{LONGEST_MISALIGNED, SHORT_UPLOAD, WORTH_A_TURN};

/// What is known of a piece's two ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    /// Both are device memory that this context's kernels can reach.
    Device,
    /// From this context's memory into pinned staging.
    Download,
    /// From pinned staging into this context's memory.
    Upload,
    /// Anything else: only the driver's general copy will do.
    Any,
}

impl Route {
    /// The route between two buffers of this process.
    pub(crate) fn between(a: Option<&Location>, b: Option<&Location>) -> Self {
        if a.zip(b).is_some_and(|(a, b)| a.shares_context(b)) { Self::Device } else { Self::Any }
    }
}

/// Copies that have not been given to the driver. They may happen in any order.
#[derive(Default)]
pub(super) struct Queue([Vec<Piece>; 4]);

impl Queue {
    /// `piece` joins the one before it if they are neighbours at both ends and `may_join`.
    pub(super) fn push(&mut self, piece: Piece, route: Route, may_join: bool) {
        let pieces = &mut self.0[route as usize];
        match pieces.last_mut() {
            Some(last)
                if may_join
                    && last.to + last.len == piece.to
                    && last.from + last.len == piece.from =>
            {
                last.len += piece.len;
            }
            _ => pieces.push(piece),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.0.iter().map(Vec::len).sum()
    }

    pub(super) fn clear(&mut self) {
        self.0.iter_mut().for_each(Vec::clear);
    }

    /// Puts every piece on `stream`. A refused shortcut falls back to plain copies. `scratch` lends pinned memory that
    /// lasts until the batch is done. `crowded` says that the copy engines' few queues may all be waiting for this batch.
    pub(super) fn issue(
        &mut self,
        driver: &dyn Driver,
        stream: Handle,
        kernel: Option<Handle>,
        crowded: bool,
        mut scratch: impl FnMut(usize) -> Option<Chunk>,
    ) -> Result<()> {
        let [device, downloads, uploads, plain] = &mut self.0;
        let staged = if crowded { 1 } else { WORTH_A_TURN };
        for (pieces, least) in
            [(&mut *device, 2), (&mut *downloads, staged), (&mut *uploads, staged)]
        {
            let Some(kernel) = kernel.filter(|_| pieces.len() >= least) else { continue };
            plain.extend(pieces.extract_if(.., |piece| {
                (piece.to | piece.from) % 16 != 0 && piece.len > LONGEST_MISALIGNED
            }));
            for group in pieces.chunks(KERNEL_PIECES) {
                if driver.launch(kernel, group, stream).is_err() {
                    plain.extend(group);
                }
            }
            pieces.clear();
        }
        if downloads.len() > 1 && driver.copy_batch(downloads, stream).is_ok() {
            downloads.clear();
        }
        uploads.retain(|&piece| {
            let short = (2..=SHORT_UPLOAD).contains(&piece.len) && driver.has_shortcuts();
            !(short
                && scratch(piece.len + 8)
                    .is_some_and(|rows| upload_as_rows(driver, stream, piece, &rows).is_ok()))
        });
        self.0.iter().flatten().try_for_each(|&piece| driver.copy(piece, stream))
    }
}

/// Lays the halves of `piece` out with a gap, so that the driver cannot treat them as one row. An odd last byte goes
/// with its neighbour, as two more rows.
#[allow(unsafe_code)]
fn upload_as_rows(driver: &dyn Driver, stream: Handle, piece: Piece, rows: &Chunk) -> Result<()> {
    // SAFETY: an upload's source is staging that the batch holds.
    let source = unsafe { crate::span::Span::new(piece.from, piece.len) };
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
