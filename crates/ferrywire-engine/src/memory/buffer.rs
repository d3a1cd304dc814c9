//! Memory that is lent to one operation.

use std::sync::Arc;

use super::generic::Generic;
use super::host_bytes::HostBytes;
use super::region::{Entered, Region};
use crate::error::{Error, ErrorKind, Result};
use crate::gpu::{self, Chunk, GpuEvent, GpuStream, Location};
use crate::kinds::{MemoryKind, Vendor};
use crate::span::Span;

/// The bytes that an operation reads or writes. Making one asks the GPU drivers what the memory is, and the answer
/// stays with the operation.
#[derive(Default)]
pub struct Buffer {
    /// For a buffer in pieces or of a generic datatype, only the length counts.
    span: Span,
    layout: Layout,
}

enum Layout {
    /// There is no detail in the common case: one piece of ordinary host memory that the application owns.
    Spans(Option<Box<Detail>>),
    Generic(Arc<dyn Generic>),
}

impl Default for Layout {
    fn default() -> Self {
        Self::Spans(None)
    }
}

/// A range of a buffer.
#[derive(Clone, Copy)]
pub(crate) struct Part<'a> {
    pub(crate) buffer: &'a Buffer,
    pub(crate) offset: usize,
    pub(crate) len: usize,
}

impl Part<'_> {
    /// What a peer on this machine may be told of where it lies, or 0. Nothing could stop that peer's copy if a
    /// registration were revoked.
    pub(crate) fn shown_address(&self) -> u64 {
        let whole = self.buffer.contiguous().filter(|_| self.buffer.region().is_none());
        whole.map_or(0, |span| (span.address() + self.offset) as u64)
    }
}

/// A range of a buffer, and where its counterpart begins in a peer's memory.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub(crate) local: usize,
    pub(crate) remote: usize,
    pub(crate) len: usize,
}

#[derive(Default)]
struct Detail {
    /// Of the first piece on a GPU if there is one, or else of pinned memory in one piece.
    location: Option<Location>,
    /// Each piece with its offset in the buffer. Empty if there is only `span`.
    pieces: Vec<(usize, Span)>,
    /// Whether some pieces lie in other allocations than `location`'s.
    scattered: bool,
    /// Whether some pieces are out of reach of kernels in `location`'s context.
    mixed: bool,
    /// Whether each piece was an operation of its own.
    is_list: bool,
    owner: Owner,
}

#[derive(Default)]
enum Owner {
    #[default]
    Application,
    Engine(Vec<u8>),
    Staging {
        _chunk: Chunk,
    },
    Registration(Arc<Region>),
}

#[allow(unsafe_code)]
impl Buffer {
    /// Memory of any kind. Null is allowed only with a length of 0.
    ///
    /// # Safety
    /// The memory stays valid, and writable if the operation writes it, until the operation completes or the engine
    /// is dropped. Nothing else writes it meanwhile.
    #[inline]
    pub unsafe fn new(address: *mut u8, len: usize) -> Result<Self> {
        // SAFETY: the caller's promise.
        let buffer = unsafe { Self::host(address, len) }?;
        Ok(if len == 0 {
            buffer
        } else {
            Self::located(buffer.span, gpu::locate(address as usize))
        })
    }

    /// Memory that is known to be the host's, so that no driver is asked.
    ///
    /// # Safety
    /// As for [`Self::new`].
    #[inline]
    pub unsafe fn host(address: *mut u8, len: usize) -> Result<Self> {
        if address.is_null() && len != 0 {
            return Err(Error::argument("the buffer is null, but its length is not 0"));
        }
        // Receives are posted with "no limit" as their length, which no range can have.
        let len = len.min(isize::MAX as usize);
        // SAFETY: the caller's promise.
        Ok(Self::of(unsafe { Span::new(address as usize, len) }))
    }

    /// Several pieces, of any kinds, read or written as one run of bytes.
    ///
    /// # Safety
    /// As for [`Self::new`], for each piece.
    pub unsafe fn pieces(pieces: impl Iterator<Item = (*mut u8, usize)>) -> Result<Self> {
        let (mut detail, mut total) = (Detail::default(), 0usize);
        let mut last: Option<Location> = None;
        for (address, len) in pieces.filter(|&(_, len)| len != 0) {
            // SAFETY: the caller's promise.
            let span = unsafe { Self::host(address, len) }?.span;
            let known = last.filter(|last| last.covers(span));
            last = known
                .or_else(|| gpu::locate(span.address()))
                .filter(|location| location.kind.on_gpu());
            if last.is_some_and(|location| !location.holds(span)) {
                return Err(PAST_ALLOCATION);
            }
            match (&detail.location, &last) {
                (Some(first), Some(this)) if first.driver.vendor() != this.driver.vendor() => {
                    return Err(gpu::TWO_VENDORS);
                }
                (Some(first), Some(this)) => {
                    detail.scattered |= first.id != this.id;
                    detail.mixed |= !first.shares_context(this);
                }
                (None, None) => {}
                (None, Some(_)) if total == 0 => {}
                _ => (detail.scattered, detail.mixed) = (true, true),
            }
            detail.location = detail.location.or(last);
            let joined = detail
                .pieces
                .last()
                .filter(|_| !detail.scattered)
                .and_then(|(_, before)| before.join(span));
            match (joined, detail.pieces.last_mut()) {
                (Some(joined), Some((_, before))) => *before = joined,
                _ => detail.pieces.push((total, span)),
            }
            total = total
                .checked_add(len)
                .filter(|&sum| sum <= isize::MAX as usize)
                .ok_or(Error::argument("the pieces' lengths overflow"))?;
        }
        Ok(match detail.pieces[..] {
            [] => Self::of(Span::EMPTY),
            [(_, only)] => Self::located(only, detail.location),
            _ => Self::in_pieces(detail),
        })
    }

    /// `len` bytes that are packed as the link takes them, or unpacked as they arrive. Not for an atomic.
    #[inline]
    pub fn packed(len: usize, generic: Arc<dyn Generic>) -> Self {
        // SAFETY: this span is never followed.
        let span = unsafe { Span::new(0, len.min(isize::MAX as usize)) };
        Self { span, layout: Layout::Generic(generic) }
    }

    fn in_pieces(detail: Detail) -> Self {
        let total = detail.pieces.last().map_or(0, |&(start, span)| start + span.len());
        // SAFETY: this span is never followed.
        Self::detailed(unsafe { Span::new(0, total) }, detail)
    }
}

impl From<HostBytes> for Buffer {
    #[inline(always)]
    fn from(bytes: HostBytes) -> Self {
        Self::of(bytes.span)
    }
}

const PAST_ALLOCATION: Error =
    Error::new(ErrorKind::OutOfRange, "the buffer runs past the end of its GPU allocation");

impl Buffer {
    /// Bytes that the engine drops when the operation ends.
    pub fn owned(mut bytes: Vec<u8>) -> Self {
        Self::of(Span::of_vec(&mut bytes)).with(Owner::Engine(bytes))
    }

    /// The length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.span.len()
    }

    /// Whether the length is 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Where the memory lives. For pieces of several kinds, that of the first on a GPU.
    #[inline]
    pub fn kind(&self) -> MemoryKind {
        self.location().map_or(MemoryKind::Host, |location| location.kind)
    }

    /// The buffer in the form that the short path takes, if it has one.
    #[inline]
    pub fn host_bytes(&self) -> Option<HostBytes> {
        self.simple().map(|span| HostBytes { span, kind: self.kind() })
    }

    /// Whose driver knows the memory.
    #[inline]
    pub fn vendor(&self) -> Option<Vendor> {
        self.location().map(|location| location.driver.vendor())
    }

    /// Whether the two lie on GPUs of different vendors.
    pub(crate) fn is_foreign_to(&self, other: &Self) -> bool {
        self.gpu().is_some() && other.gpu().is_some() && self.vendor() != other.vendor()
    }

    #[inline]
    fn of(span: Span) -> Self {
        Self { span, layout: Layout::Spans(None) }
    }

    #[inline]
    fn detailed(span: Span, detail: Detail) -> Self {
        Self { span, layout: Layout::Spans(Some(Box::new(detail))) }
    }

    #[inline(always)]
    fn detail(&self) -> Option<&Detail> {
        if let Layout::Spans(detail) = &self.layout { detail.as_deref() } else { None }
    }

    #[inline]
    pub(super) fn located(span: Span, location: Option<Location>) -> Self {
        match location {
            None => Self::of(span),
            Some(_) => Self::detailed(span, Detail { location, ..Detail::default() }),
        }
    }

    fn with(mut self, owner: Owner) -> Self {
        if let Layout::Spans(detail) = &mut self.layout {
            detail.get_or_insert_default().owner = owner;
        }
        self
    }

    /// The same bytes, which [`Self::plain`] no longer hands out.
    pub(crate) fn off_the_short_path(self) -> Self {
        if self.plain().is_some() { self.with(Owner::Application) } else { self }
    }

    /// A channel's stage, which outlives the operation.
    pub(crate) fn of_stage(span: Span) -> Self {
        Self::of(span)
    }

    pub(crate) fn staged(chunk: Chunk) -> Self {
        Self::of(chunk.span).with(Owner::Staging { _chunk: chunk })
    }

    /// The pieces of several accesses, each with its offset in the buffer. Kernels that reach `location` reach them all.
    pub(crate) fn list(location: Option<Location>, pieces: Vec<(usize, Span)>) -> Self {
        let scattered = location.is_some_and(|at| !pieces.iter().all(|&(_, span)| at.covers(span)));
        Self::in_pieces(Detail { location, pieces, scattered, is_list: true, ..Detail::default() })
    }

    /// Part of a buffer that is in one piece, and that outlives the answer.
    pub(crate) fn slice(&self, offset: usize, len: usize) -> Self {
        Self::located(self.span.part(offset, len), self.location().copied())
    }

    /// The same for several parts, as a list.
    pub(crate) fn runs(&self, runs: &[Run]) -> Self {
        let mut total = 0;
        let pieces = runs.iter().map(|run| {
            total += run.len;
            (total - run.len, self.span.part(run.local, run.len))
        });
        Self::list(self.location().copied(), pieces.collect())
    }

    /// The end of the work that is now in `stream`, unless it has none or the memory is no driver's.
    pub fn event_behind(&self, stream: GpuStream) -> Result<Option<GpuEvent>> {
        self.location().map_or(Ok(None), |at| GpuEvent::behind(stream, at))
    }

    /// How many of the application's calls it stands for.
    #[inline]
    pub(crate) fn operations(&self) -> u64 {
        self.detail().filter(|detail| detail.is_list).map_or(1, |detail| detail.pieces.len() as u64)
    }

    /// The mean length of its pieces.
    pub(crate) fn piece_len(&self) -> usize {
        self.len() / self.detail().map_or(1, |detail| detail.pieces.len().max(1))
    }

    /// Part of registered memory, for a peer's put or get.
    pub(crate) fn registered(span: Span, region: Arc<Region>) -> Self {
        Self::located(span, region.location).with(Owner::Registration(region))
    }

    /// The same for a peer's list of puts or gets.
    pub(crate) fn registered_list(pieces: Vec<(usize, Span)>, region: Arc<Region>) -> Self {
        Self::list(region.location, pieces).with(Owner::Registration(region))
    }

    /// The registration behind a buffer made by [`Self::registered`].
    pub(crate) fn region(&self) -> Option<&Arc<Region>> {
        if let Owner::Registration(region) = &self.detail()?.owner { Some(region) } else { None }
    }

    /// What is behind a buffer made by [`Self::packed`].
    #[inline]
    pub(crate) fn generic(&self) -> Option<&dyn Generic> {
        if let Layout::Generic(generic) = &self.layout { Some(&**generic) } else { None }
    }

    /// The bytes of a buffer made by [`Self::owned`].
    pub(crate) fn into_vec(self) -> Vec<u8> {
        let Layout::Spans(Some(detail)) = self.layout else { return Vec::new() };
        if let Owner::Engine(bytes) = detail.owner { bytes } else { Vec::new() }
    }

    #[inline]
    pub(crate) fn location(&self) -> Option<&Location> {
        self.detail()?.location.as_ref()
    }

    /// The location, if only the driver may touch the memory.
    #[inline]
    pub(crate) fn gpu(&self) -> Option<&Location> {
        self.location().filter(|location| location.kind.on_gpu())
    }

    #[inline]
    pub(crate) fn part(&self, offset: usize, len: usize) -> Part<'_> {
        Part { buffer: self, offset, len }
    }

    /// The whole buffer, if it is in one piece.
    #[inline]
    pub(crate) fn contiguous(&self) -> Option<Span> {
        (self.generic().is_none() && self.listed().is_empty()).then_some(self.span)
    }

    /// The whole buffer, if it is in one piece that the CPU may touch.
    #[inline]
    pub(crate) fn simple(&self) -> Option<Span> {
        self.contiguous().filter(|_| self.gpu().is_none())
    }

    /// The same, if dropping the buffer has nothing to free either.
    #[inline(always)]
    pub(crate) fn plain(&self) -> Option<Span> {
        matches!(self.layout, Layout::Spans(None)).then_some(self.span)
    }

    /// Whether the kernels of the location's context can reach every piece.
    pub(crate) fn is_uniform(&self) -> bool {
        self.detail().is_none_or(|detail| !detail.mixed)
    }

    /// The buffer id of the one allocation that holds every piece.
    pub(crate) fn allocation(&self) -> Option<u64> {
        self.detail().filter(|detail| !detail.scattered)?.location.map(|location| location.id)
    }

    /// Fails if `len` bytes at `offset` must not be touched: they lie past the GPU allocation, as in a receive posted
    /// with a generous length, or the registration has been revoked since the operation began.
    #[inline]
    pub(crate) fn check(&self, offset: usize, len: usize) -> Result<()> {
        let Some(detail) = self.detail() else { return Ok(()) };
        if matches!(&detail.owner, Owner::Registration(region) if region.is_revoked()) {
            return Err(Error::REVOKED);
        }
        match (self.gpu(), self.contiguous()) {
            (Some(location), Some(span)) if !location.holds(span.part(offset, len)) => {
                Err(PAST_ALLOCATION)
            }
            _ => Ok(()),
        }
    }

    /// Keeps another thread from revoking the buffer's registration until the answer is dropped.
    #[inline]
    pub(crate) fn enter(&self) -> Result<Option<Entered<'_>>> {
        self.region().map(|region| region.enter()).transpose()
    }

    /// Each piece with its offset, or none for a buffer that is not in pieces.
    #[inline]
    pub(crate) fn listed(&self) -> &[(usize, Span)] {
        self.detail().map_or(&[], |detail| &detail.pieces)
    }

    /// The pieces that make up `len` bytes at `offset`, in order.
    #[inline]
    pub(crate) fn spans(&self, offset: usize, len: usize) -> impl Iterator<Item = Span> {
        let pieces = self.listed();
        let first = pieces.partition_point(|&(start, span)| start + span.len() <= offset);
        let whole = self.contiguous().map(|span| (0, span));
        let end = offset + len;
        whole.into_iter().chain(pieces[first..].iter().copied()).map_while(move |(start, span)| {
            let (from, to) = (offset.max(start), end.min(start + span.len()));
            (from < to).then(|| span.part(from - start, to - from))
        })
    }

    /// Fills `into` from `offset` of a host buffer.
    #[inline]
    pub(crate) fn read(&self, offset: usize, into: Span) {
        if self.plain().is_some() {
            return into.write(self.span.part(offset, into.len()).bytes());
        }
        let mut done = 0;
        for span in self.spans(offset, into.len()) {
            into.part(done, span.len()).write(span.bytes());
            done += span.len();
        }
    }

    /// Copies `from` to `offset` of a host buffer.
    #[inline]
    pub(crate) fn write(&self, offset: usize, mut from: &[u8]) {
        if self.plain().is_some() {
            return self.span.part(offset, from.len()).write(from);
        }
        for span in self.spans(offset, from.len()) {
            span.write(&from[..span.len()]);
            from = &from[span.len()..];
        }
    }
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use super::*;

    #[test]
    fn pieces_read_and_write_as_one_run() {
        let mut memory = [0u8; 32];
        let at = memory.as_mut_ptr();
        let pieces = [(20, 3), (0, 0), (2, 4), (6, 1), (10, 5)]
            .map(|(start, len)| (at.wrapping_add(start), len));
        // SAFETY: `memory` outlives the buffer.
        let buffer = unsafe { Buffer::pieces(pieces.into_iter()) }.unwrap();
        assert_eq!(buffer.len(), 13);
        assert_eq!(buffer.spans(1, 9).map(Span::len).collect::<Vec<_>>(), [2, 5, 2]);
        buffer.write(1, &[1, 2, 3, 4, 5, 6, 7, 8, 9]);
        let mut back = vec![0; 11];
        buffer.read(0, Span::of_vec(&mut back));
        assert_eq!(back, [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 0]);
        assert_eq!(
            (&memory[21..23], &memory[2..7], &memory[10..12]),
            (&[1, 2][..], &[3, 4, 5, 6, 7][..], &[8, 9][..])
        );
    }

    #[test]
    fn null_needs_a_length_of_zero() {
        // SAFETY: neither buffer is used.
        let [empty, null] = [0, 1].map(|len| unsafe { Buffer::new(std::ptr::null_mut(), len) });
        assert!(empty.unwrap().is_empty());
        assert!(null.err().unwrap().to_string().contains("null"));
    }
}
