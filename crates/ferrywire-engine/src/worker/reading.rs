//! Reads links, and gives their frames to the protocols.

use crate::error::Result;
use crate::ids::{PeerId, Token};
use crate::policy::tuning::{FRAMES_READ, SOCKET_READS};
use crate::proto::{Completion, Protocols};
use crate::transport::Awaited;
use crate::wire::Kind;

/// Is offered the successes that no event is ahead of, each with its tag and length. Those that it declines are events.
pub(crate) trait Take: FnMut(Token, u64, usize) -> bool {}

impl<F: FnMut(Token, u64, usize) -> bool> Take for F {}

/// One turn of reading. True if anything had arrived.
#[inline(never)]
pub(super) fn read_link(proto: &mut Protocols, id: PeerId) -> bool {
    match proto.io.links[id].link.rings() {
        Some(rings) => {
            rings.poll().is_some_and(|next| read_ring(proto, id, next, &mut |_, _, _| false))
        }
        None => {
            let is_heard = read_with(proto, id, read_socket);
            if is_heard {
                proto.io.links[id].read_in_turn = proto.io.links.pace.turn;
                proto.io.wireup.tend_flows(&mut proto.io.links, id);
            }
            is_heard
        }
    }
}

/// Reads all that has arrived on a link that is ending.
pub(super) fn read_out(proto: &mut Protocols, id: PeerId) {
    // Enough turns to empty a ring or a socket's buffer, and few enough that a live peer cannot keep us reading.
    const LAST_READS: usize = 8192;
    (0..LAST_READS).take_while(|_| read_link(proto, id)).count();
    if proto.io.links.uses_shared_queues(id) {
        (0..LAST_READS).take_while(|_| read_shared_queues(proto)).count();
    }
}

/// Acts on what wireup has found. It comes before any more frames are read.
pub(super) fn hear_wireup(proto: &mut Protocols) {
    proto.route();
    while let Some(id) = proto.io.wireup.next_succeeded() {
        read_out(proto, id);
        proto.receiver.break_payload(id, false);
        proto.io.wireup.adopt_successor(&mut proto.io.links);
    }
}

/// One turn for the links that share their queues. True if anything had completed.
pub(super) fn read_shared_queues(proto: &mut Protocols) -> bool {
    let moved = proto.io.links.poll_shared_queues();
    while let Some((id, kind, frame)) = proto.io.links.next_shared_frame() {
        read_with(proto, id, |proto, id| proto.on_frame(id, kind, frame.bytes()).and(Ok(true)));
    }
    moved
}

#[inline(never)]
pub(super) fn read_with(
    proto: &mut Protocols,
    id: PeerId,
    read: impl FnOnce(&mut Protocols, PeerId) -> Result<bool>,
) -> bool {
    let read = read(proto, id).unwrap_or_else(|error| {
        proto.io.links.doom_on(id, Err(error));
        proto.receiver.break_payload(id, true);
        false
    });
    proto.io.links[id].active |= read;
    read
}

/// Whether the frames so far have left an event or a copy. If they were awaited, that comes before the cache miss of looking at the next.
#[inline(always)]
pub(super) fn has_news(Protocols { io, sender, receiver, .. }: &Protocols) -> bool {
    io.events.queue.len() | receiver.pulling.len() | sender.pushing.len() != 0
}

/// Most frames are received where they lie, and the rest are dispatched.
#[inline(always)]
pub(super) fn read_ring(
    proto: &mut Protocols,
    id: PeerId,
    next: Awaited,
    take: &mut impl Take,
) -> bool {
    let (turn, peer) = (proto.io.links.pace.turn, &mut proto.io.links[id]);
    let was_waiting = std::mem::replace(&mut peer.read_in_turn, turn) + 1 != turn;
    peer.active = true;
    // Looking at the record behind an awaited one would cost a cache miss before the application hears of that.
    let most = if was_waiting { 1 } else { FRAMES_READ };
    (next.tagged().is_some() && receive_run(proto, id, most, take))
        || read_with(proto, id, |proto, id| dispatch_ring(proto, id, was_waiting))
}

/// Receives a run of tagged messages that each meet a receive. True if any was received.
#[inline(never)]
fn receive_run(proto: &mut Protocols, id: PeerId, most: usize, take: &mut impl Take) -> bool {
    let Protocols { io, receiver, .. } = proto;
    let Some(rings) = io.links[id].link.rings_mut() else {
        return false;
    };
    let (before, mut bytes) = (receiver.posted.len(), 0);
    rings.take_run(
        most.min(before),
        #[inline(always)]
        |awaited| {
            let Some((tag, payload)) = awaited.tagged() else { return false };
            let len = payload.len();
            let Some((into, token)) = receiver.posted.take_if(
                tag,
                #[inline(always)]
                |receive| receive.place(len),
            ) else {
                return false;
            };
            into.write(payload);
            bytes += len;
            if !(io.events.queue.is_empty() && take(token, tag, len)) {
                io.events.complete(token, Completion::whole(tag, len));
            }
            true
        },
    );
    let count = before - receiver.posted.len();
    receiver.owe(io, id, count, bytes);
    count != 0
}

#[inline(always)]
fn dispatch_ring(proto: &mut Protocols, id: PeerId, was_waiting: bool) -> Result<bool> {
    for _ in 0..FRAMES_READ {
        let Some(rings) = proto.io.links[id].link.rings_mut() else { break };
        let Some((kind, frame)) = rings.next()? else { return Ok(true) };
        let unfilled = proto.receiver.unfilled();
        proto.on_frame(id, kind, frame.bytes())?;
        // Once the last receive has been filled, the next message is better left in the ring until the application has posted another.
        let Protocols { io, sender, receiver, .. } = &*proto;
        let is_filled = unfilled == 1 && receiver.unfilled() == 0;
        // Nor is a flood worth storing while a send awaits an answer, which may be in the next ring (mpi/patterns).
        let holds_up = unfilled == 0
            && matches!(kind, Kind::Tag | Kind::AlignedTag)
            && sender.len() != 0
            && io.links.hot.len() > 1;
        if (was_waiting && has_news(proto)) || is_filled || holds_up {
            break;
        }
    }
    proto.io.links[id].link.rings_mut().into_iter().for_each(|rings| rings.release());
    Ok(true)
}

fn read_socket(proto: &mut Protocols, id: PeerId) -> Result<bool> {
    for turn in 0..SOCKET_READS {
        let Some(link) = proto.io.links[id].link.sockets_mut() else { return Ok(turn != 0) };
        let (place, region) = proto.receiver.place_for_payload(id, link.payload_ahead()).unzip();
        let entered = region.as_ref().and_then(Option::as_ref).map(|region| region.enter());
        let (placed, read) = link.receive(place.filter(|_| !matches!(entered, Some(Err(_)))))?;
        drop(entered);
        if read == 0 {
            return Ok(turn != 0);
        }
        if placed != 0 {
            proto.receiver.on_placed(&mut proto.io, id, placed);
            proto.route();
        }
        while let Some(link) = proto.io.links[id].link.sockets_mut()
            && let Some((kind, frame)) = link.next_frame()?
        {
            proto.on_frame(id, kind, frame.bytes())?;
        }
        // Unless a payload is under way, another read would most likely find nothing.
        if !proto.receiver.is_amid_payload(id) {
            break;
        }
    }
    Ok(true)
}
