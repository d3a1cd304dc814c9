//! Copies and fills: what is checked when they are queued, and what moves when they are done.
//!
//! Addresses are translated again when the work is done, so memory that went away in between faults
//! the context. Pageable memory is trusted, as a real driver trusts it.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering};

use super::memory::Span;
use super::pages::is_hole;
use super::stream::Work;
use super::{Error, Gpu, Handle, Kind, Region, Result, require};

/// One contiguous copy.
#[derive(Clone, Copy)]
pub struct Piece {
    pub dst: u64,
    pub src: u64,
    pub len: usize,
}

/// When a batch reads a pageable source.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SourceRead {
    InStreamOrder,
    DuringCall,
}

#[derive(Clone)]
pub struct Transfer {
    pub dst: Side,
    pub src: Source,
    pub len: usize,
}

#[derive(Clone)]
pub enum Source {
    Memory(Side),
    /// Pageable bytes, as they were during the call.
    Staged(Vec<u8>),
    Fill(u8),
    /// One more than each 32-bit word there.
    Successors(Side),
}

/// An address, and how it is reached.
#[derive(Clone, Copy)]
pub enum Side {
    Pageable(u64),
    /// A copy engine reaches the memory of every context.
    Engine(u64),
    /// A kernel reaches only what is mapped in its own context.
    Kernel(u64),
}

impl Side {
    fn address(self) -> u64 {
        let (Self::Pageable(address) | Self::Engine(address) | Self::Kernel(address)) = self;
        address
    }
}

impl Gpu {
    /// A copy on the default stream. Pageable-to-device and device-to-device ones return unfinished,
    /// unless the context or one of the allocations is synchronous. Between device memory, a pool's allocation does not count.
    ///
    /// # Safety
    /// Pageable addresses are valid for the piece's length.
    pub unsafe fn copy(&mut self, piece: Piece) -> Result {
        let (stream, context) = self.stream(0)?;
        let always = self.context(context)?.synchronous;
        let (dst, src) = (self.region(piece.dst), self.region(piece.src));
        let blocks = |region: &Region| {
            region.on_host() || (region.synchronous && (region.kind != Kind::Pool || src.is_none()))
        };
        let waits = always || dst.is_none_or(blocks) || src.is_some_and(blocks);
        // SAFETY: passed on to the caller.
        unsafe { self.queue_copies(stream, [(piece, SourceRead::DuringCall)])? };
        if waits { self.synchronize_stream(stream) } else { Ok(()) }
    }

    /// The rows of one asynchronous copy. It waits for the stream if the destination is pageable, or
    /// if both sides are on the host.
    ///
    /// # Safety
    /// Pageable addresses are valid for their row's length.
    pub unsafe fn copy_async(&mut self, rows: &[Piece], stream: Handle) -> Result {
        let (stream, context) = self.stream_for_work(stream)?;
        rows.iter().try_for_each(|row| self.check_plain_copy(row, context))?;
        if let [first, .., last] = rows {
            // The gaps between rows must lie in the same allocation too.
            for (first, end) in [(first.dst, last.dst), (first.src, last.src)] {
                self.check(self.side(first), (end - first) as usize + last.len, context)?;
            }
        }
        let waits = rows.iter().filter(|row| row.len > 0).any(|row| {
            let from_host = self.region(row.src).is_none_or(Region::on_host);
            self.region(row.dst).is_none_or(|dst| dst.on_host() && from_host)
        });
        // SAFETY: passed on to the caller.
        unsafe {
            self.queue_copies(stream, rows.iter().map(|&row| (row, SourceRead::DuringCall)))?
        };
        if waits { self.synchronize_stream(stream) } else { Ok(()) }
    }

    /// Copies that have no order among themselves, and are therefore done last to first.
    ///
    /// # Safety
    /// Pageable addresses are valid for their piece's length until the stream has done the batch.
    pub unsafe fn copy_batch(&mut self, pieces: &[(Piece, SourceRead)], stream: Handle) -> Result {
        let (resolved, _) = self.stream_for_work(stream)?;
        require(resolved == stream && pieces.iter().all(|(piece, _)| piece.len > 0))?;
        // SAFETY: passed on to the caller.
        unsafe { self.queue_copies(stream, pieces.iter().rev().copied()) }
    }

    /// A fill on the default stream. In device memory it returns unfinished, unless the context or the allocation is
    /// synchronous.
    pub fn fill(&mut self, dst: u64, value: u8, len: usize) -> Result {
        let (stream, context) = self.stream(0)?;
        self.queue_fill(dst, value, len, stream)?;
        let waits = self.context(context)?.synchronous
            || self.region(dst).is_some_and(|region| region.on_host() || region.synchronous);
        if waits { self.synchronize_stream(stream) } else { Ok(()) }
    }

    pub fn fill_async(&mut self, dst: u64, value: u8, len: usize, stream: Handle) -> Result {
        let (stream, _) = self.stream_for_work(stream)?;
        self.queue_fill(dst, value, len, stream)
    }

    fn queue_fill(&mut self, dst: u64, value: u8, len: usize, stream: Handle) -> Result {
        let context = self.streams[&stream].context;
        let dst = Side::Kernel(dst);
        self.check(dst, len, context)?;
        self.enqueue(stream, Work::Transfer(Transfer { dst, src: Source::Fill(value), len }));
        Ok(())
    }

    /// The value of an aligned word of pinned memory.
    pub(super) fn host_word(&self, address: u64) -> Option<u64> {
        let spans = self.translate(address, 8, Region::on_host)?;
        let word = spans.first().filter(|_| address.is_multiple_of(8))?.0;
        // SAFETY: the word lies in a live region that the CPU can reach.
        Some(unsafe { AtomicU64::from_ptr(word as *mut u64) }.load(Ordering::Acquire))
    }

    /// Moves the bytes, or faults the context.
    pub(super) fn perform(&mut self, transfer: &Transfer, context: Handle) {
        if self.usable(context).is_ok() && self.move_bytes(transfer, context).is_none() {
            self.fault(context);
        }
    }

    pub(super) fn fault(&mut self, context: Handle) {
        self.misuse(format_args!("found that queued work touched memory its context cannot reach"));
        if let Ok(context) = self.context(context) {
            context.faulted = true;
        }
    }

    /// Reads an aligned word as a kernel of `context` would.
    pub(super) fn load(&mut self, address: usize, context: Handle) -> Option<u64> {
        self.word(address, context).map(|word| word.load(Ordering::Acquire))
    }

    pub(super) fn store(&mut self, address: usize, value: u64, context: Handle) -> Option<()> {
        self.word(address, context).map(|word| word.store(value, Ordering::Release))
    }

    fn word(&mut self, address: usize, context: Handle) -> Option<&AtomicU64> {
        let spans = self.spans(Side::Kernel(address as u64), 8, context)?;
        let word = spans.first().filter(|_| address.is_multiple_of(8))?.0;
        // SAFETY: the word lies in a live region, and is aligned.
        Some(unsafe { AtomicU64::from_ptr(word as *mut u64) })
    }

    /// Writes `bytes` in stream order, with no kernel.
    pub fn write_value(&mut self, address: u64, bytes: &[u8], stream: Handle) -> Result {
        let (stream, context) = self.stream_for_work(stream)?;
        let (dst, len) = (Side::Kernel(address), bytes.len());
        require(address.is_multiple_of(len as u64))?;
        self.check(dst, len, context)?;
        self.enqueue(
            stream,
            Work::Transfer(Transfer { dst, src: Source::Staged(bytes.into()), len }),
        );
        Ok(())
    }

    /// A copy between the memory of two contexts, which needs no peer access.
    pub fn copy_between(&mut self, piece: Piece, contexts: [Handle; 2], stream: Handle) -> Result {
        let (stream, context) = self.stream_for_work(stream)?;
        for (address, named) in [piece.dst, piece.src].into_iter().zip(contexts) {
            let device = self.context(named)?.device;
            require(self.region(address).is_some_and(|region| region.device == device))?;
            self.check(Side::Engine(address), piece.len, context)?;
        }
        let (dst, src) = (Side::Engine(piece.dst), Source::Memory(Side::Engine(piece.src)));
        self.enqueue(stream, Work::Transfer(Transfer { dst, src, len: piece.len }));
        Ok(())
    }

    /// Whether the driver would make the copy with a kernel, as it does within one device and for managed memory.
    pub(super) fn takes_a_kernel(&self, transfer: &Transfer) -> bool {
        let Source::Memory(src) = transfer.src else { return false };
        let device = |side: Side| self.device_region(side.address()).map(|at| at.owner());
        let is_managed =
            |side: Side| self.region(side.address()).is_some_and(|at| at.kind == Kind::Managed);
        is_managed(src)
            || is_managed(transfer.dst)
            || device(src).is_some_and(|src| device(transfer.dst) == Some(src))
    }

    fn device_region(&self, address: u64) -> Option<&Region> {
        self.region(address).filter(|region| !region.on_host() && region.kind != Kind::Managed)
    }

    /// Only the peer call copies between two devices' memory that the context has not mapped both of.
    fn check_plain_copy(&mut self, piece: &Piece, context: Handle) -> Result {
        let device = self.context(context)?.device;
        if let [Some(dst), Some(src)] = [piece.dst, piece.src].map(|at| self.device_region(at))
            && self.blocks.is_none()
            && dst.device != src.device
            && !(dst.mapped_in(context, device) && src.mapped_in(context, device))
        {
            self.misuse(format_args!("was given memory of two devices, but not their contexts"));
            return Err(Error::InvalidValue);
        }
        Ok(())
    }

    /// Queues all of the copies, or none.
    ///
    /// # Safety
    /// Pageable addresses are valid until they have been read or written.
    unsafe fn queue_copies(
        &mut self,
        stream: Handle,
        pieces: impl IntoIterator<Item = (Piece, SourceRead)>,
    ) -> Result {
        let (context, mut transfers) = (self.streams[&stream].context, Vec::new());
        for (Piece { dst, src, len }, read) in pieces.into_iter().filter(|(piece, _)| piece.len > 0)
        {
            let (dst, src) = (self.side(dst), self.side(src));
            self.check(dst, len, context)?;
            self.check(src, len, context)?;
            let src = match src {
                Side::Pageable(src) if read == SourceRead::DuringCall => {
                    // SAFETY: the caller vouches for pageable memory.
                    Source::Staged(
                        unsafe { std::slice::from_raw_parts(src as *const u8, len) }.to_vec(),
                    )
                }
                src => Source::Memory(src),
            };
            transfers.push(Transfer { dst, src, len });
        }
        transfers.into_iter().for_each(|transfer| self.enqueue(stream, Work::Transfer(transfer)));
        Ok(())
    }

    fn side(&self, address: u64) -> Side {
        let known =
            address == 0 || self.is_device_address(address) || self.region(address).is_some();
        if known { Side::Engine(address) } else { Side::Pageable(address) }
    }

    fn check(&mut self, side: Side, len: usize, context: Handle) -> Result {
        if self.spans(side, len, context).is_some() {
            return Ok(());
        }
        let address = side.address();
        self.misuse(format_args!("was given {len} bytes at {address:#x}, which are out of bounds"));
        Err(Error::InvalidValue)
    }

    fn spans(&mut self, side: Side, len: usize, context: Handle) -> Option<Vec<Span>> {
        let device = self.context(context).ok()?.device;
        match side {
            Side::Pageable(address) => Some(vec![(address, len)]),
            Side::Engine(address) => {
                self.translate(address, len, |r| !matches!(r.kind, Kind::Virtual { access: 0, .. }))
            }
            Side::Kernel(address) => self.translate(address, len, |r| r.mapped_in(context, device)),
        }
    }

    fn untouched(&self, side: Side, len: usize) -> bool {
        let Some(region) = self.region(side.address()) else { return false };
        let file = region.backing.as_ref().and_then(|backing| backing.file.as_ref());
        let offset = side.address() - region.start;
        offset as usize + len <= region.len && file.is_some_and(|file| is_hole(file, offset, len))
    }

    pub(super) fn move_bytes(&mut self, transfer: &Transfer, context: Handle) -> Option<()> {
        let mut targets = self.spans(transfer.dst, transfer.len, context)?;
        let mut sources = match transfer.src {
            Source::Memory(src) => {
                let sources = self.spans(src, transfer.len, context)?;
                // Copying zeros over zeros would commit gigabytes in tests that only count memory.
                if [src, transfer.dst].iter().all(|&side| self.untouched(side, transfer.len)) {
                    return Some(());
                }
                sources
            }
            Source::Staged(ref bytes) => vec![(bytes.as_ptr() as u64, bytes.len())],
            Source::Successors(src) => {
                let mut words = vec![0u32; transfer.len / 4];
                let (own, len) = (Side::Pageable(words.as_mut_ptr() as u64), transfer.len);
                self.move_bytes(&Transfer { dst: own, src: Source::Memory(src), len }, context)?;
                let bytes = words.iter().flat_map(|word| word.wrapping_add(1).to_ne_bytes());
                let src = Source::Staged(bytes.collect());
                return self.move_bytes(&Transfer { dst: transfer.dst, src, len }, context);
            }
            Source::Fill(value) => {
                for (dst, len) in targets {
                    // SAFETY: the span lies in a live region.
                    unsafe { (dst as *mut u8).write_bytes(value, len) };
                }
                return Some(());
            }
        };
        while let (Some((dst, dst_len)), Some((src, src_len))) =
            (targets.last_mut(), sources.last_mut())
        {
            let len = (*dst_len).min(*src_len);
            (*dst_len, *src_len) = (*dst_len - len, *src_len - len);
            let (from, to) = (*src + *src_len as u64, *dst + *dst_len as u64);
            // SAFETY: each span lies in a live region, or in pageable memory that was vouched for.
            unsafe { std::ptr::copy(from as *const u8, to as *mut u8, len) };
            targets.pop_if(|(_, left)| *left == 0);
            sources.pop_if(|(_, left)| *left == 0);
        }
        Some(())
    }
}
