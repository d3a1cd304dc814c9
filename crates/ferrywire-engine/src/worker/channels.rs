//! The calls on channels.

use std::sync::Arc;
use std::time::Duration;

use super::engine::Engine;
use super::summons::{Need, Summons};
use crate::error::{Error, Result};
use crate::gpu::{ChannelEnd, GpuStream};
use crate::ids::{ChannelId, EndpointId, Token};
use crate::kinds::{Direction, Path};
use crate::memory::Buffer;
use crate::proto::{Op, Protocols, Started};

/// What one end of a channel is opened with.
pub struct ChannelOptions {
    /// Whether it sends, or receives.
    pub sends: bool,
    /// That of the peer's end.
    pub tag: u64,
    /// In one piece, and lent until the channel's close has completed.
    pub buffer: Buffer,
    /// How long one start may wait for the peer.
    pub timeout: Option<Duration>,
}

/// One end of a channel. Any thread may use it, and none needs the worker for that.
pub struct Channel {
    id: ChannelId,
    end: Arc<ChannelEnd>,
    summons: Arc<Summons>,
}

impl Channel {
    /// Queues one message on each channel, or has it captured.
    pub fn start<'a>(stream: GpuStream, channels: impl Iterator<Item = &'a Self>) -> Result<()> {
        let ends = channels.map(|channel| {
            if channel.end.is_relayed() {
                channel.summons.set(Need::Now);
            }
            &channel.end
        });
        ChannelEnd::start(stream, &ends.collect::<Vec<_>>())
    }

    /// The path that carries it, once it has been matched. Fails if it never will be, or if a start has failed.
    pub fn status(&self) -> Result<Option<Path>> {
        self.end.failure().map_or(Ok(self.path()), Err)
    }

    /// The same, whatever has failed.
    pub fn path(&self) -> Option<Path> {
        self.end.path()
    }
}

impl Engine {
    /// Opens one end of a channel, which must be closed. The operation ends when the other end has been matched with it.
    pub fn open_channel(
        &mut self,
        to: EndpointId,
        ChannelOptions { sends, tag, buffer, timeout }: ChannelOptions,
        token: Token,
    ) -> Result<(Channel, Started)> {
        let peer = self.proto.endpoints.usable(to)?.peer;
        let span =
            buffer.contiguous().ok_or(Error::argument("a channel's buffer is in one piece"))?;
        buffer.check(0, span.len())?;
        let direction = if sends { Direction::Write } else { Direction::Read };
        let end = Arc::new(ChannelEnd::new(direction, (span, buffer.gpu()), timeout)?);
        let mut id = ChannelId::default();
        let started =
            self.started(token, |Protocols { io, sender, receiver, channels, .. }| {
                id = channels.open((io, sender, receiver), (to, peer), (tag, end.clone()), token);
                Ok(Op::Channel(id))
            });
        Ok((Channel { id, end, summons: self.summons.clone() }, started))
    }

    /// Fails the starts that wait, here and at the peer. It completes when those that were not captured have left their
    /// streams, and what they have sent arrives even if this process exits.
    pub fn close_channel(&mut self, channel: Channel, token: Token) -> Started {
        self.notice_fork();
        self.started(token, |Protocols { io, sender, receiver, channels, .. }| {
            channels.close((io, sender, receiver), channel.id, token);
            Ok(Op::Other)
        })
    }
}
