//! The start of a turn, which takes the commonest ones to their end in a few dozen instructions: nothing has happened, or one
//! short message has arrived on a ring. Between cores that share a cache, these instructions are half of the latency.

use crate::ids::{PeerId, Token};
use crate::matching::Posted;
use crate::os::clock;
use crate::policy::tuning::FRAMES_READ;
use crate::proto::{ActiveMessage, Completion, PostedReceive, Protocols, Whole};
use crate::span::Span;
use crate::transport::{Awaited, Links, Pace, Rings};
use crate::wire::words::{Reader, Wire};
use crate::wire::{Envelope, Frame, Kind, MAX_AM_HEADER, ShortActive};

/// What came of [`Engine::fast_path`](super::Engine::fast_path). What it gives is older than any event.
#[must_use]
pub(crate) enum FastPath {
    /// Call [`Engine::finish_turn`](super::Engine::finish_turn).
    Unfinished,
    /// Nothing has happened.
    Idle,
    /// An operation has succeeded. A receive has this tag and length.
    Succeeded(Token, u64, usize),
    /// A message has arrived before its receive, or has left an event for the next turn.
    Kept,
    /// An active message has arrived.
    Active(Box<ActiveMessage>),
}

/// Goes round the hot links once, and deals with the first frame that it finds.
#[inline(always)]
pub(super) fn poll_rings(proto: &mut Protocols) -> FastPath {
    let Protocols { io, receiver, .. } = proto;
    let (count, first) = (io.links.hot.len(), io.links.polled_first);
    let mut place = first;
    for _ in 0..count {
        place = if place < count { place } else { 0 };
        let id = io.links.hot[place];
        let Some(rings) = io.links.peers[id].link.rings_mut() else { return FastPath::Unfinished };
        match rings.poll() {
            None => rings.release_if_idle(),
            Some(next)
                if count > 1 && may_stay(next, rings, &mut receiver.posted, &mut io.links.pace) => {
            }
            Some(next) => {
                if place != first {
                    io.links.turn_to(place);
                }
                return take_frame(proto, id, next, place == first);
            }
        }
        place += 1;
    }
    FastPath::Idle
}

/// Whether `next` has come before its receive, and can wait for it where it is while the application awaits another peer. In a
/// collective many do, and storing them would cost a copy and hold up the awaited one (mpi/patterns).
///
/// Nothing must wait behind it. A turn that asks the poller stores it after all, so that its sender has the room back, and so
/// does the first since the clock has moved, for an application that seldom progresses.
#[inline(always)]
fn may_stay(
    next: Awaited,
    rings: &Rings,
    posted: &mut Posted<PostedReceive>,
    pace: &mut Pace,
) -> bool {
    let stays = next.tagged().is_some_and(
        #[inline(always)]
        |(tag, _)| posted.first_refuses(tag) && !pace.sleeps && posted.find(tag).is_none(),
    ) && rings.is_last(next.frame)
        && clock::now() == pace.now;
    pace.has_left_early |= stays;
    stays
}

/// Takes the frame that is next in a peer's ring, if it is a short message. `is_same_peer` says that the last came from there too.
#[inline(always)]
fn take_frame(proto: &mut Protocols, id: PeerId, next: Awaited, is_same_peer: bool) -> FastPath {
    let Protocols { io, receiver, .. } = proto;
    let (turn, peer) = (io.links.pace.turn, &mut io.links.peers[id]);
    let Some(rings) = peer.link.rings_mut() else { return FastPath::Unfinished };
    if peer.read_in_turn + 1 != turn {
        // A collective changes partners at every step, and does not answer this one.
        if receiver.posted.len() <= 1 && is_same_peer {
            rings.prepare_answer(next.frame);
        }
    // More may have piled up behind it. The other links must have their share, and several receives are best filled in a run.
    } else if receiver.posted.len() != 1 || turn.is_multiple_of(FRAMES_READ as u64) {
        return FastPath::Unfinished;
    } else {
        io.links.pace.run_in_turn = turn;
        rings.read_ahead(next.frame);
    }
    if let Some((tag, payload)) = next.tagged() {
        let len = payload.len();
        let Some((into, token)) = receiver.posted.take_first(
            tag,
            #[inline(always)]
            |at| at.place(len),
        ) else {
            return take_tagged(proto, id, next);
        };
        into.write(payload);
        rings.pass(next.frame);
        (peer.read_in_turn, peer.active) = (turn, true);
        receiver.owe(io, id, 1, len);
        return FastPath::Succeeded(token, tag, len);
    }
    let Some((word, bytes)) = next.split(Kind::Active) else {
        return match next.split(Kind::Frame) {
            Some((word, _)) if Frame::is_message_or_done(word) => take_header(proto, id, next),
            _ => FastPath::Unfinished,
        };
    };
    let ShortActive { id, header_len, reply } = ShortActive::unpack(word);
    let parts = bytes
        .split_at_checked(header_len)
        .filter(|_| reply.is_none() && header_len <= MAX_AM_HEADER);
    let Some((header, payload)) = parts else { return FastPath::Unfinished };
    let mut message = io.events.new_message(id, header);
    Span::refill(&mut message.data, payload);
    rings.pass(next.frame);
    (peer.read_in_turn, peer.active) = (turn, true);
    FastPath::Active(message)
}

/// Takes the tagged message that is next in each hot ring, as those that [stay](may_stay) are.
pub(super) fn take_first_frames(Protocols { io, receiver, .. }: &mut Protocols) {
    for place in 0..io.links.hot.len() {
        let id = io.links.hot[place];
        let Some(next) = io.links[id].link.rings().and_then(|rings| rings.poll()) else { continue };
        let Some((tag, payload)) = next.tagged() else { continue };
        receiver.on_tag(io, id, tag, payload);
        io.links[id].link.rings_mut().into_iter().for_each(|rings| rings.pass(next.frame));
    }
}

/// Takes the tagged message that is next in a ring, if the oldest receive is not plain memory that fits it. In a collective or a halo,
/// many come early or out of order, or have a derived datatype.
#[inline(never)]
fn take_tagged(proto: &mut Protocols, id: PeerId, next: Awaited) -> FastPath {
    let Some((tag, payload)) = next.tagged() else { return FastPath::Unfinished };
    take_whole(proto, id, next, Whole::standard(tag, payload))
}

/// Stores the message in the frame `next`, or gives it to its receive if that needs no record.
#[inline(always)]
fn take_whole(proto: &mut Protocols, id: PeerId, next: Awaited, message: Whole<'_>) -> FastPath {
    let (Protocols { io, receiver, .. }, Whole { tag, send, payload, .. }) = (proto, message);
    let len = payload.len();
    let outcome = match receiver.posted.find(tag) {
        None => {
            receiver.keep_whole(id, message);
            // What the application awaits may be in the next ring, and after that it may post the receives for the rest of these.
            io.links.polled_first += 1;
            FastPath::Kept
        }
        Some(position) => {
            // No stream-ordered receive gets here, since it counts as work.
            let Some(receive) = receiver.posted.get(position) else { return FastPath::Unfinished };
            let (result, token) = if let Some((into, token)) = receive.place(len)
                && message.confirm(io, id)
            {
                into.write(payload);
                (Ok(()), token)
            // The answer to a synchronous message says how its unpacking has ended.
            } else if let Some((generic, token)) = receive.generic(len).filter(|_| send == 0) {
                next.fetch_start();
                (io.unpack(generic, payload, false), token)
            } else {
                return FastPath::Unfinished;
            };
            receiver.posted.remove(position);
            if result.is_ok() {
                FastPath::Succeeded(token, tag, len)
            } else {
                io.events.complete(token, Completion { result, ..Completion::whole(tag, len) });
                FastPath::Kept
            }
        }
    };
    receiver.owe(io, id, 1, len);
    pass(&mut io.links, id, next);
    outcome
}

/// Takes the frame that is next in a ring, if it is a whole synchronous message or the end of a send. A sparse exchange is made of
/// these, and so is Open MPI's barrier unless the ranks are a power of two (mpi/patterns).
#[inline(never)]
fn take_header(proto: &mut Protocols, id: PeerId, next: Awaited) -> FastPath {
    let mut reader = Reader(next.frame.bytes());
    match Frame::take(&mut reader) {
        Some(ref frame @ Frame::Message { envelope: Envelope::Tag { tag, ticket }, len, send }) => {
            let payload = frame.rest(next.frame.bytes(), &reader);
            if send == 0 || payload.len() != len {
                return FastPath::Unfinished;
            }
            take_whole(proto, id, next, Whole { tag, ticket, send, payload })
        }
        Some(Frame::Done { send, result, path }) => {
            let Protocols { io, sender, .. } = proto;
            sender.on_done(io, id, send, result, path);
            pass(&mut io.links, id, next);
            let is_all = !proto.route() && !proto.has_work();
            let success = proto.io.events.pop_success_if(|_, _, _| is_all);
            success.map_or(FastPath::Unfinished, |(token, tag, len)| {
                FastPath::Succeeded(token, tag, len)
            })
        }
        _ => FastPath::Unfinished,
    }
}

#[inline(always)]
fn pass(links: &mut Links, id: PeerId, next: Awaited) {
    let (turn, peer) = (links.pace.turn, &mut links[id]);
    peer.link.rings_mut().into_iter().for_each(|rings| rings.pass(next.frame));
    (peer.read_in_turn, peer.active) = (turn, true);
}

#[cfg(test)]
mod tests;
