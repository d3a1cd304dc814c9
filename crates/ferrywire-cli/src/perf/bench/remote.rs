//! The one-sided tests: put, get and atomics. The follower only progresses, except in put latency.

use std::collections::VecDeque;

use anyhow::Result;
use ferrywire::{Access, Atomic, Mode, Region, RemoteKey, Word};

use super::Exercise;
use super::buffers::{Sink, Sinks, Source, allocate, compare, pattern, source};
use super::link::{Side, finish, stream, until};
use crate::perf::meter::Meter;
use crate::perf::plan::Name;

pub struct Remote<'a, M: Mode, S, R> {
    side: Side<'a, M>,
    region: Region,
    key: RemoteKey,
    /// In put latency, the two variants of the pattern, so that each put changes the last byte.
    sources: VecDeque<S>,
    sinks: Sinks<R>,
    /// The iterations since the region was cleared. Each atomic test leaves this in the word.
    done: u64,
}

impl<'a, M: Mode, S: Source, R: Sink> Remote<'a, M, S, R> {
    pub async fn new(side: Side<'a, M>) -> Result<Self> {
        let (test, device) = (side.test, side.device());
        let [read, written] = test.memory;
        let (mut sources, mut sinks) = (VecDeque::new(), Sinks::none());
        match test.name {
            Name::UcpPutLat => {
                sources.extend([source(test, device, false)?, source(test, device, true)?])
            }
            _ if !side.leads => {}
            Name::UcpPutBw => sources.resize(test.window, source(test, device, false)?),
            Name::UcpGet => sinks = Sinks::new(test, written, device)?,
            _ => sinks = Sinks::new(test, read, device)?,
        }

        let is_target = !side.leads || test.name == Name::UcpPutLat;
        let place = if test.name == Name::UcpGet { read } else { written };
        let mut memory = allocate(place, device, if is_target { test.size() } else { 0 })?;
        if test.name == Name::UcpGet {
            memory.write(0, &pattern(memory.len(), false))?;
        }
        let region = side.context.register(memory, Access::ReadWrite)?;
        let key = side.out.unpack_key(&side.swap(region.key()).await?)?;
        Ok(Self { side, region, key, sources, sinks, done: 0 })
    }

    async fn ping_pong(&mut self, count: u64, meter: &mut Meter) -> Result<()> {
        let (side, last) = (self.side, self.side.test.size() - 1);
        for iteration in self.done..self.done + count {
            let variant = iteration % 2 == 1;
            let arrived = || {
                let mut byte = [0u8];
                let read = self.region.read(last, &mut byte);
                (read.is_err() || byte[0] != 0 && (byte[0] > 127) == variant).then_some(read)
            };
            if !side.leads {
                until(arrived).await?;
            }
            finish(side.out.put(&self.key, 0, self.sources[usize::from(variant)].clone())).await?;
            if side.leads {
                meter.tick();
                until(arrived).await?;
            }
        }
        Ok(())
    }

    async fn atomics<W: Word>(
        &mut self,
        count: u64,
        meter: &mut Meter,
        word: fn(u64) -> W,
    ) -> Result<()> {
        let (Side { out, test, .. }, key) = (self.side, &self.key);
        if test.name == Name::UcpAdd {
            let add = |()| {
                meter.tick();
                Ok(out.atomic(key, 0, Atomic::Add(word(1))))
            };
            return stream(count, &mut vec![(); test.window].into(), add).await;
        }
        let mut value = self.done;
        let fetch = |sink| {
            meter.tick();
            value += 1;
            let atomic = match test.name {
                Name::UcpSwap => Atomic::Swap(word(value)),
                Name::UcpCswap => {
                    Atomic::CompareSwap { current: word(value - 1), new: word(value) }
                }
                _ => Atomic::Add(word(1)),
            };
            Ok(out.fetch_atomic(key, 0, atomic, sink))
        };
        self.sinks.uses += count;
        stream(count, &mut self.sinks.idle, fetch).await
    }

    async fn initiate(&mut self, count: u64, meter: &mut Meter) -> Result<()> {
        let (Side { out, test, .. }, key) = (self.side, &self.key);
        match test.name {
            Name::UcpPutBw => {
                let put = |source| {
                    meter.tick();
                    Ok(out.put(key, 0, source))
                };
                stream(count, &mut self.sources, put).await
            }
            Name::UcpGet => {
                let get = |sink| {
                    meter.tick();
                    Ok(out.get(key, 0, sink))
                };
                self.sinks.uses += count;
                stream(count, &mut self.sinks.idle, get).await
            }
            _ if test.size() == 4 => self.atomics(count, meter, |value| value as u32).await,
            _ => self.atomics(count, meter, |value| value).await,
        }
    }

    /// A word of the test's size.
    fn word(&self, value: u64) -> Vec<u8> {
        match self.side.test.size() {
            4 => (value as u32).to_ne_bytes().into(),
            _ => value.to_ne_bytes().into(),
        }
    }

    fn is_written(&self) -> bool {
        let name = self.side.test.name;
        name == Name::UcpPutLat || !self.side.leads && name != Name::UcpGet
    }
}

impl<M: Mode, S: Source, R: Sink> Exercise for Remote<'_, M, S, R> {
    async fn round(&mut self, count: u64, meter: &mut Meter) -> Result<()> {
        if self.side.test.name == Name::UcpPutLat {
            self.ping_pong(count, meter).await?;
            // Neither side may clear or check before the other's last put has landed whole.
            finish(self.side.out.flush()).await?;
            self.side.swap(Vec::new()).await?;
        } else if self.side.leads {
            self.initiate(count, meter).await?;
            finish(self.side.out.flush()).await?;
        }
        self.done += count;
        Ok(())
    }

    fn clear(&mut self) -> Result<()> {
        self.done = 0;
        if self.is_written() {
            self.region.write(0, &vec![0u8; self.side.test.size()])?;
        }
        self.sinks.clear()
    }

    fn check(&self) -> Result<()> {
        let (name, size) = (self.side.test.name, self.side.test.size());
        if self.is_written() {
            let mut found = vec![0; size];
            self.region.read(0, &mut found)?;
            let variant = name == Name::UcpPutLat && self.done.is_multiple_of(2);
            compare(
                &found,
                &if name.is_atomic() { self.word(self.done) } else { pattern(size, variant) },
            )
        } else if name.is_atomic() {
            let mut fetched = self.sinks.contents().zip((0..self.done).rev());
            fetched.try_for_each(|(found, value)| compare(&found?, &self.word(value)))
        } else {
            self.sinks.check()
        }
    }
}
