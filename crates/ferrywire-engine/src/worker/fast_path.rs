//! The start of a turn, which takes the commonest ones to their end in a few dozen instructions: nothing has happened, or one
//! short frame has arrived on a ring. Between cores that share a cache, these instructions are half of the latency.

use super::reading::read_with;
use crate::ids::{PeerId, Token};
use crate::matching::Posted;
use crate::os::clock;
use crate::policy::tuning::FRAMES_READ;
use crate::proto::{ActiveMessage, Completion, Io, PostedReceive, Protocols};
use crate::span::Span;
use crate::transport::{Awaited, Pace, Rings};
use crate::wire::{Kind, MAX_AM_HEADER, ShortActive};

/// What came of [`Engine::fast_path`](super::Engine::fast_path). What it gives is older than any event.
#[must_use]
pub(crate) enum FastPath {
    /// Call [`Engine::finish_turn`](super::Engine::finish_turn).
    Unfinished,
    /// Nothing has happened.
    Idle,
    /// An operation has succeeded. A receive has this tag and length.
    Succeeded(Token, u64, usize),
    /// A frame has been taken that ends no operation, or has left an event for the next turn.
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

/// Takes the frame that is next in a peer's ring, if it is a short message or a lone header. `is_same_peer` says that the last came from there too.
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
        // A run of headers is answered before any of its copies is made.
        let is_lone = peer.read_in_turn + 1 != turn && next.split(Kind::Frame).is_some();
        return if is_lone { take_header(proto, id) } else { FastPath::Unfinished };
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
    let Protocols { io, receiver, .. } = proto;
    let Some((tag, payload)) = next.tagged() else { return FastPath::Unfinished };
    let len = payload.len();
    let outcome = match receiver.posted.find(tag) {
        None => {
            receiver.keep_whole(id, tag, payload);
            // What the application awaits may be in the next ring, and after that it may post the receives for the rest of these.
            io.links.polled_first += 1;
            FastPath::Kept
        }
        Some(position) => {
            // No stream-ordered receive gets here, since it counts as work.
            let Some(receive) = receiver.posted.get(position) else { return FastPath::Unfinished };
            let (result, token) = if let Some((into, token)) = receive.place(len) {
                into.write(payload);
                (Ok(()), token)
            } else if let Some((generic, token)) = receive.generic(len) {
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
    let (turn, peer) = (io.links.pace.turn, &mut io.links[id]);
    peer.link.rings_mut().into_iter().for_each(|rings| rings.pass(next.frame));
    (peer.read_in_turn, peer.active) = (turn, true);
    outcome
}

/// Dispatches the header that is next in a ring. The turn ends there if that leaves no work and at most one success, as for both
/// frames of a synchronous send or of an atomic, and for the last of a rendezvous.
#[inline(never)]
fn take_header(proto: &mut Protocols, id: PeerId) -> FastPath {
    let links = &mut proto.io.links;
    // Wireup is heard before any header.
    if links.local.has_mail() {
        return FastPath::Unfinished;
    }
    (links[id].read_in_turn, links.pace.in_progress) = (links.pace.turn, true);
    read_with(proto, id, |proto, id| {
        let next = proto.io.links[id].link.rings_mut().map_or(Ok(None), Rings::next)?;
        next.map_or(Ok(()), |(kind, frame)| proto.on_frame(id, kind, frame.bytes())).and(Ok(true))
    });
    let (has_work, Io { links, events, .. }) = (proto.has_work(), &mut proto.io);
    links.pace.in_progress = false;
    links[id].link.rings_mut().into_iter().for_each(Rings::release);
    if has_work || events.queue.len() > 1 {
        return FastPath::Unfinished;
    }
    match events.pop_success_if(|_, _, _| true) {
        Some((token, tag, len)) => FastPath::Succeeded(token, tag, len),
        None if events.queue.is_empty() => FastPath::Kept,
        None => FastPath::Unfinished,
    }
}

#[cfg(test)]
mod tests;
