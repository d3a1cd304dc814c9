//! The tests in which the other side receives: tags, active messages and streams.

use std::collections::VecDeque;

use anyhow::{Context, Result};
use ferrywire::{ActiveOptions, Inbox, Mode, Request};

use super::Exercise;
use super::buffers::{Sink, Sinks, Source, source};
use super::link::{FROM_LEADER, NOTE, Side, finish, stream, until};
use crate::perf::meter::Meter;
use crate::perf::plan::Name;

pub struct Messages<'a, M: Mode, S, R> {
    channel: Channel<'a, M>,
    sources: VecDeque<S>,
    sinks: Sinks<R>,
}

struct Channel<'a, M: Mode> {
    side: Side<'a, M>,
    /// Only for active messages.
    inbox: Option<Inbox<M>>,
    header: Vec<u8>,
}

impl<'a, M: Mode, S: Source, R: Sink> Messages<'a, M, S, R> {
    pub fn new(side: Side<'a, M>) -> Result<Self> {
        let (test, both_ways) = (side.test, side.test.name.is_ping_pong());
        let active = matches!(test.name, Name::UcpAmLat | Name::UcpAmBw);
        let inbox = active.then(|| side.worker.inbox(side.leads.into())).transpose()?;
        let channel = Channel { side, inbox, header: vec![0; test.header] };
        let mut messages = Self { channel, sources: VecDeque::new(), sinks: Sinks::none() };
        if both_ways || side.leads {
            messages.sources.resize(test.window, source(test, side.device(), false)?);
        }
        if both_ways || !side.leads {
            messages.sinks = Sinks::new(test, test.memory[1], side.device())?;
        }
        Ok(messages)
    }

    async fn ping_pong(&mut self, count: u64, meter: &mut Meter) -> Result<()> {
        let channel = &self.channel;
        let buffers = self.sources.pop_front().zip(self.sinks.idle.pop_front());
        let (mut source, mut sink) = buffers.context("an earlier round lost the buffers")?;
        for _ in 0..count {
            if channel.side.leads {
                let sent = channel.send(source);
                meter.tick();
                sink = channel.receive(sink).await?;
                source = finish(sent).await?.buffer;
            } else {
                sink = channel.receive(sink).await?;
                source = finish(channel.send(source)).await?.buffer;
            }
        }
        self.sources.push_back(source);
        self.sinks.idle.push_back(sink);
        Ok(())
    }
}

impl<M: Mode, S: Source, R: Sink> Exercise for Messages<'_, M, S, R> {
    async fn round(&mut self, count: u64, meter: &mut Meter) -> Result<()> {
        let (channel, side) = (&self.channel, self.channel.side);
        self.sinks.uses += count;
        if side.test.name.is_ping_pong() {
            self.ping_pong(count, meter).await
        } else if side.leads {
            let send = |source| {
                meter.tick();
                Ok(channel.send(source))
            };
            stream(count, &mut self.sources, send).await?;
            side.await_acknowledgement().await
        } else {
            stream(count, &mut self.sinks.idle, |sink| channel.post(sink)).await?;
            side.acknowledge().await
        }
    }

    fn clear(&mut self) -> Result<()> {
        self.sinks.clear()
    }

    fn check(&self) -> Result<()> {
        self.sinks.check()
    }
}

impl<M: Mode> Channel<'_, M> {
    #[inline]
    fn send<S: Source>(&self, source: S) -> Request<S, M> {
        let Side { out, leads, test, .. } = self.side;
        let tag = self.side.directions()[0];
        match test.name {
            Name::TagSyncLat | Name::TagSyncBw => out.send_sync(tag, source),
            Name::StreamLat | Name::StreamBw => out.send_stream(source),
            Name::UcpAmLat | Name::UcpAmBw => {
                out.send_active((!leads).into(), &self.header, source, ActiveOptions::new())
            }
            _ => out.send(tag, source),
        }
    }

    /// Starts a receive, or hands the buffer back if the message must arrive first.
    #[inline]
    fn post<R: Sink>(&self, sink: R) -> Result<Request<R, M>, R> {
        let Side { worker, back, test, .. } = self.side;
        let tag = self.side.directions()[1];
        let mask = if test.wildcard { NOTE | FROM_LEADER } else { u64::MAX };
        if let Some(inbox) = &self.inbox {
            let Some(message) = inbox.take() else { return Err(sink) };
            Ok(message.receive(sink))
        } else if matches!(test.name, Name::StreamLat | Name::StreamBw) {
            Ok(back.receive_stream_exact(sink))
        } else if test.probe {
            let Some(message) = worker.claim(tag, mask) else { return Err(sink) };
            Ok(message.receive(sink))
        } else {
            Ok(worker.receive(tag, mask, sink))
        }
    }

    #[inline]
    async fn receive<R: Sink>(&self, sink: R) -> Result<R> {
        let mut unposted = Some(sink);
        let request =
            until(|| self.post(unposted.take()?).map_err(|sink| unposted = Some(sink)).ok()).await;
        Ok(finish(request).await?.buffer)
    }
}
