//! Offers of GPU buffers to a peer on this machine.
//!
//! A short message must complete without its receive, but one copy by the receiver takes half as long as a download and an
//! upload. So it is offered briefly: if the receiver has not begun to take it within moments, it is recalled, and its payload
//! follows through the link. A ticket decides between the two, and the message keeps its place in the order either way.

use super::sends::{Ahead, GpuOffer, Message, Phase, Protocol, Send, Sender};
use crate::config::Scheme;
use crate::gpu::Home;
use crate::ids::{Id, PeerId, SendId};
use crate::kinds::Path;
use crate::mover::Waiter;
use crate::policy::tuning::{FRAGMENT, GRACE, GRACE_PER_MESSAGE};
use crate::proto::io::{After, Io, Notify};
use crate::wire::{Envelope, Frame, GpuExposure};

impl Sender {
    /// Whether a message that could go eagerly is worth a brief offer.
    pub(crate) fn offers_briefly(io: &Io, message: &Message) -> bool {
        let (peer, buffer) = (&io.links[message.peer], &message.buffer);
        let may = |at| io.movers.gpu.pairs[message.peer].offers_briefly(peer, at);
        matches!(
            (message.envelope, message.protocol, message.is_synchronous()),
            (Envelope::Tag { .. }, Protocol::Auto, false)
        ) && (1..=FRAGMENT).contains(&buffer.len())
            && peer.link.rings().is_some()
            && io.links.context.config().rendezvous_scheme == Scheme::Auto
            && io.movers.allows(&io.links, message.peer, Path::GpuIpc)
            && buffer.gpu().is_some_and(may)
    }

    /// Has the device ring stand in for a buffer that the peer cannot map, and gives a brief offer its ticket. False if a
    /// brief offer has no chance, and the message is to go eagerly.
    pub(super) fn complete_offer(
        &mut self,
        io: &mut Io,
        id: SendId,
        shown: &mut GpuExposure,
    ) -> bool {
        let Send { message, gpu, life, len, .. } = &mut self.sends[id];
        let (peer, part, offer) =
            (message.peer, message.buffer.part(0, *len), gpu.get_or_insert_default());
        io.movers.gpu.pairs[peer].offered_at = io.links.pace.now;
        let is_visible =
            shown.export.is_some() || (shown.address != 0 && io.links[peer].is_in_this_process());
        if !is_visible && offer.stand_in.is_none() {
            offer.stand_in =
                io.movers.stand_in(&io.links, peer, part, || Waiter::StoodIn(id, life.lend()));
            io.retire_exports();
        }
        if let Some(ring) = offer.stand_in.and_then(|at| io.movers.gpu.exposure_of(at)) {
            *shown = ring;
        }
        if io.links[peer].ledger.is_reported && matches!(message.notify, Notify::Application(_)) {
            let against = |path| {
                io.movers.against(&io.links, peer, path, &message.buffer).filter(|_| !is_visible)
            };
            offer.obstacles = [Path::GpuIpc, Path::GpuBounce].map(against).into();
        }
        if let Some(ticket) = &mut offer.brief {
            let rings =
                io.links[peer].link.rings_mut().filter(|_| is_visible || offer.stand_in.is_some());
            if let (0, Some(rings)) = (*ticket, rings) {
                *ticket = rings.take_ticket();
                self.outboxes[peer].brief += usize::from(*ticket != 0);
                io.links.mark_unflushed(peer);
            }
            shown.ticket = *ticket;
            if *ticket == 0 {
                offer.obstacles.clear();
                return false;
            }
        }
        true
    }

    /// The offer of a GPU buffer has been written.
    pub(super) fn on_offered(&mut self, io: &mut Io, id: SendId) {
        let Some(offer) = &self.sends[id].gpu else { return };
        if offer.brief.is_some() {
            let grace = GRACE + GRACE_PER_MESSAGE * self.brief.len() as u64;
            self.brief.push_back((id, io.links.pace.micros() + grace));
        }
        if offer.stand_in.is_some() && !io.links.pace.in_progress {
            io.send_off(self.sends[id].message.peer);
            io.movers.gpu.start_filling(&mut io.links);
        }
        self.stage_unasked(io, id);
    }

    /// Starts the copy into the host ring that the receiver will probably ask for. Where processes take turns, one waits long
    /// for the other's kernel, and its payloads are then ready (gpu_async_halo_128k).
    fn stage_unasked(&mut self, io: &mut Io, id: SendId) {
        let Send { message, gpu: Some(offer), life, len, shown: false, .. } = &mut self.sends[id]
        else {
            return;
        };
        let (peer, gpu) = (message.peer, &mut io.movers.gpu);
        if gpu.pairs[peer].stages && gpu.ring.has_spare(peer, *len) {
            let waiter = |place| Waiter::BouncedIn(id, place, life.lend());
            let started =
                gpu.bounce_in(&io.links, (peer, Home::Host), message.buffer.part(0, *len), waiter);
            offer.ahead = matches!(started, Ok(Some(_))).then_some(Ahead::Filling);
        }
    }

    /// Recalls the brief offers whose time is up.
    pub(crate) fn recall_overdue(&mut self, io: &mut Io) {
        let now = io.links.pace.micros();
        while let Some(&(id, due)) = self.brief.front() {
            if let Some(send) = self.open(id).filter(|send| matches!(send.phase, Phase::Sent)) {
                if now < due {
                    return;
                }
                let (peer, len, ticket) =
                    (send.message.peer, send.len, send.gpu.as_ref().and_then(|at| at.brief));
                let ticket =
                    io.links[peer].link.rings().and_then(|rings| rings.own_ticket(ticket?));
                if ticket.is_some_and(|ticket| ticket.revoke(id.word())) {
                    send.phase = Phase::Recalled;
                    self.outboxes[peer].recalled.push_back(id);
                    io.links.mark_busy(peer);
                    self.download(io, id, 0, len).unwrap_or_else(|error| self.abort(io, id, error));
                }
            }
            self.brief.pop_front();
        }
    }

    /// Writes the payload of the oldest recalled offer. False if there is none, or it is stuck.
    pub(super) fn write_recalled(&mut self, io: &mut Io, to: PeerId) -> bool {
        let (outbox, peer) = (&mut self.outboxes[to], &mut io.links[to]);
        let Some(&id) = outbox.recalled.front() else { return false };
        if let Some(Send { staged, life, gpu, len, .. }) =
            self.sends.get_mut(id).filter(|send| !send.life.is_over())
        {
            let ticket = gpu.as_ref().and_then(|offer| offer.brief).unwrap_or(0);
            let frame = Frame::Recalled { send: id.word(), ticket, result: Ok(()) };
            let staged = staged
                .front()
                .filter(|staged| staged.ready && outbox.credit.is_within(peer.capabilities.window));
            if !staged
                .is_some_and(|staged| peer.write(&frame, &[], Some(staged.buffer.part(0, *len))))
            {
                return false;
            }
            outbox.credit.spend(*len);
            life.end(Ok(()));
            io.once_written(to, After::Send(id, life.lend()));
        }
        outbox.recalled.pop_front();
        true
    }

    /// Gives back what an offer has used. If it has succeeded, `taken` says by which path, or with none through the host.
    pub(super) fn end_gpu_offer(
        &mut self,
        io: &mut Io,
        message: &Message,
        offer: &mut GpuOffer,
        taken: Option<Option<Path>>,
    ) {
        offer.stand_in.into_iter().for_each(|at| io.movers.gpu.ring.take_back(None, at.slot));
        if let Some(Ahead::Filled { slot }) = offer.ahead {
            io.movers.gpu.ring.take_back(Some(message.peer), slot);
        }
        let Some(peer) = io.links.peers.get_mut(message.peer) else { return };
        if let Some(ticket @ 1..) = offer.brief {
            self.outboxes[message.peer].brief -= 1;
            peer.link.rings_mut().into_iter().for_each(|rings| rings.give_ticket_back(ticket));
            io.movers.gpu.pairs[message.peer].note_brief_offer(taken.flatten().is_none());
        }
        // A short message whose receive was late has missed nothing.
        let Some(taken) = taken.filter(|path| path.is_some() || offer.brief.is_none()) else {
            return;
        };
        let faster =
            [Path::GpuIpc, Path::GpuBounce].into_iter().take_while(|&path| Some(path) != taken);
        for (path, obstacle) in faster.zip(offer.obstacles.drain(..)) {
            let unknown = || {
                "the peer could not use it: its buffer is pageable, or its own report says why"
                    .into()
            };
            peer.ledger.pass_over(path, obstacle.unwrap_or_else(unknown), 1);
        }
    }
}
