//! The tests' buffers, and the pattern that they carry.

use std::collections::VecDeque;
use std::slice;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use ferrywire::{Memory, Pieces, ReceiveBuffer, SendBuffer};

use crate::perf::plan::{Place, Test, spelling};

/// Each receive in flight needs its own buffer. Past this many bytes there are fewer than the
/// window, so that the test measures the path and not the cache.
const SINK_BYTES: usize = 2 << 20;
/// A prime, so that bytes which land at the wrong offset show.
const PERIOD: usize = 65521;

/// What is sent. Clones share their bytes.
pub trait Source: SendBuffer + Clone {
    fn cut(memory: Memory, pieces: &[usize]) -> Result<Self>;
}

/// What is received into.
pub trait Sink: ReceiveBuffer + Sized {
    fn cut(memory: Memory, pieces: &[usize]) -> Result<Self>;
    fn parts(&self) -> &[Memory];
    fn parts_mut(&mut self) -> &mut [Memory];
}

/// Receive buffers that are used in turn: taken from the front, and returned to the back.
pub struct Sinks<R> {
    pub idle: VecDeque<R>,
    /// The receives since they were cleared.
    pub uses: u64,
}

pub fn allocate(place: Place, device: u32, len: usize) -> Result<Memory> {
    // One byte more than nothing, which no allocator need support.
    let memory = Memory::of_vendor(place.vendor(), place.kind(), device, len.max(1));
    let mut memory = memory
        .with_context(|| format!("cannot allocate {len} bytes of {} memory", spelling(place)))?;
    memory.split_off(len)?;
    Ok(memory)
}

/// `len` bytes, none of them zero. The two variants differ in every byte.
pub fn pattern(len: usize, variant: bool) -> Vec<u8> {
    let byte = |index: usize| ((index as u32).wrapping_mul(0x9e37_79b1) >> 25) as u8 % 127 + 1;
    let period: Vec<u8> =
        (0..PERIOD.min(len)).map(|index| byte(index) | u8::from(variant) << 7).collect();
    let mut bytes = period.repeat(len.div_ceil(PERIOD));
    bytes.truncate(len);
    bytes
}

pub fn compare(found: &[u8], expected: &[u8]) -> Result<()> {
    if found != expected {
        let at =
            found.iter().zip(expected).take_while(|(found, expected)| found == expected).count();
        bail!("wrong data from byte {at} of {}", expected.len());
    }
    Ok(())
}

pub fn source<S: Source>(test: &Test, device: u32, variant: bool) -> Result<S> {
    let mut memory = allocate(test.memory[0], device, test.size())?;
    memory.write(0, &pattern(test.size(), variant))?;
    S::cut(memory, &test.pieces)
}

impl<R: Sink> Sinks<R> {
    pub fn none() -> Self {
        Self { idle: VecDeque::new(), uses: 0 }
    }

    pub fn new(test: &Test, place: Place, device: u32) -> Result<Self> {
        let count = test.window.min((SINK_BYTES / test.size().max(1)).max(2));
        let pieces =
            split(allocate(place, device, count * test.size())?, &vec![test.size(); count])?;
        let idle =
            pieces.into_iter().map(|memory| R::cut(memory, &test.pieces)).collect::<Result<_>>()?;
        Ok(Self { idle, uses: 0 })
    }

    pub fn clear(&mut self) -> Result<()> {
        self.uses = 0;
        for part in self.idle.iter_mut().flat_map(R::parts_mut) {
            part.write(0, &vec![0u8; part.len()])?;
        }
        Ok(())
    }

    /// The bytes of each buffer that was used, the latest first.
    pub fn contents(&self) -> impl Iterator<Item = Result<Vec<u8>>> {
        self.idle.iter().rev().take(self.uses as usize).map(|sink| {
            let mut bytes = vec![0; sink.parts().iter().map(Memory::len).sum()];
            let mut offset = 0;
            for part in sink.parts() {
                part.read(0, &mut bytes[offset..][..part.len()])?;
                offset += part.len();
            }
            Ok(bytes)
        })
    }

    /// Fails unless each buffer that was used holds the pattern.
    pub fn check(&self) -> Result<()> {
        self.contents().try_for_each(|bytes| {
            bytes.and_then(|bytes| compare(&bytes, &pattern(bytes.len(), false)))
        })
    }
}

impl Source for Arc<Memory> {
    fn cut(memory: Memory, _: &[usize]) -> Result<Self> {
        Ok(Arc::new(memory))
    }
}

impl Source for Pieces<Arc<Memory>> {
    fn cut(memory: Memory, pieces: &[usize]) -> Result<Self> {
        Ok(Pieces(split(memory, pieces)?.into_iter().map(Arc::new).collect()))
    }
}

impl Sink for Memory {
    fn cut(memory: Memory, _: &[usize]) -> Result<Self> {
        Ok(memory)
    }

    fn parts(&self) -> &[Memory] {
        slice::from_ref(self)
    }

    fn parts_mut(&mut self) -> &mut [Memory] {
        slice::from_mut(self)
    }
}

impl Sink for Pieces<Memory> {
    fn cut(memory: Memory, pieces: &[usize]) -> Result<Self> {
        split(memory, pieces).map(Pieces)
    }

    fn parts(&self) -> &[Memory] {
        &self.0
    }

    fn parts_mut(&mut self) -> &mut [Memory] {
        &mut self.0
    }
}

fn split(mut memory: Memory, lens: &[usize]) -> Result<Vec<Memory>> {
    let next = |&len: &usize| {
        let rest = memory.split_off(len)?;
        Ok(std::mem::replace(&mut memory, rest))
    };
    lens.iter().map(next).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_check_sees_missing_shifted_and_stale_bytes() {
        let expected = pattern(200_000, false);
        assert!(compare(&expected, &expected).is_ok());

        let mut missing = expected.clone();
        missing[70_000] = 0;
        let error = compare(&missing, &expected).unwrap_err();
        assert_eq!(error.to_string(), "wrong data from byte 70000 of 200000");
        assert!(compare(&expected[65536..131072], &expected[..65536]).is_err());
        assert!(pattern(200_000, true).iter().zip(&expected).all(|(a, b)| a != b && *b != 0));
    }
}
