//! Receives short messages where they lie in a ring, at a fraction of the cost of dispatching them. Whatever is not that
//! simple is left there.

use crate::matching::Posted;
use crate::policy::tuning::TINY_RUN;
use crate::span::Span;
use crate::state::{ActiveMessage, Engine, PeerId, PostedReceive, Received, Token};
use crate::transport::{Awaited, ShmLink};
use crate::wire::MAX_AM_HEADER;
use crate::wire::frame::{Kind, ShortActive};

impl Engine {
    /// Receives a run of tagged messages that each meet a receive. Each is offered to `take`, and gets an event if that
    /// declines. True if any was received.
    #[inline(never)]
    pub(in crate::proto) fn receive_run(
        &mut self,
        id: PeerId,
        most: usize,
        take: impl Fn(Received) -> bool,
    ) -> bool {
        let Self { peers, posted, received, events, .. } = self;
        let Some(link) = peers[id].link.shm_mut().filter(|_| events.is_empty()) else {
            return false;
        };
        let (before, mut bytes) = (posted.len(), 0);
        if most.min(before) > 1 && received.is_empty() {
            let declined;
            (bytes, declined) = receive_tiny(link, posted, &take);
            received.extend(declined);
        }
        // A tiny run that was taken whole is enough for one turn. An empty run still gives its room back.
        let goes_on = posted.len() == before || !received.is_empty();
        link.take_run(
            if goes_on { most.min(posted.len()) } else { 0 },
            #[inline(always)]
            |awaited| {
                let Some((tag, payload)) = awaited.tagged() else { return false };
                let len = payload.len();
                let Some((into, token)) = posted.take_if(
                    tag,
                    #[inline(always)]
                    |receive| receive.place(len),
                ) else {
                    return false;
                };
                into.write(payload);
                bytes += len;
                if !(received.is_empty() && take(Received { token, tag, len })) {
                    received.push_back(Received { token, tag, len });
                }
                true
            },
        );
        let count = before - posted.len();
        self.owe_credit(id, count, bytes);
        count != 0
    }
}

/// Receives tiny messages that meet the oldest receives, until `take` declines one. Answers their bytes, and that one.
#[inline(never)]
fn receive_tiny(
    link: &mut ShmLink,
    posted: &mut Posted<PostedReceive>,
    take: impl Fn(Received) -> bool,
) -> (usize, Option<Received>) {
    let (mut bytes, mut declined) = (0, None);
    link.take_tiny_run(
        #[inline(always)]
        |run| {
            posted.forget_while(
                TINY_RUN,
                #[inline(always)]
                |receive, pattern| {
                    let (tag, payload) = run.peek().filter(|&(tag, _)| pattern.fits(tag))?;
                    let len = payload.len();
                    let (into, token) = receive.place(len)?;
                    into.part(0, len).write_tiny(payload.bytes());
                    run.pass(payload);
                    bytes += len;
                    let goes_on = take(Received { token, tag, len });
                    if !goes_on {
                        declined = Some(Received { token, tag, len });
                    }
                    Some(goes_on)
                },
            );
        },
    );
    (bytes, declined)
}

impl PostedReceive {
    /// Where `len` bytes go and whom to tell, if the buffer is plain memory with enough room.
    #[inline(always)]
    pub(crate) fn place(&self, len: usize) -> Option<(Span, Token)> {
        self.buffer.plain().filter(|span| len <= span.len()).map(|span| (span, self.token))
    }
}

impl Awaited {
    /// The tag and payload, if it is a whole tagged message.
    #[inline(always)]
    pub(crate) fn tagged(&self) -> Option<(u64, &[u8])> {
        self.split(Kind::Tag)
    }

    /// A spare message with a copy of it, if it is a whole active message that wants no reply endpoint.
    #[inline(always)]
    #[expect(clippy::vec_box, reason = "the boxes themselves are what is reused")]
    pub(crate) fn active(&self, spare: &mut Vec<Box<ActiveMessage>>) -> Option<Box<ActiveMessage>> {
        let (word, bytes) = self.split(Kind::Active)?;
        let ShortActive { id, header_len, reply } = ShortActive::unpack(word);
        let (header, payload) = bytes
            .split_at_checked(header_len)
            .filter(|_| reply.is_none() && header_len <= MAX_AM_HEADER)?;
        let mut message = spare.pop_if(|message| message.data.capacity() != 0)?;
        (message.id, message.reply, message.rendezvous) = (id, None, None);
        Span::refill(&mut message.header, header);
        Span::refill(&mut message.data, payload);
        Some(message)
    }

    #[inline(always)]
    fn split(&self, kind: Kind) -> Option<(u64, &[u8])> {
        let parts = self.frame.bytes().split_first_chunk().filter(|_| self.kind == kind as u8);
        parts.map(|(word, rest)| (u64::from_le_bytes(*word), rest))
    }
}
